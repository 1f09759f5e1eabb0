//! `watch` as a job of its own beside the one that it watches: one task on each node watches, and one prints for all.

use super::report::{NodeRow, Report};
use crate::exec::launcher;
use crate::libraries::find_program;
use crate::meet::{Meeting, number_in};
use crate::verify::analysis::rank_list;
use crate::{Failure, Outcome};
use nearnic_core::request::launcher::{Kind, Launched};
use nearnic_os::probe::process::{hostname, say};
use nearnic_pmix::sys::PMIX_LOCAL_RANK;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

/// How much later than this one another node may start or end.
const PATIENCE: Duration = Duration::from_secs(60);

/// This process as a launcher counts it. What a user types into `srun --pty bash` is no task of that step.
pub fn launched() -> Option<Launched> {
    let launched = launcher().launched().ok()?;
    let is_typed = launched.by == Kind::Slurm && launcher().text("SLURM_PTY_PORT").is_some();
    (launched.by != Kind::Alone && !is_typed).then_some(launched)
}

/// The tasks of a plain srun cannot reach other nodes, so the first starts the step again with Slurm's own PMI.
/// Returns `None` where that is not needed.
pub fn again_with_pmi(launched: Launched) -> Option<Outcome> {
    let get = |name| launcher().text(name);
    let nodes = get("SLURM_STEP_NUM_NODES").filter(|nodes| nodes != "1")?;
    if launched.by != Kind::Slurm || get("PMIX_RANK").or(get("PMI_FD")).is_some() {
        return None;
    }
    let (job, hosts) = (get("SLURM_JOB_ID")?, get("SLURM_STEP_NODELIST")?);
    let (mut srun, program) = (
        Command::new(find_program("srun")?),
        std::env::current_exe().ok()?,
    );
    if launcher().rank() != Some(0) {
        return Some(Ok(true));
    }
    for (name, _) in std::env::vars_os() {
        let is_of_step = |name: &str| name.starts_with("SLURM_") && !name.starts_with("SLURM_CONF");
        if name.to_str().is_some_and(is_of_step) {
            srun.env_remove(name);
        }
    }
    srun.args([
        "--overlap",
        "--quiet",
        "--mpi=pmi2",
        "--cpu-bind=none",
        "--ntasks-per-node=1",
    ]);
    srun.args([
        "--jobid",
        &job,
        "--nodelist",
        &hosts,
        "--nodes",
        &nodes,
        "--ntasks",
        &nodes,
    ]);
    let error = srun.arg(program).args(std::env::args_os().skip(1)).exec();
    Some(Err(format!("cannot run srun: {error}").into()))
}

/// Has the first task of each node `watch` for `length`, and gives all the reports to the one task that prints.
pub fn gather(
    launched: Launched,
    length: Duration,
    watch: impl FnOnce() -> Result<Report, Failure>,
) -> Result<Option<Report>, Failure> {
    let meeting = Meeting::join(None, PATIENCE).unwrap_or_else(|cause| {
        say(&format!("{cause}; each node reports alone"));
        None
    });
    let Some(mut meeting) = meeting.filter(|meeting| !meeting.is_one_node()) else {
        return (launched.local_rank == 0).then(watch).transpose();
    };
    // Plain prterun puts no local rank in the environment.
    let told = meeting
        .pmix()
        .and_then(|client| client.local(client.rank() as u32, PMIX_LOCAL_RANK, number_in));
    let mut own = match told.map_or(launched.local_rank, |rank| rank as usize) {
        0 => watch().unwrap_or_else(|failure| unwatched(failure.into_cause())),
        _ => Report::default(),
    };
    let gathered = meeting.gather(
        &serde_json::to_vec(&own).unwrap_or_default(),
        length + PATIENCE,
    );
    meeting.leave();
    Ok(match gathered {
        Ok(reports) => reports.map(|reports| merged(&reports)),
        Err(error) => {
            say(&format!("the nodes could not share their reports: {error}"));
            let has_watched = !own.nodes.is_empty();
            own.add_doubt("other nodes: they could not share their reports".into());
            has_watched.then_some(own)
        }
    })
}

fn unwatched(cause: String) -> Report {
    let node = NodeRow {
        host: hostname(),
        unknown: vec![cause],
        ..NodeRow::default()
    };
    Report {
        nodes: vec![node],
        is_incomplete: true,
        ..Report::default()
    }
}

fn merged(reports: &[Option<Vec<u8>>]) -> Report {
    let (mut all, mut silent) = (Report::default(), Vec::new());
    for (task, bytes) in reports.iter().enumerate() {
        match bytes.as_deref().map(serde_json::from_slice) {
            Some(Ok(report)) => all.add(report),
            _ => silent.push(task),
        }
    }
    if !silent.is_empty() {
        let tasks = rank_list(&silent);
        all.add_doubt(format!(
            "other nodes: tasks {tasks} of this step did not report"
        ));
    }
    all
}
