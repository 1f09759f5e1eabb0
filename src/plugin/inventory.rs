//! The head's side of the inventory: keep what the daemons deliver, warn once, write the file.
#![forbid(unsafe_code)]

use super::component::Info;
use crate::pmix::Value;
use crate::pmix::sys::NEARNIC_INVENTORY_KEY;
use nearnic_core::env::Vars;
use nearnic_core::inventory::{Archive, Record};
use nearnic_core::machine::{Machine, Vantage};
use nearnic_core::node::Subnet;
use nearnic_core::place::Rails;
use nearnic_core::probe::files::write_atomically;
use nearnic_core::probe::process::{hostname, say};
use nearnic_core::text::quoted;
use std::path::PathBuf;

pub struct Inventory {
    archive: Archive,
    file: Option<PathBuf>,
    subnet: Option<Subnet>,
    includes_head: bool,
    /// Reviewing at each delivery would take time quadratic in the nodes.
    changed: bool,
    warned: bool,
}

/// This node as it stands now; `None` without a card.
pub fn own_record(machine: &Machine) -> Option<Record> {
    let (settings, _) = machine.given.parse_leniently();
    let survey = machine.survey(&settings, &Vars::default(), Vantage::Daemon);
    let node = survey.map_or_else(|_| machine.node.clone(), |survey| survey.node);
    (!node.cards.is_empty())
        .then(|| Record::new(hostname(), &node, &Rails::choose(&node, &settings)))
}

impl Inventory {
    pub fn new(file: Option<PathBuf>, subnet: Option<Subnet>) -> Self {
        Self {
            archive: Archive::default(),
            file,
            subnet,
            includes_head: false,
            changed: false,
            warned: false,
        }
    }

    pub fn deliver(&mut self, info: &[Info]) {
        for (_, value) in info.iter().filter(|info| info.0 == NEARNIC_INVENTORY_KEY) {
            let Value::Bytes {
                compressed: false,
                bytes,
            } = *value
            else {
                continue;
            };
            match Record::decode(bytes) {
                Ok(record) => self.insert(record),
                Err(error) => log::info!("skipping an inventory record: {error}"),
            }
        }
    }

    /// No one delivers the head's own record. Alone and with no file, it would serve no purpose.
    pub fn include_head(&mut self, machine: &Machine) {
        if !self.includes_head && (self.archive.host_count() > 0 || self.file.is_some()) {
            self.includes_head = true;
            own_record(machine)
                .into_iter()
                .for_each(|record| self.insert(record));
        }
    }

    fn insert(&mut self, mut record: Record) {
        if let Some(subnet) = self.subnet {
            record.confine_to(subnet);
        }
        log::debug!("keeping the inventory of {}", quoted(&record.host));
        self.archive.insert(record);
        self.changed = true;
    }

    pub fn review(&mut self) {
        if !std::mem::take(&mut self.changed) {
            return;
        }
        let disagreements = if self.warned {
            Vec::new()
        } else {
            self.archive.disagreements()
        };
        if !disagreements.is_empty() {
            self.warned = true;
            say(&format!(
                "the nodes disagree.\n{}",
                disagreements.join("\n")
            ));
        }
        if let Some(path) = &self.file {
            if let Err(error) = write_atomically(path, &self.archive.to_json()) {
                say(&format!(
                    "cannot write inventory_file {}: {error}",
                    quoted(&path.to_string_lossy())
                ));
            }
        }
    }
}
