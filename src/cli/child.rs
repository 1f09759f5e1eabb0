//! Running what may crash or hang in a child process, under a deadline.

use rustix::process::{Pid, Signal, kill_process_group};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::{Duration, Instant};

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

/// From the child, at once, since it may not live to flush.
pub fn tell(key: &str, value: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "\nprobe {key}={value}");
}

pub fn probe(name: &str) -> Result<Command, String> {
    let mut command = Command::new(
        std::env::current_exe().map_err(|error| format!("cannot find myself: {error}"))?,
    );
    command.args(["internal-probe", name]);
    Ok(command)
}

pub fn run(command: Command, input: &[u8], deadline: Duration) -> Result<Finished, String> {
    supervise(command, input, deadline)
        .map_err(|error| format!("cannot run a child process: {error}"))
}

fn supervise(mut command: Command, input: &[u8], deadline: Duration) -> io::Result<Finished> {
    // Files, not pipes, which a grandchild could hold open. In memory, since a node's /tmp may be full.
    let memory_file =
        || rustix::fs::memfd_create("nearnic", rustix::fs::MemfdFlags::CLOEXEC).map(File::from);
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
            break status
                .code()
                .map_or(End::Crashed(status.signal().unwrap_or(0)), End::Exited);
        }
        if started.elapsed() > deadline {
            // Not waited for: a process stuck in a driver may never die.
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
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

/// A crash is the answer here, and needs no core file.
pub fn forgo_core_dumps() {
    let none = rustix::process::Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = rustix::process::setrlimit(rustix::process::Resource::Core, none);
}
