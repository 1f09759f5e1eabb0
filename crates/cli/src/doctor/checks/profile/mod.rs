//! What healthy nodes of one kind have in common, and how a node departs from it.
//!
//! A [`Profile`] keeps the facts that matter to jobs, and none that differ between healthy nodes: no GUID, address or
//! traffic. `gather` makes one. To compare two, their devices are first paired, and then each pair's facts compared.
//! A fact that either side does not know is no difference.

mod fact;
mod gather;

pub(super) use fact::{Change, Fact, Value};

use crate::finding::Finding;
use nearnic_core::node::{Link, PciAddress};
use nearnic_core::snapshot::{Identity, counterparts};
use nearnic_core::text::{joined, printable};
use std::collections::BTreeMap;

/// The facts of one node that are worth comparing with another's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Profile {
    pub(super) cores: Option<usize>,
    /// The node itself, then its cards, then its GPUs.
    pub(super) parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Part {
    pub(super) class: Class,
    /// Its PCI vendor and device, which an inventory does not record.
    pub(super) model: Option<(u16, u16)>,
    pub(super) name: String,
    pub(super) address: Option<PciAddress>,
    pub(super) facts: Vec<(Topic, Value)>,
    /// The numbers of its ports that are live rails.
    rail_ports: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Node,
    Card(Option<Link>),
    Gpu,
}

/// A fact of a port or, with `None`, of the whole part.
pub(super) type Topic = (Option<u32>, Fact);

/// One way in which a node departs from what was expected of it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Difference {
    /// The difference in words, such as `mlx5_0:1: state is down, not active`.
    pub message: String,
    pub change: Change,
}

impl Part {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        match (self.model, other.model) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.class == other.class,
        }
    }

    /// Whether jobs use that port of it or, with `None`, any of it.
    fn is_used(&self, port: Option<u32>) -> bool {
        match (self.class, port) {
            (Class::Node | Class::Gpu, _) => true,
            (Class::Card(_), Some(port)) => self.rail_ports.contains(&port),
            (Class::Card(_), None) => !self.rail_ports.is_empty(),
        }
    }

    fn label(&self) -> String {
        match (self.class, self.address) {
            (Class::Card(_), Some(address)) => format!("{} ({address})", printable(&self.name)),
            _ => printable(&self.name),
        }
    }
}

impl Profile {
    /// For each of our parts, the index of its counterpart in `other`.
    pub(super) fn paired_with(&self, other: &Self) -> Vec<Option<usize>> {
        let [ours, theirs] = [self, other].map(|profile| {
            Vec::from_iter(profile.parts.iter().map(|part| Identity {
                name: &part.name,
                address: part.address,
                port: 0,
                model: part,
            }))
        });
        counterparts(&ours, &theirs, |a, b| a.is_like(b))
    }

    /// Lists how this node departs from `expected`. Devices that depart in the same way share one entry.
    pub(super) fn differences_from(&self, expected: &Self) -> Vec<Difference> {
        let pairs = expected.paired_with(self);
        let mut changes = Changes::default();
        for (part, _) in (expected.parts.iter().zip(&pairs)).filter(|(_, pair)| pair.is_none()) {
            changes.add(part.label(), "missing".into(), Change::Loss);
        }
        for index in (0..self.parts.len()).filter(|&index| !pairs.contains(&Some(index))) {
            changes.add(self.parts[index].label(), "extra".into(), Change::Gain);
        }
        // A lost or added card shifts the names of the rest, which is no news.
        let names_count = changes.0.is_empty();
        for (theirs, pair) in expected.parts.iter().zip(pairs) {
            let Some(ours) = pair.map(|index| &self.parts[index]) else {
                continue;
            };
            if names_count && ours.address == theirs.address && ours.name != theirs.name {
                let change = format!("name is not {}", theirs.name);
                changes.add(ours.label(), change, Change::AsGood);
            }
            changes.add_facts(ours, theirs, |_| true);
        }
        changes.into_differences()
    }

