//! Memory on another socket than the rank's cores or, if it is not bound to one, its GPU.

use super::gpus::gpu_list;
use super::{
    Fault, Host, Job, Rank, cpu_list, finding, likewise, listed, numbers, percent, size, sockets_of,
};

/// Less than this stays in a cache.
const LEAST_BYTES: u64 = 32 << 20;

struct Far<'a> {
    rank: &'a Rank,
    is_bound: bool,
    text: String,
}

pub(super) fn judge(host: &Host, job: &Job) -> Option<Fault> {
    // The kernel's NUMA nodes are not those of a replayed machine.
    let ranks = job.ranks.iter().filter(|_| !host.snapshot.replayed);
    let far: Vec<_> = ranks.filter_map(|rank| far(host, rank)).collect();
    let (first, ranks) = (far.first()?, numbers(far.iter().map(|far| far.rank)));
    let fix = match first.is_bound {
        true => job.with_local_memory() + "\nin place of the present memory policy",
        false => job.placed("cores,memory"),
    };
    let finding = finding(true, "memory", first.text.clone() + &likewise(&ranks), fix);
    Some(Fault { finding, ranks })
}

fn far<'a>(host: &Host, rank: &'a Rank) -> Option<Far<'a>> {
    let node = &host.snapshot.node;
    let bound = host.binding(rank);
    let bound = bound.filter(|cpus| !sockets_of(node, cpus).includes(&node.cpus));
    let (home, anchor) = match (bound, rank.only_gpu()) {
        (Some(cpus), _) => (cpus, cpu_list(cpus)),
        (None, Some(it)) => (node.gpus[it.gpu].location.cpus()?, gpu_list(node, [it.gpu])),
        (None, None) => return None,
    };
    let home = sockets_of(node, home);
    let bytes_on = |number: &usize| rank.memory.get(number).copied().unwrap_or(0);
    let (near, far): (Vec<_>, Vec<_>) =
        (host.snapshot.cpu_memories()).partition(|memory| memory.cpus.intersects(&home));
    let even_share = near.len() as f64 / (near.len() + far.len()) as f64;
    let far = far.iter().map(|memory| memory.number);
    let far: Vec<_> = far.filter(|number| bytes_on(number) > 0).collect();
    let (far_bytes, all) = (
        far.iter().map(bytes_on).sum::<u64>(),
        rank.memory.values().sum::<u64>(),
    );
    // Interleaving is a choice, so the near nodes must hold well under what that would give them.
    let is_far =
        far_bytes >= LEAST_BYTES && ((all - far_bytes) as f64) < even_share / 2.0 * all as f64;
    is_far.then(|| Far {
        rank,
        is_bound: bound.is_some(),
        text: format!(
            "rank {} has {} of its {} on {}, another socket than its {anchor}",
            rank.number,
            percent(far_bytes as f64, all as f64),
            size(all),
            listed("NUMA node", &far)
        ),
    })
}
