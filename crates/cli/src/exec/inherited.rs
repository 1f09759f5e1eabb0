//! What this command changes in its own process, and a program that it runs must get back.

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

/// Ignores SIGPIPE, so that a closed pipe is an error like any other. It also opens `/dev/null` in place of a
/// closed standard descriptor, so that no message can land in a file that is opened later.
pub fn take_over() {
    // SAFETY: zeros are a valid set, no handler is installed, and nothing owns a closed descriptor.
    INHERITED.get_or_init(|| unsafe {
        // Ignoring a signal discards a pending one.
        let mut pending = std::mem::zeroed();
        libc::sigpending(&mut pending);
        let on_sigpipe = libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        let is_closed = [0, 1, 2].map(|standard| libc::fcntl(standard, libc::F_GETFD) < 0);
        for _ in is_closed.iter().filter(|&&is_closed| is_closed) {
            // This takes the lowest free number.
            libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
        }
        Inherited {
            on_sigpipe,
            sigpipe_is_pending: libc::sigismember(&pending, libc::SIGPIPE) == 1,
            is_closed,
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
