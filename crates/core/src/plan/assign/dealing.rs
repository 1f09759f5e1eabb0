//! Dealing out cores so that the shares are equal, and each is as near its rank's devices as can be.
//!
//! A *unit* is what is dealt: a core, a hardware thread or a block of cores, by its place in a list.
//! The examples here are of one machine, with two ranks whose GPUs are both beside cores 2 and 3:
//!
//! ```text
//! socket 0: NUMA node 0 has cores 0-1, and NUMA node 1 has cores 2-3 and the GPUs
//! socket 1: cores 4-7
//! ```

use super::cores::Device;
use crate::node::{CpuSet, Node};
use crate::plan::spread::share;
use std::collections::HashMap;

/// Some units, and the ranks that should get them.
#[derive(Debug, PartialEq)]
pub struct Claim {
    units: Vec<usize>,
    ranks: Vec<usize>,
}

/// Lists who should get which units: the regions nearest the ranks' devices first, and at one
/// distance the smallest region first. In the last claim, all ranks claim all units.
///
/// In the example both ranks claim cores 2-3, then 0-3, and then 0-7.
pub fn claims(node: &Node, units: &[CpuSet], devices: &[Vec<Device>]) -> Vec<Claim> {
    let mut ranks_by_devices: HashMap<&[Device], Vec<usize>> = HashMap::new();
    for (rank, own) in devices.iter().enumerate() {
        ranks_by_devices.entry(own).or_default().push(rank);
    }
    let mut claims = Vec::new();
    for distance in 0.. {
        let mut ranks_by_regions: HashMap<Vec<&CpuSet>, Vec<usize>> = HashMap::new();
        for (own, ranks) in &ranks_by_devices {
            let around = |device: &Device| device.location(node).regions.iter().nth_back(distance);
            let mut regions: Vec<_> = own.iter().filter_map(around).collect();
            regions.dedup();
            if !regions.is_empty() {
                ranks_by_regions.entry(regions).or_default().extend(ranks);
            }
        }
        if ranks_by_regions.is_empty() {
            break;
        }
        let first = claims.len();
        for (regions, mut ranks) in ranks_by_regions {
            let is_inside =
                |&unit: &usize| regions.iter().any(|region| region.intersects(&units[unit]));
            ranks.sort_unstable();
            let units = (0..units.len()).filter(is_inside).collect();
            claims.push(Claim { units, ranks });
        }
        claims[first..].sort_by_key(|claim| (claim.units.len(), claim.ranks[0]));
    }
    claims.push(Claim {
        units: (0..units.len()).collect(),
        ranks: (0..devices.len()).collect(),
    });
    claims
}

/// Returns each rank's units. The shares differ by one where the units do not divide evenly.
///
/// In the example each rank is due 4 cores, and they get 2,0,4,5 and 3,1,6,7. With only cores 0-6,
/// each first gets 3. Core 6 is left, and a second pass gives it to rank 0, so the shares are 4 and 3.
/// Dealing those afresh gives 2,0,4,5 and 3,1,6, and not 2,0,4,6 and 3,1,5.
pub fn deal(claims: &[Claim], units: usize, ranks: usize) -> Vec<Vec<usize>> {
    let mut dealt = Dealt::new(units, ranks);
    dealt.fill(claims, &vec![units / ranks; ranks]);
    if units % ranks > 0 {
        dealt.fill(claims, &vec![units / ranks + 1; ranks]);
        let shares: Vec<_> = dealt.held.iter().map(Vec::len).collect();
        dealt = Dealt::new(units, ranks);
        dealt.fill(claims, &shares);
    }
    dealt.held
}

struct Dealt {
    /// By rank, its units.
    held: Vec<Vec<usize>>,
    /// By unit.
    is_taken: Vec<bool>,
}

impl Dealt {
    fn new(units: usize, ranks: usize) -> Self {
        Self {
            held: vec![Vec::new(); ranks],
            is_taken: vec![false; units],
        }
    }

    /// Goes through the claims, and divides each one's free units among those of its ranks that have
    /// less than their share.
    ///
    /// In the example, with shares of 4, cores 2-3 give each rank one core. Of cores 0-3 two are still
    /// free, so each gets a second. The last claim has four left, and each takes two.
    fn fill(&mut self, claims: &[Claim], shares: &[usize]) {
        for claim in claims {
            let mut ranks = claim.ranks.clone();
            ranks.retain(|&rank| self.held[rank].len() < shares[rank]);
            // In this order, ranks get the free units next to those that they have.
            ranks.sort_by_key(|&rank| self.held[rank].first().copied());
            let needs: Vec<_> = ranks
                .iter()
                .map(|&rank| shares[rank] - self.held[rank].len())
                .collect();
            let mut free = claim.units.clone();
            free.retain(|&unit| !self.is_taken[unit]);
            let counts = level(&needs, free.len());
            let mut free = free.into_iter();
            for (rank, count) in ranks.into_iter().zip(counts) {
                for unit in free.by_ref().take(count) {
                    self.is_taken[unit] = true;
                    self.held[rank].push(unit);
                }
            }
        }
    }
}

/// Divides `supply` as evenly as `needs` allow, by handing out one at a time in turn.
///
/// For needs of 1, 4 and 4, a supply of 6 gives 1, 3 and 2, and a supply of 20 gives 1, 4 and 4.
pub fn level(needs: &[usize], mut supply: usize) -> Vec<usize> {
    let mut counts = vec![0; needs.len()];
    for _round in 0..needs.iter().copied().max().unwrap_or(0) {
        for (count, &need) in counts.iter_mut().zip(needs) {
            if supply > 0 && *count < need {
                *count += 1;
                supply -= 1;
            }
        }
    }
    counts
}

/// Cuts `units` into `count` runs whose lengths differ by at most one.
///
/// Units 0-7 in three runs are 0-1, 2-4 and 5-7.
pub fn cut(units: &[usize], count: usize) -> impl Iterator<Item = Vec<usize>> {
    (0..count).map(move |index| share(units, index, count).to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_hold() {
        let claims_on = |cores: usize| {
            [2..4, 0..4, 0..cores].map(|units| Claim {
                units: units.collect(),
                ranks: vec![0, 1],
            })
        };
        assert_eq!(deal(&claims_on(8), 8, 2), [[2, 0, 4, 5], [3, 1, 6, 7]]);
        assert_eq!(deal(&claims_on(7), 7, 2), [&[2, 0, 4, 5][..], &[3, 1, 6]]);
        assert_eq!(level(&[1, 4, 4], 6), [1, 3, 2]);
        assert_eq!(level(&[1, 4, 4], 20), [1, 4, 4]);
        let runs: Vec<_> = cut(&Vec::from_iter(0..8), 3).collect();
        assert_eq!(runs, [&[0, 1][..], &[2, 3, 4], &[5, 6, 7]]);
    }
}
