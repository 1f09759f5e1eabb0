//! A simulated cluster that plays a survey's rounds. The survey is told nothing that a node could not know.

use nearnic_cli::finding::Severity;
use nearnic_cli::links::analysis::{Host, Rail, Report, Sent, State, Survey, Trial};
use nearnic_core::node::PciAddress;
use std::collections::BTreeSet;

pub const RATE: f64 = 200_000.0;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        low + (high - low) * (bits ^ (bits >> 31)) as f64 / u64::MAX as f64
    }

    pub fn chance(&mut self, share: f64) -> bool {
        self.between(0.0, 1.0) < share
    }
}

#[derive(Clone)]
pub struct Port {
    pub rail: Rail,
    /// What it can send, and receive.
    pub mbps: [f64; 2],
    /// What it can while the node's other rails are busy.
    pub at_once_mbps: f64,
    /// Ports reach each other if this is equal; `None` reaches nothing.
    pub network: Option<usize>,
}

pub struct Cluster {
    pub nodes: Vec<Vec<Port>>,
    pub one_fabric: bool,
    /// The share of results that other traffic spoils. A tenth as many first writes are lost.
    pub noise: f64,
    /// What is left of a rate between two nodes.
    pub path: fn([usize; 2]) -> f64,
    pub failing: Option<usize>,
    pub expected_mbps: Option<f64>,
    pub random: Random,
}

pub fn node(rails: usize, mbps: f64) -> Vec<Port> {
    let ports = (0..rails).map(|rail| Port {
        rail: Rail {
            name: format!("mlx5_{rail}:1"),
            address: PciAddress::parse(&format!("{rail:x}:00.0")),
            product: Some((0x15b3, 0x101b)),
            link_mbps: Some(mbps as u32),
            root_port: Some(rail as u64 / 2),
            ..Rail::default()
        },
        mbps: [mbps; 2],
        at_once_mbps: mbps,
        network: Some(0),
    });
    ports.collect()
}

impl Cluster {
    pub fn new(nodes: usize, rails: usize) -> Self {
        Self {
            nodes: vec![node(rails, RATE); nodes],
            one_fabric: true,
            noise: 0.0,
            path: |_| 1.0,
            failing: None,
            expected_mbps: None,
            random: Random(1),
        }
    }

    /// Each rail is a network of its own, by design.
    pub fn isolated(mut self) -> Self {
        for ports in &mut self.nodes {
            for (rail, port) in ports.iter_mut().enumerate() {
                port.network = Some(rail);
            }
        }
        self.one_fabric = false;
        self
    }

    pub fn survey(&self) -> Survey {
        let hosts = self.nodes.iter().enumerate().map(|(node, ports)| Host {
            name: format!("n{node}"),
            rails: ports.iter().map(|port| port.rail.clone()).collect(),
            one_fabric: self.one_fabric,
            trouble: None,
        });
        Survey::new(hosts.collect(), self.expected_mbps)
    }

    pub fn test(&mut self) -> Report {
        let mut survey = self.survey();
        while let Some(round) = survey.next_round() {
            let mut results = vec![None; self.nodes.len()];
            for (pair, trial) in round.pairs() {
                for side in 0..2 {
                    let earlier = results[pair[side]].replace(self.send(pair, trial, side));
                    assert!(earlier.is_none(), "n{} is in two pairs", pair[side]);
                }
            }
            survey.record(&round, |node| match self.failing == Some(node) {
                true => Err("too little locked memory".into()),
                false => Ok(results[node].take().unwrap()),
            });
        }
        survey.report()
    }

    fn send(&mut self, pair: [usize; 2], trial: &Trial, side: usize) -> Sent {
        assert_eq!(trial.rails, pair.map(|node| self.nodes[node].len()));
        let (own, far) = (&self.nodes[pair[side]], &self.nodes[pair[1 - side]]);
        let path = (self.path)([pair[0].min(pair[1]), pair[0].max(pair[1])]);
        let network = |port: &Port| port.network.filter(|_| port.rail.fault.is_none());
        let mut sent = Sent::default();
        for from in own.iter().map(network) {
            let reached = far.iter().enumerate().filter(|(_, to)| {
                path > 0.0
                    && from.is_some()
                    && from == network(to)
                    && !self.random.chance(self.noise / 10.0)
            });
            sent.reached
                .push(reached.map(|(place, _)| 1 << place).sum());
        }
        for lane in &trial.lanes {
            let (from, to) = (&own[lane[side]], &far[lane[1 - side]]);
            let is_reached = (sent.reached[lane[side]] >> lane[1 - side]) & 1 == 1;
            let mut measured = |mbps: f64| {
                let is_spoilt = self.random.chance(self.noise);
                let (low, high) = if is_spoilt { (0.2, 0.8) } else { (0.92, 0.98) };
                let share = if self.noise > 0.0 {
                    self.random.between(low, high)
                } else {
                    1.0
                };
                is_reached.then_some(mbps * path * share)
            };
            let alone = from.mbps[0].min(to.mbps[1]);
            sent.alone.push(measured(alone));
            if trial.at_once {
                sent.at_once
                    .push(measured(alone.min(from.at_once_mbps).min(to.at_once_mbps)));
            }
        }
        sent
    }
}

/// A node, a place among its rails, 0 for sending or 1 for receiving, and what is wrong.
pub type Fault = (usize, usize, usize, State);

pub fn faults(report: &Report) -> BTreeSet<Fault> {
    let mut faults = BTreeSet::new();
    for (node, described) in report.nodes.iter().enumerate() {
        for (place, port) in described.ports.iter().enumerate() {
            faults.insert((node, place, 0, port.send.state));
            faults.insert((node, place, 1, port.receive.state));
        }
    }
    faults.retain(|fault| fault.3 != State::Ok);
    faults
}

pub fn said(report: &Report, severity: Severity) -> Vec<&str> {
    let findings = report.findings.iter().filter(|it| it.severity == severity);
    findings.map(|finding| finding.message.as_str()).collect()
}
