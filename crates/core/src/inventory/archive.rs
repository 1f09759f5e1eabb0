//! The records of a cluster.

use super::record::VERSION;
use super::{Comparison, Delivery, Record, RecordError};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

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
pub struct Archive {
    records: BTreeMap<String, Record>,
    /// The hosts whose rails do not reach each other.
    apart: BTreeSet<String>,
    /// The hosts that have a `card_order` of their own.
    with_card_order: BTreeSet<String>,
}

impl Archive {
    /// A host's newer record replaces its older one.
    pub fn insert(&mut self, record: Record) {
        self.records.insert(record.host.clone(), record);
    }

    pub fn deliver(&mut self, delivery: Delivery) {
        let host = &delivery.record.host;
        for (hosts, is_one) in [
            (&mut self.apart, delivery.rails_apart),
            (&mut self.with_card_order, delivery.has_card_order),
        ] {
            if is_one {
                hosts.insert(host.clone());
            } else {
                hosts.remove(host);
            }
        }
        self.insert(delivery.record);
    }

    /// Counts the hosts that have a record.
    pub fn host_count(&self) -> usize {
        self.records.len()
    }

    /// Returns the bytes of an `inventory_file`.
    pub fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec(&File {
            version: VERSION,
            nodes: self.records.values().collect::<Vec<_>>(),
        })
        .unwrap_or_default();
        json.push(b'\n');
        json
    }

    /// Returns a paragraph for each thing that the nodes disagree on.
    pub fn disagreements(&self) -> Vec<String> {
        self.of_all_hosts().disagreements()
    }

    pub fn of_all_hosts(&self) -> Comparison<'_> {
        Comparison {
            records: self.records.values().collect(),
            rails_apart: !self.apart.is_empty(),
            has_card_order: !self.with_card_order.is_empty(),
        }
    }

    /// Compares `hosts`, if each of them has a record. Launchers may drop a host's domain.
    pub fn of_hosts(&self, hosts: &[String]) -> Option<Comparison<'_>> {
        let records: Option<Vec<_>> = hosts.iter().map(|host| self.record_of(host)).collect();
        let records = records?;
        let any_is_in =
            |hosts: &BTreeSet<String>| records.iter().any(|record| hosts.contains(&record.host));
        Some(Comparison {
            rails_apart: any_is_in(&self.apart),
            has_card_order: any_is_in(&self.with_card_order),
            records,
        })
    }

    fn record_of(&self, host: &str) -> Option<&Record> {
        let name = short_name(host);
        let in_domains = self.records.range(format!("{name}.")..format!("{name}/"));
        let known = self.records.get(host).or(self.records.get(name));
        known.or(in_domains.map(|entry| entry.1).next())
    }
}

/// A host's name without its domain.
pub fn short_name(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}
