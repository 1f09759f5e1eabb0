//! `nearnic doctor`

mod install;
mod mpi;
pub mod mpi_probe;
pub mod pmix;
mod slurm;

use crate::args::{Format, seconds};
use crate::output::{self, JSON_VERSION, Table, or_empty, painted};
use crate::site::{Site, SiteArgs, View};
use crate::{Failure, Outcome};
use nearnic_core::audit::{Finding, Severity, health};
use nearnic_core::node::GpuVendor;
use nearnic_core::text::{counted, printable};
use rustix::process::{Resource, getrlimit};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Below this, registering a job's buffers is likely to fail.
const ENOUGH_LOCKED_MEMORY: u64 = 1 << 30;

/// Check the installation, the cards and your variables, and say how to fix what is wrong
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic doctor
  nearnic doctor --libpmix /opt/pmix/lib/libpmix.so.2 --libmpi /opt/mpi/lib/libmpi.so")]
pub struct Args {
    /// How long each probe of a library may take
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "20")]
    pub timeout: Duration,
    /// The PMIx library to check
    #[arg(long, value_name = "FILE")]
    pub libpmix: Option<PathBuf>,
    /// The MPI library to check
    #[arg(long, value_name = "FILE")]
    pub libmpi: Option<PathBuf>,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    #[command(flatten)]
    pub site: SiteArgs,
}

pub fn run(args: &Args) -> Outcome {
    let site = Site::load(&args.site)?;
    let view = site.view();
    let mut findings = install::check(args, view.as_ref().ok().map(|view| &view.settings))?;
    match view {
        Ok(view) => {
            findings.extend(health::cards(&view.node, &view.rails, &view.settings));
            findings.extend(health::variables(&view.node, &view.rails, &site.vars()));
            findings.extend(locked_memory(&view, site.replayed));
            findings.extend(gpudirect(&view));
        }
        Err(Failure::Usage(cause) | Failure::Failed(cause)) => {
            findings.push(Finding::problem("settings", cause, "correct or unset it"))
        }
    }
    findings.push(mpi::check(args)?);

    let problems = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Problem)
        .count();
    output::print(&match args.format {
        Format::Json => output::json(
            &json!({"version": JSON_VERSION, "ok": problems == 0, "findings": findings}),
        ),
        Format::Csv => csv(&findings),
        Format::Table => listing(&findings) + &counted(problems, "problem") + "\n",
    })?;
    Ok(problems == 0)
}

fn locked_memory(view: &View, replayed: bool) -> Option<Finding> {
    let finding = match getrlimit(Resource::Memlock).current {
        None => Finding::ok("memlock", "locked memory is unlimited"),
        Some(limit) if limit >= ENOUGH_LOCKED_MEMORY => Finding::ok(
            "memlock",
            format!("locked memory is limited to {} MiB", limit >> 20),
        ),
        Some(limit) => {
            // The limit is this machine's, which is not the one being replayed.
            let finding = if replayed {
                Finding::note
            } else {
                Finding::problem
            };
            let fix = "set memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity for slurmd";
            finding(
                "memlock",
                format!(
                    "locked memory is limited to {} KiB, too little for RDMA",
                    limit >> 10
                ),
                fix,
            )
        }
    };
    Some(finding).filter(|_| view.node.has_fabric())
}

fn gpudirect(View { node, settings, .. }: &View) -> Option<Finding> {
    let vendor = node.gpus.first().filter(|_| node.has_fabric())?.vendor;
    let present = |path: &&str| Path::new(&settings.sysfs_root).join(path).exists();
    Some(
        match ["module/nvidia_peermem", "kernel/mm/memory_peers"]
            .into_iter()
            .find(present)
        {
            Some(path) => Finding::ok("gpudirect", format!("GPUDirect RDMA is available ({path})")),
            None => {
                let module = if vendor == GpuVendor::Nvidia {
                    "load nvidia_peermem"
                } else {
                    "install the driver's peer-memory support"
                };
                let fix = format!("if NCCL_DEBUG=INFO shows no GDRDMA, {module}");
                Finding::note(
                    "gpudirect",
                    "GPUDirect RDMA is unknown: no peer-memory module, and dmabuf leaves no trace",
                    fix,
                )
            }
        },
    )
}

fn word(severity: Severity) -> &'static str {
    match severity {
        Severity::Ok => "ok",
        Severity::Note => "note",
        Severity::Problem => "problem",
    }
}

fn listing(findings: &[Finding]) -> String {
    let entry = |finding: &Finding| {
        let label = painted(finding.severity, &format!("{:7}", word(finding.severity)));
        let fix = finding
            .fix
            .as_ref()
            .map(|fix| format!("{:20}fix: {}\n", "", printable(fix)));
        format!(
            "{label}  {:9}  {}\n{}",
            finding.check,
            printable(&finding.message),
            or_empty(fix)
        )
    };
    findings.iter().map(entry).collect()
}

fn csv(findings: &[Finding]) -> String {
    let mut table = Table::new(&["severity", "check", "message", "fix"]);
    for finding in findings {
        table.row(
            [
                word(finding.severity).into(),
                finding.check.into(),
                finding.message.clone(),
                or_empty(finding.fix.as_ref()),
            ],
            None,
        );
    }
    table.csv()
}
