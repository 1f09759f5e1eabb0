//! Running work that may hang or crash, without doing either.
//!
//! A read from a dead mount cannot be cancelled. Once a FUSE server has taken the request, not even
//! SIGKILL ends it, and a process with such a thread can neither `exec` nor finish exiting. So:
//!
//! - a process that is about to do either uses [`in_child`], which forks twice, so that the worker is
//!   no child of ours, drops the worker's descriptors and session, and takes its answer from a pipe;
//! - a daemon that lives on can use a [`Helper`](crate::Helper), which costs no fork.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

/// How long all the reading for one launch may take: 2 s, or the whole seconds up to an hour in this
/// process's own `NEARNIC_READING_LIMIT`. It is no setting, since it also bounds reading the site file.
pub fn reading_limit() -> Duration {
    let given = std::env::var("NEARNIC_READING_LIMIT").ok();
    let seconds = given.and_then(|seconds| seconds.trim().parse().ok());
    Duration::from_secs(seconds.filter(|it| (1..=3600).contains(it)).unwrap_or(2))
}

/// What `ps` calls the worker.
pub(crate) const WORKER_NAME: &CStr = c"nearnic-reader";

/// Where the worker keeps its end of the pipe: the first descriptor after the standard ones.
const ANSWER: RawFd = 3;

/// Why work gave no answer. Each message follows a subject, such as "reading the node".
#[derive(Debug, thiserror::Error)]
pub enum Unfinished {
    /// The deadline passed.
    #[error("took too long")]
    Late,
    /// The work panicked, or its process died.
    #[error("crashed")]
    Crashed,
    /// There was no process, thread, descriptor or memory for it.
    #[error("could not start: {0}")]
    NotStarted(#[from] io::Error),
}

impl From<Errno> for Unfinished {
    fn from(errno: Errno) -> Self {
        Self::NotStarted(errno.into())
    }
}

/// Runs `work` in a detached copy of this process, which is killed or abandoned at `deadline`.
///
/// The copy has no other thread and no open descriptor, and what it prints is lost. If `work` needs
/// a lock that another thread held at the fork, it is late.
pub fn in_child<T: Serialize + DeserializeOwned>(
    deadline: Instant,
    work: impl FnOnce() -> T,
) -> Result<T, Unfinished> {
    let (answers, answer) = pipe_with(PipeFlags::CLOEXEC)?;
    let between = without_signals(|| {
        let between = fork()?;
        if between.is_none() {
            let status = match fork() {
                Ok(None) => {
                    let work = AssertUnwindSafe(|| serve(&answer, deadline, work));
                    i32::from(!matches!(catch_unwind(work), Ok(Ok(()))))
                }
                Ok(Some(_)) => 0,
                Err(error) => error.raw_os_error().unwrap_or(libc::EAGAIN),
            };
            // SAFETY: it ends this copy without running the host's exit handlers.
            unsafe { libc::_exit(status) }
        }
        io::Result::Ok(between)
    })?;
    drop(answer);
    let line = read_line(&answers, deadline);
    // Exiting closes files, which a dead mount can hold up too. The host may also have reaped it.
    let options = match line {
        Err(Unfinished::Late) => WaitOptions::NOHANG,
        _ => WaitOptions::empty(),
    };
    let ended = rustix::io::retry_on_intr(|| rustix::process::waitpid(between, options));
    match ended.ok().flatten().and_then(|ended| ended.1.exit_status()) {
        None | Some(0) => serde_json::from_slice(&line?).map_err(|_| Unfinished::Crashed),
        Some(errno) => Err(io::Error::from_raw_os_error(errno).into()),
    }
}

fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

/// A thread or process made in `start` begins with every signal blocked, so it runs no handler of the host's.
pub(crate) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` fills the first set, and `pthread_sigmask` the second.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let started = start();
    // SAFETY: the set was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut()) };
    started
}

/// The child's id in the parent, and `None` in the child.
fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: libc keeps its allocator usable in the child, which never returns to the host's code.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// The worker's whole life.
fn serve<T: Serialize>(
    answer: &OwnedFd,
    deadline: Instant,
    work: impl FnOnce() -> T,
) -> io::Result<()> {
    end_by(deadline);
    // SAFETY: the name is a string that the kernel copies.
    unsafe { libc::prctl(libc::PR_SET_NAME, WORKER_NAME.as_ptr()) };
    // Launchers wait for a task's process group, and for the last holder of its output.
    rustix::process::setsid()?;
    let mut answer = keep_only(answer)?;
    let no_core = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    rustix::process::setrlimit(Resource::Core, no_core)?;
    let mut line = serde_json::to_vec(&work())?;
    line.push(b'\n');
    answer.write_all(&line)
}

/// Has the kernel kill this process soon after `deadline`, and when it aborts, whatever the host's handlers.
fn end_by(deadline: Instant) {
    let seconds = u32::try_from(time_left(deadline).as_secs() + 2).unwrap_or(u32::MAX);
    let mut alarm = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` fills the set, and the default actions run no code of ours.
    unsafe {
        libc::signal(libc::SIGABRT, libc::SIG_DFL);
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::sigemptyset(alarm.as_mut_ptr());
        libc::sigaddset(alarm.as_mut_ptr(), libc::SIGALRM);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, alarm.as_ptr(), null_mut());
        libc::alarm(seconds);
    }
}

