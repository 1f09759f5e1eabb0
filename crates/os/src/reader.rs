//! Running work that may hang or crash, without doing either.
//!
//! A read from a dead mount cannot be cancelled. Once a FUSE server has taken the request, not even
//! SIGKILL ends it, and a process with such a thread can neither `exec` nor finish exiting. So the work
//! is done in a forked copy, which drops its descriptors and session, and answers through a pipe.

use crate::go_between;
use crate::schedule::{LONGEST_EXTENSION, Schedule};
use crate::signals::{Blocked, set_of};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// A reader that is left to itself ends this long after the reading limit, if it can be killed.
const GRACE_PERIOD: Duration = Duration::from_secs(60);
/// A killed reader that takes longer to die is stuck.
const TIME_TO_DIE: Duration = Duration::from_millis(300);
/// Where the reader keeps its end of the pipe: the first descriptor after the standard ones.
const ANSWERS: RawFd = 3;

/// How long all the reading for one launch may take: 2 s, or the whole seconds up to an hour in this
/// process's own `NEARNIC_READING_LIMIT`. It is no setting, since it also bounds reading the site file.
pub fn reading_limit() -> Duration {
    let given = std::env::var("NEARNIC_READING_LIMIT").ok();
    let seconds = given.and_then(|seconds| seconds.trim().parse().ok());
    Duration::from_secs(
        seconds
            .filter(|seconds| (1..=3600).contains(seconds))
            .unwrap_or(2),
    )
}

/// Why work gave no answer. Each message follows a subject, such as "reading the node".
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Unfinished {
    #[error("took too long")]
    Late,
    #[error("crashed")]
    Crashed,
    /// There was no process, descriptor or memory for it.
    #[error("could not start: {0}")]
    NotStarted(String),
}

fn not_started(cause: impl ToString) -> Unfinished {
    Unfinished::NotStarted(cause.to_string())
}

/// A child at work. Dropping this kills it.
pub struct Reader {
    pid: Pid,
    /// The host may reap the child, after which its number can be another's. `None` before Linux 5.3.
    pidfd: Option<OwnedFd>,
    pipe: OwnedFd,
    unread: Vec<u8>,
    started: Instant,
    /// It has answered the last call, or closed its pipe.
    has_answered: bool,
}

/// The child's end of the pipe.
pub struct Answers(File);

impl Answers {
    /// A failure shows as a crash at the other end.
    pub fn send(&mut self, answer: &impl Serialize) {
        let mut line = serde_json::to_vec(answer).unwrap_or_default();
        line.push(b'\n');
        let _ = self.0.write_all(&line);
    }
}

impl Reader {
    /// Starts `work` in a copy of this process that has no other thread, no open descriptor and every
    /// signal blocked. What it prints is lost. If it needs a lock that another thread held, it is late.
    pub fn start(work: impl FnOnce(&mut Answers)) -> Result<Self, Unfinished> {
        let (pipe, childs_end) = pipe_with(PipeFlags::CLOEXEC).map_err(not_started)?;
        let _blocked = Blocked::all();
        // SAFETY: libc keeps its allocator usable in the child, which never returns to the host's code.
        let pid = match unsafe { libc::fork() } {
            -1 => return Err(not_started(io::Error::last_os_error())),
            pid => Pid::from_raw(pid),
        };
        let Some(pid) = pid else {
            let serve = || detach(&childs_end).map(|mut answers| work(&mut answers));
            let _ = catch_unwind(AssertUnwindSafe(serve));
            // SAFETY: it ends this copy without running the host's exit handlers.
            unsafe { libc::_exit(0) }
        };
        Ok(Self {
            pid,
            pidfd: process::pidfd_open(pid, PidfdFlags::empty()).ok(),
            pipe,
            unread: Vec::new(),
            started: Instant::now(),
            has_answered: false,
        })
    }

    /// Takes the next answer. After [`Unfinished::Late`] the work goes on, and can be waited for again.
    pub fn answer<T: DeserializeOwned>(&mut self, deadline: Instant) -> Result<T, Unfinished> {
        // Up to the newline, not the pipe's end, which a fork on another thread of the host could put off.
        let mut searched = 0;
        self.has_answered = false;
        loop {
            if let Some(at) = self.unread[searched..]
                .iter()
                .position(|&byte| byte == b'\n')
            {
                let answer = serde_json::from_slice(&self.unread[..searched + at]);
                self.unread.drain(..=searched + at);
                self.has_answered = true;
                return answer.map_err(|_| Unfinished::Crashed);
            }
            searched = self.unread.len();
            if !is_ready(&self.pipe, PollFlags::IN, deadline).map_err(not_started)? {
                return Err(Unfinished::Late);
            }
            self.unread.try_reserve(1 << 16).map_err(not_started)?;
            let room = rustix::buffer::spare_capacity(&mut self.unread);
            if rustix::io::read(&self.pipe, room).map_err(not_started)? == 0 {
                self.has_answered = true;
                return Err(Unfinished::Crashed);
            }
        }
    }

