//! Keeping the signals that nearnic causes from its host.

use libc::{c_int, sigset_t};
use rustix::process::Pid;
use std::ptr::null_mut;

/// Blocks signals in this thread until it is dropped.
pub(crate) struct Blocked {
    mask_before: sigset_t,
    pending_before: sigset_t,
}

pub(crate) fn set_of(signals: &[c_int]) -> sigset_t {
    // SAFETY: a set of zeros is the empty one, and adding checks the number.
    unsafe {
        let mut set = std::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

impl Blocked {
    pub(crate) fn all() -> Self {
        Self::these(&Vec::from_iter(1..=libc::SIGRTMAX()))
    }

    pub(crate) fn these(signals: &[c_int]) -> Self {
        let (mut mask_before, mut pending_before) = (set_of(&[]), set_of(&[]));
        // SAFETY: every pointer is to a whole set.
        unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &set_of(signals), &mut mask_before);
            libc::sigpending(&mut pending_before);
        }
        Self {
            mask_before,
            pending_before,
        }
    }

    /// Discards `signal` if `sender` has raised it meanwhile.
    pub(crate) fn withdraw(&self, signal: c_int, sender: Pid) {
        // SAFETY: zeros are a valid `siginfo_t` and a timeout of none, and the kernel fills in a sender.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            if libc::sigismember(&self.pending_before, signal) == 0
                && libc::sigtimedwait(&set_of(&[signal]), &mut info, &std::mem::zeroed()) == signal
                && info.si_pid() != sender.as_raw_nonzero().get()
            {
                libc::kill(libc::getpid(), signal);
            }
        }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set is whole.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask_before, null_mut()) };
    }
}
