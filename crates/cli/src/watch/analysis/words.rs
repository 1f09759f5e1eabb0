//! How findings write ranks, CPUs, GPUs and amounts.

use crate::verify::analysis::rank_list;
use nearnic_core::node::{CpuSet, Node};
use nearnic_core::request::visible::gpu_numbers;
use std::collections::BTreeSet;

/// `rank 3`, `ranks 0-2`
pub fn named(ranks: &[usize]) -> String {
    listed("rank", ranks)
}

/// What follows an example of the first of `ranks`.
pub fn likewise(ranks: &[usize]) -> String {
    match ranks {
        [_, others @ ..] if !others.is_empty() => format!("; likewise {}", named(others)),
        _ => String::new(),
    }
}

pub fn listed(noun: &str, numbers: &[usize]) -> String {
    let plural = if numbers.len() == 1 { "" } else { "s" };
    format!("{noun}{plural} {}", rank_list(numbers))
}

/// `CPU 3`, `CPUs 0-2`
pub fn cpu_list(cpus: &CpuSet) -> String {
    listed("CPU", &cpus.iter().collect::<Vec<_>>())
}

/// `GPU 0`, `GPUs 0-1`, as `topo` numbers them.
pub fn gpu_list(node: &Node, gpus: impl IntoIterator<Item = usize>) -> String {
    let numbers = gpu_numbers(node);
    let numbers: BTreeSet<_> = gpus.into_iter().map(|gpu| numbers[gpu]).collect();
    listed("GPU", &Vec::from_iter(numbers))
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole)
}

/// `512 B`, `1.5 GiB`
pub fn size(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}
