//! Running a command so that nobody can tell that nearnic stands between it and its caller.
//!
//! The signals are blocked before the command starts, and read one by one until it ends. Blocking leaves their
//! dispositions alone, so a command under `nohup` still ignores hangups. Afterwards this process ends as the
//! command did.

use crate::child::forgo_core_dumps;
use crate::exec::inherited;
use libc::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH,
};
use libc::{c_int, signalfd_siginfo};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, WaitId, WaitIdOptions};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

const TERMINAL_SIGNALS: [c_int; 8] = [
    SIGHUP, SIGINT, SIGQUIT, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH,
];

pub struct Relay {
    child: Child,
    signals: SignalFd,
    /// The signal by which job control wants the command stopped. We stop when it has.
    stop: Option<c_int>,
}

impl Relay {
    /// A thread that was started earlier would take signals that are meant for the command.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let signals = SignalFd::with_flags(&mask, flags)?;
        // A fork would lose these.
        let pending: Vec<_> = std::iter::from_fn(|| signals.read_signal().ok()?).collect();
        signals.set_mask(&SigSet::all())?;
        // SAFETY: no handler is installed. Were SIGCHLD left ignored, the kernel would discard the command's status.
        let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        inherited::pass_on(command);
        // SAFETY: the calls are async-signal-safe, and put back only what this process started with.
        unsafe {
            command.pre_exec(move || {
                signal::signal(Signal::SIGCHLD, on_child)?;
                for received in &pending {
                    send(process::getpid(), received);
                }
                // SIGKILL cannot be passed on in any other way.
                process::set_parent_process_death_signal(Some(process::Signal::KILL))?;
                Ok(mask.thread_set_mask()?)
            });
        }
        Ok(Self {
            child: command.spawn()?,
            signals,
            stop: None,
        })
    }

    /// Passes signals on until the command ends.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            self.stop_with_command();
            let _ = poll(&mut [PollFd::new(&self.signals, PollFlags::IN)], None);
            while let Some(received) = self.signals.read_signal()? {
                self.pass_on(&received);
            }
        }
    }

    /// Discards the signals that came after the command's end, and tells whether one asked this process to end.
    pub fn take_termination(&mut self) -> bool {
        let mut is_asked = false;
        while let Ok(Some(received)) = self.signals.read_signal() {
            is_asked |= [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&(received.ssi_signo as c_int));
        }
        is_asked
    }

    fn pass_on(&mut self, received: &signalfd_siginfo) {
        let signal = received.ssi_signo as c_int;
        match signal {
            SIGTSTP | SIGTTIN | SIGTTOU => self.stop = Some(signal),
            SIGCONT => self.stop = None,
            _ => {}
        }
        // A terminal signals its whole foreground group, and a second Ctrl-C makes mpirun abort without cleaning up.
        // Only its hangup goes to the session's leader alone.
        let is_for_leader = signal == SIGHUP && unistd::getsid(None) == Ok(unistd::getpid());
        let is_from_terminal =
            received.ssi_code == libc::SI_KERNEL && TERMINAL_SIGNALS.contains(&signal);
        let command_has_it = is_from_terminal && !is_for_leader;
        let is_news_of_child = signal == SIGCHLD && received.ssi_code > 0;
        let is_our_own = received.ssi_pid == std::process::id();
        if !command_has_it && !is_news_of_child && !is_our_own {
            send(Pid::from_child(&self.child), received);
        }
    }

    /// The shell would otherwise go on waiting for this process.
    fn stop_with_command(&mut self) {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let child = WaitId::Pid(Pid::from_child(&self.child));
        let has_stopped = matches!(process::waitid(child, options), Ok(Some(_)));
        if !has_stopped {
            return;
        }
        if let Some(signal) = self.stop.take() {
            act_by_default(signal);
        }
    }
}

/// It fails only if the command has become another user's.
fn send(to: Pid, received: &signalfd_siginfo) {
    let (to, signal) = (to.as_raw_nonzero().get(), received.ssi_signo as c_int);
    let sival_ptr = received.ssi_ptr as *mut _;
    // SAFETY: neither call touches memory; the value is only carried.
    unsafe {
        match received.ssi_code {
            libc::SI_QUEUE => libc::sigqueue(to, signal, libc::sigval { sival_ptr }),
            _ => libc::kill(to, signal),
        }
    };
}

/// Stops or ends this process, as `signal` would if nothing had been done about it.
fn act_by_default(signal: c_int) {
    // SAFETY: no handler is installed, and zeros are an empty set.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &only, std::ptr::null_mut());
    }
}

/// The status that a shell would show for `status`.
pub fn shell_status(status: ExitStatus) -> i32 {
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Ends this process with the same exit code, or by the same signal.
pub fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // Ours would replace the command's.
        forgo_core_dumps();
        act_by_default(signal);
    }
    std::process::exit(shell_status(status))
}
