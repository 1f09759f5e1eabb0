//! One node's side of a trial: a queue pair from each of its rails to each of the peer's.

use super::node::OpenRails;
use super::stream::{self, QUEUE_DEPTH};
use super::verbs::{Address, Endpoint, QueuePair};
use crate::links::analysis::{Sent, Trial};
use std::time::Duration;

/// For each rail that is up, its address and its queue pair for each of the peer's rails.
pub type Offer = Vec<Option<(Address, Vec<Endpoint>)>>;

struct Path<'a> {
    /// The own rail and the peer's.
    lane: [usize; 2],
    queue_pair: QueuePair<'a>,
}

pub struct Side<'a> {
    /// 0 for the pair's first node, 1 for its second.
    pub place: usize,
    rails: &'a OpenRails,
    lanes: Vec<[usize; 2]>,
    at_once: bool,
    paths: Vec<Path<'a>>,
}

impl<'a> Side<'a> {
    pub fn prepare(rails: &'a OpenRails, trial: &Trial, place: usize) -> Result<Self, String> {
        let lanes = trial.lanes.iter();
        let lanes: Vec<_> = lanes.map(|lane| [lane[place], lane[1 - place]]).collect();
        let mut paths = Vec::new();
        for (own, port) in rails.iter().enumerate() {
            let Some(port) = port else { continue };
            for lane in (0..trial.rails[1 - place]).map(|far| [own, far]) {
                // Queues are locked memory too, and most carry a single write.
                let depth = if lanes.contains(&lane) {
                    QUEUE_DEPTH
                } else {
                    1
                };
                let queue_pair = port.queue_pair(depth);
                let queue_pair = queue_pair.map_err(|error| error.on(&port.name))?;
                paths.push(Path { lane, queue_pair });
            }
        }
        Ok(Self {
            place,
            rails,
            lanes,
            at_once: trial.at_once,
            paths,
        })
    }

    pub fn offer(&self) -> Offer {
        let offers = self.rails.iter().enumerate().map(|(own, port)| {
            let paths = self.paths.iter().filter(|path| path.lane[0] == own);
            let endpoints = paths.map(|path| path.queue_pair.endpoint);
            Some((port.as_ref()?.address, endpoints.collect()))
        });
        offers.collect()
    }

    /// All side by side: on RoCE, each waits a second for an address that nobody answers for.
    pub fn connect(&mut self, offer: &Offer) {
        std::thread::scope(|scope| {
            for Path { lane, queue_pair } in &mut self.paths {
                let far = offer.get(lane[1]).and_then(Option::as_ref);
                if let Some((address, Some(&endpoint))) = far.map(|it| (it.0, it.1.get(lane[0]))) {
                    scope.spawn(move || queue_pair.connect(address, endpoint));
                }
            }
        });
    }

    /// For each own rail, a bit for each of the peer's that takes a write.
    pub fn probe(&mut self) -> Vec<u32> {
        stream::probe(self.paths.iter_mut().map(|path| &mut path.queue_pair));
        let mut reached = vec![0; self.rails.len()];
        for Path { lane, queue_pair } in &self.paths {
            reached[lane[0]] |= u32::from(queue_pair.is_usable()) << lane[1];
        }
        reached
    }

    pub fn send(&mut self, window: Duration, sent: &mut Sent) {
        let lanes = self.lanes.clone();
        let alone = lanes.chunks(1).flat_map(|lane| self.measure(lane, window));
        sent.alone = alone.collect();
        if self.at_once {
            sent.at_once = self.measure(&lanes, window);
        }
    }

    fn measure(&mut self, lanes: &[[usize; 2]], window: Duration) -> Vec<Option<f64>> {
        let paths = self.paths.iter_mut();
        let paths = paths.filter(|it| lanes.contains(&it.lane) && it.queue_pair.is_usable());
        let (used, queue_pairs): (Vec<_>, Vec<_>) =
            paths.map(|it| (it.lane, &mut it.queue_pair)).unzip();
        let rates = stream::measure(queue_pairs, window);
        let places = lanes
            .iter()
            .map(|lane| used.iter().position(|it| it == lane));
        places.map(|place| Some(rates[place?])).collect()
    }
}
