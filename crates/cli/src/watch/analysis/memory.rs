//! Memory on another socket than the rank's cores or, if it is not bound to one, its GPU.

use super::words::{cpu_list, gpu_list, likewise, listed, percent, size};
use super::{Host, Job, Rank, numbers};
use crate::finding::Finding;
use nearnic_core::rails::far::sockets_of;

/// Less than this stays in a cache.
const LEAST_BYTES: u64 = 32 << 20;

struct Far<'a> {
    rank: &'a Rank,
    is_bound: bool,
    text: String,
}

pub(super) fn judge(host: &Host, job: &Job) -> Option<Finding> {
    // The kernel's NUMA nodes are not those of a replayed machine.
    if host.snapshot.replayed {
        return None;
    }
    let far: Vec<_> = job
        .ranks
        .iter()
        .filter_map(|rank| far_memory(host, rank))
        .collect();
    let (first, ranks) = (far.first()?, numbers(far.iter().map(|far| far.rank)));
    let fix = if first.is_bound {
        job.with_local_memory() + "\nin place of the present memory policy"
    } else {
        job.assigning("cores,memory")
    };
    Some(Finding::problem("memory", first.text.clone() + &likewise(&ranks), fix).about(ranks))
}

fn far_memory<'a>(host: &Host, rank: &'a Rank) -> Option<Far<'a>> {
    let node = &host.snapshot.node;
    let bound = host
        .binding(rank)
        .filter(|cpus| !sockets_of(node, cpus).includes(&node.cpus));
    let (home, anchor) = match (bound, rank.only_gpu()) {
        (Some(cpus), _) => (cpus, cpu_list(cpus)),
        (None, Some(used)) => (
            node.gpus[used.gpu].location.cpus()?,
            gpu_list(node, [used.gpu]),
        ),
        (None, None) => return None,
    };
    let home = sockets_of(node, home);
    let (near, far): (Vec<_>, Vec<_>) =
        (host.snapshot.cpu_memories()).partition(|memory| memory.cpus.intersects(&home));
    let bytes_on = |number: &usize| rank.memory.get(number).copied().unwrap_or(0);
    let far_nodes: Vec<_> = far
        .iter()
        .map(|memory| memory.number)
        .filter(|number| bytes_on(number) > 0)
        .collect();
    let far_bytes: u64 = far_nodes.iter().map(bytes_on).sum();
    let all_bytes: u64 = rank.memory.values().sum();
    // Interleaving is a choice, so the near nodes must hold well under what that would give them.
    let interleaved_share = near.len() as f64 / (near.len() + far.len()) as f64;
    let near_share = (all_bytes - far_bytes) as f64 / all_bytes as f64;
    if far_bytes < LEAST_BYTES || near_share >= interleaved_share / 2.0 {
        return None;
    }
    Some(Far {
        rank,
        is_bound: bound.is_some(),
        text: format!(
            "rank {} has {} of its {} on {}, another socket than its {anchor}",
            rank.number,
            percent(far_bytes as f64, all_bytes as f64),
            size(all_bytes),
            listed("NUMA node", &far_nodes)
        ),
    })
}
