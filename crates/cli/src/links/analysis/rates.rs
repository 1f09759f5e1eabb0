//! Judging rates: each port's best in each direction, against that of similar ports.

use super::ports::{Ports, firsts};
use std::collections::BTreeMap;

/// A port is slow under this share of what similar ports carry.
const SLOW: f64 = 0.8;
/// A peer must have reached this share before a port is blamed for a bad result with it.
const PROVEN: f64 = 0.9;
/// One bad result may be another job's traffic.
const RESULTS_TO_BLAME: u8 = 2;
/// Retests go on until chance would blame a port in no more than this share of runs.
const FALSE_BLAME: f64 = 0.01;

/// The directions, as indices into a lane's ends.
pub(super) const SEND: usize = 0;
pub(super) const RECEIVE: usize = 1;

pub(super) struct Lane {
    /// The sending port and the receiving one.
    pub ends: [usize; 2],
    pub alone: f64,
    pub at_once: Option<f64>,
    pub is_lossy: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Unmeasured,
    Good,
    Slow,
    /// This port or that peer is slow, and no third port could tell which.
    SlowWith(usize),
    /// It had no good result, and too few peers that could have shown one.
    Unproven,
}

pub(super) struct Rates {
    pub samples: Vec<([usize; 2], f64)>,
    /// By port and direction.
    pub best: Vec<[Option<f64>; 2]>,
    pub verdicts: Vec<[Verdict; 2]>,
    /// The bad results of a port that has no good one, with peers that could judge it.
    failures: Vec<[u8; 2]>,
    /// The share of results between good ports that were slow all the same.
    noise: f64,
    /// For each port, what similar ports carry; 0 if none was measured.
    pub like: Vec<f64>,
}

/// Unlike the median, it stands while most values are bad, and unlike the highest, it ignores a fluke.
pub(super) fn upper_quartile(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() * 3 / 4).copied()
}

impl Rates {
    pub fn alone(ports: &Ports, turns: &[Vec<Lane>]) -> Self {
        let samples = turns.iter().flatten().map(|lane| (lane.ends, lane.alone));
        let likes: Vec<_> = ports.ids().map(|port| ports[port].like).collect();
        Self::new(samples.collect(), &likes)
    }

    /// Only turns count in which every port is good alone. Which rails share an uplink is part of a node's design, so
    /// similar ports are here those on its own rail of its own kind of node.
    pub fn at_once(ports: &Ports, turns: &[Vec<Lane>], alone: &Self) -> Self {
        let turns = turns.iter().filter(|lanes| {
            let mut lanes = lanes.iter();
            lanes.all(|lane| alone.are_good(lane.ends))
        });
        let lanes = turns.flatten();
        let samples = lanes.filter_map(|lane| Some((lane.ends, lane.at_once?)));
        let keys = ports.ids().map(|port| &ports[port]);
        let likes = firsts(keys.map(|port| (port.like, ports.kinds[port.node], port.rail)));
        Self::new(samples.collect(), &likes)
    }

    fn new(samples: Vec<([usize; 2], f64)>, likes: &[usize]) -> Self {
        let mut best = vec![[None::<f64>; 2]; likes.len()];
        for &(ends, mbps) in &samples {
            for direction in [SEND, RECEIVE] {
                let best = &mut best[ends[direction]][direction];
                *best = Some(best.map_or(mbps, |best| best.max(mbps)));
            }
        }
        let mut groups = vec![Vec::new(); likes.len()];
        for (&like, best) in likes.iter().zip(&best) {
            groups[like].extend(best.iter().flatten());
        }
        let usual: Vec<_> = groups.into_iter().map(upper_quartile).collect();
        let mut rates = Self {
            samples,
            best,
            verdicts: Vec::new(),
            failures: Vec::new(),
            noise: 0.0,
            like: likes
                .iter()
                .map(|&like| usual[like].unwrap_or(0.0))
                .collect(),
        };
        (rates.verdicts, rates.failures) = rates.blame();
        let (mut slow, mut all) = (0, 0);
        for &(ends, mbps) in &rates.samples {
            if rates.are_good(ends) {
                slow += u32::from(!rates.is_fast(ends, mbps));
                all += 1;
            }
        }
        rates.noise = f64::from(slow) / f64::from(all.max(1));
        rates
    }

