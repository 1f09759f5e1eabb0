//! The IP addresses of a job's nodes, and what the head can tell from them that no node can alone.

use super::RecordError;
use super::record::VERSION;
use crate::node::IpNetwork;
use crate::snapshot::{JobSubnets, ProvenSubnet, Snapshot};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

/// A job with more duplicate addresses is told of only so many. One with more subnets is told of none.
const MAX_LISTED: usize = 256;
/// Enough to join the nodes of one subnet, and few enough to keep a record small.
const MAX_NEIGHBOURS: usize = 64;

/// One node's addresses, as they travel to the head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Addresses {
    version: u32,
    pub host: String,
    /// Each with the speed of its interface.
    own: Vec<(IpNetwork, Option<u32>)>,
    /// Hosts from which this one has had an answer.
    neighbours: Vec<IpAddr>,
}

impl Addresses {
    pub fn new(snapshot: &Snapshot, mut neighbours: Vec<IpAddr>) -> Self {
        let mut own = Vec::new();
        for interface in &snapshot.interfaces {
            if interface.is_configured() && !interface.is_loopback() && !interface.lacks_carrier {
                let addresses = interface.main_addresses().into_iter();
                own.extend(addresses.map(|address| (address, interface.speed_mbps)));
            }
        }
        neighbours.truncate(MAX_NEIGHBOURS);
        Self {
            version: VERSION,
            host: snapshot.host.clone(),
            own,
            neighbours,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        // Addresses and numbers always serialise.
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let addresses: Self = serde_json::from_slice(super::record::within_limit(bytes)?)?;
        match addresses.version {
            VERSION => Ok(addresses),
            other => Err(RecordError::Version(other)),
        }
    }
}

/// Compares the records of a job's nodes. `are_all` tells that no node is without one.
pub fn job_subnets(nodes: &[&Addresses], are_all: bool) -> JobSubnets {
    let mut owners: BTreeMap<IpAddr, BTreeSet<usize>> = BTreeMap::new();
    for (node, record) in nodes.iter().enumerate() {
        for (own, _) in &record.own {
            owners.entry(own.address).or_default().insert(node);
        }
    }
    let (mut owner, mut subnets) = (BTreeMap::new(), JobSubnets::default());
    for (address, nodes) in owners {
        if nodes.len() == 1 {
            owner.extend(nodes.first().map(|&node| (address, node)));
        } else if subnets.duplicates.len() < MAX_LISTED {
            subnets.duplicates.push(address);
        }
    }
    if !are_all {
        return subnets;
    }
    let all = nodes.iter().flat_map(|record| &record.own);
    let mut shared = Vec::from_iter(all.map(|(own, _)| own.base()).collect::<BTreeSet<_>>());
    shared.retain(|&subnet| has_several_nodes(subnet, &owner));
    if shared.len() <= MAX_LISTED {
        let proven = shared
            .iter()
            .filter_map(|&subnet| prove(subnet, nodes, &owner));
        subnets.proven = proven.max_by_key(|proven| proven.speed_mbps);
        subnets.shared = Some(shared);
    }
    subnets
}

fn has_several_nodes(subnet: IpNetwork, owner: &BTreeMap<IpAddr, usize>) -> bool {
    let from_start = owner.range(subnet.address..);
    let on_it = from_start.take_while(|(address, _)| subnet.contains(**address));
    let mut nodes = on_it.map(|(_, node)| node);
    let first = nodes.next();
    nodes.any(|node| Some(node) != first)
}

/// Equal subnets prove nothing, since each node may have one of its own, as to its storage. So the nodes'
/// neighbours must join them all: if a has heard from b on it, and c from b, then all three are on one network.
fn prove(
    subnet: IpNetwork,
    nodes: &[&Addresses],
    owner: &BTreeMap<IpAddr, usize>,
) -> Option<ProvenSubnet> {
    let mut speed_mbps = u32::MAX;
    let mut links = vec![Vec::new(); nodes.len()];
    for (node, record) in nodes.iter().enumerate() {
        let (own, speed) = record.own.iter().find(|(own, _)| own.base() == subnet)?;
        if !own.address.is_ipv4() || !owner.contains_key(&own.address) {
            return None;
        }
        speed_mbps = speed_mbps.min((*speed)?);
        let heard = record
            .neighbours
            .iter()
            .filter(|&&heard| subnet.contains(heard));
        for &other in heard.filter_map(|address| owner.get(address)) {
            links[node].push(other);
            links[other].push(node);
        }
    }
    let (mut joined, mut to_visit) = (BTreeSet::new(), vec![0]);
    while let Some(node) = to_visit.pop() {
        if joined.insert(node) {
            to_visit.extend(&links[node]);
        }
    }
    (joined.len() == nodes.len()).then_some(ProvenSubnet { subnet, speed_mbps })
}
