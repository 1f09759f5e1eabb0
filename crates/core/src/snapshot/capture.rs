//! A snapshot as a file: JSON that begins with its format's name and version.
//!
//! Loading reads the heading first, so that a foreign or newer file is named as such and not by
//! its first odd member. It then reads the snapshot, and checks what the planner relies on.

use super::Snapshot;
use crate::node::{CardDetails, CpuSet, GpuDetails, PortDetails, is_default};
use crate::text::printable;
use serde::{Deserialize, Serialize};
use serde_json::error::Category;
use std::collections::BTreeMap;
use std::mem::take;

/// The most that a capture may hold. One of a node with 1,000 cards has about 1 MiB.
pub const MAX_CAPTURE_BYTES: u64 = 16 << 20;

const FORMAT: &str = "nearnic-snapshot";
/// Members may be added within a version, since readers pass over those that they do not know.
const VERSION: u64 = 1;

/// Why bytes are no usable capture. Each message follows the file's name and a colon.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    #[error("it is empty")]
    Empty,
    /// The JSON ends early.
    #[error("it is cut short")]
    Cut,
    /// The file is something else.
    #[error("it is not a capture (make one with `nearnic capture`)")]
    Foreign,
    /// A later release wrote it.
    #[error(
        "it is a version {0} capture, and this nearnic reads version {VERSION}; use a newer nearnic"
    )]
    Newer(u64),
    /// Over [`MAX_CAPTURE_BYTES`].
    #[error("it is larger than {} MiB", MAX_CAPTURE_BYTES >> 20)]
    TooLarge,
    /// It claims to be a capture, but a member is wrong.
    #[error("it is damaged: {0}")]
    Damaged(String),
}

#[derive(Deserialize)]
struct Heading {
    format: String,
    version: u64,
}

#[derive(Serialize)]
struct Capture {
    format: &'static str,
    version: u64,
    #[serde(flatten)]
    snapshot: Snapshot,
    #[serde(flatten)]
    details: DetailTables,
}

/// The file has the devices' details apart from the devices.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct DetailTables {
    /// By the card's name.
    cards: BTreeMap<String, CardEntry>,
    /// In the order of the node's GPUs, or empty.
    gpus: Vec<GpuDetails>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct CardEntry {
    #[serde(flatten)]
    details: CardDetails,
    /// By the port's number.
    #[serde(skip_serializing_if = "is_default")]
    ports: BTreeMap<u32, PortDetails>,
    /// Earlier files list the slow CPUs as a card named `(processors)`.
    #[serde(skip_serializing)]
    slow_cpus: Option<CpuSet>,
}

impl DetailTables {
    fn take_from(snapshot: &mut Snapshot) -> Self {
        let mut tables = Self::default();
        for card in &mut snapshot.node.cards {
            let mut entry = CardEntry {
                details: take(&mut card.details),
                ..CardEntry::default()
            };
            for port in &mut card.ports {
                if port.known_details().is_some() {
                    entry.ports.insert(port.number, take(&mut port.details));
                }
            }
            tables.cards.insert(card.name.clone(), entry);
        }
        for gpu in &mut snapshot.node.gpus {
            tables.gpus.push(take(&mut gpu.details));
        }
        tables
    }

    fn put_into(mut self, snapshot: &mut Snapshot) {
        if let Some(entry) = self.cards.remove("(processors)") {
            snapshot.slow_cpus = entry.slow_cpus;
        }
        for card in &mut snapshot.node.cards {
            let mut entry = self.cards.remove(&card.name).unwrap_or_default();
            card.details = entry.details;
            for port in &mut card.ports {
                port.details = entry.ports.remove(&port.number).unwrap_or_default();
            }
        }
        for (gpu, details) in snapshot.node.gpus.iter_mut().zip(self.gpus) {
            gpu.details = details;
        }
    }
}

impl Snapshot {
    /// Returns the snapshot as a capture: one line of JSON, with its line end.
    pub fn to_json(&self) -> String {
        let mut snapshot = self.clone();
        let capture = Capture {
            format: FORMAT,
            version: VERSION,
            details: DetailTables::take_from(&mut snapshot),
            snapshot,
        };
        // Every key is a string or a number, so this cannot fail.
        serde_json::to_string(&capture).unwrap_or_default() + "\n"
    }

    /// Loads a capture of this release or an earlier one.
    pub fn from_json(json: &[u8]) -> Result<Self, SnapshotError> {
        if json.len() as u64 > MAX_CAPTURE_BYTES {
            return Err(SnapshotError::TooLarge);
        }
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        if json.trim_ascii().is_empty() {
            return Err(SnapshotError::Empty);
        }
        let damaged =
            |error: serde_json::Error| SnapshotError::Damaged(printable(&error.to_string()));
        let is_marked = || {
            json.windows(FORMAT.len())
                .any(|text| text == FORMAT.as_bytes())
        };
        let heading: Heading =
            serde_json::from_slice(json).map_err(|error| match error.classify() {
                Category::Eof => SnapshotError::Cut,
                _ if is_marked() => damaged(error),
                _ => SnapshotError::Foreign,
            })?;
        if heading.format != FORMAT {
            return Err(SnapshotError::Foreign);
        }
        if heading.version > VERSION {
            return Err(SnapshotError::Newer(heading.version));
        }
        let mut snapshot: Self = serde_json::from_slice(json).map_err(damaged)?;
        let details: DetailTables = serde_json::from_slice(json).map_err(damaged)?;
        if let Some(flaw) = snapshot.flaw(&details) {
            return Err(SnapshotError::Damaged(flaw.into()));
        }
        details.put_into(&mut snapshot);
        snapshot.host = printable(&snapshot.host);
        Ok(snapshot)
    }

    /// Says what the snapshot has that no probe gives.
    fn flaw(&self, details: &DetailTables) -> Option<&'static str> {
        let node = &self.node;
        let ports_are_ordered = node.cards.iter().all(|card| {
            !card.ports.is_empty() && card.ports.is_sorted_by(|a, b| a.number < b.number)
        });
        if node.cpus.is_empty() || node.cores.is_empty() {
            Some("it has no CPUs")
        } else if node.cores.iter().any(|core| core.is_empty()) {
            Some("a core has no CPUs")
        } else if !ports_are_ordered {
            Some("a card's ports are missing or out of order")
        } else if !details.gpus.is_empty() && details.gpus.len() != node.gpus.len() {
            Some("its two lists of GPUs differ in length")
        } else {
            None
        }
    }
}