    fn blame(&self) -> (Vec<[Verdict; 2]>, Vec<[u8; 2]>) {
        let ports = self.best.iter().zip(&self.like);
        let verdicts = ports.map(|(best, like)| {
            best.map(|best| match best {
                None => Verdict::Unmeasured,
                Some(best) if best > SLOW * like => Verdict::Good,
                Some(_) => Verdict::Unproven,
            })
        });
        let mut verdicts: Vec<_> = verdicts.collect();
        let mut failures = vec![[0_u8; 2]; verdicts.len()];
        for (ends, _) in &self.samples {
            for direction in [SEND, RECEIVE] {
                let (port, peer) = (ends[direction], ends[1 - direction]);
                if verdicts[port][direction] != Verdict::Good
                    && self.can_judge(peer, port, direction)
                {
                    failures[port][direction] += 1;
                    if failures[port][direction] == RESULTS_TO_BLAME {
                        verdicts[port][direction] = Verdict::Slow;
                    }
                }
            }
        }
        let mut lane_failures = BTreeMap::<_, u8>::new();
        for &([from, to], _) in &self.samples {
            if [verdicts[from][SEND], verdicts[to][RECEIVE]] == [Verdict::Unproven; 2] {
                let count = lane_failures.entry([from, to]).or_default();
                *count += 1;
                if *count == RESULTS_TO_BLAME {
                    verdicts[from][SEND] = Verdict::SlowWith(to);
                    verdicts[to][RECEIVE] = Verdict::SlowWith(from);
                }
            }
        }
        (verdicts, failures)
    }

    /// Whether a port looks slow on so few results that more are worth a round.
    pub fn is_unsure(&self, port: usize) -> bool {
        let flows = 2.0 * self.best.len() as f64;
        let mut failures = self.failures[port].into_iter().filter(|&count| count > 0);
        failures.any(|count| {
            count < RESULTS_TO_BLAME || flows * self.noise.powi(count.into()) > FALSE_BLAME
        })
    }

    /// Whether `peer` has shown that it can keep up with `port`, when that sends or receives.
    pub fn can_judge(&self, peer: usize, port: usize, direction: usize) -> bool {
        self.best[peer][1 - direction].is_some_and(|best| best > PROVEN * self.like[port])
    }

    fn are_good(&self, ends: [usize; 2]) -> bool {
        [SEND, RECEIVE].map(|side| self.verdicts[ends[side]][side]) == [Verdict::Good; 2]
    }

    /// Whether a result is all that the slower kind of its two ends can do.
    fn is_fast(&self, ends: [usize; 2], mbps: f64) -> bool {
        mbps > SLOW * self.like[ends[SEND]].min(self.like[ends[RECEIVE]])
    }

    /// The lanes between two good ports that never had a good result, each with its best.
    pub fn slow_paths(&self) -> BTreeMap<[usize; 2], f64> {
        let mut paths = BTreeMap::new();
        for &(ends, mbps) in &self.samples {
            if !self.is_fast(ends, mbps) && self.are_good(ends) {
                let best = paths.entry(ends).or_insert(mbps);
                *best = mbps.max(*best);
            }
        }
        for &(ends, mbps) in &self.samples {
            if self.is_fast(ends, mbps) {
                paths.remove(&ends);
            }
        }
        paths
    }

    /// Whether the ports similar to this one carry clearly less here than in `other`.
    pub fn is_slower_than(&self, other: &Self, port: usize) -> bool {
        self.like[port] > 0.0 && self.like[port] < SLOW * other.like[port]
    }
}
