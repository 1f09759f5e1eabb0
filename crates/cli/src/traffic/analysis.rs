//! What crossed each port between two snapshots of a node, and whether that was as it should be.

use crate::doctor::checks::counters::{count_list, counted_since, same_port};
use crate::doctor::checks::port_severity;
use crate::finding::{Finding, Severity};
use nearnic_core::node::{PortDetails, PortId};
use nearnic_core::rails::{Rails, Verdict};
use nearnic_core::snapshot::Snapshot;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// An idle port carries some management packets; less than this, in both directions together, is not judged.
const NOISE_BYTES: u64 = 64 << 10;

/// What one port counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortTraffic {
    /// The port, as in `mlx5_0:1`.
    pub name: String,
    /// Whether it is a rail, live or not.
    pub rail: bool,
    /// The bytes sent. It is `None` if the port does not count them, or its counter was reset.
    pub sent_bytes: Option<u64>,
    /// The bytes received, likewise.
    pub received_bytes: Option<u64>,
    /// The new errors, by the kernel's names.
    pub errors: BTreeMap<String, u64>,
}

/// The traffic of all of a node's ports.
#[derive(Debug, Serialize)]
pub struct Traffic {
    /// The ports of the earlier snapshot, in its order.
    pub ports: Vec<PortTraffic>,
    /// What is worth saying about them.
    pub findings: Vec<Finding>,
}

impl PortTraffic {
    pub(crate) fn bytes(&self) -> u64 {
        let sent = self.sent_bytes.unwrap_or(0);
        sent.saturating_add(self.received_bytes.unwrap_or(0))
    }
}

impl Traffic {
    /// Subtracts the counters of `before`, whose rails are `rails`, from those of `after`.
    pub fn between(before: &Snapshot, after: &Snapshot, rails: &Rails) -> Self {
        let lost = PortDetails::default();
        let measure = |port: PortId| {
            let then = &before.node.port(port).details.counters;
            let now = &same_port(after, &before.node, port)
                .unwrap_or(&lost)
                .counters;
            let since = |now: Option<u64>, then: Option<u64>| now?.checked_sub(then?);
            let errors = counted_since(Some(then), now).into_iter();
            PortTraffic {
                name: before.node.port_name(port),
                rail: port_severity(rails, port) != Severity::Note,
                sent_bytes: since(now.sent_bytes, then.sent_bytes),
                received_bytes: since(now.received_bytes, then.received_bytes),
                errors: errors.map(|(name, count)| (name.into(), count)).collect(),
            }
        };
        let ports: Vec<_> = before.node.port_ids().map(measure).collect();
        let mut findings = Vec::from_iter(balance(&ports, rails.live.len()));
        for (port, verdict) in ports.iter().zip(rails.verdicts.values()) {
            findings.extend(stray(port, *verdict));
            findings.extend(errors(port));
        }
        Self { ports, findings }
    }
}

/// One rail's share of what all of a node's rails carry.
pub enum RailLoad {
    /// Of the ranks, by their device lists.
    Planned(f64),
    /// Of the bytes.
    Measured(f64),
}

/// Tells whether a rail carries more than it need. `fair_share` is the least that the busiest rail could have.
///
/// Ranks are counted exactly. Bytes are never even, so they get a margin: of two rails one may carry up to 75%, and
/// of three or more up to 55%.
pub fn carries_too_much(load: RailLoad, fair_share: f64) -> bool {
    match load {
        RailLoad::Planned(share) => share > fair_share + 1e-9,
        RailLoad::Measured(share) => share >= (1.5 * fair_share).max(0.55),
    }
}

fn balance(ports: &[PortTraffic], live_rails: usize) -> Option<Finding> {
    let rails = || ports.iter().filter(|port| port.rail);
    let total: u128 = rails().map(|port| u128::from(port.bytes())).sum();
    if rails().any(|port| port.sent_bytes.is_none()) {
        let message = "some rails give no count of bytes, so their balance is not judged";
        return Some(Finding::note(
            "counters",
            message,
            "use the vendor's tool for those",
        ));
    }
    let busiest = rails().max_by_key(|port| port.bytes())?;
    if busiest.bytes() < NOISE_BYTES {
        let fix =
            "if the job spans nodes, it may have used TCP: `nearnic doctor` checks its variables";
        return Some(Finding::note(
            "idle",
            "the rails carried next to nothing",
            fix,
        ));
    }
    let share = busiest.bytes() as f64 / total as f64;
    if !carries_too_much(RailLoad::Measured(share), 1.0 / live_rails.max(1) as f64) {
        return None;
    }
    let percent = u128::from(busiest.bytes()) * 100 / total;
    let message = format!(
        "{} carried most of the traffic: {percent}% of what the {live_rails} live rails did",
        busiest.name
    );
    let fix = "unless one rank sends most, run `nearnic verify` as the job to see the ranks' cards";
    Some(Finding::note("balance", message, fix))
}

fn stray(port: &PortTraffic, verdict: Verdict) -> Option<Finding> {
    let (name, bytes) = (&port.name, port.bytes());
    let message = format!("{name} carried {bytes} bytes, and is no rail: {verdict}");
    let fix = "unless that was storage or another job, look for a device list that admits it";
    (!port.rail && bytes >= NOISE_BYTES).then(|| Finding::note("stray", message, fix))
}

fn errors(port: &PortTraffic) -> Option<Finding> {
    let counts: Vec<_> = port
        .errors
        .iter()
        .map(|(name, &count)| (name, count))
        .collect();
    let message = format!("{} counted {}", port.name, count_list(&counts));
    let fix = "retries and discards point to congestion; link and symbol errors to the cable";
    (!counts.is_empty()).then(|| Finding::note("errors", message, fix))
}
