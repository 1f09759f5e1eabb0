//! One node's side of a trial: a path from each of its rails to each of the peer's.
//!
//! The paths that are timed are the lanes, which have several queue pairs. The others have one, which carries a single
//! write to find whether the two ports reach each other.

use super::node::OpenRails;
use super::stream::{self, Carried, QUEUE_DEPTH, QUEUE_PAIRS_IN_LANE};
use super::verbs::{Address, Endpoint, QueuePair};
use crate::links::analysis::{CardError, Sent, Trial, is_lossy};
use std::time::{Duration, Instant};

/// For each rail that is up, its address and the queue pairs of its path to each of the peer's rails.
pub type Offer = Vec<Option<(Address, Vec<Vec<Endpoint>>)>>;

struct Path<'a> {
    /// The own rail and the peer's.
    ends: [usize; 2],
    queue_pairs: Vec<QueuePair<'a>>,
}

impl Path<'_> {
    fn is_usable(&self) -> bool {
        self.queue_pairs.iter().any(QueuePair::is_usable)
    }
}

pub struct Side<'a> {
    /// 0 for the pair's first node, 1 for its second.
    pub place: usize,
    rails: &'a OpenRails,
    lanes: Vec<[usize; 2]>,
    at_once: bool,
    paths: Vec<Path<'a>>,
    sent: Sent,
}

impl<'a> Side<'a> {
    pub fn prepare(rails: &'a OpenRails, trial: &Trial, place: usize) -> Result<Self, String> {
        let lanes = trial.lanes.iter();
        let lanes: Vec<_> = lanes.map(|lane| [lane[place], lane[1 - place]]).collect();
        let mut paths = Vec::new();
        for (own, rail) in rails.iter().enumerate() {
            let Some(rail) = rail else { continue };
            for ends in (0..trial.rails[1 - place]).map(|far| [own, far]) {
                // Queues are locked memory too.
                let (count, depth) = if lanes.contains(&ends) {
                    (QUEUE_PAIRS_IN_LANE, QUEUE_DEPTH)
                } else {
                    (1, 1)
                };
                let queue_pairs = (0..count).map(|_| rail.port.queue_pair(depth));
                let queue_pairs = queue_pairs
                    .collect::<Result<_, _>>()
                    .map_err(|error| error.on(&rail.port.name))?;
                paths.push(Path { ends, queue_pairs });
            }
        }
        Ok(Self {
            place,
            rails,
            lanes,
            at_once: trial.at_once,
            paths,
            sent: Sent::default(),
        })
    }

    pub fn offer(&self) -> Offer {
        let endpoints = |path: &Path| path.queue_pairs.iter().map(|pair| pair.endpoint).collect();
        let offers = self.rails.iter().enumerate().map(|(own, rail)| {
            let paths = self.paths.iter().filter(|path| path.ends[0] == own);
            Some((rail.as_ref()?.port.address, paths.map(endpoints).collect()))
        });
        offers.collect()
    }

    /// All side by side: on RoCE, each waits a second for an address that nobody answers for.
    pub fn connect(&mut self, offer: &Offer) {
        std::thread::scope(|scope| {
            for path in &mut self.paths {
                let [own, far] = path.ends;
                let Some(Some((address, far_paths))) = offer.get(far) else {
                    continue;
                };
                let endpoints = far_paths.get(own).into_iter().flatten();
                for (queue_pair, &endpoint) in path.queue_pairs.iter_mut().zip(endpoints) {
                    scope.spawn(move || queue_pair.connect(*address, endpoint));
                }
            }
        });
    }

    /// Finds which of the peer's rails take a write from each of ours.
    pub fn probe(&mut self) {
        stream::probe(self.paths.iter_mut().flat_map(|path| &mut path.queue_pairs));
        self.sent.reached = vec![0; self.rails.len()];
        for path in self.paths.iter().filter(|path| path.is_usable()) {
            self.sent.reached[path.ends[0]] |= 1 << path.ends[1];
        }
        self.collect_errors();
        // A card goes on repeating a write that got no answer, which would count as loss on the lanes.
        for path in &mut self.paths {
            path.queue_pairs.retain(QueuePair::is_usable);
        }
    }

    /// Times each lane alone, and then all at once. What stalled links leave unstarted at `last_start` is retested.
    pub fn send(&mut self, window: Duration, last_start: Instant) {
        for lane in self.lanes.clone() {
            if Instant::now() > last_start {
                break;
            }
            let rail = self.rails.get(lane[0]).and_then(Option::as_ref);
            let before = rail.and_then(|rail| rail.retransmits());
            let carried = self.measure(&[lane], window)[0];
            let after = rail.and_then(|rail| rail.retransmits());
            self.sent.alone.push(carried.map(|carried| carried.mbps));
            self.sent.lossy.push(match (before, after, carried) {
                (Some(before), Some(after), Some(carried)) => {
                    Some(is_lossy(after.saturating_sub(before), carried.bytes))
                }
                _ => None,
            });
        }
        if self.at_once && Instant::now() <= last_start {
            let results = self.measure(&self.lanes.clone(), window).into_iter();
            self.sent.at_once = results.map(|carried| Some(carried?.mbps)).collect();
        }
        self.collect_errors();
    }

    /// Closes the queue pairs, and returns what was measured.
    pub fn close(self) -> Sent {
        self.sent
    }

    /// Only those of lanes count. A write to another rail may arrive anywhere, if that is a network of its own.
    fn collect_errors(&mut self) {
        for path in &mut self.paths {
            let Some(lane) = self.lanes.iter().position(|&lane| lane == path.ends) else {
                continue;
            };
            let mut queue_pairs = path.queue_pairs.iter_mut();
            if let Some(failure) = queue_pairs.find_map(|pair| pair.error.take()) {
                self.sent.errors.push(CardError {
                    lane,
                    is_remote: failure.is_remote,
                    text: failure.text,
                });
            }
        }
    }

    /// A result for each of `lanes`, or `None` where it has no connection.
    fn measure(&mut self, lanes: &[[usize; 2]], window: Duration) -> Vec<Option<Carried>> {
        let (used, queue_pairs): (Vec<_>, Vec<_>) = self
            .paths
            .iter_mut()
            .filter(|path| lanes.contains(&path.ends) && path.is_usable())
            .map(|path| (path.ends, &mut path.queue_pairs[..]))
            .unzip();
        let results = stream::measure(queue_pairs, window);
        let result = |lane| Some(results[used.iter().position(|ends| ends == lane)?]);
        lanes.iter().map(result).collect()
    }
}
