//! This process's IP network: the running interfaces, and the routes through those of RoCE ports.
//!
//! Both come from the kernel over netlink, so they are live even beside a replayed topology or
//! another sysfs root. Routes are asked for only where RoCE ports with an address differ in subnet
//! or product. All tables are read, since sites give each rail a table of its own.

use super::ProbeError;
use nearnic_core::node::{IpNetwork, Link, PortId};
use nearnic_core::snapshot::{Interface, Route, Snapshot};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::{InterfaceFlags, if_nametoindex};
use nix::sys::socket::SockaddrStorage;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::path::Path;

/// Past this many routes, only those that lead to one of the ports' own subnets are kept.
const MAX_ROUTES: usize = 16_384;

/// All the tables above 255 have one number here.
type Table = u8;

pub(super) fn read(snapshot: &mut Snapshot) -> Result<(), ProbeError> {
    let failed = |what: &str, cause: io::Error| ProbeError::Unreadable {
        what: what.into(),
        cause: cause.to_string(),
    };
    snapshot.interfaces = interfaces().map_err(|cause| failed("the network interfaces", cause))?;
    let ports = snapshot.node.port_ids();
    let (names, subnets): (BTreeSet<_>, BTreeSet<_>) = ports
        .filter_map(|port| snapshot.ip_network(port))
        .map(|(interface, own)| (interface.name.as_str(), own.base()))
        .unzip();
    let node = &snapshot.node;
    let mut addressed: Vec<_> = node.port_ids().collect();
    addressed.retain(|&port| node.port(port).link == Link::Roce && node.port(port).is_routable());
    let products: BTreeSet<_> = addressed
        .iter()
        .map(|port| node.cards[port.card].id)
        .collect();
    if subnets.len() > 1 || (products.len() > 1 && !subnets.is_empty()) {
        let routes =
            routes(&names, &subnets).map_err(|cause| failed("the routing tables", cause))?;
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
    if tables == BTreeSet::from([RT_TABLE_MAIN]) {
        let name = snapshot.node.cards[port.card].name.clone();
        let ports = &mut snapshot.cards.entry(name).or_default().ports;
        let details = ports.entry(snapshot.node.port(port).number).or_default();
        details.has_default_route = true;
    }
}

fn interfaces() -> io::Result<Vec<Interface>> {
    let running = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING;
    let mut by_name: BTreeMap<String, Vec<IpNetwork>> = BTreeMap::new();
    for entry in getifaddrs()?.filter(|entry| entry.flags.contains(running)) {
        // An IPv4 address may have a label, such as eth0:1.
        let name = entry.interface_name.split(':').next().unwrap_or_default();
        if let Some(network) = routable(&entry) {
            by_name.entry(name.into()).or_default().push(network);
        }
    }
    let interface = |(name, addresses): (String, _)| Interface {
        bridge: Path::new(&format!("/sys/class/net/{name}/bridge")).is_dir(),
        name,
        addresses,
    };
    Ok(by_name.into_iter().map(interface).collect())
}

fn routable(entry: &InterfaceAddress) -> Option<IpNetwork> {
    let ip = |socket: Option<SockaddrStorage>| match socket?.as_sockaddr_in() {
        Some(v4) => Some(IpAddr::V4(v4.ip())),
        None => Some(IpAddr::V6(socket?.as_sockaddr_in6()?.ip())),
    };
    let address = ip(entry.address).filter(|address| match address {
        IpAddr::V4(v4) => !v4.is_link_local(),
        IpAddr::V6(v6) => !v6.is_unicast_link_local(),
    })?;
    let prefix = match ip(entry.netmask)? {
        IpAddr::V4(mask) => mask.to_bits().count_ones(),
        IpAddr::V6(mask) => mask.to_bits().count_ones(),
    } as u8;
    Some(IpNetwork { address, prefix })
}

// From linux/netlink.h and linux/rtnetlink.h.
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const RTM_NEWROUTE: u16 = 24;
const RTM_GETROUTE: u16 = 26;
const NLM_F_REQUEST_DUMP: u16 = 0x301;
const RT_TABLE_MAIN: Table = 254;
const RTN_UNICAST: u8 = 1;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_MULTIPATH: u16 = 9;
const MESSAGE_HEADING: usize = 16;
const ROUTE_HEADING: usize = 12;

fn routes(
    interfaces: &BTreeSet<&str>,
    subnets: &BTreeSet<IpNetwork>,
) -> io::Result<Vec<(Route, Table)>> {
    let numbered = interfaces.iter();
    let numbered = numbered.map(|&name| Ok((if_nametoindex(name)?, name)));
    let names: BTreeMap<u32, &str> = numbered.collect::<io::Result<_>>()?;
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let mut request = [0; MESSAGE_HEADING + ROUTE_HEADING];
    let length = request.len() as u32;
    request[..4].copy_from_slice(&length.to_ne_bytes());
    request[4..6].copy_from_slice(&RTM_GETROUTE.to_ne_bytes());
    request[6..8].copy_from_slice(&NLM_F_REQUEST_DUMP.to_ne_bytes());
    net::send(&socket, &request, SendFlags::empty())?;

    let (mut routes, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    let leads_to_port = |route: &Route| subnets.iter().any(|&own| route.destination.includes(own));
    loop {
        let receive = || net::recv(&socket, &mut buffer[..], RecvFlags::empty());
        let (length, _) = rustix::io::retry_on_intr(receive)?;
        for message in records(&buffer[..length], |bytes| Some(word(bytes, 0)? as usize)) {
            match half_word(message, 4) {
                Some(NLMSG_DONE) => return Ok(routes),
                Some(NLMSG_ERROR) => {
                    let code = word(message, MESSAGE_HEADING).unwrap_or(0) as i32;
                    return Err(io::Error::from_raw_os_error(code.wrapping_neg()));
                }
                Some(RTM_NEWROUTE) => {
                    for (route, table) in route(message, &names).unwrap_or_default() {
                        if routes.len() < MAX_ROUTES || leads_to_port(&route) {
                            routes.push((route, table));
                        }
                    }
                }
                _ => {}
            }
        }
    }
}

/// Returns a route once for each of the named interfaces by which it leaves.
fn route(message: &[u8], names: &BTreeMap<u32, &str>) -> Option<Vec<(Route, Table)>> {
    let (heading, attributes) = message
        .get(MESSAGE_HEADING..)?
        .split_at_checked(ROUTE_HEADING)?;
    let (family, prefix, table, kind) = (heading[0], heading[1], heading[4], heading[7]);
    let (mut destination, mut exits) = ([0; 16], Vec::new());
    let short_length = |bytes: &[u8]| half_word(bytes, 0).map(usize::from);
    for attribute in records(attributes, short_length) {
        let value = attribute.get(4..)?;
        match half_word(attribute, 2)? {
            RTA_DST => destination.get_mut(..value.len())?.copy_from_slice(value),
            RTA_OIF => exits.extend(word(value, 0)),
            RTA_MULTIPATH => {
                exits.extend(records(value, short_length).flat_map(|hop| word(hop, 4)))
            }
            _ => {}
        }
    }
    let address = match AddressFamily::from_raw(family.into()) {
        AddressFamily::INET => IpAddr::from(*destination.first_chunk::<4>()?),
        AddressFamily::INET6 => IpAddr::from(destination),
        _ => return None,
    };
    let routes = exits
        .iter()
        .filter_map(|exit| names.get(exit))
        .map(|&name| Route {
            destination: IpNetwork { address, prefix },
            interface: name.into(),
        });
    (kind == RTN_UNICAST).then(|| routes.map(|route| (route, table)).collect())
}

/// Splits records that each start with their own length, and are padded to four bytes.
fn records(mut bytes: &[u8], length: fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..length(bytes).filter(|&length| length > 0)?)?;
        bytes = bytes
            .get(record.len().next_multiple_of(4)..)
            .unwrap_or_default();
        Some(record)
    })
}

fn half_word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
