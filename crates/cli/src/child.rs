//! Running what may crash or hang in a child process, under a deadline.
//!
//! [`probe`] names a hidden command of this program, and [`run`] runs that or any other. A probe reports each fact with
//! [`tell`] as soon as it has it, so the parent knows how far it came even if it then died.

use crate::Failure;
use rustix::process::{Pid, Signal, kill_process_group};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::{Duration, Instant};

/// Why a child could not be run at all. One that ran and failed is an [`End`].
#[derive(Debug, thiserror::Error)]
pub enum ChildError {
    #[error("cannot find the path of the nearnic command: {0}")]
    OwnPath(io::Error),
    #[error("cannot make a temporary folder: {0}")]
    NoFolder(io::Error),
    #[error("cannot run a child process: {0}")]
    Run(#[from] io::Error),
}

impl From<ChildError> for Failure {
    fn from(error: ChildError) -> Self {
        Self::Failed(error.to_string())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Exited(i32),
    Crashed(i32),
    Hung,
}

pub struct Finished {
    pub end: End,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The last value that the probe gave with [`tell`].
    pub fn told(&self, key: &str) -> Option<&str> {
        self.stdout.lines().rev().find_map(|line| {
            line.strip_prefix("probe ")?
                .strip_prefix(key)?
                .strip_prefix('=')
        })
    }
}

/// Reports a fact from the child. It is written at once, since the child may crash next.
pub fn tell(key: &str, value: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "\nprobe {key}={value}");
}

/// The command that runs this program's hidden probe `name`.
pub fn probe(name: &str) -> Result<Command, ChildError> {
    let mut command = Command::new(std::env::current_exe().map_err(ChildError::OwnPath)?);
    command.args(["internal-probe", name]);
    Ok(command)
}

/// Runs `command` on `input`, and kills its whole process group at the deadline.
pub fn run(mut command: Command, input: &[u8], deadline: Duration) -> Result<Finished, ChildError> {
    // Files, not pipes, which a grandchild could hold open. In memory, since a node's /tmp may be full.
    let memory_file = || -> io::Result<File> {
        Ok(rustix::fs::memfd_create("nearnic", rustix::fs::MemfdFlags::CLOEXEC)?.into())
    };
    let (mut stdin, stdout, stderr) = (memory_file()?, memory_file()?, memory_file()?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    let mut child = command
        .stdin(stdin)
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .process_group(0)
        .spawn()?;
    let started = Instant::now();
    let end = loop {
        if let Some(status) = child.try_wait()? {
            break match status.code() {
                Some(code) => End::Exited(code),
                None => End::Crashed(status.signal().unwrap_or(0)),
            };
        }
        if started.elapsed() > deadline {
            // Not waited for: a process stuck in a driver may never die.
            kill_process_group(Pid::from_child(&child), Signal::KILL).map_err(io::Error::from)?;
            break End::Hung;
        }
        std::thread::sleep(Duration::from_millis(1));
    };
    let text = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.take(1 << 20)
            .read_to_end(&mut bytes)
            .map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok(Finished {
        end,
        stdout: text(stdout)?,
        stderr: text(stderr)?,
    })
}

/// A probe's crash is a result, and should leave no core file.
pub fn forgo_core_dumps() {
    let none = rustix::process::Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = rustix::process::setrlimit(rustix::process::Resource::Core, none);
}
