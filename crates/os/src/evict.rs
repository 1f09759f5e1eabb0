//! Taking a reader that cannot be killed out of a Slurm step's cgroup.
//!
//! Slurm ends a step only when its cgroup is empty, and drains the node if that takes too long. A
//! reader that a FUSE server holds would do that to a job that never touched the mount. So slurmstepd
//! moves it to the cgroup that Slurm keeps for itself, where it dies when it can.

use rustix::process::{Pid, Signal, pidfd_send_signal};
use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

/// Kills and moves the process, but only from the cgroup of `step`, whose slurmstepd this is.
///
/// `None` is for slurmstepd's own readers, which cgroup version 1 has in the job's cgroup.
pub(crate) fn evict(pidfd: &OwnedFd, pid: Pid, step: Option<u32>) {
    let pid = pid.as_raw_nonzero().to_string();
    let [own, its] = ["self", &pid]
        .map(|process| fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default());
    let Some((step, outside)) = own.lines().find_map(|line| cgroups(line, step)) else {
        return;
    };
    let mut its = its.lines().filter_map(cgroup);
    // The signal arrives only if the number was still this process's, which never runs again after it.
    if its.any(|(_, folder)| folder.starts_with(&step))
        && pidfd_send_signal(pidfd, Signal::KILL).is_ok()
    {
        let _ = fs::write(outside.join("cgroup.procs"), pid);
    }
}

/// The controller and the folder in a line of `/proc/PID/cgroup`.
fn cgroup(line: &str) -> Option<(&str, PathBuf)> {
    let (controller, path) = line.split_once(':')?.1.split_once(":/")?;
    let folder = Path::new("/sys/fs/cgroup").join(controller).join(path);
    Some((controller, folder))
}

/// The step's cgroup and one outside any job, if this line of slurmstepd's is of the tree that tracks processes.
fn cgroups(line: &str, step: Option<u32>) -> Option<(PathBuf, PathBuf)> {
    let (controller, own) = cgroup(line)?;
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
