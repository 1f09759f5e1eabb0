//! One node's record, as it travels to the head. docs/formats.md describes it.

use crate::node::{Link, Node, PortState, Subnet};
use crate::rails::{Verdict, Verdicts};
use crate::text::printable;
use serde::{Deserialize, Serialize};

/// Later releases may add fields under the same version.
pub const VERSION: u32 = 1;
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// The cards of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub host: String,
    pub cards: Vec<CardRecord>,
}

/// One card of a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardRecord {
    pub name: String,
    pub pci: Option<String>,
    /// The addresses of the GPUs to which no live rail is nearer.
    pub nearest_gpus: Vec<String>,
    pub ports: Vec<PortRecord>,
}

/// One port of a card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortRecord {
    pub number: u32,
    pub state: String,
    pub link_layer: Link,
    pub subnet_prefix: Option<String>,
    /// Whether jobs use it now.
    pub rail: bool,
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

impl Record {
    /// Describes `node`, whose rails are `rails`.
    pub fn new(host: String, node: &Node, rails: &Verdicts) -> Self {
        // Found once for each GPU: asking for each card would take time quadratic in the cards.
        let best: Vec<_> = (node.gpus.iter().map(|gpu| &gpu.location))
            .map(|gpu| {
                let rails = rails.cards.iter().map(|&rail| &node.cards[rail].location);
                (gpu, rails.map(|rail| gpu.nearness(rail)).max())
            })
            .collect();
        let cards = node.cards.iter().enumerate().map(|(index, card)| {
            let mut nearest_gpus: Vec<_> = (best.iter())
                .filter(|(gpu, best)| Some(gpu.nearness(&card.location)) >= *best)
                .filter_map(|(gpu, _)| Some(gpu.address?.to_string()))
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
