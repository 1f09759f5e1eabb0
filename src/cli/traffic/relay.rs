//! Running a command so that nobody can tell that nearnic stands between it and its caller.
//!
//! The signals are blocked before the command starts, and read one by one until it ends. Blocking leaves their
//! dispositions alone, so a command under `nohup` still ignores hangups. Afterwards this process ends as the
//! command did.

use crate::child::forgo_core_dumps;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getsid};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

/// Runs `command` to its end, and passes on the signals that are sent to this process meanwhile.
pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
    let mut watched = SigSet::all();
    // Job control must stop this process too, or the shell would go on waiting for it.
    for stop in [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU] {
        watched.remove(stop);
    }
    let mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC)?;
    // SAFETY: no handler is installed. Were SIGCHLD left ignored, the kernel would discard the command's status.
    let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    // SAFETY: both calls are async-signal-safe, and put back only what this process started with.
    unsafe {
        command.pre_exec(move || {
            signal::signal(Signal::SIGCHLD, on_child)?;
            Ok(mask.thread_set_mask()?)
        });
    }
    let mut child = command.spawn()?;
    let leads_session = getsid(None) == Ok(Pid::this());
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        let Ok(Some(received)) = signals.read_signal() else {
            continue;
        };
        // A terminal signals its whole foreground group, and a second Ctrl-C makes mpirun abort without cleaning up.
        // Only its hangup goes to the session's leader alone.
        let has_it = received.ssi_code == libc::SI_KERNEL
            && !(leads_session && received.ssi_signo == Signal::SIGHUP as u32);
        match Signal::try_from(received.ssi_signo as i32) {
            Ok(signal) if signal != Signal::SIGCHLD && !has_it => {
                // It fails only if the command has become another user's.
                let _ = signal::kill(Pid::from_raw(child.id() as i32), signal);
            }
            _ => {}
        }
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
    if let Some(Ok(signal)) = status.signal().map(Signal::try_from) {
        // Ours would replace the command's.
        forgo_core_dumps();
        // SAFETY: no handler is installed.
        let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
        let _ = SigSet::from(signal).thread_unblock();
        let _ = signal::raise(signal);
    }
    std::process::exit(shell_status(status))
}
