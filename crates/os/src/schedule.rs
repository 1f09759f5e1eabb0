//! Telling a reader that hangs from one that only waits for a CPU.
//!
//! With 512 tasks on two cores, a reader that needs 10 ms of CPU time takes seconds. So the time that
//! it spends on the kernel's run queue is added to its deadline.

use rustix::process::Pid;
use std::fs;
use std::time::{Duration, Instant};

/// However busy the node is, a deadline moves by no more than this.
pub(crate) const LONGEST_EXTENSION: Duration = Duration::from_secs(30);
/// How soon a reader that is running, or ready to, is looked at again.
const RECHECK: Duration = Duration::from_millis(100);

/// What the scheduler says of a process.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    is_runnable: bool,
    on_cpu: Duration,
    /// It leaves out the wait that a runnable process may be in now.
    on_run_queue: Duration,
}

impl Schedule {
    pub(crate) fn read(pid: Pid) -> Option<Self> {
        let text = |file| fs::read_to_string(format!("/proc/{}/{file}", pid.as_raw_nonzero()));
        // The state comes first, since a wait that ends between the two reads must be in the times.
        let is_runnable = text("stat").ok()?.rsplit_once(") ")?.1.starts_with('R');
        // Some kernels keep no such times.
        let times = text("schedstat").unwrap_or_default();
        let mut times = times.split(' ').map(|field| field.parse().unwrap_or(0));
        Some(Self {
            is_runnable,
            on_cpu: Duration::from_nanos(times.next().unwrap_or(0)),
            on_run_queue: Duration::from_nanos(times.next().unwrap_or(0)),
        })
    }

    /// Returns until when to wait for a reader that was given from `started` to `deadline`, or `None`
    /// if it is late `now`.
    pub(crate) fn extend(
        self,
        started: Instant,
        deadline: Instant,
        now: Instant,
    ) -> Option<Instant> {
        let allowed = deadline.saturating_duration_since(started);
        let mut extended = deadline + self.on_run_queue;
        if self.is_runnable && self.on_cpu < allowed {
            extended = extended.max(now + RECHECK);
        }
        let extended = extended.min(deadline + LONGEST_EXTENSION);
        (extended > now).then_some(extended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_waiting_for_a_cpu_moves_a_deadline() {
        let started = Instant::now();
        let at = |milliseconds| started + Duration::from_millis(milliseconds);
        for (case, is_runnable, on_cpu, on_run_queue, now, expected) in [
            ("it hangs in a read", false, 5, 0, 2000, None),
            ("it spins", true, 2000, 0, 2000, None),
            ("it has had no CPU yet", true, 0, 0, 2000, Some(2100)),
            (
                "it waited for a CPU, and now reads",
                false,
                5,
                1500,
                2000,
                Some(3500),
            ),
            (
                "it waited for a CPU, and now hangs",
                false,
                5,
                1500,
                3500,
                None,
            ),
            ("it never gets a CPU", true, 0, 0, 32_000, None),
        ] {
            let schedule = Schedule {
                is_runnable,
                on_cpu: Duration::from_millis(on_cpu),
                on_run_queue: Duration::from_millis(on_run_queue),
            };
            let extended = schedule.extend(started, at(2000), at(now));
            assert_eq!(extended, expected.map(at), "{case}");
        }
    }
}
