//! Whether one IP interface can reach a job's other hosts. docs/interfaces.md has the rules.
//!
//! Each rule rests on what the kernel says of the interface, and none on its name.

use crate::node::{Device, Interface, IpNetwork, Routes};
use crate::snapshot::Reach;
use std::net::IpAddr;

/// What an interface is to a job. The usable ones come first, with the best evidence first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Verdict {
    #[error("it is in interfaces")]
    Listed,
    #[error("the route to the job's hosts starts here")]
    LeadsToHosts,
    #[error("it has the address of this host's name")]
    HasHostName,
    #[error("it may reach other hosts")]
    MayReach,
    #[error("interfaces leaves it out")]
    NotListed,
    #[error(transparent)]
    DeadEnd(DeadEnd),
}

/// Why an interface is no way to the job's other hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum DeadEnd {
    #[error("it is the loopback")]
    Loopback,
    #[error("another node of the job has the same address")]
    Duplicate,
    #[error("it has no carrier")]
    NoCarrier,
    #[error("no packet can leave this host by it")]
    Closed,
    #[error("it is a port of a bridge")]
    BridgePort,
    #[error("its subnet has no other address, and no route leaves by it")]
    NoRoute,
    #[error("it is a bridge to this host's containers or virtual machines")]
    Guests,
    #[error("it is a USB link to one device, such as a BMC")]
    Bmc,
    #[error("it is virtual, and has only a link-local address")]
    LinkLocal,
    #[error("it is a tunnel, and the job's hosts are reached without it")]
    Tunnel,
    #[error("no other node of the job is on its subnet")]
    Alone,
}

impl Verdict {
    pub fn is_usable(self) -> bool {
        self <= Self::MayReach
    }
}

/// Judges `interface`, which is one of `all`.
pub fn judge(interface: &Interface, all: &[Interface], reach: &Reach) -> Verdict {
    let is_duplicate = |own: &IpNetwork| reach.subnets.duplicates.contains(&own.address);
    if interface.is_loopback() {
        Verdict::DeadEnd(DeadEnd::Loopback)
    } else if interface.main_addresses().iter().all(is_duplicate) {
        Verdict::DeadEnd(DeadEnd::Duplicate)
    } else if leads_to_hosts(interface, reach) {
        Verdict::LeadsToHosts
    } else if reach.name_address.is_some_and(|own| has(interface, own)) {
        // A routed host may keep its address on a dummy, which looks like a dead end.
        Verdict::HasHostName
    } else {
        dead_end(interface, all, reach).map_or(Verdict::MayReach, Verdict::DeadEnd)
    }
}

pub fn has(interface: &Interface, address: IpAddr) -> bool {
    interface.all_addresses().any(|own| own.address == address)
}

fn leads_to_hosts(interface: &Interface, reach: &Reach) -> bool {
    !interface.is_loopback() && reach.sources.iter().any(|&source| has(interface, source))
}

fn dead_end(interface: &Interface, all: &[Interface], reach: &Reach) -> Option<DeadEnd> {
    let addresses = interface.main_addresses();
    let leads_further = interface.routes != Routes::OwnSubnets;
    let has_direct_way =
        || (all.iter()).any(|other| other.device != Device::Tunnel && leads_to_hosts(other, reach));
    // It is `None` where the nodes' records are not all known.
    let is_shared = (reach.subnets.shared.as_ref())
        .map(|shared| addresses.iter().any(|own| shared.contains(&own.base())));
    let serves_guests = !interface.is_configured() || addresses.iter().all(is_gateway);
    match interface.device {
        _ if interface.lacks_carrier => Some(DeadEnd::NoCarrier),
        Device::Closed => Some(DeadEnd::Closed),
        Device::BridgePort => Some(DeadEnd::BridgePort),
        Device::Tunnel if has_direct_way() => Some(DeadEnd::Tunnel),
        _ if interface.routes == Routes::Default => None,
        Device::Veth if !interface.is_configured() => Some(DeadEnd::LinkLocal),
        _ if leads_further => None,
        _ if addresses.iter().all(|own| own.is_one_address()) => Some(DeadEnd::NoRoute),
        Device::GuestBridge if serves_guests && is_shared != Some(true) => Some(DeadEnd::Guests),
        Device::Usb if addresses.iter().all(is_for_one_peer) => Some(DeadEnd::Bmc),
        Device::Veth if addresses.iter().all(is_fixed_link_local) => Some(DeadEnd::LinkLocal),
        _ if interface.is_configured() && is_shared == Some(false) => Some(DeadEnd::Alone),
        _ => None,
    }
}

/// A host takes the first address of its guests' subnet, as Docker's 172.17.0.1 is.
fn is_gateway(own: &IpNetwork) -> bool {
    let number = |address| match address {
        IpAddr::V4(v4) => u128::from(v4.to_bits()),
        IpAddr::V6(v6) => v6.to_bits(),
    };
    number(own.address) - number(own.base().address) == 1
}

fn is_for_one_peer(own: &IpNetwork) -> bool {
    own.is_link_local() || (own.address.is_ipv4() && own.prefix >= 30)
}

/// Hosts that pick link-local addresses for a real network all use the whole 169.254.0.0/16.
fn is_fixed_link_local(own: &IpNetwork) -> bool {
    own.is_link_local() && own.prefix > 16
}
