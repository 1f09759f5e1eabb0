//! The records of a cluster, and the ways in which they disagree.

use super::record::VERSION;
use super::{Record, RecordError, hostlist};
use crate::node::Link;
use crate::text::{counted, joined, printable};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// With these, all three warnings together fit a screen.
const MAX_GROUPS: usize = 4;
const MAX_LABEL: usize = 48;

type Label = fn(&Record) -> String;

#[derive(Serialize, Deserialize)]
struct File<Records> {
    version: u32,
    nodes: Records,
}

/// Reads the records in the bytes of an `inventory_file`.
pub fn read_file(bytes: &[u8]) -> Result<Vec<Record>, RecordError> {
    match serde_json::from_slice::<File<Vec<Record>>>(bytes)? {
        File {
            version: VERSION,
            nodes,
        } => nodes.into_iter().map(Record::checked).collect(),
        File { version, .. } => Err(RecordError::Version(version)),
    }
}

/// The latest record of each host.
#[derive(Clone, Default)]
pub struct Archive(BTreeMap<String, Record>);

impl Archive {
    /// A host's newer record replaces its older one.
    pub fn insert(&mut self, record: Record) {
        self.0.insert(record.host.clone(), record);
    }

    /// Counts the hosts that have a record.
    pub fn host_count(&self) -> usize {
        self.0.len()
    }

    /// Returns the bytes of an `inventory_file`.
    pub fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec(&File {
            version: VERSION,
            nodes: self.0.values().collect::<Vec<_>>(),
        })
        .unwrap_or_default();
        json.push(b'\n');
        json
    }

    /// Returns a paragraph for each thing that the nodes disagree on.
    pub fn disagreements(&self) -> Vec<String> {
        let subnets = |record: &Record| {
            let infiniband = record
                .rails()
                .filter(|port| port.link_layer == Link::InfiniBand);
            joined(
                infiniband
                    .filter_map(|port| port.subnet_prefix.as_deref())
                    .collect::<BTreeSet<_>>(),
                " and ",
            )
        };
        let links = |record: &Record| {
            joined(
                record
                    .rails()
                    .map(|port| port.link_layer)
                    .collect::<BTreeSet<_>>(),
                " and ",
            )
        };
        let rails = |record: &Record| {
            if record.cards.is_empty() {
                String::new()
            } else {
                counted(record.rails().count(), "live rail")
            }
        };
        let checks: [(&str, Label); 3] = [
            (
                "InfiniBand subnet prefixes differ; set subnet (NEARNIC_SUBNET) to one that all nodes have",
                subnets,
            ),
            (
                "link layers differ, so these nodes may not reach each other over their rails",
                links,
            ),
            (
                "the numbers of live rails differ, which can hang NCCL; `nearnic doctor` there shows why",
                rails,
            ),
        ];
        checks
            .into_iter()
            .filter_map(|(title, label)| self.compare(title, label))
            .collect()
    }

    /// Groups the hosts by `label`; those with an empty one have no say.
    fn compare(&self, title: &str, label: Label) -> Option<String> {
        let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        self.0
            .values()
            .for_each(|record| groups.entry(label(record)).or_default().push(&record.host));
        groups.remove("");
        let mut groups: Vec<_> = Some(groups)
            .filter(|groups| groups.len() > 1)?
            .into_iter()
            .collect();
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
