//! What the tasks of a Slurm step share with each other and with slurmstepd, until they run their program.

use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// More different messages than this are a flood.
const MAX_MESSAGES: usize = 64;

pub struct Siblings {
    /// The hashes of the messages that have been printed. A free slot is 0.
    messages: &'static [AtomicU32],
    /// By local rank, the process that is reading for it.
    readers: &'static [AtomicU32],
}

impl Siblings {
    /// Maps the memory that `tasks` later children will share. It is never unmapped.
    pub fn new(tasks: usize) -> io::Result<Self> {
        let words = MAX_MESSAGES + tasks;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        let bytes = words * size_of::<AtomicU32>();
        // SAFETY: a new anonymous mapping touches no existing memory.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: it is aligned and zero, lives for ever, and is used only through these atomics.
        let all = unsafe { std::slice::from_raw_parts(start.cast(), words) };
        let (messages, readers) = all.split_at(MAX_MESSAGES);
        Ok(Self { messages, readers })
    }

    /// Returns true to the first task that has this message.
    pub fn is_first_to_say(&self, message: &str) -> bool {
        let mut hasher = DefaultHasher::new();
        message.hash(&mut hasher);
        let hash = hasher.finish() as u32 | 1;
        for slot in self.messages {
            match slot.compare_exchange(0, hash, Relaxed, Relaxed) {
                Ok(_) => return true,
                Err(earlier) if earlier == hash => return false,
                Err(_) => {}
            }
        }
        false
    }

    /// Does `work` in a task's reader, whose process id is on record until it has finished.
    pub fn reading<T>(&self, local_rank: usize, work: impl FnOnce() -> T) -> T {
        let Some(slot) = self.readers.get(local_rank) else {
            return work();
        };
        slot.store(getpid().as_raw_nonzero().get() as u32, Relaxed);
        let result = work();
        slot.store(0, Relaxed);
        result
    }

    /// For slurmstepd, after the last task of `step`: evicts the readers that never ended.
    pub fn evict_readers(&self, step: u32) {
        let numbers = self.readers.iter().map(|slot| slot.load(Relaxed) as i32);
        for pid in numbers.filter(|&pid| pid > 0).filter_map(Pid::from_raw) {
            if let Ok(pidfd) = pidfd_open(pid, PidfdFlags::empty()) {
                crate::evict::evict(&pidfd, pid, Some(step));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::{Duration, Instant};

    #[test]
    fn each_message_is_said_by_one_child() {
        let siblings = Siblings::new(2).unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        let ask =
            |message| crate::in_child(deadline, || siblings.is_first_to_say(message)).unwrap();
        assert_eq!(["a", "b", "a", "b"].map(ask), [true, true, false, false]);
    }
}
