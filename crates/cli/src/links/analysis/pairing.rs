//! Rounds of pairs. No node is in two pairs of a round, so they all run side by side.

use serde::{Deserialize, Serialize};

pub const FIRST_ROUNDS: usize = 3;

/// What a pair does. It first finds which rails reach which; then each node in turn sends on the lanes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// How many rails each of the two nodes has.
    pub rails: [usize; 2],
    /// A rail of the pair's first node and one of its second, each by its place on its node.
    pub lanes: Vec<[usize; 2]>,
    /// Whether to send on all lanes at once too, after each alone.
    pub at_once: bool,
}

/// Pairs are listed under their trial, which keeps the message short that every rank must read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Round(Vec<(Trial, Vec<[usize; 2]>)>);

impl Round {
    pub(super) fn add(&mut self, pair: [usize; 2], trial: Trial) {
        match self.0.iter_mut().find(|(known, _)| *known == trial) {
            Some((_, pairs)) => pairs.push(pair),
            None => self.0.push((trial, vec![pair])),
        }
    }

    /// The same round, with each node under the number that `numbers` has in its place.
    pub fn renumbered(&self, numbers: &[usize]) -> Self {
        let mut round = self.clone();
        for node in round.0.iter_mut().flat_map(|(_, pairs)| pairs).flatten() {
            *node = numbers[*node];
        }
        round
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn pairs(&self) -> impl Iterator<Item = ([usize; 2], &Trial)> {
        let groups = self.0.iter();
        groups.flat_map(|(trial, pairs)| pairs.iter().map(move |&pair| (pair, trial)))
    }

    /// The most measurements that one sender makes, one after another.
    pub fn longest_turn(&self) -> usize {
        let trials = self.0.iter().map(|(trial, _)| trial);
        let lengths = trials.map(|trial| trial.lanes.len() + usize::from(trial.at_once));
        lengths.max().unwrap_or(0)
    }
}

/// The first two rounds pair each node with its neighbours, which are likely on its own switch, and chain all nodes.
/// The third pairs the two halves of the job, across the spine. Six nodes get 0-1 2-3 4-5, then 1-2 3-4 5-0, and
/// then 0-3 1-4 2-5.
pub(super) fn pairs(nodes: &[usize], round: usize) -> Vec<[usize; 2]> {
    let (count, half) = (nodes.len(), nodes.len() / 2);
    // Shuffled, so that a few dead links cannot cut the chain into parts that never met.
    let stride = (half * 5 / 8..).find(|&stride| stride > 0 && coprime(stride, half.max(1)));
    let places = (0..half).map(|index| match round {
        0 | 1 => [2 * index + round, (2 * index + round + 1) % count],
        _ => [index, count - half + index * stride.unwrap_or(1) % half],
    });
    places.map(|pair| pair.map(|place| nodes[place])).collect()
}

fn coprime(a: usize, b: usize) -> bool {
    if b == 0 { a == 1 } else { coprime(b, a % b) }
}
