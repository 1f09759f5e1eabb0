//! An IP interface, as the kernel describes it.

use super::IpNetwork;
use serde::{Deserialize, Serialize};

/// A network interface that is switched on and has an address.
///
/// Its `device`, `speed_mbps` and `routes` are read only where an interface is to be chosen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interface {
    pub name: String,
    /// The kernel's number for it. Libraries see interfaces in this order.
    pub index: u32,
    /// Its addresses that are not link-local, each with the length of its subnet's prefix.
    pub addresses: Vec<IpNetwork>,
    /// Its addresses in 169.254.0.0/16 and fe80::/10.
    pub link_local: Vec<IpNetwork>,
    pub bridge: bool,
    pub lacks_carrier: bool,
    pub device: Device,
    pub speed_mbps: Option<u32>,
    pub routes: Routes,
}

/// What lies behind an interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    /// A network card, or what is built on one, such as a bond or a VLAN.
    #[default]
    Card,
    Usb,
    /// A veth whose other end is in another network namespace, or in a bridge.
    Veth,
    /// It wraps its packets, and sends them by another interface.
    Tunnel,
    /// A bridge whose ports are all veths and taps, as those of containers and virtual machines are.
    GuestBridge,
    /// A port of a bridge, which takes all its packets.
    BridgePort,
    /// A dummy, a veth whose two ends are both here, or a bridge with no other ports.
    Closed,
}

/// How far the routes that leave by an interface lead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Routes {
    #[default]
    OwnSubnets,
    OtherSubnets,
    Default,
}

impl Interface {
    pub fn is_loopback(&self) -> bool {
        self.addresses.iter().any(|own| own.address.is_loopback())
    }

    /// Tells whether it has a carrier, and an address that is not link-local.
    pub fn is_routable(&self) -> bool {
        !self.lacks_carrier && !self.addresses.is_empty()
    }

    pub fn all_addresses(&self) -> impl Iterator<Item = IpNetwork> {
        self.addresses.iter().chain(&self.link_local).copied()
    }

    pub fn has_ipv4(&self) -> bool {
        self.all_addresses().any(|own| own.address.is_ipv4())
    }

    /// Tells whether it has an address besides the fe80:: one that every interface gets.
    pub fn is_configured(&self) -> bool {
        self.has_ipv4() || !self.addresses.is_empty()
    }

    /// The addresses that libraries take: its IPv4 ones, or else its IPv6 ones.
    pub fn main_addresses(&self) -> Vec<IpNetwork> {
        let mut addresses: Vec<_> = self.all_addresses().collect();
        if self.has_ipv4() {
            addresses.retain(|own| own.address.is_ipv4());
        } else if self.is_configured() {
            addresses.truncate(self.addresses.len());
        }
        addresses
    }
}