    /// What the memory, GPUs and rails of `baseline` have lost that jobs would feel.
    pub(super) fn losses_since(&self, baseline: &Self) -> Vec<String> {
        let mut changes = Changes::default();
        for (theirs, pair) in baseline.parts.iter().zip(baseline.paired_with(self)) {
            let is_vital = |(port, fact): Topic| fact.is_vital() && theirs.is_used(port);
            match pair {
                Some(index) => changes.add_facts(&self.parts[index], theirs, is_vital),
                None if theirs.is_used(None) => {
                    changes.add(theirs.label(), "missing".into(), Change::Loss)
                }
                None => {}
            }
        }
        let losses = changes
            .into_differences()
            .into_iter()
            .filter(|difference| difference.change == Change::Loss);
        losses.map(|loss| loss.message).collect()
    }

    /// How many devices have a like one in the other profile.
    pub(super) fn shared_with(&self, other: &Self) -> usize {
        let pairs = self.parts.iter().zip(self.paired_with(other));
        let alike =
            pairs.filter(|(part, pair)| pair.is_some_and(|at| part.is_like(&other.parts[at])));
        alike.filter(|(part, _)| part.class != Class::Node).count()
    }

    /// A few cores may be offline; more is another processor.
    pub(super) fn has_other_processor(&self, other: &Self) -> bool {
        let cores = self.cores.zip(other.cores);
        cores.is_some_and(|(a, b)| a.abs_diff(b) * 10 > a.max(b))
    }

    /// Whether the two have one processor, and three quarters of their devices in common.
    pub(super) fn resembles(&self, other: &Self) -> bool {
        let devices = self.parts.len().max(other.parts.len()) - 1;
        !self.has_other_processor(other) && self.shared_with(other) * 4 >= devices * 3
    }

    /// Judges this node against a capture of it, or of one like it, from when it was good.
    pub(super) fn against_baseline(&self, baseline: &Self) -> Vec<Finding> {
        let finding = |Difference { message, change }| {
            if change == Change::Gain {
                Finding::note("baseline", message, "capture a new baseline")
            } else {
                let fix = "repair it or, if the change is meant, capture a new baseline";
                Finding::problem("baseline", message, fix)
            }
        };
        match self.differences_from(baseline) {
            none if none.is_empty() => vec![Finding::ok("baseline", "as in the baseline")],
            differences => differences.into_iter().map(finding).collect(),
        }
    }
}

/// Each change in words, with the order in which it was found and the devices that have it.
#[derive(Default)]
struct Changes(BTreeMap<(String, Change), (usize, Vec<String>)>);

impl Changes {
    fn add(&mut self, subject: String, words: String, change: Change) {
        let order = self.0.len();
        let entry = self.0.entry((words, change));
        entry.or_insert((order, Vec::new())).1.push(subject);
    }

    fn add_facts(&mut self, ours: &Part, theirs: &Part, matters: impl Fn(Topic) -> bool) {
        for (topic, expected) in theirs.facts.iter().filter(|(topic, _)| matters(*topic)) {
            let Some((_, found)) = ours.facts.iter().find(|(own, _)| own == topic) else {
                continue;
            };
            let (port, fact) = topic;
            if let Some(change) = fact.change(expected, found) {
                let name = printable(&ours.name);
                let subject = port.map_or(name.clone(), |port| format!("{name}:{port}"));
                let words = format!("{fact} is {}, not {}", found.text, expected.text);
                self.add(subject, words, change);
            }
        }
    }

    fn into_differences(self) -> Vec<Difference> {
        let mut changes: Vec<_> = self.0.into_iter().collect();
        changes.sort_by_key(|(_, (order, _))| *order);
        let differences = changes.into_iter().map(|((words, change), (_, subjects))| {
            let message = format!("{}: {}", joined(subjects, ", "), printable(&words));
            Difference { message, change }
        });
        differences.collect()
    }
}
