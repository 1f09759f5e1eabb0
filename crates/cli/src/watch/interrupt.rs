//! Ctrl-C and SIGTERM end the watching early, and the report is still printed.

use nix::sys::signal::{self, SigHandler, Signal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// If the report hangs, SIGALRM ends this process after so many seconds.
const PATIENCE: u32 = 5;

static HAS_COME: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_signal: libc::c_int) {
    if !HAS_COME.swap(true, Ordering::Relaxed) {
        // SAFETY: `alarm` may be called in a signal handler.
        unsafe { libc::alarm(PATIENCE) };
    }
}

/// A signal that the caller has ignored stays so.
pub fn catch() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: the handler only sets a flag and a timer.
        unsafe {
            if signal::signal(signal, SigHandler::Handler(note)) == Ok(SigHandler::SigIgn) {
                let _ = signal::signal(signal, SigHandler::SigIgn);
            }
        }
    }
}

/// Tells whether the signal has come, after sleeping for `length` or until it does.
pub fn wait(length: Duration) -> bool {
    let started = Instant::now();
    while !HAS_COME.load(Ordering::Relaxed) {
        let Some(left) = length.checked_sub(started.elapsed()) else {
            return false;
        };
        std::thread::sleep(left.min(Duration::from_millis(100)));
    }
    true
}
