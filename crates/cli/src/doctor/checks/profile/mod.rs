//! What healthy nodes of one kind have in common, and how a node departs from it.
//!
//! A [`Profile`] keeps the facts that matter to jobs, and none that differ between healthy nodes: no GUID, address or
//! traffic. `gather` makes one. To compare two, their devices are first paired, and then each pair's facts compared.
//! A fact that either side does not know is no difference.

mod gather;

use crate::finding::Finding;
use nearnic_core::node::{Link, PciAddress};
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Node,
    Card(Option<Link>),
    Gpu,
}

/// What a fact is about: a port, or with `None` the whole part, and the words for the fact.
pub(super) type Topic = (Option<u32>, &'static str);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Value {
    /// Greater is better. It is 0 where values are merely different.
    merit: u64,
    text: String,
}

/// One way in which a node departs from what was expected of it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Difference {
    /// The difference in words, such as `mlx5_0:1: state is down, not active`.
    pub message: String,
    /// Whether the node has more than was expected, such as a faster link.
    pub is_gain: bool,
}

impl Part {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        match (self.model, other.model) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.class == other.class,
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
    ///
    /// The address goes first: when a card is lost, the kernel gives its name to the next one. Addresses in turn can
    /// differ between healthy virtual machines.
    pub(super) fn paired_with(&self, other: &Self) -> Vec<Option<usize>> {
        let rules: [fn(&Part, &Part) -> bool; 5] = [
            |a, b| a.address == b.address && a.name == b.name && a.is_like(b),
            |a, b| a.address.is_some() && a.address == b.address && a.is_like(b),
            |a, b| a.name == b.name && a.is_like(b),
            Part::is_like,
            |a, b| a.address.is_some() && a.address == b.address,
        ];
        let mut pairs = vec![None; self.parts.len()];
        let mut free: Vec<_> = (0..other.parts.len()).collect();
        for rule in rules {
            for (part, pair) in self.parts.iter().zip(&mut pairs) {
                if pair.is_none() {
                    let found = free.iter().position(|&at| rule(part, &other.parts[at]));
                    *pair = found.map(|found| free.remove(found));
                }
            }
        }
        pairs
    }

    /// Lists how this node departs from `expected`. Devices that depart in the same way share one entry.
    pub(super) fn differences_from(&self, expected: &Self) -> Vec<Difference> {
        let pairs = expected.paired_with(self);
        let mut changes = Changes::default();
        for (part, _) in (expected.parts.iter().zip(&pairs)).filter(|(_, pair)| pair.is_none()) {
            changes.add(part.label(), "missing".into(), false);
        }
        for index in (0..self.parts.len()).filter(|&index| !pairs.contains(&Some(index))) {
            changes.add(self.parts[index].label(), "extra".into(), true);
        }
        // A lost or added card shifts the names of the rest, which is no news.
        let names_count = changes.0.is_empty();
        for (theirs, pair) in expected.parts.iter().zip(pairs) {
            let Some(ours) = pair.map(|index| &self.parts[index]) else {
                continue;
            };
            if names_count && ours.address == theirs.address && ours.name != theirs.name {
                let change = format!("name is not {}", theirs.name);
                changes.add(ours.label(), change, false);
            }
            changes.add_facts(ours, theirs, |_| true);
        }
        changes.into_differences()
    }

    /// What the GPUs and rails of `baseline` have lost that jobs would feel.
    pub(super) fn losses_since(&self, baseline: &Self) -> Vec<String> {
        let mut changes = Changes::default();
        for (theirs, pair) in baseline.parts.iter().zip(baseline.paired_with(self)) {
            let is_vital =
                |(port, topic): Topic| gather::VITAL.contains(&topic) && theirs.is_used(port);
            match pair {
                Some(index) => changes.add_facts(&self.parts[index], theirs, is_vital),
                None if theirs.is_used(None) => {
                    changes.add(theirs.label(), "missing".into(), false)
                }
                None => {}
            }
        }
        let losses = changes
            .into_differences()
            .into_iter()
            .filter(|one| !one.is_gain);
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
        let finding = |Difference { message, is_gain }| {
            if is_gain {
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

/// Each change and whether it is a gain, with the order in which it was found and the devices that have it.
#[derive(Default)]
struct Changes(BTreeMap<(String, bool), (usize, Vec<String>)>);

impl Changes {
    fn add(&mut self, subject: String, change: String, is_gain: bool) {
        let order = self.0.len();
        let entry = self.0.entry((change, is_gain));
        entry.or_insert((order, Vec::new())).1.push(subject);
    }

    fn add_facts(&mut self, ours: &Part, theirs: &Part, matters: impl Fn(Topic) -> bool) {
        for (topic, expected) in theirs.facts.iter().filter(|fact| matters(fact.0)) {
            let fact = ours.facts.iter().find(|fact| fact.0 == *topic);
            if let Some((_, found)) = fact.filter(|fact| fact.1.text != expected.text) {
                let name = printable(&ours.name);
                self.add(
                    topic
                        .0
                        .map_or(name.clone(), |port| format!("{name}:{port}")),
                    format!("{} is {}, not {}", topic.1, found.text, expected.text),
                    found.merit > expected.merit,
                );
            }
        }
    }

    fn into_differences(self) -> Vec<Difference> {
        let mut changes: Vec<_> = self.0.into_iter().collect();
        changes.sort_by_key(|(_, (order, _))| *order);
        let difference = |((change, is_gain), (_, subjects)): ((String, _), (_, Vec<_>))| {
            let message = format!("{}: {}", joined(subjects, ", "), printable(&change));
            Difference { message, is_gain }
        };
        changes.into_iter().map(difference).collect()
    }
}
