//! Taking workers that cannot be killed out of a Slurm step's cgroup.
//!
//! Slurm ends a step only when its cgroup is empty, and drains the node if that takes too long. A
//! worker of [`crate::in_child`] that a FUSE server holds would do that to a job that never touched the
//! mount. So slurmstepd moves it to the cgroup that Slurm keeps for itself, where it dies when it can.

use crate::deadline::WORKER_NAME;
use rustix::process::{Pid, Signal, kill_process};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

/// Kills and moves the workers in the cgroup of `step`, of which this process is the slurmstepd.
///
/// `None` is for slurmstepd's own workers, which cgroup version 1 has in the job's cgroup.
pub fn evict_workers(step: Option<u32>) {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    if let Some((step, outside)) = own.lines().find_map(|line| cgroups(line, step)) {
        evict(&step, &outside.join("cgroup.procs"));
    }
}

/// The step's cgroup and one outside any job, if this line of slurmstepd's is of the tree that tracks processes.
fn cgroups(line: &str, step: Option<u32>) -> Option<(PathBuf, PathBuf)> {
    let (_, line) = line.split_once(':')?;
    let (controller, own) = line.split_once(":/")?;
    let own = Path::new("/sys/fs/cgroup").join(controller).join(own);
    let above = |is_it: fn(&str) -> bool| {
        let is_named = |name: &OsStr| name.to_str().is_some_and(is_it);
        own.ancestors()
            .find(|folder| folder.file_name().is_some_and(is_named))
    };
    match controller {
        // Version 2.
        "" => Some((
            above(|name| name.starts_with("step_"))?.into(),
            above(|name| name.ends_with("slurmstepd.scope"))?.join("system"),
        )),
        "freezer" => Some((
            above(|name| name.starts_with("job_"))?
                .join(step.map(|step| format!("step_{step}")).unwrap_or_default()),
            above(|name| name.starts_with("uid_"))?.parent()?.into(),
        )),
        _ => None,
    }
}

fn evict(cgroup: &Path, destination: &Path) {
    let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    for member in members.lines() {
        let name = fs::read(format!("/proc/{member}/comm")).unwrap_or_default();
        let pid = member.parse().ok().and_then(Pid::from_raw);
        let worker = pid.filter(|_| name.trim_ascii_end() == WORKER_NAME.to_bytes());
        // Any program can take the name, but none runs again once it has been sent this signal.
        if worker.is_some_and(|worker| kill_process(worker, Signal::KILL).is_ok()) {
            // It fails only if the worker has died after all.
            let _ = fs::write(destination, member);
        }
    }
    for entry in fs::read_dir(cgroup).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            evict(&entry.path(), destination);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slurms_own_trees_are_touched() {
        let found = |line| {
            let (step, outside) = cgroups(line, Some(3))?;
            Some(format!("{} {}", step.display(), outside.display()).replace("/sys/fs/cgroup/", ""))
        };
        assert_eq!(
            found("0::/system.slice/slurmstepd.scope/job_7/step_3/slurm").unwrap(),
            "system.slice/slurmstepd.scope/job_7/step_3 system.slice/slurmstepd.scope/system"
        );
        assert_eq!(
            found("6:freezer:/slurm/uid_5/job_7").unwrap(),
            "freezer/slurm/uid_5/job_7/step_3 freezer/slurm"
        );
        let (job, _) = cgroups("6:freezer:/slurm/uid_5/job_7", None).unwrap();
        assert_eq!(job, Path::new("/sys/fs/cgroup/freezer/slurm/uid_5/job_7"));
        for line in [
            "0::/system.slice/slurmd.service",
            "6:freezer:/",
            "4:memory:/slurm/uid_5/job_7",
        ] {
            assert_eq!(found(line), None);
        }
    }
}
