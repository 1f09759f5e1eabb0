//! UCX's list, which selects the devices of all its transports and not only RDMA ports.
//!
//! A job may set `UCX_TLS` later, connect by IP address or bring a UCX built without verbs. So the
//! list has the rank's ports, then its GPU-initiated devices, then the node's TCP interfaces.

use super::Changes;
use crate::library::{Dialect, UCX};
use crate::node::{GpuVendor, PortId};
use crate::plan::{Plan, Share};
use crate::request::visible::VisibleGpu;
use crate::text::is_plain_name;

/// UCX warns in every rank of a listed device that it lacks. Most builds lack the GPU-initiated
/// ones, and later releases pass over bridges.
const WARNINGS: &str = "UCX_WARN_INVALID_CONFIG";
/// However many cards there are, so many interfaces stay in the list.
const LEAST_INTERFACES: usize = 8;
const MELLANOX: u16 = 0x15b3;

pub fn write(changes: &mut Changes, plan: &Plan, local_rank: usize, share: &Share, ucx: &Dialect) {
    let node = plan.node();
    let interfaces = || {
        plan.snapshot
            .tcp_interfaces()
            .filter(|it| is_plain_name(it))
    };
    let room = ucx.limit - interfaces().take(LEAST_INTERFACES).count();
    let ports = ucx.usable(node, &share.wide_ports, room);
    let mut list = node.port_list(&ports);
    list.reserve(128);
    let mut entries = ports.len();

    let gpus = match share.handed_out.as_slice() {
        [] => plan.sight(local_rank).gpus(),
        narrowed => narrowed,
    };
    for (ordinal, port) in gpu_initiated(plan, gpus, &ports).take(room - entries) {
        list.extend([",cuda", &ordinal.to_string(), "-", &node.port_name(port)]);
        entries += 1;
    }
    let mut bridges = plan.snapshot.interfaces.iter().filter(|it| it.bridge);
    let may_lack_some = entries > ports.len() || bridges.next().is_some();
    for interface in interfaces().take(ucx.limit - entries) {
        list.extend([",", interface]);
    }
    changes.put(UCX, list);
    if may_lack_some && plan.library_value(local_rank, WARNINGS).is_none() {
        changes.put(WARNINGS, "n".into());
    }
}

/// UCX pairs each CUDA device with the ConnectX cards nearest to it, as `cuda0-mlx5_0:1`.
fn gpu_initiated<'a>(
    plan: &'a Plan,
    gpus: &'a [VisibleGpu],
    ports: &'a [PortId],
) -> impl Iterator<Item = (usize, PortId)> {
    let node = plan.node();
    let cuda = gpus.iter().enumerate();
    let cuda = cuda.filter(move |(_, gpu)| node.gpus[gpu.index].vendor == GpuVendor::Nvidia);
    cuda.flat_map(move |(ordinal, gpu)| {
        let is_paired = move |port: &&PortId| {
            let is_connectx = || {
                node.cards[port.card]
                    .id
                    .is_some_and(|id| id.maker() == MELLANOX)
            };
            plan.rails
                .cards_for_gpu(gpu.index)
                .cards
                .contains(&port.card)
                && is_connectx()
        };
        ports
            .iter()
            .filter(is_paired)
            .map(move |&port| (ordinal, port))
    })
}
