//! Looking at a job's paths as root, without learning what the job itself could not.

use rustix::io::Errno;
use rustix::thread::{Gid, Uid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use std::io;

const NOBODY: u32 = 65_534;

/// Runs `look` on a thread that has the rights of the user `nobody`.
pub fn as_nobody<T: Send>(look: impl FnOnce() -> T + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        let thread = thread.spawn_scoped(scope, || give_up_rights().map(|()| look()))?;
        thread.join().map_err(|_| io::Error::other("it panicked"))?
    })
}

/// These calls change one thread, unlike the C library's.
fn give_up_rights() -> io::Result<()> {
    let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    match set_thread_res_gid(group, group, group) {
        // Root is the only user of this namespace, or cannot become another. So the job is root's too.
        Err(Errno::INVAL | Errno::PERM) => return Ok(()),
        outcome => outcome?,
    }
    set_thread_groups(&[])?;
    Ok(set_thread_res_uid(user, user, user)?)
}
