//! The records of a cluster.

use super::record::VERSION;
use super::{Addresses, Comparison, Delivery, Record, RecordError, job_subnets};
use crate::snapshot::JobSubnets;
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
    /// Those of the hosts that have several IP interfaces.
    addresses: BTreeMap<String, Addresses>,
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

    pub fn insert_addresses(&mut self, addresses: Addresses) {
        self.addresses.insert(addresses.host.clone(), addresses);
    }

    pub fn has_addresses(&self) -> bool {
        !self.addresses.is_empty()
    }

    /// Compares the addresses of `hosts`, if several of them have sent theirs.
    pub fn subnets_of(&self, hosts: &[String]) -> Option<JobSubnets> {
        let known = hosts
            .iter()
            .filter_map(|host| of_host(&self.addresses, host));
        let mut nodes: Vec<_> = known.collect();
        // Two names of one host must not make its addresses duplicates.
        nodes.sort_by_key(|node| &node.host);
        nodes.dedup_by_key(|node| &node.host);
        (nodes.len() > 1).then(|| job_subnets(&nodes, nodes.len() == hosts.len()))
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
        let records: Option<Vec<_>> = hosts
            .iter()
            .map(|host| of_host(&self.records, host))
            .collect();
        let records = records?;
        let any_is_in =
            |hosts: &BTreeSet<String>| records.iter().any(|record| hosts.contains(&record.host));
        Some(Comparison {
            rails_apart: any_is_in(&self.apart),
            has_card_order: any_is_in(&self.with_card_order),
            records,
        })
    }
}

fn of_host<'a, T>(by_host: &'a BTreeMap<String, T>, host: &str) -> Option<&'a T> {
    let name = short_name(host);
    let in_domains = by_host.range(format!("{name}.")..format!("{name}/"));
    let known = by_host.get(host).or(by_host.get(name));
    known.or(in_domains.map(|entry| entry.1).next())
}

/// A host's name without its domain.
pub fn short_name(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}
