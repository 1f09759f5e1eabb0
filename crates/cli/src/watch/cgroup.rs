//! What a process's cgroups say: its Slurm job, its CPUs and its CPU quota. Both versions of cgroups are read.

use super::procfs;
use nearnic_core::node::CpuSet;
use nearnic_os::cgroup::{Cgroup, cgroups};
use nearnic_os::probe::process::online_cpus;
use std::path::{Path, PathBuf};

/// A process's place in each hierarchy.
#[derive(Default)]
pub struct Cgroups(Vec<Cgroup>);

/// A cgroup that may use only so much CPU time in each period.
pub struct Quota {
    folder: PathBuf,
    /// The CPU time and the period, in seconds.
    allowed: f64,
    period: f64,
}

/// How often and for how long a cgroup has been throttled.
#[derive(Clone, Copy, Default)]
pub struct Throttling {
    periods: f64,
    /// Summed over the CPUs.
    seconds: f64,
}

impl Cgroups {
    pub fn read(pid: u32) -> Self {
        Self(cgroups(pid).unwrap_or_default())
    }

    /// The folder that has a controller's files for this process, and those above it, innermost first.
    fn folders(&self, controller: &str) -> impl Iterator<Item = PathBuf> {
        let own = self
            .0
            .iter()
            .find(|cgroup| cgroup.has_controller(controller));
        let cgroup = own.or_else(|| self.0.iter().find(|cgroup| cgroup.is_unified()));
        cgroup.into_iter().flat_map(Cgroup::folders_upwards)
    }

    /// `path` starts with a slash.
    pub fn is_within(&self, path: &Path) -> bool {
        self.0
            .iter()
            .any(|cgroup| Path::new("/").join(&cgroup.path).starts_with(path))
    }

    /// From `/slurm/uid_500/job_77/step_0` or `/system.slice/slurmstepd.scope/job_77/step_0`. A user can make
    /// cgroups of any name in `user.slice`.
    pub fn slurm_job(&self) -> Option<String> {
        self.0.iter().find_map(|cgroup| {
            let (above, below) = cgroup.path.to_str()?.split_once("/job_")?;
            if !above.contains("slurm") || above.contains("user.slice") {
                return None;
            }
            Some(below.split('/').next()?.to_owned())
        })
    }

    /// The CPUs to which the process could be bound: those of its cgroup, or of its whole job's under Slurm.
    pub fn cpus(&self) -> CpuSet {
        for folder in self.folders("cpuset") {
            if folder.to_string_lossy().contains("/step_") {
                continue;
            }
            for file in ["cpuset.effective_cpus", "cpuset.cpus.effective"] {
                if let Some(cpus) = procfs::read_list(folder.join(file)) {
                    return cpus;
                }
            }
        }
        online_cpus().unwrap_or_default()
    }

    /// The tightest quota of its cgroup and those above.
    pub fn quota(&self) -> Option<Quota> {
        let quotas = self.folders("cpu").filter_map(Quota::read);
        quotas.min_by(|a, b| a.cpus().total_cmp(&b.cpus()))
    }
}

impl Quota {
    fn read(folder: PathBuf) -> Option<Self> {
        let read = |file| std::fs::read_to_string(folder.join(file)).ok();
        let text = read("cpu.max")
            .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        // No limit is `max` or -1, and neither parses.
        let mut seconds = text
            .split_whitespace()
            .map(|word| Some(word.parse::<u64>().ok()? as f64 / 1e6));
        Some(Self {
            allowed: seconds.next()??,
            period: seconds.next()??,
            folder,
        })
    }

    pub fn cpus(&self) -> f64 {
        self.allowed / self.period
    }

    pub fn throttling(&self) -> Throttling {
        let text = std::fs::read_to_string(self.folder.join("cpu.stat")).unwrap_or_default();
        let mut throttling = Throttling::default();
        for (name, count) in text.lines().filter_map(|line| line.split_once(' ')) {
            let count: f64 = count.parse().unwrap_or(0.0);
            match name {
                "nr_throttled" => throttling.periods = count,
                "throttled_usec" => throttling.seconds = count / 1e6,
                "throttled_time" => throttling.seconds = count / 1e9,
                _ => {}
            }
        }
        throttling
    }

    /// For how many seconds the cgroup stood still between two readings.
    ///
    /// The kernel sums that time over the CPUs, and does not say over how many. But a throttled period has used all
    /// its quota on those same CPUs. With 25 ms in each 100 ms, two CPUs run for 25 ms in all and are throttled for
    /// 175 ms in all, so the cgroup stands still for 175 / 200 of the period.
    pub fn seconds_lost(&self, then: Throttling, now: Throttling) -> f64 {
        let (periods, throttled) = (now.periods - then.periods, now.seconds - then.seconds);
        if periods <= 0.0 || throttled <= 0.0 {
            return 0.0;
        }
        periods * self.period * throttled / (throttled + periods * self.allowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slurms_own_cgroups_name_a_job() {
        for (line, job) in [
            ("4:cpuset:/slurm/uid_500/job_77/step_0", Some("77")),
            (
                "0::/system.slice/slurmstepd.scope/job_77/step_batch/user/task_0",
                Some("77"),
            ),
            (
                "0::/user.slice/user-500.slice/user@500.service/slurm/job_77",
                None,
            ),
            ("0::/kubepods/job_77", None),
        ] {
            assert_eq!(
                Cgroups(Vec::from_iter(Cgroup::parse(line)))
                    .slurm_job()
                    .as_deref(),
                job,
                "{line}"
            );
        }
    }

    #[test]
    fn the_time_lost_to_a_quota_does_not_depend_on_the_version() {
        for files in [
            &[
                ("cpu.max", "25000 100000\n"),
                ("cpu.stat", "nr_throttled 10\nthrottled_usec 1750000\n"),
            ][..],
            &[
                ("cpu.cfs_quota_us", "25000\n"),
                ("cpu.cfs_period_us", "100000\n"),
                ("cpu.stat", "nr_throttled 10\nthrottled_time 1750000000\n"),
            ],
        ] {
            let folder = tempfile::tempdir().unwrap();
            for (name, text) in files {
                std::fs::write(folder.path().join(name), text).unwrap();
            }
            let quota = Quota::read(folder.path().into()).unwrap();
            let lost = quota.seconds_lost(Throttling::default(), quota.throttling());
            assert!((lost - 0.875).abs() < 1e-9, "{lost}");
        }
    }
}