/// Closes every descriptor but `answer`, and points the standard ones at `/dev/null`.
fn keep_only(answer: &OwnedFd) -> io::Result<File> {
    // SAFETY: the owners of the descriptors that this replaces and closes are in frames that the worker
    // never returns to, and `ANSWER` has no owner but the result.
    unsafe {
        if libc::dup2(answer.as_raw_fd(), ANSWER) != ANSWER {
            return Err(io::Error::last_os_error());
        }
        close_from(ANSWER + 1)?;
        let null = File::options().write(true).open("/dev/null")?.into_raw_fd();
        for standard in 0..ANSWER {
            libc::dup2(null, standard);
        }
        Ok(std::os::fd::FromRawFd::from_raw_fd(ANSWER))
    }
}

/// Closes every descriptor from `first` on.
///
/// # Safety
/// This process must never return to the code that owns them.
pub(crate) unsafe fn close_from(first: RawFd) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) != 0 {
            // Before Linux 5.9.
            let names = std::fs::read_dir("/proc/self/fd")?.flatten();
            let numbers = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            for descriptor in numbers.filter(|&fd| fd >= first).collect::<Vec<RawFd>>() {
                libc::close(descriptor);
            }
        }
    }
    Ok(())
}

/// Reads up to the newline, not the pipe's end, which a fork on another thread of the host could put off.
fn read_line(pipe: &OwnedFd, deadline: Instant) -> Result<Vec<u8>, Unfinished> {
    let mut line = Vec::new();
    while line.last() != Some(&b'\n') {
        let wait = Timespec::try_from(time_left(deadline)).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&wait)) {
            Ok(0) => return Err(Unfinished::Late),
            Err(Errno::INTR) => continue,
            ready => ready?,
        };
        line.try_reserve(1 << 16).map_err(io::Error::from)?;
        if rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut line))? == 0 {
            return Err(Unfinished::Crashed);
        }
    }
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patient() -> Instant {
        Instant::now() + Duration::from_secs(60)
    }

    fn soon() -> Instant {
        Instant::now() + Duration::from_millis(50)
    }

    fn hang() {
        std::thread::sleep(Duration::from_secs(600));
    }

    #[test]
    fn an_answer_longer_than_a_pipe_comes_back() {
        let long = "line\n".repeat(100_000);
        assert_eq!(in_child(patient(), || long.clone()).unwrap(), long);
    }

    #[test]
    fn a_crash_is_survived() {
        let aborted = in_child::<()>(patient(), || std::process::abort());
        assert!(matches!(aborted, Err(Unfinished::Crashed)));
    }

    #[test]
    fn a_hang_is_abandoned() {
        assert!(matches!(in_child(soon(), hang), Err(Unfinished::Late)));
    }

    #[test]
    fn the_worker_holds_nothing_of_ours() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (targets, group) = in_child(patient(), || {
            let entries = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
            let targets: Vec<_> = entries.flat_map(|fd| fd.path().read_link()).collect();
            (targets, rustix::process::getpgrp().as_raw_nonzero())
        })
        .unwrap();
        assert!(targets[..3].iter().all(|path| path.ends_with("null")));
        assert!(!targets.iter().any(|path| path == file.path()));
        assert_ne!(group, rustix::process::getpgrp().as_raw_nonzero());
        let children = std::fs::read_to_string("/proc/thread-self/children");
        assert_eq!(children.unwrap_or_default(), "");
    }
}
