//! The process that reads the node beside a command, as its parent ([`Observer`]) and it itself ([`Observed`]) see it.
//!
//! It blocks every signal, since those that reach the job's process group are the command's. Its standard error is a
//! pipe to its parent: stuck in a driver it cannot even be killed, and must not hold the caller's pipes open then.

use crate::Failure;
use nearnic_os::say;
use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, Signal, WaitOptions};
use std::fs::File;
use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::JoinHandle;
use std::time::Duration;

pub struct Observer {
    pid: Pid,
    /// The observer closes its end when it is ready.
    ready: File,
    status: File,
    messages: Option<File>,
    copier: Option<JoinHandle<()>>,
}

/// The command, from inside the observer.
pub struct Observed {
    /// The process that starts the command.
    pub parent: u32,
    ready: Option<File>,
    status_pipe: File,
    status: Option<i32>,
}

/// Returns the end to read and the end to write.
fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    Ok((reader.into(), writer.into()))
}

/// A closed pipe is readable too. Without a timeout, this waits until it is.
fn is_readable(pipe: &File, timeout: Option<Duration>) -> bool {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let mut pipes = [PollFd::new(pipe, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut pipes, timeout.as_ref())) != Ok(0)
}

impl Observer {
    pub fn start(observe: impl FnOnce(&mut Observed) -> Result<(), Failure>) -> io::Result<Self> {
        let (ready_reader, ready_writer) = pipe()?;
        let (status_reader, status_writer) = pipe()?;
        let (message_reader, message_writer) = pipe()?;
        let parent = std::process::id();
        // SAFETY: this process has one thread, so its copy may go on running any code.
        let forked = unsafe { libc::fork() };
        if forked < 0 {
            return Err(io::Error::last_os_error());
        }
        let Some(pid) = Pid::from_raw(forked) else {
            drop((ready_reader, status_writer, message_reader));
            let command = Observed {
                parent,
                ready: Some(ready_writer),
                status_pipe: status_reader,
                status: None,
            };
            become_observer(command, message_writer, observe)
        };
        Ok(Self {
            pid,
            ready: ready_reader,
            status: status_writer,
            messages: Some(message_reader),
            copier: None,
        })
    }

    pub fn wait_until_ready(&self, timeout: Duration) -> bool {
        is_readable(&self.ready, Some(timeout))
    }

    /// Starts a thread, so signals must be blocked by now.
    pub fn copy_messages(&mut self) {
        let Some(mut messages) = self.messages.take() else {
            return;
        };
        let copy = move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = messages.read(&mut buffer) {
                let _ = io::stderr().write_all(&buffer[..length]);
            }
        };
        self.copier = std::thread::Builder::new().spawn(copy).ok();
    }

    pub fn tell_status(&mut self, status: i32) {
        // It fails only if the observer has crashed.
        let _ = self.status.write_all(&status.to_ne_bytes());
    }

    pub fn has_finished(&self) -> bool {
        let waited = process::waitpid(Some(self.pid), WaitOptions::NOHANG);
        let is_running = matches!(waited, Ok(None));
        !is_running && self.copier.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Does not wait: a process that is stuck in a driver may never die.
    pub fn kill(&self) {
        if let Ok(None) = process::waitpid(Some(self.pid), WaitOptions::NOHANG) {
            let _ = process::kill_process(self.pid, Signal::KILL);
        }
    }
}

fn become_observer(
    mut command: Observed,
    messages: File,
    observe: impl FnOnce(&mut Observed) -> Result<(), Failure>,
) -> ! {
    let _ = SigSet::all().thread_block();
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    // Colours depend on where the parent's standard error leads.
    anstream::AutoStream::choice(&io::stderr()).write_global();
    let _ = rustix::stdio::dup2_stderr(&messages);
    drop(messages);
    if let Ok(Err(failure)) = catch_unwind(AssertUnwindSafe(|| observe(&mut command))) {
        say(&format!("{}; there is no report", failure.into_cause()));
    }
    // An earlier end could leave a SIGCHLD pending, which the command would inherit.
    command.wait_for_end();
    // SAFETY: it has no precondition. A driver's exit handler could hang.
    unsafe { libc::_exit(0) }
}

impl Observed {
    /// Lets go of the caller's standard output, for which whoever reads it would otherwise wait.
    pub fn release_stdout(&self) {
        if let Ok(null) = File::options().write(true).open("/dev/null") {
            let _ = rustix::stdio::dup2_stdout(null);
        }
    }

    /// Lets the command start, and waits for it to end. Returns its status as a shell shows it.
    pub fn wait_for_end(&mut self) -> i32 {
        self.wait(None).unwrap_or(0)
    }

    /// Likewise, but returns `None` after `timeout`.
    pub fn wait(&mut self, timeout: Option<Duration>) -> Option<i32> {
        self.ready = None;
        if self.status.is_none() && is_readable(&self.status_pipe, timeout) {
            let mut bytes = [0; size_of::<i32>()];
            // It fails only if the parent has gone, and then nobody reads the report.
            let _ = self.status_pipe.read_exact(&mut bytes);
            self.status = Some(i32::from_ne_bytes(bytes));
        }
        self.status
    }
}
