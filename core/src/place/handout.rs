//! `assign_gpus`: one visible GPU for each rank.

use super::Ranks;
use super::cores::slot_among;
use crate::node::{CpuSet, Nearness, Node};

/// For each rank in [`Ranks::known`], its position in `gpus`.
pub fn hand_out(node: &Node, gpus: &[usize], ranks: &Ranks, local_rank: usize) -> Vec<usize> {
    let bindings: Vec<_> = ranks
        .known()
        .iter()
        .map(|rank| node.binding(rank.cpus.as_ref()))
        .collect();
    match (ranks, ranks.count()) {
        (Ranks::All(_), _) | (_, Some(1)) => deal(node, gpus, &bindings),
        // Two ranks on one GPU are worse than one on a far GPU, so cores count only if they give the peers' away.
        (_, count) => {
            let from_tiles = bindings[0].zip(count).and_then(|(cpus, count)| {
                let tiles = tiles(node, count)?;
                let (own, _) = slot_among(&node.cores.iter().collect::<Vec<_>>(), cpus)
                    .filter(|slot| slot.1 == count)?;
                Some(deal(node, gpus, &tiles.iter().map(Some).collect::<Vec<_>>())[own])
            });
            vec![from_tiles.unwrap_or(local_rank % gpus.len())]
        }
    }
}

/// The bindings of `count` ranks that fill the node evenly.
fn tiles(node: &Node, count: usize) -> Option<Vec<CpuSet>> {
    let width = Some(node.cores.len() / count)
        .filter(|width| width * count == node.cores.len() && *width > 0)?;
    Some(
        node.cores
            .chunks(width)
            .map(|cores| cores.iter().flat_map(CpuSet::iter).collect())
            .collect(),
    )
}

/// Nearest pairs first, and no GPU gets more than its even share.
fn deal(node: &Node, gpus: &[usize], bindings: &[Option<&CpuSet>]) -> Vec<usize> {
    let most = bindings.len().div_ceil(gpus.len());
    let deepest = gpus
        .iter()
        .map(|&gpu| node.gpus[gpu].location.regions.len())
        .max()
        .unwrap_or(0);
    let mut load = vec![0; gpus.len()];
    let mut dealt = vec![None; bindings.len()];
    for depth in (0..=deepest).rev() {
        for (cpus, dealt) in bindings
            .iter()
            .zip(&mut dealt)
            .filter(|(_, dealt)| dealt.is_none())
        {
            let is_near = |gpu: usize| {
                let location = &node.gpus[gpus[gpu]].location;
                depth == 0
                    || cpus.is_some_and(|cpus| {
                        location.nearness_to_cpus(cpus) >= Nearness::Regions(depth)
                    })
            };
            *dealt = (0..gpus.len())
                .filter(|&gpu| load[gpu] < most && is_near(gpu))
                .min_by_key(|&gpu| load[gpu]);
            dealt.iter().for_each(|&gpu| load[gpu] += 1);
        }
    }
    dealt.into_iter().flatten().collect()
}
