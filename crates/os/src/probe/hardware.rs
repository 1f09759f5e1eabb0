//! The part of a node that a daemon keeps between jobs.

use nearnic_core::node::{Location, Node, PciAddress, PciId};
use nearnic_core::snapshot::Snapshot;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What hwloc says of a node: its devices and their places, in the states that they had then.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hardware {
    pub(super) recorded: Snapshot,
    /// What and where each network function is, so that an RDMA device that appears on one has a place.
    pub(super) functions: BTreeMap<PciAddress, (PciId, Location)>,
    #[serde(skip)]
    pub(super) vpd: super::vpd::Cache,
}

impl Hardware {
    /// Returns the node as hwloc recorded it.
    pub fn node(&self) -> &Node {
        &self.recorded.node
    }

    /// Tells whether it came from a file, so that sysfs may describe another machine.
    pub fn is_replayed(&self) -> bool {
        self.recorded.replayed
    }

    /// Forgets how fast this machine's PCI links ran, so that each launch reads that afresh.
    #[must_use]
    pub fn without_link_speeds(mut self) -> Self {
        if !self.is_replayed() {
            let cards = self.recorded.node.cards.iter_mut();
            cards.for_each(|card| card.pci_mbps = None);
        }
        self
    }

    /// Returns the cards' product data (VPD) that has been read so far. It is slow to read, and never changes.
    pub fn product_data(&self) -> &super::vpd::Cache {
        &self.vpd
    }

    /// Says whether it came from a file, which only the owner of a topology knows.
    #[must_use]
    pub fn replayed(mut self, replayed: bool) -> Self {
        self.recorded.replayed = replayed;
        self
    }
}

impl From<Node> for Hardware {
    fn from(node: Node) -> Self {
        Self {
            recorded: node.into(),
            ..Self::default()
        }
    }
}
