//! The control groups of a process, from `/proc/PID/cgroup`.

use crate::probe::files::read_text;
use std::io;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 1 << 20;

/// A process's place in one hierarchy.
#[derive(Clone, Debug, PartialEq)]
pub struct Cgroup {
    /// Such as `cpu,cpuacct`. It is empty for cgroup version 2.
    controllers: String,
    /// Relative to the root of the hierarchy.
    pub path: PathBuf,
}

impl Cgroup {
    /// Reads a line such as `6:freezer:/slurm/uid_5/job_7`.
    pub fn parse(line: &str) -> Option<Self> {
        let (_number, rest) = line.split_once(':')?;
        let (controllers, path) = rest.split_once(":/")?;
        Some(Self {
            controllers: controllers.into(),
            path: path.into(),
        })
    }

    /// Tells whether this is the single hierarchy of version 2.
    pub fn is_unified(&self) -> bool {
        self.controllers.is_empty()
    }

    /// Tells whether this is the version 1 hierarchy of `controller`.
    pub fn has_controller(&self, controller: &str) -> bool {
        self.controllers.split(',').any(|name| name == controller)
    }

    /// Returns the cgroup's folder, where the hierarchy is mounted in the usual place.
    pub fn folder(&self) -> PathBuf {
        self.mount_point().join(&self.path)
    }

    /// Returns the cgroup's folder, and then those of the cgroups above it.
    pub fn folders_upwards(&self) -> impl Iterator<Item = PathBuf> {
        let paths = self.path.ancestors();
        paths.map(|path| self.mount_point().join(path))
    }

    fn mount_point(&self) -> PathBuf {
        Path::new("/sys/fs/cgroup").join(&self.controllers)
    }
}

/// Lists the cgroups of a process.
pub fn cgroups(pid: u32) -> io::Result<Vec<Cgroup>> {
    read(Path::new(&format!("/proc/{pid}/cgroup")))
}

/// Lists the cgroups of this process.
pub fn own_cgroups() -> io::Result<Vec<Cgroup>> {
    read(Path::new("/proc/self/cgroup"))
}

fn read(path: &Path) -> io::Result<Vec<Cgroup>> {
    let text = read_text(path, MAX_BYTES)?;
    Ok(text.lines().filter_map(Cgroup::parse).collect())
}
