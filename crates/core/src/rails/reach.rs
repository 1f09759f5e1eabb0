//! Whether RoCE rails can reach each other, from their IP subnets and the kernel's routes.
//!
//! A peer's rails are taken to be on the same subnets as this node's. A connection leaves by its own
//! port's interface, so a route through any other is of no use to it. UCX also wants that
//! interface to have the longest matching prefix of all, and the other rail has the subnet's own.

use crate::node::{IpNetwork, PortId};
use crate::snapshot::Snapshot;
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    /// No two rails are known to be on different subnets.
    OneSubnet,
    /// Each rail has a route to the subnets of all the others.
    Routed,
    /// Some of those routes are wider than the subnet, so UCX will not take them.
    LooselyRouted,
    /// Some rail has no route to another's subnet.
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
        let mut routes: HashMap<_, Vec<_>> = HashMap::new();
        for route in &snapshot.routes {
            let own = routes.entry(route.interface.as_str()).or_default();
            own.push(route.destination);
        }
        let all_have = |leads_to: fn(IpNetwork, IpNetwork) -> bool| {
            known.iter().all(|(interface, own)| {
                let routes = routes.get(interface.name.as_str()).into_iter().flatten();
                let ways = routes.chain([own]);
                let is_led_to = |&subnet| ways.clone().any(|&way| leads_to(way, subnet));
                subnets.iter().all(is_led_to)
            })
        };
        if all_have(|way, subnet| way.base() == subnet) {
            Self::Routed
        } else if all_have(IpNetwork::includes) {
            Self::LooselyRouted
        } else {
            Self::Apart
        }
    }
}
