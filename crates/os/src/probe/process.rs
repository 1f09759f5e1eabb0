//! What this process knows of itself.

use super::files::read_text;
use nearnic_core::node::CpuSet;
use nearnic_core::text::printable;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Returns the host's name, as text that is safe to show.
pub fn hostname() -> String {
    printable(&rustix::system::uname().nodename().to_string_lossy())
}

/// Tells whether this process has root's rights.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Returns the CPUs that this thread is bound to, or `None` if it may run on all.
pub fn binding() -> Option<CpuSet> {
    let online = read_text(Path::new("/sys/devices/system/cpu/online"), 1 << 20)
        .ok()
        .and_then(|list| list.parse().ok());
    affinity().filter(|cpus| online.is_none_or(|online| !cpus.includes(&online)))
}

/// Returns the CPUs that this thread may run on, or `None` on a machine with more than 1,024.
pub fn affinity() -> Option<CpuSet> {
    let mask = rustix::thread::sched_getaffinity(None).ok()?;
    Some(
        (0..rustix::thread::CpuSet::MAX_CPU)
            .filter(|&cpu| mask.is_set(cpu))
            .collect(),
    )
}

/// Tells whether Slurm may be constraining this process's devices.
pub fn in_slurm_cgroup() -> bool {
    let cgroups = read_text(Path::new("/proc/self/cgroup"), 1 << 20);
    let governs_devices = |line: &str| line.starts_with("0::") || line.contains("devices");
    cgroups.map_or(true, |text| {
        text.lines()
            .any(|line| governs_devices(line) && line.contains("/step_"))
    })
}

/// Returns this process's environment, as `NAME=value` entries.
pub fn environment() -> Vec<Vec<u8>> {
    std::env::vars_os()
        .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat())
        .collect()
}

/// Tells the user one line. It takes no lock, which another thread may have held at a fork.
pub fn say(message: &str) {
    let _ = rustix::io::write(rustix::stdio::stderr(), line(message).as_bytes());
}

/// Returns a message as the line that the user sees.
pub fn line(message: &str) -> String {
    format!("nearnic: {message}\n")
}