    /// Like [`Self::answer`], for a child that is `allowed` so long, besides its waits for a CPU.
    fn answer_within<T: DeserializeOwned>(&mut self, allowed: Duration) -> Result<T, Unfinished> {
        let deadline = self.started + allowed;
        let mut until = deadline;
        loop {
            match self.answer(until) {
                Err(Unfinished::Late) => {}
                outcome => return outcome,
            }
            let schedule = Schedule::read(self.pid);
            match schedule.and_then(|child| child.extend(self.started, deadline, Instant::now())) {
                Some(extended) => until = extended,
                // It may have answered while this process was the one without a CPU.
                None => return self.answer(until),
            }
        }
    }

    /// Tells whether a child that was late still has nothing to say.
    pub fn hangs(&self) -> bool {
        is_ready(&self.pipe, PollFlags::IN, Instant::now()) == Ok(false)
    }

    /// For slurmstepd: kills the child, and takes it out of the job's cgroup if it stays.
    pub fn evict(self) {
        if let Some(pidfd) = &self.pidfd {
            crate::evict::evict(pidfd, self.pid, None);
        }
    }

    /// Kills the child without waiting for its exit, which takes as long as its fork did. The host must reap it.
    pub fn leave_to_host(mut self) {
        // Dropping waits only for a child that has answered.
        self.has_answered = false;
    }

    /// Returns true if the child has ended by `deadline`, and is still ours to reap.
    fn kill_and_wait(&self, deadline: Instant) -> bool {
        let Some(pidfd) = &self.pidfd else {
            return false;
        };
        process::pidfd_send_signal(pidfd, Signal::KILL).is_ok()
            && is_ready(pidfd, PollFlags::IN, deadline) == Ok(true)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // One that has not answered may hang in a read, and is not waited for.
        let mut deadline = Instant::now();
        if self.has_answered {
            deadline += reading_limit();
        }
        let has_ended = match &self.pidfd {
            Some(_) => self.kill_and_wait(deadline),
            // Without a pidfd, the id of a child that ended long ago may be another process's by now.
            None => {
                self.started.elapsed() < reading_limit()
                    && is_ready(&self.pipe, PollFlags::HUP, deadline) == Ok(true)
            }
        };
        if has_ended {
            let _ = retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()));
        }
    }
}

/// Returns what `work` gives in a child by `deadline`. See [`in_child_for`].
pub fn in_child<T: Serialize + DeserializeOwned>(
    deadline: Instant,
    work: impl FnOnce() -> T,
) -> Result<T, Unfinished> {
    in_child_for(deadline.saturating_duration_since(Instant::now()), work)
}

/// Returns what `work` gives in a grandchild by `deadline`. See [`in_grandchild_for`].
pub fn in_grandchild<T: Serialize + DeserializeOwned>(
    deadline: Instant,
    work: impl FnOnce() -> T,
) -> Result<T, Unfinished> {
    in_grandchild_for(deadline.saturating_duration_since(Instant::now()), work)
}

/// Returns what `work` gives in a child that is `allowed` so long. The time counts from when the child
/// has started, and leaves out its waits for a CPU: on a crowded node even a `fork` can take seconds.
///
/// It is not for a daemon, whose own SIGCHLD it could take for the child's.
pub fn in_child_for<T: Serialize + DeserializeOwned>(
    allowed: Duration,
    work: impl FnOnce() -> T,
) -> Result<T, Unfinished> {
    let blocked = Blocked::these(&[libc::SIGCHLD]);
    let mut reader = Reader::start(|answers| answers.send(&work()))?;
    let (answer, pid) = (reader.answer_within(allowed), reader.pid);
    reader.kill_and_wait(Instant::now() + TIME_TO_DIE);
    drop(reader);
    blocked.withdraw(libc::SIGCHLD, pid);
    answer
}

/// Like [`in_child_for`], in a process that will run another program, which must inherit no stuck child.
pub fn in_grandchild_for<T: Serialize + DeserializeOwned>(
    allowed: Duration,
    work: impl FnOnce() -> T,
) -> Result<T, Unfinished> {
    let (mut work, mut answer) = (Some(work), None);
    go_between::run(&mut || answer = work.take().map(|work| in_child_for(allowed, work)));
    let Some(work) = work else {
        return answer.unwrap_or(Err(Unfinished::Crashed));
    };
    // The work was not done, as under an emulator, so an ordinary fork goes between. That child must be allowed
    // longer than it may allow the grandchild.
    let longest = allowed + LONGEST_EXTENSION + 4 * TIME_TO_DIE;
    in_child_for(longest, || in_child_for(allowed, work))?
}

