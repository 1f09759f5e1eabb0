//! Dividing a job's GPUs evenly among its ranks: in order, or by the cores that they are bound to.

use crate::node::{CpuSet, Location, Node};
use crate::request::visible::VisibleGpu;
use std::cmp::Reverse;

/// Cuts the devices into runs. Of four, two ranks get 0-1 and 2-3, and eight get 0, 0, 1, 1, 2, 2, 3, 3.
pub fn in_order<T: Clone>(devices: &[T], ranks: usize) -> Vec<Vec<T>> {
    let part = |rank: usize| {
        let first = rank * devices.len() / ranks;
        let end = ((rank + 1) * devices.len() / ranks).max(first + 1);
        devices.get(first..end).unwrap_or_default().to_vec()
    };
    (0..ranks).map(part).collect()
}

/// Gives local rank i device i, wrapping: of two devices, four ranks get 0, 1, 0, 1. So neighbouring
/// ranks get different devices, even if the others belong to an app with another list.
pub fn in_turn<T: Clone>(devices: &[T], ranks: usize) -> Vec<Vec<T>> {
    let turn = |rank| crate::plan::spread::share(devices, rank, usize::MAX).to_vec();
    (0..ranks).map(turn).collect()
}

/// Pairs ranks with devices, the nearest pairs first. No rank or device gets more than its even share.
///
/// GPUs 0 and 1 are on socket 0, and GPUs 2 and 3 on socket 1. Ranks bound to sockets 1, 1, 1 and 0 get
/// GPUs 2, 3, 1 and 0: the third finds its own socket's taken, and gets the one that is left.
pub fn deal(
    node: &Node,
    devices: &[VisibleGpu],
    bindings: &[Option<CpuSet>],
) -> Vec<Vec<VisibleGpu>> {
    if devices.is_empty() || bindings.iter().all(Option::is_none) {
        return in_order(devices, bindings.len());
    }
    let mut pairs = Vec::with_capacity(bindings.len() * devices.len());
    for (rank, cpus) in bindings.iter().enumerate() {
        let cpus: Vec<_> = cpus.iter().flat_map(CpuSet::iter).collect();
        for (device, gpu) in devices.iter().enumerate() {
            let nearness = nearness(&node.gpus[gpu.index].location, &cpus);
            pairs.push((Reverse(nearness), rank, device));
        }
    }
    pairs.sort_unstable();
    let pair_count = bindings.len().max(devices.len());
    let (mut ranks, mut gpus) = (
        Quota::new(pair_count, bindings.len()),
        Quota::new(pair_count, devices.len()),
    );
    let mut dealt = vec![Vec::new(); bindings.len()];
    for (_, rank, device) in pairs {
        if ranks.has_room(rank) && gpus.has_room(device) {
            ranks.take(rank);
            gpus.take(device);
            dealt[rank].push(devices[device].clone());
        }
    }
    dealt
}

/// Returns the fraction of `cpus`, in 255ths, that lies in each region around a device, nearest first.
/// A fraction is needed since a mask can touch a region and lie mostly outside it.
fn nearness(location: &Location, cpus: &[usize]) -> [u8; 4] {
    let mut parts = [u8::MAX; 4];
    if cpus.is_empty() || location.regions.is_empty() {
        return [0; 4];
    }
    for (part, region) in parts.iter_mut().zip(location.regions.iter().rev()) {
        let inside = cpus.iter().filter(|&&cpu| region.contains(cpu)).count();
        *part = (inside * 255).div_ceil(cpus.len()) as u8;
    }
    parts
}

/// Counts the pairs that each rank, or each device, is in. The counts end up within one of each other.
struct Quota {
    held: Vec<usize>,
    each: usize,
    /// How many holders may yet have one more than `each`.
    extras: usize,
}

impl Quota {
    fn new(pair_count: usize, holders: usize) -> Self {
        Self {
            held: vec![0; holders],
            each: pair_count / holders,
            extras: pair_count % holders,
        }
    }

    fn has_room(&self, holder: usize) -> bool {
        self.held[holder] < self.each + usize::from(self.extras > 0)
    }

    fn take(&mut self, holder: usize) {
        self.held[holder] += 1;
        if self.held[holder] > self.each {
            self.extras -= 1;
        }
    }
}
