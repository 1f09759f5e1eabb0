//! How long each thread of a process ran, and waited for a CPU, since the last sample.
//!
//! A thread costs three system calls, and most of a large job's threads sleep. So they are read busiest first,
//! and only until they explain the process's own CPU clock.

use super::procfs::{TaskFolder, Times};
use std::cmp::Reverse;
use std::collections::HashSet;

/// So many nanoseconds may stay unexplained, or a fiftieth of what a process used.
const SLACK: u64 = 3_000_000;

#[derive(Default)]
pub struct Threads {
    /// The process's CPU clock, in nanoseconds.
    clock: u64,
    times: Vec<(u32, Times)>,
}

impl Threads {
    /// Gives `charge` what each thread did since the last call, or since it started.
    pub fn advance(&mut self, pid: u32, mut charge: impl FnMut(&TaskFolder, u32, Times)) {
        let (clock, is_first) = (cpu_clock(pid), self.times.is_empty());
        let mut left = clock.map_or(u64::MAX, |clock| clock.saturating_sub(self.clock));
        let slack = if is_first {
            SLACK
        } else {
            SLACK.max(left / 50)
        };
        if is_first {
            self.times.push((pid, Times::default()));
        } else if left <= slack {
            return;
        }
        let Some(folder) = TaskFolder::open(pid) else {
            return;
        };
        self.clock = clock.unwrap_or(0);
        let mut read = |(id, then): &mut (u32, Times), left: &mut u64| {
            let Some(now) = folder.times(*id) else {
                return false;
            };
            let since = now.since(std::mem::replace(then, now));
            *left = left.saturating_sub(since.running);
            charge(&folder, *id, since);
            true
        };
        self.times
            .retain_mut(|thread| (left <= slack && !is_first) || read(thread, &mut left));
        if left > slack {
            let known: HashSet<_> = self.times.iter().map(|thread| thread.0).collect();
            for id in folder.ids().into_iter().filter(|id| !known.contains(id)) {
                let mut thread = (id, Times::default());
                if left > slack && read(&mut thread, &mut left) {
                    self.times.push(thread);
                }
            }
        }
        self.times.sort_by_key(|thread| Reverse(thread.1.running));
    }
}

fn cpu_clock(pid: u32) -> Option<u64> {
    let (mut clock, mut time) = (
        0,
        libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        },
    );
    // SAFETY: each call writes only to the local that it is given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
