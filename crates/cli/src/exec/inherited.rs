//! What Rust's runtime changes before `main`, and a program that we run must get back.
//!
//! The runtime ignores SIGPIPE, which also discards a pending one, and opens `/dev/null` in place of a
//! closed standard descriptor.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

#[derive(Clone, Copy)]
struct Inherited {
    on_sigpipe: libc::sighandler_t,
    sigpipe_is_pending: bool,
    is_closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = record;

extern "C" fn record() {
    // SAFETY: these calls only ask, and zeros are a valid start for what they fill in.
    INHERITED.get_or_init(|| unsafe {
        let (mut action, mut pending): (libc::sigaction, _) = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        libc::sigpending(&mut pending);
        Inherited {
            on_sigpipe: action.sa_sigaction,
            sigpipe_is_pending: libc::sigismember(&pending, libc::SIGPIPE) == 1,
            is_closed: [0, 1, 2].map(|standard| libc::fcntl(standard, libc::F_GETFD) < 0),
        }
    });
}

/// Has `command` start with what this process started with.
pub fn pass_on(command: &mut Command) {
    let Some(&inherited) = INHERITED.get() else {
        return;
    };
    // SAFETY: the calls are async-signal-safe, and no handler survives the `exec` that started us.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGPIPE, inherited.on_sigpipe);
            if inherited.sigpipe_is_pending {
                libc::kill(libc::getpid(), libc::SIGPIPE);
            }
            for (standard, was_closed) in (0..).zip(inherited.is_closed) {
                if was_closed {
                    libc::fcntl(standard, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
            Ok(())
        });
    }
}