pub(crate) fn is_ready(
    descriptor: &OwnedFd,
    event: PollFlags,
    deadline: Instant,
) -> Result<bool, Errno> {
    retry_on_intr(|| {
        let left = deadline.saturating_duration_since(Instant::now());
        let left = Timespec::try_from(left).unwrap_or_default();
        Ok(poll(&mut [PollFd::new(descriptor, event)], Some(&left))? > 0)
    })
}

/// Leaves the child nothing that its host or a launcher could wait for, and has the kernel end it.
fn detach(pipe: &OwnedFd) -> io::Result<Answers> {
    let fatal = [libc::SIGABRT, libc::SIGALRM];
    // SAFETY: default actions run no code of the host's, and the kernel copies the name.
    unsafe {
        for signal in fatal {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(&fatal), std::ptr::null_mut());
        libc::alarm((reading_limit() + GRACE_PERIOD).as_secs() as u32);
        libc::prctl(libc::PR_SET_NAME, c"nearnic-reader".as_ptr());
    }
    // Launchers wait for a task's process group, and for the last holder of its output.
    process::setsid()?;
    let no_core = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    process::setrlimit(Resource::Core, no_core)?;
    keep_only(pipe).map(Answers)
}

/// Closes every descriptor but `pipe`, and points the standard ones at `/dev/null`.
fn keep_only(pipe: &OwnedFd) -> io::Result<File> {
    // SAFETY: the owners of the descriptors that this replaces and closes are in frames that the child
    // never returns to, and `ANSWERS` has no owner but the result.
    unsafe {
        if libc::dup2(pipe.as_raw_fd(), ANSWERS) != ANSWERS {
            return Err(io::Error::last_os_error());
        }
        if libc::syscall(libc::SYS_close_range, ANSWERS + 1, u32::MAX, 0) != 0 {
            // Before Linux 5.9.
            let names = std::fs::read_dir("/proc/self/fd")?.flatten();
            let numbers = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            for descriptor in numbers.filter(|&fd| fd > ANSWERS).collect::<Vec<RawFd>>() {
                libc::close(descriptor);
            }
        }
        let null = File::options().write(true).open("/dev/null")?.into_raw_fd();
        for standard in 0..ANSWERS {
            libc::dup2(null, standard);
        }
        Ok(File::from_raw_fd(ANSWERS))
    }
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

    fn children() -> String {
        std::fs::read_to_string("/proc/thread-self/children").unwrap()
    }

    #[test]
    fn an_answer_longer_than_a_pipe_comes_back() {
        let long = "line\n".repeat(100_000);
        assert_eq!(in_grandchild(patient(), || long.clone()).unwrap(), long);
        assert_eq!(children(), "");
    }

    #[test]
    fn a_crash_is_survived() {
        let aborted = in_grandchild::<()>(patient(), || std::process::abort());
        assert!(matches!(aborted, Err(Unfinished::Crashed)));
    }

    #[test]
    fn a_hang_is_abandoned() {
        assert!(matches!(in_grandchild(soon(), hang), Err(Unfinished::Late)));
    }

    #[test]
    fn answers_before_a_hang_arrive() {
        let mut reader = Reader::start(|answers| {
            answers.send(&1);
            answers.send(&"two");
            hang();
        })
        .unwrap();
        assert_eq!(reader.answer::<u8>(patient()).unwrap(), 1);
        assert_eq!(reader.answer::<String>(patient()).unwrap(), "two");
        assert!(matches!(reader.answer::<()>(soon()), Err(Unfinished::Late)));
        assert!(reader.hangs());
    }

    #[test]
    fn the_child_shares_nothing_of_ours() {
        let (file, mut memory) = (tempfile::NamedTempFile::new().unwrap(), 1);
        let (targets, group) = in_child(patient(), || {
            memory = 2;
            let entries = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
            let targets: Vec<_> = entries.flat_map(|fd| fd.path().read_link()).collect();
            (targets, process::getpgrp().as_raw_nonzero())
        })
        .unwrap();
        assert!(targets[..3].iter().all(|path| path.ends_with("null")));
        assert!(!targets.iter().any(|path| path == file.path()));
        assert_ne!(group, process::getpgrp().as_raw_nonzero());
        assert_eq!((memory, children().as_str()), (1, ""));
    }
}
