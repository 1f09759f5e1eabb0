//! Keeping each rank on the socket of its GPU or card, in a job that leaves some devices unused.
//!
//! Equal shares of all the job's cores would put such ranks on both sockets, with memory on both. Take
//! two sockets of 16 cores, with GPUs 0-3 on the first and 4-7 on the second:
//!
//! ```text
//! ranks' GPUs    equal shares                  by socket
//! 0, 1           0-7,16-23 and 8-15,24-31      0-7 and 8-15
//! 0, 1, 4        11, 11 and 10 cores           0-7, 8-15 and 16-31
//! ```

use super::cores::{Cores, Device};
use crate::node::{CpuSet, Node, Region};
use crate::snapshot::Snapshot;
use std::collections::BTreeMap;

/// Returns each rank's CPUs, all on the socket of its first device. It returns `None` where that would
/// cost more than it gains: if a socket with a device would have no rank, or the job has few cores there.
pub fn divide(snapshot: &Snapshot, cores: &Cores, devices: &[Vec<Device>]) -> Option<Vec<CpuSet>> {
    let node = &snapshot.node;
    let mut ranks_by_socket: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (rank, own) in devices.iter().enumerate() {
        let socket = socket_of(node, *own.first()?)?;
        ranks_by_socket.entry(socket.number).or_default().push(rank);
    }
    for &device in devices.iter().flatten() {
        ranks_by_socket.get(&socket_of(node, device)?.number)?;
    }

    let mut cpus = vec![CpuSet::default(); devices.len()];
    let half_of_even_part = cores.len() / node.packages.len() / 2;
    for ranks in ranks_by_socket.values() {
        let on_socket = cores.within(node, &socket_of(node, devices[ranks[0]][0])?.cpus);
        if on_socket.len() < ranks.len().max(half_of_even_part) {
            return None;
        }
        let their_devices: Vec<_> = ranks.iter().map(|&rank| devices[rank].clone()).collect();
        for (&rank, share) in ranks.iter().zip(on_socket.divide(snapshot, &their_devices)) {
            cpus[rank] = share;
        }
    }
    Some(cpus)
}

/// Tells whether `cpus` reach beyond the one socket that has all of `devices`.
pub fn strays_from(node: &Node, devices: &[Device], cpus: &CpuSet) -> bool {
    let sockets: Vec<_> = devices
        .iter()
        .map(|&device| socket_of(node, device))
        .collect();
    let Some(Some(first)) = sockets.first() else {
        return false;
    };
    let is_first =
        |socket: &Option<&Region>| socket.is_some_and(|socket| socket.number == first.number);
    sockets.iter().all(is_first) && !first.cpus.includes(cpus)
}

fn socket_of(node: &Node, device: Device) -> Option<&Region> {
    let number = node.package_of(device.location(node))?;
    node.packages.iter().find(|socket| socket.number == number)
}
