//! One line to the system log, without libc's `syslog`, which blocks on a full socket and would
//! share the host's name, facility and lock.

use std::io;
use std::os::unix::net::UnixDatagram;

/// The facility `user` with the severity `info`.
const PRIORITY: u8 = 14;

/// Sends `line` to `/dev/log` under the tag `nearnic`. It fails at once if the logger is absent or behind.
pub fn syslog(line: &str) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    let message = format!("<{PRIORITY}>nearnic[{}]: {line}", std::process::id());
    socket.send_to(message.as_bytes(), "/dev/log").map(drop)
}
