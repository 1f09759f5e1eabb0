//! What processes that were forked from one parent, or that only share a node, can tell each other
//! without waiting for each other.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

/// Lets one of a process's later children do something, such as give a message that all of them have.
pub struct FirstOnly(&'static AtomicBool);

impl FirstOnly {
    /// Maps the page that the children will share. It is never unmapped.
    pub fn new() -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches no existing memory.
        match unsafe { libc::mmap(null_mut(), 1, access, kind, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            // SAFETY: the page is aligned and zero, lives for ever, and is used only through this atomic.
            page => Ok(Self(unsafe { AtomicBool::from_ptr(page.cast()) })),
        }
    }

    /// Returns true to the first caller in any of the processes.
    pub fn is_first(&self) -> bool {
        !self.0.swap(true, Ordering::Relaxed)
    }
}

/// Numbered things that a process and its children say they are using, as locks on the bytes of an
/// empty file. The kernel drops the locks with the last of those processes, so none is left behind.
pub struct Claims(File);

impl Claims {
    /// Opens or makes the file, for this user only.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        options.custom_flags(libc::O_NOFOLLOW).open(path).map(Self)
    }

    /// Claims `number`, which others may have claimed too.
    pub fn claim(&self, number: usize) -> io::Result<()> {
        self.lock(libc::F_OFD_SETLK, libc::F_RDLCK, number, 1)
            .map(drop)
    }

    /// Gives up every claim that was made through this value, or a child's copy of it.
    pub fn release(&self) -> io::Result<()> {
        self.lock(libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0).map(drop)
    }

    /// Tells whether someone who opened the file separately has claimed `number`.
    pub fn is_taken(&self, number: usize) -> bool {
        let found = self.lock(libc::F_OFD_GETLK, libc::F_WRLCK, number, 1);
        found.is_ok_and(|kind| kind != libc::F_UNLCK)
    }

    fn lock(&self, command: i32, kind: i32, start: usize, length: u8) -> io::Result<i32> {
        // SAFETY: `flock` is plain numbers, and zero is the process id that these locks require.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = kind as _;
        lock.l_start = start as _;
        lock.l_len = length.into();
        // SAFETY: the descriptor is open, and both commands take a `flock`.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) } {
            0 => Ok(lock.l_type.into()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::{Duration, Instant};

    #[test]
    fn only_one_child_is_first() {
        let once = FirstOnly::new().unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        let ask = || crate::in_child(deadline, || once.is_first()).unwrap();
        assert_eq!([ask(), ask(), once.is_first()], [true, false, false]);
    }

    #[test]
    fn a_claim_shows_to_others_until_it_is_released() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = [(); 2].map(|()| Claims::open(&folder.path().join("f")).unwrap());
        theirs.claim(1).unwrap();
        assert_eq!([0, 1, 2].map(|n| ours.is_taken(n)), [false, true, false]);
        assert!(!theirs.is_taken(1));
        ours.claim(1).unwrap();
        theirs.release().unwrap();
        assert!(!ours.is_taken(1));
    }
}
