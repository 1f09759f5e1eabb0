//! Whether RoCE rails can reach each other, and whether another port can reach them, from their IP subnets and the kernel's routes.
//!
//! A peer's rails are taken to be on the same subnets as this node's. A connection leaves by its own
//! port's interface, so a route through any other is of no use to it. UCX also wants that
//! interface to have the longest matching prefix of all, and the other rail has the subnet's own.

use crate::node::Interface;
use crate::node::{IpNetwork, Link, PortId};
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
    pub fn among(snapshot: &Snapshot, live: &[PortId]) -> Self {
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

/// Tells whether the kernel's addresses or routes show that `port`, which is no rail, reaches `rails`.
///
/// A RoCE port must be on each rail's subnet, or the two must have routes to each other. So a storage
/// card on 10.9.0.0/24 reaches rails on 10.1.0.0/24 if it has a route to 10.1.0.0/16 and each of them
/// has one to 10.9.0.0/24. An InfiniBand port must share an IPoIB subnet with a rail, since every fabric
/// has the same prefix by default, and RDMA crosses no IP router.
pub(super) fn reaches_rails(snapshot: &Snapshot, port: PortId, rails: &[PortId]) -> bool {
    let node = &snapshot.node;
    if node.port(port).link == Link::InfiniBand {
        let own = snapshot.ipoib_subnets(port);
        return rails.iter().any(|&rail| {
            let shares_subnet = snapshot
                .ipoib_subnets(rail)
                .iter()
                .any(|subnet| own.contains(subnet));
            shares_subnet && node.port(rail).subnet() == node.port(port).subnet()
        });
    }
    let Some((interface, own)) = snapshot.ip_network(port) else {
        return false;
    };
    let is_reached = |(rails_interface, rails_own): (&Interface, IpNetwork)| {
        own.base() == rails_own.base()
            || (has_route(snapshot, interface, rails_own)
                && has_route(snapshot, rails_interface, own))
    };
    !rails.is_empty()
        && rails
            .iter()
            .all(|&rail| snapshot.ip_network(rail).is_some_and(is_reached))
}

/// A default route shows nothing, since it would be there whether or not the gateway leads to `subnet`.
fn has_route(snapshot: &Snapshot, from: &Interface, subnet: IpNetwork) -> bool {
    snapshot.routes.iter().any(|route| {
        let to = route.destination;
        route.interface == from.name && to.prefix > 0 && to.includes(subnet.base())
    })
}
