//! The rails that work on all of a job's nodes, as one value of `devices`.
//!
//! NCCL pairs cards by their place in each node's list. With one rail dead on one node, most of its
//! connections join unlike rails; if every node leaves that rail out, none do.

use super::whole_hostlist;
use crate::node::PciAddress;
use crate::snapshot::{Identity, go_by_name};
use crate::text::{is_plain_name, joined};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug)]
pub struct NodeRails<'a> {
    pub host: &'a str,
    pub working: Vec<Rail<'a>>,
    pub dead: Vec<Rail<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Rail<'a> {
    pub card: &'a str,
    pub port: u32,
    pub pci: Option<PciAddress>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Agreement {
    Devices {
        /// For `NEARNIC_DEVICES`.
        value: String,
        /// The rails that work on only some nodes. There are none if the nodes already agree.
        dropped: Vec<String>,
    },
    /// No value suits all nodes, or it would cost too many rails. The others agree without these.
    LeaveOut(Vec<String>),
}

/// What makes two nodes' ports the same rail.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Name(&'a str, u32),
    Address(Option<PciAddress>, u32),
}

type KeyOf<'a> = fn(&Rail<'a>) -> Key<'a>;
type Keyed<'a> = BTreeMap<Key<'a>, Rail<'a>>;

/// Finds the rails that work on every node. If that costs more than one rail, and more than a quarter of
/// the usual node's, it names the nodes to leave out instead.
///
/// Of rails a, b, c and d, one node lacks d: all use a, b and c. If another lacks c, those two are left out.
pub fn agree(nodes: &[NodeRails]) -> Agreement {
    let key = best_key(nodes);
    let working: Vec<_> = nodes.iter().map(|node| keyed(&node.working, key)).collect();
    let usual = usual_rails(&working);
    let mut common = usual.clone();
    common.retain(|key| working.iter().all(|rails| rails.contains_key(key)));
    let mut dropped = all_keys(&working);
    dropped.retain(|key| !common.contains(key));

    // Healthy nodes of two kinds each have a rail that the other lacks, and need lose neither.
    let dead: BTreeSet<_> = nodes.iter().flat_map(|node| &node.dead).map(key).collect();
    let are_alike =
        dropped.is_subset(&dead) || working.iter().any(|rails| rails.len() == common.len());
    if common.is_empty() || !are_alike || usual.len() - common.len() > (usual.len() / 4).max(1) {
        let lacking = nodes.iter().zip(&working).filter(|(_, rails)| {
            rails.is_empty() || usual.iter().any(|key| !rails.contains_key(key))
        });
        return Agreement::LeaveOut(lacking.map(|(node, _)| node.host.into()).collect());
    }
    Agreement::Devices {
        value: joined(common.iter().map(|key| entry(key, &working)), ","),
        dropped: dropped.iter().map(|key| entry(key, &working)).collect(),
    }
}

impl Agreement {
    /// A line for `eval`, or else the nodes to leave out, as a list that Slurm's `--exclude` takes.
    pub fn shell_line(&self) -> Result<String, String> {
        match self {
            // Plain names and PCI addresses hold no quote.
            Self::Devices { value, .. } => Ok(format!("export NEARNIC_DEVICES='{value}'")),
            Self::LeaveOut(hosts) => Err(whole_hostlist(hosts.iter().map(String::as_str))),
        }
    }
}

/// One value must name a rail on every node, so all rails go by their names or all by their addresses.
fn best_key<'a>(nodes: &[NodeRails<'a>]) -> KeyOf<'a> {
    let identity = |rail: &Rail<'a>| Identity {
        name: rail.card,
        address: rail.pci,
        port: rail.port,
        model: (),
    };
    let identities: Vec<Vec<_>> = nodes
        .iter()
        .map(|node| node.working.iter().map(identity).collect())
        .collect();
    let identities: Vec<_> = identities.iter().map(Vec::as_slice).collect();
    let fullest = identities.iter().copied().max_by_key(|rails| rails.len());
    let has_addresses = nodes.iter().all(has_address_for_each_rail);
    if has_addresses && !go_by_name(fullest.unwrap_or_default(), &identities, |(), ()| true) {
        |rail| Key::Address(rail.pci, rail.port)
    } else {
        |rail| Key::Name(rail.card, rail.port)
    }
}

/// Soft-RoCE has no address, and sub-functions share one.
fn has_address_for_each_rail(node: &NodeRails) -> bool {
    let rails = node.working.iter();
    let addresses: BTreeSet<_> = rails
        .filter_map(|rail| Some((rail.pci?, rail.port)))
        .collect();
    addresses.len() == node.working.len()
}

fn keyed<'a>(rails: &[Rail<'a>], key: KeyOf<'a>) -> Keyed<'a> {
    let rails = rails.iter().filter(|rail| is_plain_name(rail.card));
    rails.map(|rail| (key(rail), *rail)).collect()
}

fn all_keys<'a>(nodes: &[Keyed<'a>]) -> BTreeSet<Key<'a>> {
    nodes.iter().flat_map(BTreeMap::keys).copied().collect()
}

/// The commonest set of working rails, and of those the largest.
fn usual_rails<'a>(nodes: &[Keyed<'a>]) -> Vec<Key<'a>> {
    let mut counts: BTreeMap<Vec<Key>, usize> = BTreeMap::new();
    for rails in nodes.iter().filter(|rails| !rails.is_empty()) {
        *counts.entry(rails.keys().copied().collect()).or_default() += 1;
    }
    let usual = (counts.into_iter()).max_by_key(|(rails, count)| (*count, rails.len()));
    usual.map(|(rails, _)| rails).unwrap_or_default()
}

/// A rail's name, or its address where the nodes name it differently.
fn entry(key: &Key, nodes: &[Keyed]) -> String {
    let rails = nodes.iter().filter_map(|rails| rails.get(key));
    let names: BTreeSet<_> = rails.map(|rail| rail.card).collect();
    match *key {
        Key::Address(Some(address), port) if names.len() > 1 => format!("{address}:{port}"),
        Key::Address(_, port) | Key::Name(_, port) => format!("{}:{port}", joined(names, "")),
    }
}
