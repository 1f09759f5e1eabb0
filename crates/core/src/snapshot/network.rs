//! The node's IP network: its interfaces, its routes, and the subnets of its RoCE ports.
//!
//! A RoCE port is matched to an interface by the address in its GID. So the ports of a replayed
//! machine match nothing, and their subnets are unknown.

use super::Snapshot;
use crate::node::{Interface, IpNetwork, Link, PortId, Subnet};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// A route in any of the kernel's tables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// The addresses that it leads to.
    pub destination: IpNetwork,
    /// The interface by which it leaves.
    pub interface: String,
}

impl Snapshot {
    fn routable_interfaces(&self) -> impl Iterator<Item = &Interface> {
        let interfaces = self.interfaces.iter();
        interfaces.filter(|interface| interface.is_routable())
    }

    /// Returns the interfaces that UCX's TCP transport may offer. Bridges, which only its older
    /// releases use, come after the others, and loopback comes last.
    pub fn tcp_interfaces(&self) -> impl Iterator<Item = &str> {
        let mut interfaces: Vec<_> = self.routable_interfaces().collect();
        interfaces.sort_by_key(|interface| (interface.is_loopback(), interface.bridge));
        interfaces
            .into_iter()
            .map(|interface| interface.name.as_str())
    }

    /// Returns the interface that has the address of a RoCE port, and that address with its prefix.
    pub fn ip_network(&self, port: PortId) -> Option<(&Interface, IpNetwork)> {
        let port = self.node.port(port);
        if port.link != Link::Roce {
            return None;
        }
        self.network_of(port.best_gid()?.value.to_canonical())
    }

    /// Returns the IP subnets of an InfiniBand port's own interface. A card with several ports does not
    /// say which interface is whose.
    pub(crate) fn ipoib_subnets(&self, port: PortId) -> Vec<IpNetwork> {
        let card = &self.node.cards[port.card];
        if self.node.port(port).link != Link::InfiniBand || card.ports.len() > 1 {
            return Vec::new();
        }
        let own = self
            .routable_interfaces()
            .filter(|interface| card.aliases.contains(&interface.name));
        let addresses = own.flat_map(|interface| &interface.addresses);
        addresses.map(|address| address.base()).collect()
    }

    fn network_of(&self, address: IpAddr) -> Option<(&Interface, IpNetwork)> {
        self.routable_interfaces().find_map(|interface| {
            let own = interface.addresses.iter();
            Some((interface, own.copied().find(|own| own.address == address)?))
        })
    }

    /// Returns a port's subnet as the `subnet` setting takes it. It is `None` for an IPv4 address
    /// that no interface has, since a GID does not say how long the prefix is.
    pub fn subnet(&self, port: PortId) -> Option<Subnet> {
        let prefix = self.node.port(port).subnet()?;
        if prefix != Subnet::ANY_IPV4 {
            return Some(prefix);
        }
        Subnet::of_ipv4(self.ip_network(port)?.1)
    }

    /// Returns whether any of a port's addresses is on `subnet`.
    pub(crate) fn is_on(&self, port: PortId, subnet: Subnet) -> bool {
        let mut gids = self.node.port(port).gids.iter();
        let Some(wanted) = subnet.ipv4() else {
            return gids.any(|gid| gid.subnet() == subnet);
        };
        gids.map(|gid| gid.value.to_canonical()).any(|address| {
            // A single address, such as a whole GID gives, stands for the subnet that it is on.
            let own = || Some(self.network_of(address)?.1);
            wanted.contains(address)
                || (wanted.is_one_address() && own().is_some_and(|own| own.includes(wanted)))
        })
    }
}
