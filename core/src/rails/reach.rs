//! Whether RoCE rails can reach each other, from their IP subnets and the kernel's routes.
//!
//! A peer's rails are taken to be on the same subnets as this node's. A connection leaves by its own
//! port's interface, so a route through any other is of no use to it.

use crate::node::{IpNetwork, PortId};
use crate::snapshot::Snapshot;
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    /// No two rails are known to be on different subnets.
    OneSubnet,
    /// Each rail has a route to the subnets of all the others.
    Routed,
    /// Some rail has none to another's.
    Apart,
}

impl Reach {
    pub fn of(snapshot: &Snapshot, live: &[PortId]) -> Self {
        let known = live.iter().filter_map(|&port| snapshot.ip_network(port));
        let known: Vec<_> = known.collect();
        let subnets: BTreeSet<_> = known.iter().map(|(_, own)| own.base()).collect();
        if subnets.len() < 2 {
            return Self::OneSubnet;
        }
        let mut routes: HashMap<&str, Vec<IpNetwork>> = HashMap::new();
        for route in &snapshot.routes {
            routes
                .entry(&route.interface)
                .or_default()
                .push(route.destination);
        }
        let all_reach = known.iter().all(|(interface, own)| {
            let routes = routes.get(interface.name.as_str()).into_iter().flatten();
            let ways = routes.chain([own]);
            subnets
                .iter()
                .all(|&subnet| ways.clone().any(|way| way.includes(subnet)))
        });
        if all_reach { Self::Routed } else { Self::Apart }
    }
}
