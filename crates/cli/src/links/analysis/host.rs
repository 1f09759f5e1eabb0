//! What a node tells the others of itself before the test.

use nearnic_core::node::{PciAddress, PortId};
use nearnic_core::rails::{Rails, Verdict};
use nearnic_core::snapshot::{Identity, Snapshot};
use serde::{Deserialize, Serialize};

/// One bit of [`Sent::reached`](super::Sent::reached) for each.
pub const MAX_RAILS: usize = u32::BITS as usize;
/// The share of a PCI link that is left for data after its packets' headers.
const PCI_PAYLOAD: f64 = 0.8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    /// In PCI order, working or not.
    pub rails: Vec<Rail>,
    /// Whether its addresses and routes say that every rail reaches every other.
    pub one_fabric: bool,
    /// Why it cannot take part.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rail {
    /// As in `mlx5_0:1`.
    pub name: String,
    pub address: Option<PciAddress>,
    /// The card's PCI vendor and device.
    pub product: Option<(u16, u16)>,
    pub link_mbps: Option<u32>,
    /// What the narrowest PCI link between the card and memory can carry.
    pub pci_mbps: Option<u32>,
    /// The most bytes in a packet, once the port is open.
    pub mtu: Option<u32>,
    /// Rails of one node that have the same number share a PCI uplink.
    pub root_port: Option<u64>,
    /// Why it carries nothing, as in `link is down`.
    pub fault: Option<String>,
    /// The error with which its card failed during the test.
    pub error: Option<String>,
}

impl Host {
    /// Also returns the port of each rail.
    pub fn describe(snapshot: &Snapshot, rails: &Rails) -> (Self, Vec<PortId>) {
        let mut ports = rails.all();
        ports.retain(|&port| !rails.is_spare(port));
        let trouble = (ports.len() > MAX_RAILS).then(|| {
            ports.clear();
            format!("it has more than {MAX_RAILS} rails; choose some with --devices")
        });
        let described = ports
            .iter()
            .map(|&port| Rail::describe(snapshot, rails, port));
        let subnets = rails.infiniband_subnets(&snapshot.node);
        let host = Self {
            name: snapshot.host.clone(),
            rails: described.collect(),
            one_fabric: rails.reach_each_other() && subnets.len() < 2,
            trouble,
        };
        (host, ports)
    }

    /// The rating of its best rail, which tells a slower kind of node from a node with a slow rail. One rail cannot.
    pub(super) fn grade(&self) -> Option<u32> {
        if self.rails.len() < 2 {
            return None;
        }
        self.rails.iter().filter_map(Rail::rated_mbps).max()
    }
}

impl Rail {
    fn describe(snapshot: &Snapshot, rails: &Rails, port: PortId) -> Self {
        let (node, verdict) = (&snapshot.node, rails.verdicts[&port]);
        let card = &node.cards[port.card];
        let bridges = card.details.pci_path.iter();
        let uplinks = bridges.filter_map(|bridge| Some(bridge.link?.current.mbps()));
        Self {
            name: node.port_name(port),
            address: card.location.address,
            product: card.id.map(|id| (id.vendor, id.device)),
            link_mbps: node.port(port).rate_mbps,
            pci_mbps: uplinks.chain(card.pci_mbps).min(),
            mtu: None,
            error: None,
            root_port: card.location.bridges.get(1).copied(),
            fault: (verdict != Verdict::Rail).then(|| verdict.to_string()),
        }
    }

    /// Whether it is known to carry nothing.
    pub(super) fn is_out(&self) -> bool {
        self.fault.is_some() || self.error.is_some()
    }

    pub(super) fn identity(&self) -> Identity<'_, ()> {
        Identity {
            name: &self.name,
            address: self.address,
            port: self.card_and_port().map_or(0, |(_, port)| port),
            model: (),
        }
    }

    pub(super) fn card_and_port(&self) -> Option<(&str, u32)> {
        let (card, port) = self.name.rsplit_once(':')?;
        Some((card, port.parse().ok()?))
    }

    /// What its link and its PCI links let it carry.
    pub(super) fn rated_mbps(&self) -> Option<u32> {
        if self.fault.is_some() {
            return None;
        }
        let link = self.link_mbps?;
        let pci = self.pci_mbps.map(|pci| f64::from(pci) * PCI_PAYLOAD);
        Some(pci.map_or(link, |pci| link.min(pci as u32)))
    }
}
