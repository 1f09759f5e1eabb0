//! What one health check leaves for the next: enough to tell growing errors from old ones, and a lasting fault from a
//! passing one.
//!
//! An empty history never drains a node, since both need a second check.

use super::Fitness;
use super::counters::{LINK_DOWNS, count_list, counted_since, hourly_limit};
use super::pci::{Device, functions};
use crate::finding::{Finding, first_and_count};
use nearnic_core::rails::Rails;
use nearnic_core::snapshot::Snapshot;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const VERSION: u32 = 1;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
/// A single burst is not growth.
const MIN_RISES: usize = 2;
/// More than any hourly limit, so that rises of 1 can reach each.
const MAX_RISES: usize = 1024;
const CHECKS_TO_DRAIN: u32 = 2;
/// The checks that a node must pass to resume double with each drain in a day, up to this many times.
const MAX_DOUBLINGS: usize = 6;

/// Times are seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    version: u32,
    /// By port name or PCI address.
    sources: BTreeMap<String, Source>,
    /// How many checks in a row have found the node unfit, or fit.
    failed: u32,
    passed: u32,
    /// Why the node is drained, while it is.
    reason: Option<String>,
    drained_at: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Source {
    read_at: u64,
    was_down: bool,
    counters: BTreeMap<String, Counter>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Counter {
    count: u64,
    /// When it rose in the last hour, and by how much.
    rises: Vec<(u64, u64)>,
}

/// What a scheduler should do with the node.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// It has been unfit for this reason at two checks in a row.
    Drain(String),
    /// It was drained for this reason, and is not yet known to be fit again.
    Hold(String),
    /// Unfit for this reason, at the first check.
    Wait(String),
    /// nearnic's own trouble keeps it from telling.
    Unknown,
    Resume,
}

impl History {
    /// Empty if `json` is damaged or of another version.
    pub fn from_json(json: &[u8]) -> Self {
        let history = serde_json::from_slice::<Self>(json).ok();
        history
            .filter(|history| history.version == VERSION)
            .unwrap_or_default()
    }

    pub fn to_json(&self) -> String {
        let history = Self {
            version: VERSION,
            ..self.clone()
        };
        serde_json::to_string(&history).unwrap_or_default() + "\n"
    }

    /// Takes in the counters of the rails and of the PCI paths, and returns a problem for each that is growing.
    pub fn growing(&mut self, snapshot: &Snapshot, rails: &Rails, now: u64) -> Vec<Finding> {
        let mut findings = Vec::new();
        for port in rails.all() {
            let Some(details) = snapshot.node.port(port).known_details() else {
                continue;
            };
            let name = snapshot.node.port_name(port);
            let counts = counted_since(None, &details.counters);
            let is_down = !snapshot.node.port(port).is_up();
            let grown = self.record(name.clone(), &counts, is_down, now);
            findings.extend(growth(&name, &grown, "check its cable and switch port"));
        }
        for (address, shared) in functions(&Device::in_use(snapshot, rails)) {
            let errors = shared.function.errors.iter();
            let counts: Vec<_> = errors
                .map(|(name, &count)| (name.as_str(), count))
                .collect();
            let grown = self.record(address.to_string(), &counts, false, now);
            findings.extend(growth(
                &shared.name(),
                &grown,
                "reseat the device, its riser or its cable",
            ));
        }
        findings
    }

    /// Returns the counters that have reached their hourly limit, each with its rise.
    fn record(
        &mut self,
        key: String,
        counts: &[(&str, u64)],
        is_down: bool,
        now: u64,
    ) -> Vec<(String, u64)> {
        let source = self.sources.entry(key).or_default();
        let is_recent = |then: u64| now.checked_sub(then).is_some_and(|age| age <= HOUR);
        let has_risen = |&(name, count): &(&str, u64)| {
            count > source.counters.get(name).map_or(0, |counter| counter.count)
        };
        let lost_link = counts
            .iter()
            .any(|count| count.0 == LINK_DOWNS && has_risen(count));
        // A link counts errors as it goes down and comes back, as when its switch reboots.
        let was_steady = !(lost_link || is_down || source.was_down);
        // A counter that is not in `counts` is zero or could not be read, and keeps its last value.
        for &(name, count) in counts
            .iter()
            .filter(|count| hourly_limit(count.0).is_some())
        {
            let counter = source.counters.entry(name.into()).or_default();
            if count < counter.count {
                counter.rises.clear();
            } else if count > counter.count
                && is_recent(source.read_at)
                && (was_steady || name == LINK_DOWNS)
            {
                counter.rises.push((now, count - counter.count));
            }
            counter.count = count;
        }
        (source.read_at, source.was_down) = (now, is_down);
        let mut grown = Vec::new();
        for (name, Counter { rises, .. }) in &mut source.counters {
            rises.retain(|rise| is_recent(rise.0));
            rises.drain(..rises.len().saturating_sub(MAX_RISES));
            let total = rises
                .iter()
                .fold(0, |total: u64, rise| total.saturating_add(rise.1));
            if rises.len() >= MIN_RISES && hourly_limit(name).is_some_and(|limit| total >= limit) {
                grown.push((name.clone(), total));
            }
        }
        grown
    }

    /// For a node that can keep no history: the next check is taken to be the second in a row.
    pub fn assume_earlier_check(&mut self) {
        self.failed = self.failed.max(CHECKS_TO_DRAIN - 1);
    }

    /// Counts one more check by the scheduler.
    pub fn decide(&mut self, fitness: &Fitness, now: u64) -> Action {
        self.drained_at.retain(|&then| now.abs_diff(then) <= DAY);
        (self.failed, self.passed) = match (fitness.unfit.is_empty(), fitness.is_judged) {
            (false, _) => (self.failed.saturating_add(1), 0),
            (true, true) => (0, self.passed.saturating_add(1)),
            (true, false) => (0, 0),
        };
        if self.failed >= CHECKS_TO_DRAIN {
            let reason = first_and_count(&fitness.unfit);
            if self.reason.replace(reason.clone()).is_none() {
                self.drained_at.push(now);
            }
            return Action::Drain(reason);
        }
        // A drained node is idle, and a bad cable often looks well when it is.
        if self.passed >= 1 << self.drained_at.len().min(MAX_DOUBLINGS) {
            self.reason = None;
        }
        match &self.reason {
            Some(reason) => Action::Hold(reason.clone()),
            None if self.passed > 0 => Action::Resume,
            None if self.failed > 0 => Action::Wait(first_and_count(&fitness.unfit)),
            None => Action::Unknown,
        }
    }
}

fn growth(name: &str, grown: &[(String, u64)], fix: &str) -> Option<Finding> {
    let message = format!("{name} has counted {} in the last hour", count_list(grown));
    (!grown.is_empty()).then(|| Finding::problem("growing", message, fix))
}
