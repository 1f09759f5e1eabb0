//! Where a rank's time went, and the losses that show in that alone: a CPU quota, and paging.

use super::words::{named, percent};
use super::{COSTLY, Job, Rank, numbers};
use crate::finding::{Finding, finding};
use serde::{Deserialize, Serialize};

/// A rank works if it wants a CPU or a page for this share of the time.
const WORKING_SHARE: f64 = 0.2;
/// So many major faults in a second are worth a note, whatever they were seen to cost.
const MANY_FAULTS: f64 = 500.0;

/// The parts of some time on the clock: seconds, or shares that add up to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Time {
    pub running: f64,
    /// Ready to run, and without a CPU.
    pub waiting: f64,
    /// Held back by a cgroup's CPU quota.
    pub throttled: f64,
    /// Waiting for its own pages to come from a disk.
    pub paging: f64,
    pub asleep: f64,
}

impl Time {
    /// Divides `seconds` on the clock by what some threads did in them, given as each one's seconds of running and
    /// of waiting.
    ///
    /// In 1 s, four threads on one CPU each run for 0.25 s and wait for 0.75 s, so 0.75 s is lost. One thread that
    /// runs for 0.1 s and waits for 0.1 s loses 0.1 s, and is asleep for 0.8 s. A thread counts by the work that it
    /// does, since a helper that waits for a CPU does not hold up the thread that is using it.
    pub fn divide(seconds: f64, threads: &[(f64, f64)], throttled: f64) -> Self {
        let (mut wanted, mut work, mut delayed_work) = (0.0, 0.0, 0.0);
        for &(running, waiting) in threads {
            // A thread that never got a CPU counts too.
            let running = running.max(1e-9);
            wanted += running + waiting;
            work += running;
            delayed_work += running * waiting / (running + waiting);
        }
        let waiting_share = if threads.is_empty() {
            0.0
        } else {
            delayed_work / work
        };
        let awake = seconds.min(wanted);
        let running = (awake * (1.0 - waiting_share)).min(seconds - throttled);
        // Some kernels count throttled time as waiting too.
        let waiting = (awake * waiting_share).min(seconds - throttled - running);
        Self {
            running,
            waiting,
            throttled,
            paging: 0.0,
            asleep: (seconds - running - waiting - throttled).max(0.0),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.running += other.running;
        self.waiting += other.waiting;
        self.throttled += other.throttled;
        self.paging += other.paging;
        self.asleep += other.asleep;
    }

    pub fn per(self, seconds: f64) -> Self {
        self.map(|part| part / seconds)
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self {
            running: change(self.running),
            waiting: change(self.waiting),
            throttled: change(self.throttled),
            paging: change(self.paging),
            asleep: change(self.asleep),
        }
    }

    pub fn working(&self) -> f64 {
        self.running + self.waiting + self.throttled + self.paging
    }
}

impl Rank {
    pub(super) fn works(&self) -> bool {
        self.time.working() >= WORKING_SHARE
    }
}

/// The ranks for which `part` is at least `least`, and the most that it is. A job goes at its slowest rank's pace.
fn worst(job: &Job, part: fn(&Rank) -> f64, least: f64) -> Option<(Vec<&Rank>, f64)> {
    let ranks: Vec<_> = job
        .ranks
        .iter()
        .filter(|rank| part(rank) >= least)
        .collect();
    let most = ranks.iter().map(|rank| part(rank)).reduce(f64::max)?;
    Some((ranks, most))
}

pub(super) fn throttled(job: &Job) -> Option<Finding> {
    let (ranks, lost) = worst(job, |rank| rank.time.throttled, COSTLY)?;
    let quota = ranks[0].quota?;
    let threads: f64 = ranks.iter().map(|rank| rank.busy_threads()).sum();
    let threads_each = (quota / ranks.len() as f64).max(1.0) as usize;
    let ranks = numbers(ranks);
    let message = format!(
        "a quota of {quota:.2} CPUs throttled {} for {} of the time",
        named(&ranks),
        percent(lost, 1.0)
    );
    let wanted = threads.max(quota + 1.0).round();
    let raise = format!(
        "raise the quota to {wanted} CPUs: docker --cpus, Kubernetes limits.cpu or systemd CPUQuota"
    );
    let fix = if job.most_threads() > threads_each {
        format!("{}\nor {raise}", job.with_threads(threads_each))
    } else {
        raise
    };
    Some(Finding::problem("cores", message, fix).about(ranks))
}

pub(super) fn paging(job: &Job) -> Option<Finding> {
    let costly = worst(job, |rank| rank.time.paging, COSTLY);
    let is_problem = costly.is_some();
    let (ranks, _) = costly.or_else(|| worst(job, |rank| rank.major_faults, MANY_FAULTS))?;
    let lost = ranks
        .iter()
        .map(|rank| rank.time.paging)
        .fold(0.0, f64::max);
    let faults: f64 = ranks.iter().map(|rank| rank.major_faults).sum();
    let ranks = numbers(ranks);
    let message = format!(
        "{} took {faults:.0} major page faults a second, and waited about {} of the time for the disk",
        named(&ranks),
        percent(lost, 1.0)
    );
    let fix = "ask for more memory, or start fewer ranks on this node\nif it is reading a mapped file for the first time, watch again later";
    Some(finding(is_problem, "memory", message, fix).about(ranks))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn throttled_time_counts_once_whether_or_not_the_kernel_calls_it_waiting() {
        for waiting in [0.0, 0.75] {
            let time = Time::divide(1.0, &[(0.25, waiting)], 0.75);
            assert_eq!((time.running, time.waiting, time.asleep), (0.25, 0.0, 0.0));
        }
    }

    #[test]
    fn threads_count_by_their_work() {
        assert_eq!(Time::divide(1.0, &[(0.25, 0.75); 4], 0.0).waiting, 0.75);
        assert_eq!(Time::divide(1.0, &[(0.125, 0.125)], 0.0).asleep, 0.75);
        assert!(Time::divide(1.0, &[(0.9, 0.05), (0.05, 0.5)], 0.0).waiting < 0.1);
        assert!(Time::divide(1.0, &[(0.0, 1.0)], 0.0).waiting > 0.99);
    }
}
