//! Dividing a job's GPUs evenly among its ranks: in order, or by the cores that they are bound to.

use crate::node::{CpuSet, Location, Node};
use crate::request::visible::VisibleGpu;
use std::cmp::Reverse;

/// Several devices for a rank, or several neighbouring ranks on one.
pub fn in_order<T: Clone>(devices: &[T], ranks: usize) -> Vec<Vec<T>> {
    let part = |rank: usize| {
        let first = rank * devices.len() / ranks;
        let end = ((rank + 1) * devices.len() / ranks).max(first + 1);
        devices.get(first..end).unwrap_or_default().to_vec()
    };
    (0..ranks).map(part).collect()
}

/// Local rank i gets device i, wrapping. Any run of ranks then spreads, whatever the others see.
pub fn in_turn<T: Clone>(devices: &[T], ranks: usize) -> Vec<Vec<T>> {
    let turn = |rank| crate::plan::spread::share(devices, rank, usize::MAX).to_vec();
    (0..ranks).map(turn).collect()
}

/// Nearest pairs first, and no rank or device gets more than its even share.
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
    let seats = bindings.len().max(devices.len());
    let (mut ranks, mut gpus) = (
        Even::new(seats, bindings.len()),
        Even::new(seats, devices.len()),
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

/// The part of `cpus`, in 255ths, that lies in each region around a device, nearest first. A mask
/// can have any shape, so that it merely touches a region says little.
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

/// Keeps holders within one of each other, once all seats are taken.
struct Even {
    held: Vec<usize>,
    each: usize,
    /// How many holders may yet have one more than `each`.
    extras: usize,
}

impl Even {
    fn new(seats: usize, holders: usize) -> Self {
        Self {
            held: vec![0; holders],
            each: seats / holders,
            extras: seats % holders,
        }
    }

    fn has_room(&self, holder: usize) -> bool {
        self.held[holder] < self.each + usize::from(self.extras > 0)
    }

    fn take(&mut self, holder: usize) {
        self.held[holder] += 1;
        self.extras -= usize::from(self.held[holder] > self.each);
    }
}
