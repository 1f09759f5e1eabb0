//! Ending a rank whose call into a driver does not return. The other ranks give up on it, but some launchers would wait.

use nearnic_os::probe::process::{hostname, say};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// Runs `work`, and ends the process if it takes longer than `limit`.
pub fn guarded<T>(what: &'static str, limit: Duration, work: impl FnOnce() -> T) -> T {
    let (_running, ended) = channel::<()>();
    // Without a thread to spare, the work goes unguarded.
    let _ = std::thread::Builder::new().spawn(move || {
        if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            say(&format!("{}: {what} took over {limit:.0?}", hostname()));
            // SAFETY: it runs no exit handler, which could wait for the same driver.
            unsafe { libc::_exit(1) }
        }
    });
    work()
}
