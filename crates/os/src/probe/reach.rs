//! The way from this node to a job's other hosts. Nothing here sends a packet, except to look up a name.

use super::files::read_text;
use super::{ProbeError, interface_devices, library_files, network, process};
use crate::{in_child_for, reading_limit};
use nearnic_core::interfaces;
use nearnic_core::inventory::{Addresses, short_name};
use nearnic_core::node::Interface;
use nearnic_core::request::JobHosts;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{Reach, Snapshot};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::Path;

/// Names may take this fraction of the time for reading, or 0.1 s. A name server that works answers well within
/// that, and one that does not must not hold up the launch.
const LOOK_UP_FRACTION: u32 = 20;
const MAX_TABLE_BYTES: u64 = 64 << 20;
/// Any port will do, since nothing is sent to it.
const DISCARD_PORT: u16 = 9;

/// Adds the evidence for choosing IP interfaces, if the job needs it. Call this in a reader, or in a
/// process that may have a child.
pub fn add_reach(
    snapshot: &mut Snapshot,
    settings: &Settings,
    hosts: &JobHosts,
) -> Result<(), ProbeError> {
    if !interfaces::are_wanted(settings, hosts.spans_nodes) {
        return Ok(());
    }
    if snapshot.interfaces.is_empty() {
        snapshot.interfaces = network::interfaces()?;
    }
    interface_devices::describe(&mut snapshot.interfaces)?;
    // With one interface, it does not matter which one leads to the hosts.
    let sample: &[_] = if has_several(&snapshot.interfaces) {
        &hosts.sample
    } else {
        &[]
    };
    let look_up = || (name_address(), sources(sample));
    let (name_address, sources) = match in_child_for(reading_limit() / LOOK_UP_FRACTION, look_up) {
        Ok((name_address, sources)) => (Some(name_address), sources),
        Err(_) => (None, Vec::new()),
    };
    let rdma_devices = settings.sysfs_root.join("class/infiniband").read_dir();
    snapshot.reach = Some(Reach {
        spans_nodes: hosts.spans_nodes,
        name_address,
        sources,
        subnets: hosts.subnets.clone(),
        has_rdma_devices: rdma_devices.is_ok_and(|mut devices| devices.next().is_some()),
        knows_open_mpi: false,
    });
    if snapshot.node.cards.is_empty() && !snapshot.full_depth {
        library_files::read(snapshot, settings, true, None)?;
    }
    Ok(())
}

fn has_several(interfaces: &[Interface]) -> bool {
    let others = interfaces
        .iter()
        .filter(|interface| !interface.is_loopback());
    others.count() > 1
}

fn resolve(host: &str) -> impl Iterator<Item = SocketAddr> {
    (host, DISCARD_PORT).to_socket_addrs().into_iter().flatten()
}

/// Does as Gloo does: it takes the first address that it can bind to, or else the loopback.
fn name_address() -> IpAddr {
    let host = process::hostname();
    let mut addresses = resolve(&host).map(|found| found.ip());
    let own = addresses.find(|&address| UdpSocket::bind((address, 0)).is_ok());
    own.unwrap_or(Ipv4Addr::LOCALHOST.into())
}

/// Connecting a datagram socket only has the kernel choose its route.
fn sources(hosts: &[String]) -> Vec<IpAddr> {
    let source = |peer: SocketAddr| {
        let any = if peer.is_ipv4() {
            "0.0.0.0:0"
        } else {
            "[::]:0"
        };
        let socket = UdpSocket::bind(any).ok()?;
        socket.connect(peer).ok()?;
        Some(socket.local_addr().ok()?.ip())
    };
    hosts
        .iter()
        .flat_map(|host| resolve(host))
        .filter_map(source)
        .collect()
}

/// Tells whether this node has more than one interface that a library could take.
pub fn has_several_interfaces() -> bool {
    network::interfaces().is_ok_and(|interfaces| has_several(&interfaces))
}

/// Tells whether `/etc/hosts` puts this host's name on the loopback, as Debian's does, while the node has a
/// network. It asks no name server, so that it costs a job on one node nothing.
pub fn hides_its_address() -> bool {
    let (host, table) = (
        process::hostname(),
        read_text(Path::new("/etc/hosts"), MAX_TABLE_BYTES),
    );
    let names_host = |line: &str| {
        let mut words = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace();
        let is_loopback = words
            .next()
            .is_some_and(|word| word.starts_with("127.") || word == "::1");
        is_loopback && words.any(|name| short_name(name).eq_ignore_ascii_case(short_name(&host)))
    };
    let has_network = || {
        let interfaces = network::interfaces().unwrap_or_default();
        interfaces.iter().any(|interface| !interface.is_loopback())
    };
    table.is_ok_and(|table| table.lines().any(names_host)) && has_network()
}

/// Returns this node's record for the head, unless it has only one interface.
pub fn own_addresses() -> Result<Option<Addresses>, ProbeError> {
    let mut snapshot = Snapshot {
        host: process::hostname(),
        interfaces: network::interfaces()?,
        ..Snapshot::default()
    };
    if !has_several(&snapshot.interfaces) {
        return Ok(None);
    }
    interface_devices::describe(&mut snapshot.interfaces)?;
    Ok(Some(Addresses::new(&snapshot, neighbours())))
}

/// The hosts that have answered the kernel's ARP requests. A line is `ADDRESS TYPE FLAGS ...`.
fn neighbours() -> Vec<IpAddr> {
    const COMPLETE: &str = "0x2";
    let table = read_text(Path::new("/proc/net/arp"), MAX_TABLE_BYTES).unwrap_or_default();
    let address = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [address, _, COMPLETE, ..] => address.parse().ok(),
        _ => None,
    };
    table.lines().filter_map(address).collect()
}
