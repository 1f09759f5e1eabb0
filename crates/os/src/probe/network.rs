//! This process's IP network: its interfaces, and the routes through those of RoCE ports.
//!
//! Both come from the kernel over netlink, so they are live even beside a replayed topology or
//! another sysfs root. Routes are asked for only where RoCE ports with an address differ in subnet
//! or product.

use super::ProbeError;
use super::routes::{self, MAIN_TABLE, Table};
use nearnic_core::node::{Interface, IpNetwork, Link, PortId};
use nearnic_core::snapshot::{Route, Snapshot};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::{InterfaceFlags, if_nametoindex};
use nix::sys::socket::SockaddrStorage;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::path::Path;

/// Past this many routes, only those that lead to one of the ports' own subnets are kept.
const MAX_ROUTES: usize = 16_384;

pub(super) fn read(snapshot: &mut Snapshot) -> Result<(), ProbeError> {
    snapshot.interfaces = interfaces()?;
    let ports = snapshot.node.port_ids();
    let (names, subnets): (BTreeMap<_, _>, BTreeSet<_>) = ports
        .filter_map(|port| snapshot.ip_network(port))
        .map(|(interface, own)| ((interface.index, interface.name.as_str()), own.base()))
        .unzip();
    let node = &snapshot.node;
    let mut addressed: Vec<_> = node.port_ids().collect();
    addressed.retain(|&port| node.port(port).link == Link::Roce && node.port(port).is_routable());
    let products: BTreeSet<_> = addressed
        .iter()
        .map(|port| node.cards[port.card].id)
        .collect();
    if subnets.len() > 1 || (products.len() > 1 && !subnets.is_empty()) {
        let routes = routes_through(&names, &subnets)?;
        for port in addressed {
            mark_default_route(snapshot, port, &routes);
        }
        snapshot.routes = routes.into_iter().map(|(route, _)| route).collect();
    }
    Ok(())
}

/// Notes that a port has the main table's default route, as a front end does. One in a table of its own
/// does not count, since that is how sites route each rail.
fn mark_default_route(snapshot: &mut Snapshot, port: PortId, routes: &[(Route, Table)]) {
    let Some((interface, own)) = snapshot.ip_network(port) else {
        return;
    };
    let defaults = routes.iter().filter(|(route, _)| {
        let to = route.destination;
        route.interface == interface.name && to.prefix == 0 && to.contains(own.address)
    });
    let tables: BTreeSet<_> = defaults.map(|&(_, table)| table).collect();
    if tables == BTreeSet::from([MAIN_TABLE]) {
        let port = &mut snapshot.node.cards[port.card].ports[port.port];
        port.details.has_default_route = true;
    }
}

/// `names` has the interfaces by their numbers, and `subnets` are their own.
fn routes_through(
    names: &BTreeMap<u32, &str>,
    subnets: &BTreeSet<IpNetwork>,
) -> Result<Vec<(Route, Table)>, ProbeError> {
    let mut kept = Vec::new();
    routes::for_each(|index, destination, table| {
        let leads_to_port = || subnets.iter().any(|&own| destination.includes(own));
        let Some(&name) = names.get(&index) else {
            return;
        };
        if kept.len() < MAX_ROUTES || leads_to_port() {
            let interface = name.into();
            kept.push((
                Route {
                    destination,
                    interface,
                },
                table,
            ));
        }
    })?;
    Ok(kept)
}

/// Returns the interfaces that are switched on and have an address, by name.
pub fn interfaces() -> Result<Vec<Interface>, ProbeError> {
    let entries = getifaddrs().map_err(io::Error::from);
    let entries = entries.map_err(|cause| ProbeError::failed("the network interfaces", &cause))?;
    let mut by_name: BTreeMap<String, Interface> = BTreeMap::new();
    for entry in entries.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP)) {
        // An IPv4 address may have a label, such as eth0:1.
        let name = entry.interface_name.split(':').next().unwrap_or_default();
        let interface = by_name.entry(name.into()).or_default();
        interface.lacks_carrier = !entry.flags.contains(InterfaceFlags::IFF_RUNNING);
        match network(&entry) {
            Some(network) if network.is_link_local() => interface.link_local.push(network),
            Some(network) => interface.addresses.push(network),
            None => {}
        }
    }
    by_name.retain(|_, interface| interface.all_addresses().next().is_some());
    let named = |(name, interface): (String, Interface)| Interface {
        bridge: interface.is_routable()
            && Path::new(&format!("/sys/class/net/{name}/bridge")).is_dir(),
        // One that has gone since has no number.
        index: if_nametoindex(name.as_str()).unwrap_or(0),
        name,
        ..interface
    };
    Ok(by_name.into_iter().map(named).collect())
}

fn network(entry: &InterfaceAddress) -> Option<IpNetwork> {
    let ip = |socket: Option<SockaddrStorage>| match socket?.as_sockaddr_in() {
        Some(v4) => Some(IpAddr::V4(v4.ip())),
        None => Some(IpAddr::V6(socket?.as_sockaddr_in6()?.ip())),
    };
    let prefix = match ip(entry.netmask)? {
        IpAddr::V4(mask) => mask.to_bits().count_ones(),
        IpAddr::V6(mask) => mask.to_bits().count_ones(),
    } as u8;
    let address = ip(entry.address)?;
    Some(IpNetwork { address, prefix })
}
