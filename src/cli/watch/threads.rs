//! How long each thread of a process ran, and waited for a CPU, since the last sample.
//!
//! A thread costs three system calls, and most of a large job's threads sleep. So after the first sample they are read
//! busiest first, and only until they explain the process's own CPU clock.

use super::procfs::{TaskFolder, Times};
use std::cmp::Reverse;
use std::collections::HashSet;

#[derive(Default)]
pub struct Threads {
    /// The process's CPU clock, in nanoseconds.
    clock: u64,
    times: Vec<(u32, Times)>,
}

impl Threads {
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.times.iter().map(|thread| thread.0)
    }

    /// Gives `charge` what each thread did in the last `seconds`. `count` is how many threads the process has now.
    pub fn advance(
        &mut self,
        pid: u32,
        count: usize,
        seconds: f64,
        mut charge: impl FnMut(&TaskFolder, u32, Times),
    ) {
        let clock = cpu_clock(pid).unwrap_or(u64::MAX);
        let used = clock.wrapping_sub(std::mem::replace(&mut self.clock, clock));
        // This much may stay unexplained.
        let slack = (used / 50).max((seconds * 1e9 / 500.0) as u64);
        let is_new = self.times.is_empty() || clock == u64::MAX;
        let mut left = if is_new { u64::MAX } else { used };
        if left <= slack && count == self.times.len() {
            return;
        }
        let Some(folder) = TaskFolder::of(pid) else {
            return;
        };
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
            .retain_mut(|thread| left <= slack || read(thread, &mut left));
        if left > slack || count != self.times.len() {
            let mut unread: HashSet<_> = folder.ids().into_iter().collect();
            self.times.retain(|thread| unread.remove(&thread.0));
            let new = unread.into_iter().map(|id| (id, Times::default()));
            self.times.extend(
                new.filter_map(|mut thread| read(&mut thread, &mut left).then_some(thread)),
            );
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
