//! Whether a rank is far from its card or its GPU, for `watch`, `verify` and the line in the log.

use super::Rails;
use crate::node::{CpuSet, Node, PortId};

/// What a rank's card should be beside.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// Indices into the node's GPUs.
    Gpus(&'a [usize]),
    Cpus(&'a CpuSet),
    /// The rank has no GPU and is not bound.
    Anywhere,
}

/// The live rails beside a rank's GPUs, or on its socket. Where there is none, no rail is farther than another.
pub fn near_rails(node: &Node, rails: &Rails, place: Place) -> Vec<PortId> {
    let is_near = |port: &PortId| match place {
        Place::Gpus(gpus) => {
            let beside = rails.gpus_beside(node, port.card);
            gpus.iter().any(|gpu| beside.contains(gpu))
        }
        Place::Cpus(cpus) => {
            let beside = node.cards[port.card].location.cpus();
            beside.is_none_or(|beside| sockets_of(node, cpus).intersects(beside))
        }
        Place::Anywhere => true,
    };
    let near: Vec<_> = rails.live.iter().copied().filter(is_near).collect();
    if near.is_empty() {
        rails.live.clone()
    } else {
        near
    }
}

/// A GPU that is beside none of its rank's CPUs.
pub struct FarGpu<'a> {
    /// The CPUs that it is beside.
    pub beside: &'a CpuSet,
    /// If not, it is only on another NUMA node of the rank's socket.
    pub is_on_other_socket: bool,
}

pub fn far_gpu<'a>(node: &'a Node, gpu: usize, cpus: &CpuSet) -> Option<FarGpu<'a>> {
    let beside = node.gpus[gpu].location.cpus()?;
    if beside.intersects(cpus) {
        return None;
    }
    Some(FarGpu {
        beside,
        is_on_other_socket: !sockets_of(node, beside).intersects(cpus),
    })
}

/// All CPUs of the sockets that have any of `cpus`.
pub fn sockets_of(node: &Node, cpus: &CpuSet) -> CpuSet {
    let mut all = CpuSet::default();
    for socket in &node.packages {
        if socket.cpus.intersects(cpus) {
            all.add(&socket.cpus);
        }
    }
    all
}
