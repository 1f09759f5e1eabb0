//! One node's record, as it travels to the head. docs/formats.md describes it.

use crate::node::{Link, Node, PortState, Subnet};
use crate::rails::{Rails, Verdict, Verdicts};
use crate::snapshot::Snapshot;
use crate::text::printable;
use serde::{Deserialize, Serialize};

/// Later releases may add fields under the same version.
pub const VERSION: u32 = 1;
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// The cards of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// This is the format's version.
    pub version: u32,
    /// This is the node's name.
    pub host: String,
    /// These are all of its cards, rails or not.
    pub cards: Vec<CardRecord>,
}

/// One card of a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardRecord {
    /// This is the kernel's name for it.
    pub name: String,
    /// This is its PCI address, if it has one.
    pub pci: Option<String>,
    /// These are the addresses of the GPUs to which no live rail is nearer.
    pub nearest_gpus: Vec<String>,
    /// These are its ports, in order.
    pub ports: Vec<PortRecord>,
}

/// One port of a card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortRecord {
    /// Ports count from 1.
    pub number: u32,
    /// This is `active`, `down` or another word of docs/formats.md.
    pub state: String,
    /// This is its kind of fabric.
    pub link_layer: Link,
    /// This is the prefix of its GID, if it has one.
    pub subnet_prefix: Option<String>,
    /// Tells whether jobs use it now.
    pub rail: bool,
}

/// Why a record, or a file of them, cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    /// The record is over its limit.
    #[error("it is larger than {} MiB", MAX_RECORD_BYTES >> 20)]
    TooLarge,
    /// It is not the JSON of a record.
    #[error("it is damaged: {}", printable(&.0.to_string()))]
    Damaged(#[from] serde_json::Error),
    /// It has this version, which is not read.
    #[error("its version is {0}, not {VERSION}")]
    Version(u32),
    /// Its host is empty.
    #[error("it names no host")]
    NoHost,
}

impl Record {
    /// Describes a node whose rails are `rails`.
    pub fn of(snapshot: &Snapshot, rails: &Rails) -> Self {
        let node = &snapshot.node;
        Self::describe(snapshot.host.clone(), node, rails, |card| {
            rails.gpus_beside(node, card)
        })
    }

    #[doc(hidden)]
    pub fn new(host: String, node: &Node, rails: &Verdicts) -> Self {
        Self::describe(host, node, rails, |card| rails.gpus_beside(node, card))
    }

    fn describe(
        host: String,
        node: &Node,
        rails: &Verdicts,
        gpus_beside: impl Fn(usize) -> Vec<usize>,
    ) -> Self {
        let cards = node.cards.iter().enumerate().map(|(index, card)| {
            let mut nearest_gpus: Vec<_> = (gpus_beside(index).into_iter())
                .filter_map(|gpu| Some(node.gpus[gpu].location.address?.to_string()))
                .collect();
            nearest_gpus.dedup();
            let ports = node
                .ports_of(index)
                .zip(&card.ports)
                .map(|(id, port)| PortRecord {
                    number: port.number,
                    state: port.state.to_string(),
                    link_layer: port.link,
                    subnet_prefix: port.subnet().map(|subnet| subnet.to_string()),
                    rail: rails.verdicts[&id] == Verdict::Rail,
                });
            let pci = card.location.address.map(|address| address.to_string());
            CardRecord {
                name: card.name.clone(),
                pci,
                nearest_gpus,
                ports: ports.collect(),
            }
        });
        Self {
            version: VERSION,
            host,
            cards: cards.collect(),
        }
    }

    /// Returns the bytes that travel, unless the head would refuse that many.
    pub fn encode_within_limit(&self) -> Result<Vec<u8>, RecordError> {
        let bytes = Some(self.encode()).filter(|bytes| bytes.len() <= MAX_RECORD_BYTES);
        bytes.ok_or(RecordError::TooLarge)
    }

    /// Returns the record as JSON.
    pub fn encode(&self) -> Vec<u8> {
        // Plain strings and numbers always serialise.
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// Reads a record of this release or any earlier one.
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        if bytes.len() > MAX_RECORD_BYTES {
            return Err(RecordError::TooLarge);
        }
        serde_json::from_slice::<Self>(bytes)?.checked()
    }

    pub(super) fn checked(self) -> Result<Self, RecordError> {
        match self.version {
            VERSION if self.host.is_empty() => Err(RecordError::NoHost),
            VERSION => Ok(self),
            other => Err(RecordError::Version(other)),
        }
    }

    /// Makes the record that of a job confined to `subnet`, which the node's daemon may not have been told.
    pub fn confine_to(&mut self, subnet: Subnet) {
        let is_on = |port: &PortRecord| {
            port.subnet_prefix.as_deref().and_then(Subnet::parse) == Some(subnet)
        };
        let has_rail = self.rails().any(is_on);
        let ports = self.cards.iter_mut().flat_map(|card| &mut card.ports);
        for port in ports.filter(|port| port.link_layer == Link::InfiniBand) {
            port.rail = is_on(port)
                && if has_rail {
                    port.rail
                } else {
                    port.state == PortState::Active.to_string()
                };
        }
    }

    /// Lists the ports that jobs use now.
    pub fn rails(&self) -> impl Iterator<Item = &PortRecord> {
        self.cards
            .iter()
            .flat_map(|card| &card.ports)
            .filter(|port| port.rail)
    }
}
