//! The link test of `nearnic links`, without the network: who sends to whom, and what the results mean.
//!
//! A [`Survey`] hands out one [`Round`] of pairs at a time and takes in what each pair measured. Three rounds give every
//! node its peers. Later ones retest the suspects, and the [`Report`] then names the ports at fault.
//!
//! Everything rests on one fact: a fault can only lower a result. So one good result clears both of its ends, and a
//! port is blamed only for bad results against ports that were cleared.

mod findings;
mod host;
mod loss;
mod meter;
mod pairing;
mod ports;
mod rates;
mod report;
mod retest;
mod wiring;

pub use host::{Host, MAX_RAILS, Rail};
pub use loss::is_lossy;
pub use meter::Meter;
pub use pairing::{FIRST_ROUNDS, Round, Trial};
pub use report::{Flow, NodeReport, PortReport, RailReport, Report, State, rate_text};

use loss::Loss;
use ports::Ports;
use rates::{Lane, Rates};
use retest::Retests;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use wiring::{Contact, Wiring};

/// What one node of a pair measured as the sender.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sent {
    /// For each of its rails, a bit for each of the peer's that took a write.
    pub reached: Vec<u32>,
    /// Mb/s on each lane of the trial by itself, or `None` where it has no connection.
    pub alone: Vec<Option<f64>>,
    /// The same with all lanes at once; empty unless the trial asks for it.
    pub at_once: Vec<Option<f64>>,
    /// For each lane by itself, whether the sender often had to send packets again. `None` if its card does not count.
    pub lossy: Vec<Option<bool>>,
    pub errors: Vec<CardError>,
}

/// A card's own failure on a lane, as against a write that got no answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardError {
    /// An index into [`Trial::lanes`].
    pub lane: usize,
    /// Whether it is the receiver's card that refused the write.
    pub is_remote: bool,
    pub text: String,
}

pub struct Survey {
    ports: Ports,
    /// The lanes of each turn that a node had as the sender.
    turns: Vec<Vec<Lane>>,
    /// By the pair's nodes, the lower first.
    contacts: BTreeMap<[usize; 2], Contact>,
    /// How many of the first rounds have been tried.
    first_rounds: usize,
    retests: Retests,
    rounds: usize,
}

/// What the results so far say.
struct Evidence {
    wiring: Wiring,
    alone: Rates,
    at_once: Rates,
    loss: Loss,
}

impl Survey {
    /// `hosts` go by their place in the list from here on. `mbps` replaces the rate that each rail says it has.
    pub fn new(hosts: Vec<Host>, mbps: Option<f64>) -> Self {
        Self {
            ports: Ports::new(hosts, mbps),
            turns: Vec::new(),
            contacts: BTreeMap::new(),
            first_rounds: 0,
            retests: Retests::default(),
            rounds: 0,
        }
    }

    /// `None` once nothing is left to ask.
    pub fn next_round(&mut self) -> Option<Round> {
        let mut round = Round::default();
        while round.is_empty() && self.first_rounds < FIRST_ROUNDS {
            for pair in pairing::pairs(&self.ports.order(), self.first_rounds) {
                if !self.contacts.contains_key(&wiring::sorted(pair)) {
                    round.add(pair, self.ports.whole_trial(pair));
                }
            }
            self.first_rounds += 1;
        }
        if round.is_empty() {
            let evidence = self.evidence();
            round = self.retests.next(&self.ports, &evidence, &self.contacts);
        }
        self.rounds += usize::from(!round.is_empty());
        (!round.is_empty()).then_some(round)
    }

    /// Whether the latest round is a retest.
    pub fn is_retesting(&self) -> bool {
        self.retests.rounds > 0
    }

    /// Takes in a round: `sent` gives each node's result, or why it could not take part.
    pub fn record(&mut self, round: &Round, mut sent: impl FnMut(usize) -> Result<Sent, String>) {
        for (pair, trial) in round.pairs() {
            match pair.map(&mut sent) {
                [Ok(there), Ok(back)] => self.record_pair(pair, trial, [there, back]),
                results => {
                    for (node, result) in pair.into_iter().zip(results) {
                        self.ports.hosts[node].trouble = result.err();
                    }
                }
            }
        }
    }

    fn record_pair(&mut self, pair: [usize; 2], trial: &Trial, sent: [Sent; 2]) {
        let contact = self.contacts.entry(wiring::sorted(pair)).or_default();
        contact.times += 1;
        for (side, sent) in sent.iter().enumerate() {
            let (from, to) = (pair[side], pair[1 - side]);
            contact.add(from < to, &sent.reached);
            for error in &sent.errors {
                let end = if error.is_remote { 1 - side } else { side };
                if let Some(lane) = trial.lanes.get(error.lane) {
                    let rail = &mut self.ports.hosts[pair[end]].rails[lane[end]];
                    rail.error.get_or_insert_with(|| error.text.clone());
                }
            }
            let lanes = trial.lanes.iter().enumerate().filter_map(|(place, lane)| {
                Some(Lane {
                    ends: [
                        self.ports.id(from, lane[side]),
                        self.ports.id(to, lane[1 - side]),
                    ],
                    alone: (*sent.alone.get(place)?)?,
                    at_once: sent.at_once.get(place).copied().flatten(),
                    is_lossy: sent.lossy.get(place).copied().flatten(),
                })
            });
            let mut lanes: Vec<_> = lanes.collect();
            lanes.retain(|lane| lane.ends.iter().all(|&port| self.ports.is_tested(port)));
            if lanes.len() < trial.lanes.len() {
                // With a rail idle, those that share its uplink do better than similar ports can.
                lanes.iter_mut().for_each(|lane| lane.at_once = None);
            }
            self.turns.push(lanes);
        }
    }

    fn evidence(&self) -> Evidence {
        let alone = Rates::alone(&self.ports, &self.turns);
        Evidence {
            wiring: Wiring::new(&self.ports, &self.contacts),
            at_once: Rates::at_once(&self.ports, &self.turns, &alone),
            alone,
            loss: Loss::new(&self.ports, &self.turns),
        }
    }

    /// Before any round, it tells only what the nodes say of themselves.
    pub fn report(&self) -> Report {
        Report::new(&self.ports, &self.evidence(), self.rounds)
    }
}
