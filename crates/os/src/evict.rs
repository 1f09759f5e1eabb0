//! Taking a reader that cannot be killed out of a Slurm step's cgroup.
//!
//! Slurm ends a step only when its cgroup is empty, and drains the node if that takes too long. A
//! reader that a FUSE server holds would do that to a job that never touched the mount. So slurmstepd
//! moves it to the cgroup that Slurm keeps for itself, where it dies when it can.

use crate::cgroup::{Cgroup, cgroups, own_cgroups};
use rustix::process::{Pid, Signal, pidfd_send_signal};
use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

/// Kills and moves the process, but only from the cgroup of `step`, whose slurmstepd this is.
///
/// `None` is for slurmstepd's own readers, which cgroup version 1 has in the job's cgroup.
pub(crate) fn evict(pidfd: &OwnedFd, pid: Pid, step: Option<u32>) {
    let pid = pid.as_raw_nonzero().get() as u32;
    let own = own_cgroups().unwrap_or_default();
    let Some((step, outside)) = own.iter().find_map(|cgroup| step_and_outside(cgroup, step)) else {
        return;
    };
    let readers = cgroups(pid).unwrap_or_default();
    let is_in_step = readers
        .iter()
        .any(|cgroup| cgroup.folder().starts_with(&step));
    // The signal arrives only if the number was still this process's, which never runs again after it.
    if is_in_step && pidfd_send_signal(pidfd, Signal::KILL).is_ok() {
        let _ = fs::write(outside.join("cgroup.procs"), pid.to_string());
    }
}

/// Returns the folders of the step's cgroup and of one outside any job. It returns `None` unless
/// `own`, a cgroup of slurmstepd's, is in the hierarchy by which Slurm tracks processes.
fn step_and_outside(own: &Cgroup, step: Option<u32>) -> Option<(PathBuf, PathBuf)> {
    let above = |is_wanted: fn(&str) -> bool| {
        let mut folders = own.folders_upwards();
        folders.find(|folder| {
            folder
                .file_name()
                .and_then(OsStr::to_str)
                .is_some_and(is_wanted)
        })
    };
    if own.is_unified() {
        let step = above(|name| name.starts_with("step_"))?;
        let scope = above(|name| name.ends_with("slurmstepd.scope"))?;
        return Some((step, scope.join("system")));
    }
    if !own.has_controller("freezer") {
        return None;
    }
    let mut inside = above(|name| name.starts_with("job_"))?;
    if let Some(step) = step {
        inside.push(format!("step_{step}"));
    }
    let user = above(|name| name.starts_with("uid_"))?;
    Some((inside, user.parent()?.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::path::Path;

    #[test]
    fn only_slurms_own_trees_are_touched() {
        let found = |line| {
            let (step, outside) = step_and_outside(&Cgroup::parse(line).unwrap(), Some(3))?;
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
        let own = Cgroup::parse("6:freezer:/slurm/uid_5/job_7").unwrap();
        let (job, _) = step_and_outside(&own, None).unwrap();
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
