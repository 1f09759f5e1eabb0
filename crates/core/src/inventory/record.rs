//! One node's record, as it travels to the head. docs/formats.md describes it.

use super::{NodeRails, Rail};
use crate::node::{Card, Link, Location, PciAddress, Port, PortState, Subnet};
use crate::rails::{Rails, Verdict};
use crate::settings::DeviceFilter;
use crate::snapshot::Snapshot;
use crate::text::printable;
use serde::{Deserialize, Serialize};

/// Later releases may add fields under the same version.
pub const VERSION: u32 = 1;
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// The cards of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Of the format.
    pub version: u32,
    pub host: String,
    /// Rails or not.
    pub cards: Vec<CardRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardRecord {
    /// The kernel's.
    pub name: String,
    pub pci: Option<String>,
    /// The addresses of the GPUs to which no live rail is nearer.
    pub nearest_gpus: Vec<String>,
    pub ports: Vec<PortRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortRecord {
    /// Ports count from 1.
    pub number: u32,
    /// `active`, `down` or another word of docs/formats.md.
    pub state: String,
    pub link_layer: Link,
    /// Of its GID.
    pub subnet_prefix: Option<String>,
    /// Jobs use it now.
    pub rail: bool,
}

/// A record as it travels, with what only the head needs, and `inventory_file` does not hold.
#[derive(Serialize, Deserialize)]
pub struct Delivery {
    #[serde(flatten)]
    pub record: Record,
    /// The node's rails do not reach each other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rails_apart: bool,
    /// The node's own settings have a `card_order`, whose numbers would shift if a rail were left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_card_order: bool,
}

/// Why a record, or a file of them, cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("it is larger than {} MiB", MAX_RECORD_BYTES >> 20)]
    TooLarge,
    #[error("it is damaged: {}", printable(&.0.to_string()))]
    Damaged(#[from] serde_json::Error),
    #[error("its version is {0}, not {VERSION}")]
    Version(u32),
    #[error("it names no host")]
    NoHost,
}

impl Delivery {
    pub fn new(snapshot: &Snapshot, rails: &Rails) -> Self {
        Self {
            record: Record::new(snapshot, rails),
            rails_apart: !rails.reach_each_other(),
            has_card_order: false,
        }
    }

    pub fn encode_within_limit(&self) -> Result<Vec<u8>, RecordError> {
        within_limit(serde_json::to_vec(self)?)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let delivery: Self = serde_json::from_slice(within_limit(bytes)?)?;
        Ok(Self {
            record: delivery.record.checked()?,
            ..delivery
        })
    }
}

pub(super) fn within_limit<Bytes: AsRef<[u8]>>(bytes: Bytes) -> Result<Bytes, RecordError> {
    if bytes.as_ref().len() > MAX_RECORD_BYTES {
        return Err(RecordError::TooLarge);
    }
    Ok(bytes)
}

impl PortRecord {
    fn is_active(&self) -> bool {
        self.state == PortState::Active.to_string()
    }
}

impl Record {
    /// Describes a node whose rails are `rails`.
    pub fn new(snapshot: &Snapshot, rails: &Rails) -> Self {
        let node = &snapshot.node;
        let cards = node.cards.iter().enumerate().map(|(index, card)| {
            let mut nearest_gpus: Vec<_> = rails
                .gpus_beside(node, index)
                .into_iter()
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
            host: snapshot.host.clone(),
            cards: cards.collect(),
        }
    }

    /// Returns the bytes that travel, unless the head would refuse that many.
    pub fn encode_within_limit(&self) -> Result<Vec<u8>, RecordError> {
        within_limit(self.encode())
    }

    /// Returns the record as JSON.
    pub fn encode(&self) -> Vec<u8> {
        // Plain strings and numbers always serialise.
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// Reads a record of this release or any earlier one.
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        serde_json::from_slice::<Self>(within_limit(bytes)?)?.checked()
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
            // If no rail is on that subnet, the node will take the subnet's active ports for its rails.
            let is_fit = if has_rail {
                port.rail
            } else {
                port.is_active()
            };
            port.rail = is_fit && is_on(port);
        }
    }

    /// Makes the record that of a job with these `devices`, which the node's daemon was not told.
    pub fn confine_to_devices(&mut self, devices: &DeviceFilter) {
        for record in &mut self.cards {
            let card = Card {
                location: Location {
                    address: record.pci.as_deref().and_then(PciAddress::parse),
                    ..Location::default()
                },
                ..Card::named(record.name.clone())
            };
            for port in &mut record.ports {
                let is_fit = port.rail || (!devices.excluding && port.is_active());
                let listed = Port::unread(port.number, port.link_layer);
                port.rail = is_fit && devices.admits(&card, &listed);
            }
        }
    }

    /// A record does not say which of its inactive ports are rails, so all count as dead ones.
    pub(super) fn node_rails(&self) -> NodeRails<'_> {
        NodeRails {
            host: &self.host,
            working: self.ports_where(|port| port.rail),
            dead: self.ports_where(|port| !port.is_active()),
        }
    }

    fn ports_where(&self, keep: fn(&PortRecord) -> bool) -> Vec<Rail<'_>> {
        let mut rails = Vec::new();
        for card in &self.cards {
            let pci = card.pci.as_deref().and_then(PciAddress::parse);
            let ports = card.ports.iter().filter(|port| keep(port));
            rails.extend(ports.map(|port| Rail {
                card: &card.name,
                port: port.number,
                pci,
            }));
        }
        rails
    }

    /// Lists the ports that jobs use now.
    pub fn rails(&self) -> impl Iterator<Item = &PortRecord> {
        self.cards
            .iter()
            .flat_map(|card| &card.ports)
            .filter(|port| port.rail)
    }
}
