//! The inventory: each daemon's record of its node, and on the head, what the daemons delivered.
//!
//! When the head launches a job, and when it closes, it warns once of nodes that disagree and writes `inventory_file`.
//! A child writes that file while the job starts, and only closing waits for it.
#![forbid(unsafe_code)]

use super::component::Info;
use super::daemon::Daemon;
use super::host::List;
use super::lock::Lock;
use crate::pmix::Value;
use crate::pmix::sys::NEARNIC_INVENTORY_KEY;
use nearnic_core::inventory::{Archive, Record, RecordError};
use nearnic_core::probe::files::write_atomically;
use nearnic_core::probe::process::hostname;
use nearnic_core::rails::Rails;
use nearnic_core::text::quoted;
use nearnic_os::{Answers, Reader, Unfinished, reading_limit, say};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

pub struct Inventory {
    daemon: Arc<Daemon>,
    /// Under a lock of its own, which no fork waits for.
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    archive: Archive,
    includes_head: bool,
    /// Reviewing at each delivery would take time quadratic in the nodes.
    is_unreviewed: bool,
    is_unwritten: bool,
    has_warned: bool,
    has_skipped: bool,
    writer: Option<Reader>,
}

impl Inventory {
    pub fn new(daemon: Arc<Daemon>) -> Self {
        Self {
            daemon,
            state: Lock::default(),
        }
    }

    /// This node as it is now. Without a card, or when it cannot be read, there is no record; a job says why.
    fn own_record(&self) -> Option<Record> {
        let look = self.daemon.look()?;
        let snapshot = look
            .inspect_err(|error| log::info!("no inventory: {error}"))
            .ok()?;
        let rails = Rails::of(&snapshot, &self.daemon.settings);
        (!snapshot.node.cards.is_empty()).then(|| Record::of(&snapshot, &rails))
    }

    pub fn collect(&self, list: &List) {
        match self.own_record().map(|record| record.encode_within_limit()) {
            Some(Ok(record)) => _ = self.daemon.host.append_record(list, &record),
            Some(Err(error)) => say(&format!(
                "{}: its inventory record is left out, since {error}",
                hostname()
            )),
            None => {}
        }
    }

    pub fn deliver(&self, info: &[Info]) {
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
                Err(error) => self.skip(&error),
            }
        }
    }

    /// Says so only once: what is wrong with one node's record is often wrong with every node's.
    fn skip(&self, error: &RecordError) {
        let message = format!("a node's inventory record is left out, since {error}");
        match self
            .state
            .with(|state| std::mem::replace(&mut state.has_skipped, true))
        {
            false => say(&message),
            true => log::info!("{message}"),
        }
    }

    fn insert(&self, mut record: Record) {
        if let Some(subnet) = self.daemon.settings.subnet {
            record.confine_to(subnet);
        }
        log::debug!("keeping the inventory of {}", quoted(&record.host));
        self.state.with(|state| {
            state.archive.insert(record);
            (state.is_unreviewed, state.is_unwritten) = (true, true);
        });
    }

    /// No one delivers the head's own record, so it is added here if the head `runs_ranks`.
    pub fn review(&self, runs_ranks: bool) {
        // Alone and with no file, it would serve no purpose.
        let has_file = self.daemon.settings.inventory_file.is_some();
        let adds_head = self.state.with(|state| {
            let is_useful = runs_ranks && (has_file || state.archive.host_count() > 0);
            is_useful && !std::mem::replace(&mut state.includes_head, true)
        });
        if let Some(record) = adds_head.then(|| self.own_record()).flatten() {
            self.insert(record);
        }
        let disagreements = self.state.with(|state| {
            let is_due = std::mem::take(&mut state.is_unreviewed) && !state.has_warned;
            let found = is_due.then(|| state.archive.disagreements().join("\n"));
            found
                .filter(|text| !text.is_empty())
                .inspect(|_| state.has_warned = true)
        });
        if let Some(disagreements) = disagreements {
            say(&format!("the nodes disagree.\n{disagreements}"));
        }
        self.write();
    }

    pub fn close(&self) {
        let deadline = Instant::now() + reading_limit();
        // An earlier write must end before the last can start.
        self.await_writer(deadline);
        self.review(false);
        if !self.await_writer(deadline) {
            self.cannot_write(format_args!("it {}", Unfinished::Late));
        }
    }

    /// Starts a write, unless the last is still going: the next review then tries again.
    fn write(&self) {
        let Some(path) = self.daemon.settings.inventory_file.clone() else {
            return;
        };
        if !self.await_writer(Instant::now()) {
            return;
        }
        let json = self
            .state
            .with(|state| std::mem::take(&mut state.is_unwritten).then(|| state.archive.to_json()));
        let write = |json: Vec<u8>, answers: &mut Answers| {
            answers.send(&write_atomically(&path, &json).map_err(|error| error.to_string()))
        };
        match json.map(|json| Reader::start(|answers| write(json, answers))) {
            Some(Ok(writer)) => self.state.with(|state| state.writer = Some(writer)),
            Some(Err(error)) => self.cannot_write(format_args!("it {error}")),
            None => {}
        }
    }

    /// Reports how the last write ended, and returns false if it has not by `deadline`.
    fn await_writer(&self, deadline: Instant) -> bool {
        let Some(mut writer) = self.state.with(|state| state.writer.take()) else {
            return true;
        };
        match writer.answer::<Result<(), String>>(deadline) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.cannot_write(error),
            Err(Unfinished::Late) => {
                self.state.with(|state| state.writer = Some(writer));
                return false;
            }
            Err(error) => self.cannot_write(format_args!("it {error}")),
        }
        true
    }

    fn cannot_write(&self, cause: impl Display) {
        let path = self
            .daemon
            .settings
            .inventory_file
            .clone()
            .unwrap_or_default();
        say(&format!(
            "cannot write inventory_file {}: {cause}",
            quoted(&path.to_string_lossy())
        ));
    }
}
