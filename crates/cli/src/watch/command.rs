//! Running the user's command, with a report on the side, for `watch` and `traffic`.

use crate::Failure;
use crate::traffic::relay::Relay;
use nearnic_core::text::quoted;
use nearnic_os::probe::process::say;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

/// Where a report goes: a file, or else standard error, since standard output is the command's.
pub struct Destination(Box<dyn Write>);

impl Destination {
    pub fn open(path: Option<&Path>) -> Result<Self, Failure> {
        let Some(path) = path else {
            return Ok(Self(Box::new(anstream::stderr())));
        };
        let name = quoted(&path.to_string_lossy());
        let file = File::create(path).map_err(|error| format!("cannot write {name}: {error}"))?;
        Ok(Self(Box::new(anstream::AutoStream::never(file))))
    }

    pub fn write(&mut self, text: &str) -> Result<(), Failure> {
        let written = self.0.write_all(text.as_bytes());
        Ok(written.map_err(|error| format!("cannot write the report: {error}"))?)
    }
}

/// Runs a command to its end. `meanwhile` is called at once, and again after each pause that it returns.
pub fn run(words: &[OsString], mut meanwhile: impl FnMut() -> Option<Duration>) -> ExitStatus {
    let mut to_end = || -> io::Result<ExitStatus> {
        let mut relay = Relay::start(Command::new(&words[0]).args(&words[1..]))?;
        loop {
            if let Some(status) = relay.wait(meanwhile())? {
                return Ok(status);
            }
        }
    };
    to_end().unwrap_or_else(|error| {
        say(&format!(
            "cannot run {}: {error}",
            quoted(&words[0].to_string_lossy())
        ));
        // As a shell does.
        std::process::exit(if error.kind() == ErrorKind::NotFound {
            127
        } else {
            126
        })
    })
}
