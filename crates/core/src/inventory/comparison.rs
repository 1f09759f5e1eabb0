//! The ways in which the nodes of a job disagree, and what would make them agree.

use super::{Agreement, Record, agree, hostlist};
use crate::node::Link;
use crate::text::{counted, joined, printable};
use std::collections::{BTreeMap, BTreeSet};

/// With these, all three warnings together fit a screen.
const MAX_GROUPS: usize = 4;
const MAX_LABEL: usize = 48;

const SUBNETS_DIFFER: &str =
    "InfiniBand subnet prefixes differ; set subnet (NEARNIC_SUBNET) to one that all nodes have";
const LINKS_DIFFER: &str =
    "link layers differ, so these nodes may not reach each other over their rails";
const COUNTS_DIFFER: &str =
    "the numbers of live rails differ, which can hang NCCL; `nearnic doctor` there shows why";

pub struct Comparison<'a> {
    pub(super) records: Vec<&'a Record>,
    /// On some of the nodes, the rails do not reach each other.
    pub(super) rails_apart: bool,
    /// Some of the nodes have a `card_order` of their own.
    pub(super) has_card_order: bool,
}

impl Comparison<'_> {
    /// A paragraph for each thing that the nodes disagree on.
    pub fn disagreements(&self) -> Vec<String> {
        let mut found = self.unlike_fabrics();
        let counts = self.compare(COUNTS_DIFFER, live_rails);
        if !found.is_empty() {
            found.extend(counts);
            return found;
        }
        let agreement = self.agreement();
        let problem = match &agreement {
            Agreement::Devices { dropped, .. } if counts.is_none() && !dropped.is_empty() => {
                Some(format!("{}:", not_everywhere(dropped)))
            }
            _ => counts,
        };
        let remedy = match &agreement {
            Agreement::LeaveOut(hosts) => {
                let hosts = hostlist(hosts.iter().map(String::as_str));
                format!("to have nodes that agree, leave out {hosts}")
            }
            Agreement::Devices { .. } => {
                let line = agreement.shell_line().unwrap_or_default();
                format!("to use the rails that work on all of them: {line}")
            }
        };
        Vec::from_iter(problem.map(|problem| format!("{problem}\n  {remedy}")))
    }

    /// Tells whether `devices` would change which cards a node's own `card_order` names.
    pub fn has_card_order(&self) -> bool {
        self.has_card_order
    }

    /// Returns the value of `devices` without which NCCL would join rails that cannot reach each other, and what
    /// to tell the user.
    pub fn needed_devices(&self) -> Option<(String, String)> {
        if !self.rails_apart || self.has_card_order || !self.unlike_fabrics().is_empty() {
            return None;
        }
        let Agreement::Devices { value, dropped } = self.agreement() else {
            return None;
        };
        let kept = value.split(',').count();
        let mut hosts = self.records.clone();
        hosts.retain(|record| record.rails().count() < kept + dropped.len());
        let explanation = format!(
            "{}: see {}. The rails do not reach each other, so this job has NEARNIC_DEVICES={value} unless it sets its own",
            not_everywhere(&dropped),
            hostlist(hosts.iter().map(|record| record.host.as_str())),
        );
        (!dropped.is_empty()).then_some((value, explanation))
    }

    fn agreement(&self) -> Agreement {
        let with_cards = self
            .records
            .iter()
            .filter(|record| !record.cards.is_empty());
        agree(&Vec::from_iter(
            with_cards.map(|record| record.node_rails()),
        ))
    }

    fn unlike_fabrics(&self) -> Vec<String> {
        let subnets = self.compare(SUBNETS_DIFFER, infiniband_subnets);
        let links = self.compare(LINKS_DIFFER, link_layers);
        subnets.into_iter().chain(links).collect()
    }

    /// Groups the hosts by `label`; those with an empty one have no say.
    fn compare(&self, title: &str, label: fn(&Record) -> String) -> Option<String> {
        let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for record in &self.records {
            groups.entry(label(record)).or_default().push(&record.host);
        }
        groups.remove("");
        if groups.len() < 2 {
            return None;
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, hosts)| std::cmp::Reverse(hosts.len()));
        let mut text = format!("{title}:");
        for (label, hosts) in groups.iter().take(MAX_GROUPS) {
            let label: String = printable(label).chars().take(MAX_LABEL).collect();
            text += &format!("\n  {label}: {}", hostlist(hosts.iter().copied()));
        }
        if let Some(rest) = groups.get(MAX_GROUPS..).filter(|rest| !rest.is_empty()) {
            let hosts = hostlist(rest.iter().flat_map(|(_, hosts)| hosts.iter().copied()));
            text += &format!("\n  {}: {hosts}", counted(rest.len(), "other"));
        }
        Some(text)
    }
}

fn not_everywhere(rails: &[String]) -> String {
    format!("not every node can use {}", rails.join(","))
}

fn infiniband_subnets(record: &Record) -> String {
    let infiniband = (record.rails()).filter(|port| port.link_layer == Link::InfiniBand);
    let prefixes = infiniband.filter_map(|port| port.subnet_prefix.as_deref());
    joined(BTreeSet::from_iter(prefixes), " and ")
}

fn link_layers(record: &Record) -> String {
    let links = record.rails().map(|port| port.link_layer);
    joined(BTreeSet::from_iter(links), " and ")
}

fn live_rails(record: &Record) -> String {
    if record.cards.is_empty() {
        return String::new();
    }
    counted(record.rails().count(), "live rail")
}
