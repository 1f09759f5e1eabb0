//! Running the user's command with a report on the side, for `watch` and `traffic`.
//!
//! This process only starts the command and passes signals on ([`relay`]). All that reads the node, and so may fail,
//! crash or hang, runs in a forked [`observer`]:
//!
//! 1. The observer reads the node. The command starts when it is ready, or after [`PATIENCE`].
//! 2. While the command runs, the observer samples it.
//! 3. When the command has ended, the observer gets [`PATIENCE`] for its report, and this process ends as the
//!    command did.

mod destination;
mod observer;
mod relay;

pub use destination::Destination;
pub use observer::Observed;

use crate::Failure;
use nearnic_core::text::quoted;
use nearnic_os::program::failure_status;
use nearnic_os::say;
use observer::Observer;
use relay::Relay;
use std::ffi::OsString;
use std::io;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

/// The longest that the observer may delay the command's start, or the caller after the command's end.
const PATIENCE: Duration = Duration::from_secs(5);
/// What is left of that after a signal that asks this process to end.
const PATIENCE_WHEN_TERMINATED: Duration = Duration::from_secs(1);

/// Runs a command to its end, with `observe` beside it. This process must not have started a thread.
pub fn run(words: &[OsString], observe: impl FnOnce(&mut Observed) -> Result<(), Failure>) -> ! {
    let mut observer = match Observer::start(observe) {
        Ok(observer) => observer,
        Err(error) => {
            say(&format!(
                "cannot start a process: {error}; there will be no report"
            ));
            run_unobserved(words)
        }
    };
    if !observer.wait_until_ready(PATIENCE) {
        say(
            "reading the node takes too long; the command starts, and the report will miss its start",
        );
    }
    let mut relay = start(words);
    observer.copy_messages();
    let status = wait(&mut relay, words);
    observer.tell_status(relay::shell_status(status));
    if !wait_for_report(&observer, &mut relay) {
        say("reading the node takes too long, so there is no final report");
        observer.kill();
    }
    relay::end_like(status)
}

pub fn run_unobserved(words: &[OsString]) -> ! {
    relay::end_like(wait(&mut start(words), words))
}

fn start(words: &[OsString]) -> Relay {
    Relay::start(Command::new(&words[0]).args(&words[1..]))
        .unwrap_or_else(|error| cannot_run(words, &error))
}

fn wait(relay: &mut Relay, words: &[OsString]) -> ExitStatus {
    relay
        .wait()
        .unwrap_or_else(|error| cannot_run(words, &error))
}

/// Ends as a shell does.
fn cannot_run(words: &[OsString], error: &io::Error) -> ! {
    let program = quoted(&words[0].to_string_lossy());
    say(&format!("cannot run {program}: {error}"));
    std::process::exit(failure_status(&words[0], error).into())
}

/// Tells whether the observer finished in time.
fn wait_for_report(observer: &Observer, relay: &mut Relay) -> bool {
    let mut deadline = Instant::now() + PATIENCE;
    // A signal that came with the command's end, such as Ctrl-C, was meant for the command.
    relay.take_termination();
    while !observer.has_finished() {
        if relay.take_termination() {
            deadline = deadline.min(Instant::now() + PATIENCE_WHEN_TERMINATED);
        }
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}
