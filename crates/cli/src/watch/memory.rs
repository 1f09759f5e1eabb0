//! Which NUMA nodes hold a process's own memory, from a sample of its pages.
//!
//! `numa_maps` would be exact, but it walks every page with the process's memory map locked: seconds, for a large rank.

use super::procfs;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_ulong};
use std::ptr::null;

const SAMPLES: u64 = 1024;
const FEWEST_HITS: u64 = 8;
/// 2^64 over the golden ratio. Its multiples spread evenly, and fall in step with no interleaving.
const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

/// Divides `bytes` among `nodes`. The answer is empty if it cannot be told.
pub fn by_node(pid: u32, bytes: u64, nodes: &[usize]) -> BTreeMap<usize, u64> {
    if let [only] = nodes {
        return [(*only, bytes)].into();
    }
    let mut hits = BTreeMap::new();
    for node in nodes_of(pid, &sample(pid).unwrap_or_default()) {
        *hits.entry(node).or_insert(0) += 1;
    }
    let all: u64 = hits.values().sum();
    if all < FEWEST_HITS {
        return BTreeMap::new();
    }
    hits.into_iter()
        .map(|(node, hits)| (node, bytes / all * hits))
        .collect()
}

pub fn numa_nodes() -> Vec<usize> {
    let nodes = procfs::read_list("/sys/devices/system/node/has_memory");
    nodes.map_or(vec![0], |nodes| nodes.iter().collect())
}

fn sample(pid: u32) -> Option<Vec<usize>> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).ok()?;
    // Each private mapping without a file: the bytes of those before it, and its start.
    let (mut mappings, mut all) = (Vec::new(), 0);
    for line in String::from_utf8_lossy(&maps).lines() {
        let words: Vec<_> = line.split_ascii_whitespace().take(5).collect();
        if let [range, "rw-p", _, _, "0"] = words[..] {
            let (start, end) = range.split_once('-')?;
            let start = usize::from_str_radix(start, 16).ok()?;
            mappings.push((all, start));
            all += usize::from_str_radix(end, 16).ok()? - start;
        }
    }
    let address = |index: u64| {
        let offset = ((u128::from(index.wrapping_mul(STRIDE)) * all as u128) >> 64) as usize;
        let next = mappings.partition_point(|&(before, _)| before <= offset);
        let (before, start) = mappings[next.checked_sub(1)?];
        Some((start + offset - before) & !(rustix::param::page_size() - 1))
    };
    (0..SAMPLES).map(address).collect()
}

/// The nodes of those of `pages` that are resident.
fn nodes_of(pid: u32, pages: &[usize]) -> impl Iterator<Item = usize> + use<> {
    let mut nodes: Vec<c_int> = vec![-1; pages.len()];
    let (count, no_targets) = (pages.len() as c_ulong, null::<c_int>());
    // SAFETY: both arrays have `count` entries. Without targets the call moves nothing, and only fills `nodes`.
    unsafe {
        libc::syscall(
            libc::SYS_move_pages,
            pid,
            count,
            pages.as_ptr(),
            no_targets,
            nodes.as_mut_ptr(),
            0,
        )
    };
    nodes.into_iter().filter_map(|node| node.try_into().ok())
}
