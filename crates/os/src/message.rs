//! Messages from inside someone else's process, which they must neither block nor kill.

use crate::probe::process;
use crate::signals::Blocked;
use nix::errno::Errno;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io;
use std::os::unix::net::UnixDatagram;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

/// The facility `user` with the severity `info`.
const PRIORITY: u8 = 14;
/// How long a full pipe may hold up a message.
const PATIENCE: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

/// Tells the user one line on stderr, or drops it if stderr is closed, stays full or is too large.
pub fn say(message: &str) {
    let raised_by_write = [libc::SIGPIPE, libc::SIGXFSZ, libc::SIGTTOU];
    let blocked = Blocked::these(&raised_by_write);
    let mut stderr = [PollFd::from_borrowed_fd(
        rustix::stdio::stderr(),
        PollFlags::OUT,
    )];
    if rustix::io::retry_on_intr(|| poll(&mut stderr, Some(&PATIENCE))) != Ok(0) {
        process::say(message);
    }
    for signal in raised_by_write {
        blocked.withdraw(signal, rustix::process::getpid());
    }
}

/// Sends `line` to `/dev/log`, and fails at once if the logger is absent or behind. libc's `syslog`
/// would block, and share the host's name, facility and lock.
pub fn syslog(line: &str) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    let message = format!("<{PRIORITY}>nearnic[{}]: {line}", std::process::id());
    socket.send_to(message.as_bytes(), "/dev/log").map(drop)
}

/// Runs a plugin's hook. A panic is said and returned as one line.
///
/// The host's `errno` stays. PMIx reads it without clearing it, and after an `EINVAL` each rank that it forks closes
/// every descriptor that there could be.
pub fn guard<T>(hook: &str, body: impl FnOnce() -> T) -> Result<T, String> {
    // The default hook writes to stderr unguarded. Each plugin has its own `std`, and so its own hook.
    static SILENCED: Once = Once::new();
    SILENCED.call_once(|| std::panic::set_hook(Box::new(|_| {})));
    let errno = Errno::last_raw();
    let outcome = catch_unwind(AssertUnwindSafe(body)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref().copied()).unwrap_or("unknown");
        let message = format!("internal error in {hook}; the job goes on without it ({cause})");
        say(&message);
        message
    });
    Errno::set_raw(errno);
    outcome
}
