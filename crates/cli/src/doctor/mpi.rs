//! Whether the MPI library is GPU-aware.

use super::Args;
use crate::Failure;
use crate::child::{self, End};
use crate::finding::Finding;
use nearnic_core::settings::switch;
use nearnic_core::text::{quoted, trimmed};

const OVERRIDE: &str = "NEARNIC_GPU_AWARE_MPI";
/// Inside a job, these would make the probe join it.
const LAUNCHER_PREFIXES: [&str; 6] = [
    "PMIX_",
    "PMI_",
    "SLURM_",
    "OMPI_COMM_WORLD_",
    "OMPI_MCA_ess",
    "OMPI_MCA_orte_",
];

pub fn check(args: &Args) -> Result<Finding, Failure> {
    // Working stacks under-report, so the site's word is taken without a probe.
    if let Some(value) = std::env::var_os(OVERRIDE)
        .map(|value| value.to_string_lossy().into_owned())
        .filter(|value| !trimmed(value).is_empty())
    {
        return Ok(match switch(trimmed(&value)) {
            Ok(true) => Finding::ok(
                "mpi",
                format!("MPI is GPU-aware, says {OVERRIDE}; not probed"),
            ),
            Ok(false) => Finding::ok(
                "mpi",
                format!("MPI is not GPU-aware, says {OVERRIDE}; not probed"),
            ),
            Err(valid) => Finding::problem(
                "mpi",
                format!("{OVERRIDE}={} is not valid", quoted(&value)),
                valid,
            ),
        });
    }
    let mut command = child::probe("mpi")?;
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if LAUNCHER_PREFIXES
            .iter()
            .any(|prefix| text.starts_with(prefix))
            && !text.starts_with("PMIX_MCA_")
        {
            command.env_remove(&name);
        }
    }
    // Open MPI 4 would otherwise start a daemon.
    command
        .args(&args.libmpi)
        .env("OMPI_MCA_ess_singleton_isolated", "1");
    let probe = child::run(command, &[], args.timeout)?;

    let library = probe.told("path").unwrap_or("MPI");
    let cause = probe.told("cause").unwrap_or_default();
    let trust = format!("if you know that it is, set {OVERRIDE}=1");
    let broken =
        format!("use host buffers or an MPI built with CUDA; set {OVERRIDE}=0 to skip this probe");
    Ok(match probe.told("result") {
        Some("absent") if args.libmpi.is_some() => Finding::problem(
            "mpi",
            format!("cannot load the MPI library: {cause}"),
            "correct --libmpi",
        ),
        Some("absent") => Finding::note(
            "mpi",
            "no MPI library was found, so GPU awareness is unknown",
            "name one with --libmpi",
        ),
        Some("silent") => Finding::note(
            "mpi",
            format!("{library} has no MPIX_Query_cuda_support, so GPU awareness is unknown"),
            trust,
        ),
        Some("no") => Finding::note("mpi", format!("{library} says it is not GPU-aware"), trust),
        Some("unproven") => Finding::note(
            "mpi",
            format!("{library} says it is GPU-aware, unproven here: {cause}"),
            "run this on a node with a GPU",
        ),
        Some("proven") => Finding::ok(
            "mpi",
            format!("{library} is GPU-aware: a send between device buffers arrived intact"),
        ),
        Some(_) => Finding::problem(
            "mpi",
            format!("{library} says it is GPU-aware, but is not: {cause}"),
            broken,
        ),
        None => {
            let what = match probe.end {
                End::Hung => format!("hung for {:?}", args.timeout),
                End::Crashed(signal) => format!("crashed with signal {signal}"),
                End::Exited(status) => format!("ended with status {status}"),
            };
            let stage = probe.told("stage").unwrap_or("loading");
            let fix = if stage == super::mpi_probe::SENDING {
                broken
            } else {
                "check that a plain MPI program starts here".into()
            };
            Finding::problem("mpi", format!("{library} {what} while {stage}"), fix)
        }
    })
}
