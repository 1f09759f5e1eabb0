//! Where a report goes: a file, or else standard error, since standard output is the command's.

use crate::Failure;
use nearnic_core::text::quoted;
use nearnic_os::say;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub enum Destination {
    Stderr,
    /// Each report takes the place of the last in one step, so that a reader never sees half of one.
    Replaced(PathBuf, Permissions),
    /// A pipe, a device, a link, or a file in a folder that cannot be written.
    Opened(PathBuf, File),
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    format!("cannot write {}: {error}", quoted(&path.to_string_lossy())).into()
}

fn replace(path: &Path, permissions: &Permissions, text: &str) -> io::Result<()> {
    let mut file = tempfile::Builder::new()
        .permissions(permissions.clone())
        .tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

impl Destination {
    /// Removes an earlier run's report, which could be taken for this one's.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let file = File::create(path).map_err(|error| cannot_write(path, &error))?;
        if let Ok(metadata) = fs::symlink_metadata(path) {
            let permissions = Permissions::from_mode(metadata.permissions().mode() & 0o777);
            if metadata.is_file() && fs::remove_file(path).is_ok() {
                return Ok(Self::Replaced(path.into(), permissions));
            }
        }
        Ok(Self::Opened(path.into(), file))
    }

    /// Beside a command, a file that cannot be written is no reason to stop.
    pub fn open_or_stderr(path: Option<&Path>) -> Self {
        match path.map(Self::open) {
            Some(Ok(destination)) => destination,
            Some(Err(failure)) => {
                say_fallback(failure);
                Self::Stderr
            }
            None => Self::Stderr,
        }
    }

    pub fn write(&mut self, text: &str) -> Result<(), Failure> {
        let plain = anstream::adapter::strip_str(text).to_string();
        let (path, written) = match self {
            Self::Stderr => {
                let _ = anstream::stderr().write_all(text.as_bytes());
                return Ok(());
            }
            Self::Replaced(path, permissions) => (&*path, replace(path, permissions, &plain)),
            Self::Opened(path, file) => (&*path, file.write_all(plain.as_bytes())),
        };
        written.map_err(|error| cannot_write(path, &error))
    }

    pub fn write_or_stderr(&mut self, text: &str) {
        if let Err(failure) = self.write(text) {
            say_fallback(failure);
            let _ = Self::Stderr.write(text);
        }
    }
}

fn say_fallback(failure: Failure) {
    let cause = failure.into_cause();
    say(&format!("{cause}; the report goes to standard error"));
}
