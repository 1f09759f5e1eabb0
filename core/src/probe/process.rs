//! What this process knows of itself.

use super::files::read_text;
use crate::node::CpuSet;
use crate::text::printable;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn hostname() -> String {
    printable(&rustix::system::uname().nodename().to_string_lossy())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The CPUs this thread is bound to; `None` if it may run on all.
pub fn binding() -> Option<CpuSet> {
    let online = read_text(Path::new("/sys/devices/system/cpu/online"), 1 << 20)
        .ok()
        .and_then(|list| list.parse().ok());
    affinity().filter(|cpus| online.is_none_or(|online| !cpus.includes(&online)))
}

/// The CPUs this thread may run on; `None` on a machine with more than the system call's 1,024.
pub fn affinity() -> Option<CpuSet> {
    let mask = rustix::thread::sched_getaffinity(None).ok()?;
    Some(
        (0..rustix::thread::CpuSet::MAX_CPU)
            .filter(|&cpu| mask.is_set(cpu))
            .collect(),
    )
}

/// Whether Slurm may be constraining this process's devices.
pub fn in_slurm_cgroup() -> bool {
    let cgroups = read_text(Path::new("/proc/self/cgroup"), 1 << 20);
    let governs_devices = |line: &str| line.starts_with("0::") || line.contains("devices");
    cgroups.map_or(true, |text| {
        text.lines()
            .any(|line| governs_devices(line) && line.contains("/step_"))
    })
}

/// This process's environment, as `NAME=value` entries.
pub fn environment() -> Vec<Vec<u8>> {
    std::env::vars_os()
        .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat())
        .collect()
}

/// One line for the user, in one write and with no lock, which another thread may have held at a fork.
pub fn say(message: &str) {
    let _ = rustix::io::write(rustix::stdio::stderr(), line(message).as_bytes());
}

pub fn line(message: &str) -> String {
    format!("nearnic: {message}\n")
}
