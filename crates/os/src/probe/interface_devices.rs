//! What lies behind each IP interface, how fast it is, and how far its routes lead.

use super::files::read_text;
use super::{ProbeError, routes};
use crate::netlink::{attribute, dump, field, text, word};
use nearnic_core::node::{Device, Interface, Routes};
use std::collections::BTreeMap;
use std::path::Path;

// From linux/rtnetlink.h, linux/if_link.h and linux/if_arp.h.
const RTM_GETLINK: u16 = 18;
const LINK_HEADING: usize = 16;
const IFLA_LINK: u16 = 5;
const IFLA_MASTER: u16 = 10;
const IFLA_LINKINFO: u16 = 18;
const IFLA_LINK_NETNSID: u16 = 37;
const IFLA_INFO_KIND: u16 = 1;
const ARPHRD_ETHER: u16 = 1;

/// The kernel's words for the drivers of tunnels.
const TUNNELS: [&str; 13] = [
    "geneve",
    "gre",
    "gretap",
    "ip6gre",
    "ip6gretap",
    "ip6tnl",
    "ipip",
    "ppp",
    "sit",
    "vti",
    "vxlan",
    "wireguard",
    "xfrm",
];

/// One of the kernel's links, with or without an address.
struct Link {
    /// Its driver, or nothing for hardware.
    kind: String,
    is_ethernet: bool,
    master: Option<u32>,
    /// The other end of a veth, if that is in this namespace.
    other_end: Option<u32>,
}

/// By their numbers.
type Links = BTreeMap<u32, Link>;

pub fn describe(interfaces: &mut [Interface]) -> Result<(), ProbeError> {
    let links = links()?;
    for interface in interfaces.iter_mut() {
        let folder = Path::new("/sys/class/net").join(&interface.name);
        let bus = folder.join("device/subsystem").read_link();
        interface.device = match bus {
            Ok(bus) if bus.ends_with("usb") => Device::Usb,
            _ => device(interface.index, &links),
        };
        // A card's firmware answers for its speed, so one that has no address is not asked.
        if interface.is_configured() || interface.device != Device::Card {
            let speed = read_text(&folder.join("speed"), 1 << 20).unwrap_or_default();
            interface.speed_mbps = speed.trim().parse().ok().filter(|&speed| speed > 0);
        }
    }
    let mut by_index: BTreeMap<_, _> = (interfaces.iter_mut())
        .map(|interface| (interface.index, interface))
        .collect();
    routes::for_each(|index, destination, _| {
        let Some(interface) = by_index.get_mut(&index) else {
            return;
        };
        let is_own = || (interface.all_addresses()).any(|own| own.includes(destination));
        if destination.prefix == 0 {
            interface.routes = Routes::Default;
        } else if !destination.address.is_multicast() && !destination.is_link_local() && !is_own() {
            interface.routes = interface.routes.max(Routes::OtherSubnets);
        }
    })
}

fn links() -> Result<Links, ProbeError> {
    let mut links = Links::new();
    let dumped = dump(None, RTM_GETLINK, &[0; LINK_HEADING], |message| {
        let rest = message.get(LINK_HEADING..)?;
        let number = |kind| word(attribute(rest, kind)?, 0);
        let kind = attribute(rest, IFLA_LINKINFO).and_then(|info| text(info, IFLA_INFO_KIND));
        let link = Link {
            kind: kind.unwrap_or_default(),
            is_ethernet: u16::from_ne_bytes(field(message, 2)?) == ARPHRD_ETHER,
            master: number(IFLA_MASTER),
            other_end: match number(IFLA_LINK_NETNSID) {
                Some(_) => None,
                None => number(IFLA_LINK),
            },
        };
        links.insert(word(message, 4)?, link);
        Some(())
    });
    dumped.map_err(|cause| ProbeError::failed("the network interfaces", &cause))?;
    Ok(links)
}

fn device(index: u32, links: &Links) -> Device {
    let Some(link) = links.get(&index) else {
        return Device::Card;
    };
    let master = link.master.and_then(|master| links.get(&master));
    match link.kind.as_str() {
        _ if master.is_some_and(|master| master.kind == "bridge") => Device::BridgePort,
        _ if is_closed(link, links) => Device::Closed,
        "veth" => Device::Veth,
        "bridge" => bridge(index, links),
        // The same driver makes taps, which may be a virtual machine's way to a real network.
        "tun" if !link.is_ethernet => Device::Tunnel,
        kind if TUNNELS.contains(&kind) => Device::Tunnel,
        _ => Device::Card,
    }
}

fn is_closed(link: &Link, links: &Links) -> bool {
    let other_end = link.other_end.and_then(|index| links.get(&index));
    let ends_here = link.kind == "veth" && other_end.is_some_and(|end| end.master.is_none());
    link.kind == "dummy" || ends_here
}

fn bridge(index: u32, links: &Links) -> Device {
    let mut ports: Vec<_> = links.values().collect();
    ports.retain(|port| port.master == Some(index) && !is_closed(port, links));
    // A veth whose other end is here joins this bridge to another, which may have an uplink.
    let leads_to_guest =
        |port: &&Link| port.kind == "tun" || (port.kind == "veth" && port.other_end.is_none());
    if ports.is_empty() {
        Device::Closed
    } else if ports.iter().all(leads_to_guest) {
        Device::GuestBridge
    } else {
        Device::Card
    }
}
