//! UCX's list, which selects the devices of all its transports, and its rating of the cards.
//!
//! A job may set `UCX_TLS` later, connect by IP address or bring a UCX built without verbs. So the
//! list has the rank's ports, then its GPU-initiated devices, then the node's TCP interfaces.

use super::Changes;
use crate::library::ucx::{self, Choices, RATINGS, Rating, WARNINGS};
use crate::library::{Dialect, UCX};
use crate::node::{GpuVendor, Node, PortId};
use crate::plan::{Share, rails_meet};
use crate::rails::Rails;
use crate::request::visible::VisibleGpu;
use crate::snapshot::Snapshot;
use crate::text::is_plain_name;

/// However many cards there are, so many interfaces stay in the list.
const LEAST_INTERFACES: usize = 8;
const MELLANOX: u16 = 0x15b3;

/// `gpus` are those that the rank will see, in its runtime's order.
pub fn write(
    changes: &mut Changes,
    snapshot: &Snapshot,
    rails: &Rails,
    choices: &Choices,
    share: &Share,
    gpus: &[VisibleGpu],
    dialect: &Dialect,
) {
    let node = &snapshot.node;
    let interfaces = || snapshot.tcp_interfaces().filter(|it| is_plain_name(it));
    let room = dialect.limit - interfaces().take(LEAST_INTERFACES).count();
    let best_first = dialect.usable(node, &share.wide_ports, room);
    let mut ports = best_first.clone();
    ports.sort_unstable();
    let mut list = node.port_list(&ports);
    list.reserve(128);
    let mut entries = ports.len();

    let devices = gpu_initiated(node, rails, gpus, &ports);
    for (ordinal, port) in devices.into_iter().take(room - entries) {
        list.extend([",cuda", &ordinal.to_string(), "-", &node.port_name(port)]);
        entries += 1;
    }
    let has_bridge = snapshot.interfaces.iter().any(|it| it.bridge);
    let may_lack_some = entries > ports.len() || has_bridge;
    for interface in interfaces().take(dialect.limit - entries) {
        list.extend([",", interface]);
    }
    changes.put(UCX, list);

    // Where rails do not meet, both ends must pick the same one, as they do when all are alike.
    let steers = share.wide_ports.len() > share.ports.len()
        && choices.rating == Rating::Free
        && rails_meet(node, rails, choices);
    if let Some(ratings) = steers.then(|| ucx::ratings(node, &best_first)).flatten() {
        changes.put(RATINGS, ratings);
    }
    if may_lack_some && !choices.sets_warnings {
        changes.put(WARNINGS, "n".into());
    }
}

/// UCX pairs each CUDA device with the ConnectX cards nearest to it, as `cuda3-mlx5_3:1`. A worker
/// that is narrowed to that GPU later, as Ray's are, calls the same device `cuda0-mlx5_3:1`.
fn gpu_initiated(
    node: &Node,
    rails: &Rails,
    gpus: &[VisibleGpu],
    ports: &[PortId],
) -> Vec<(usize, PortId)> {
    let mut devices = Vec::new();
    let is_cuda = |gpu: &VisibleGpu| node.gpus[gpu.index].vendor == GpuVendor::Nvidia;
    for (ordinal, gpu) in gpus.iter().enumerate().filter(|(_, gpu)| is_cuda(gpu)) {
        let near = &rails.cards_for_gpu(gpu.index).cards;
        let paired = ports.iter().filter(|port| near.contains(&port.card));
        let paired = paired.filter(|&&port| is_connectx(node, port));
        devices.extend(paired.map(|&port| (ordinal, port)));
    }
    for index in 0..devices.len() {
        let narrowed = (0, devices[index].1);
        if !devices.contains(&narrowed) {
            devices.push(narrowed);
        }
    }
    devices
}

fn is_connectx(node: &Node, port: PortId) -> bool {
    let id = node.cards[port.card].id;
    id.is_some_and(|id| id.maker() == MELLANOX)
}
