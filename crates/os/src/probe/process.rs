//! What this process knows of itself.

use super::files::read_text;
use crate::cgroup::{Cgroup, own_cgroups};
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

pub fn uid() -> u32 {
    rustix::process::getuid().as_raw()
}

/// Returns the machine's CPUs that are switched on.
pub fn online_cpus() -> Option<CpuSet> {
    let list = read_text(Path::new("/sys/devices/system/cpu/online"), 1 << 20).ok()?;
    list.parse().ok()
}

/// Returns the CPUs that this thread is bound to, or `None` if it may run on all.
pub fn binding() -> Option<CpuSet> {
    let cpus = crate::affinity().ok()?;
    let has_all = online_cpus().is_some_and(|online| cpus.includes(&online));
    if has_all { None } else { Some(cpus) }
}

/// Tells whether Slurm may be constraining this process's devices.
pub fn in_slurm_cgroup() -> bool {
    let Ok(cgroups) = own_cgroups() else {
        return true;
    };
    let governs_devices =
        |cgroup: &&Cgroup| cgroup.is_unified() || cgroup.has_controller("devices");
    let mut names = cgroups
        .iter()
        .filter(governs_devices)
        .flat_map(|cgroup| &cgroup.path);
    names.any(|name| name.as_bytes().starts_with(b"step_"))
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
