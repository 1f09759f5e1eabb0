//! Whether a job's ranks can start their readers without reaching a limit on processes.
//!
//! A launcher is still forking the later ranks while the first ones read the node. If their readers
//! took the last free processes, the launcher's next `fork` would fail, and the job with it. The
//! limits are `ulimit -u` and a cgroup's `pids.max`, and both count threads too.
//!
//! `nearnic-agent` applies the same rule, in C, before it starts its planner.

use crate::cgroup::own_cgroups;
use rustix::process::{Resource, getrlimit, getuid};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A rank, its reader, and the process between them.
const PROCESSES_PER_RANK: u64 = 3;

/// Returns the name of a limit that `ranks` ranks could reach if they all read at once.
pub fn limit_in_the_way(ranks: usize) -> Option<&'static str> {
    let needed = PROCESSES_PER_RANK * ranks as u64;
    if !user_has_room(needed) {
        Some("ulimit -u")
    } else if !cgroups_have_room(needed) {
        Some("the cgroup's pids.max")
    } else {
        None
    }
}

fn user_has_room(needed: u64) -> bool {
    let Some(limit) = getrlimit(Resource::Nproc).current else {
        return true;
    };
    // Counting one user's threads takes milliseconds, so the count of everyone's is tried first.
    getuid().is_root()
        || all_threads().is_some_and(|threads| threads + needed <= limit)
        || own_users_threads() + needed <= limit
}

/// Reads the 345 of `0.10 0.20 0.30 2/345 6789`.
fn all_threads() -> Option<u64> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split_once('/')?.1.split(' ').next()?.parse().ok()
}

/// A process's `task` folder has two links, and one more for each thread.
fn own_users_threads() -> u64 {
    let user = getuid().as_raw();
    let mut threads = 0;
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().parse::<u32>().is_err() {
            continue;
        }
        match entry.path().join("task").metadata() {
            Ok(tasks) if tasks.uid() == user => threads += tasks.nlink().saturating_sub(2),
            _ => {}
        }
    }
    threads
}

fn cgroups_have_room(needed: u64) -> bool {
    let mut cgroups = own_cgroups().unwrap_or_default();
    cgroups.retain(|cgroup| cgroup.is_unified() || cgroup.has_controller("pids"));
    let mut folders = cgroups.iter().flat_map(|cgroup| cgroup.folders_upwards());
    folders.all(|folder| free_pids(&folder).is_none_or(|free| free >= needed))
}

/// Returns `None` for a cgroup without a limit.
fn free_pids(cgroup: &Path) -> Option<u64> {
    let number = |file| -> Option<u64> {
        let text = fs::read_to_string(cgroup.join(file)).ok()?;
        text.trim().parse().ok()
    };
    Some(number("pids.max")?.saturating_sub(number("pids.current")?))
}
