//! The inventory: each daemon's record of its node, and on the head, what the daemons delivered.
//!
//! When the head launches a job, and when it closes, it warns once of nodes that disagree and writes `inventory_file`.
//! A child writes that file while the job starts, and only closing waits for it.
//! Where their rails do not reach each other, it has the job leave out a rail that is dead on some.
//! It also tells the job's nodes which of their IP addresses are duplicates, and which subnets they share.
#![forbid(unsafe_code)]

use super::component::Info;
use super::daemon::{Daemon, Work};
use super::host::List;
use super::lock::Lock;
use nearnic_core::forward::Entry;
use nearnic_core::inventory::{
    Addresses, Archive, Delivery, RecordError, hosts_in, may_order_cards, short_name,
};
use nearnic_core::rails::Rails;
use nearnic_core::settings::{Setting, Settings};
use nearnic_core::text::quoted;
use nearnic_core::wrote::SUBNETS;
use nearnic_os::probe::files::write_atomically;
use nearnic_os::probe::process::hostname;
use nearnic_os::{Answers, Reader, Unfinished, reading_limit, say};
use nearnic_pmix::Value;
use nearnic_pmix::sys::{NEARNIC_ADDRESSES_KEY, NEARNIC_INVENTORY_KEY, PMIX_NODE_MAP};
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
    /// The hosts of the job that was launched last, if the launcher said.
    job_hosts: Option<Vec<String>>,
    has_launched: bool,
    /// The head was started for one job, as by prterun, and may choose that job's rails.
    may_agree: bool,
    /// The `devices` that the head gave that job, which the jobs that it spawns get too.
    agreed_devices: Option<String>,
    includes_head: bool,
    /// The records have changed since they were last compared. Comparing at each delivery would take time quadratic
    /// in the nodes.
    needs_review: bool,
    needs_writing: bool,
    has_warned: bool,
    /// Some daemon's record has come.
    has_deliveries: bool,
    has_reported_no_deliveries: bool,
    has_reported_bad_record: bool,
    writer: Option<Reader>,
}

impl State {
    fn disagreements(&self) -> String {
        let hosts = self.job_hosts.as_ref();
        let of_job = hosts.and_then(|hosts| self.archive.of_hosts(hosts));
        let nodes = of_job.unwrap_or_else(|| self.archive.of_all_hosts());
        nodes.disagreements().join("\n")
    }

    /// Returns the `devices` for the job that is being launched, and what to tell the user if that is news.
    fn agree(&mut self) -> Option<(String, Option<String>)> {
        let nodes = self.archive.of_hosts(self.job_hosts.as_ref()?)?;
        if !self.may_agree || nodes.has_card_order() {
            return None;
        }
        // A spawned job talks to its parent, so it keeps to the parent's rails on any of the hosts.
        if let Some(devices) = &self.agreed_devices {
            return Some((devices.clone(), None));
        }
        let (devices, explanation) = nodes.needed_devices()?;
        self.agreed_devices = Some(devices.clone());
        self.has_warned = true;
        Some((devices, Some(explanation)))
    }
}

/// `card_order` counts the rails, so its numbers would shift if one were left out.
fn leaves_cards_to_nearnic(settings: &Settings) -> bool {
    let env_list = std::env::var_os("OMPI_MCA_mca_base_env_list");
    let words = std::env::args_os().chain(env_list);
    let words: Vec<_> = words
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let has_order = !settings.card_order.is_empty() || may_order_cards(&words);
    !settings.observe && !settings.compat_nvd && !has_order
}

impl Inventory {
    pub fn new(daemon: Arc<Daemon>) -> Self {
        Self {
            daemon,
            state: Lock::default(),
        }
    }

    /// This node as it is now. Without a card, or when it cannot be read, there is no record; a job says why.
    fn own_record(&self) -> Option<Delivery> {
        let look = self.daemon.look()?;
        let snapshot = look
            .inspect_err(|error| log::info!("no inventory: {error}"))
            .ok()?;
        let rails = Rails::find(&snapshot, &self.daemon.settings);
        if snapshot.node.cards.is_empty() {
            return None;
        }
        Some(Delivery {
            has_card_order: !self.daemon.settings.card_order.is_empty(),
            ..Delivery::new(&snapshot, &rails)
        })
    }

    pub fn collect(&self, list: &List) {
        let host = self.daemon.host;
        match self.own_record().map(|record| record.encode_within_limit()) {
            Some(Ok(record)) => _ = host.append_record(list, NEARNIC_INVENTORY_KEY, &record),
            Some(Err(error)) => say(&format!(
                "{}: its inventory record is left out, since {error}",
                hostname()
            )),
            None => {}
        }
        if let Some(addresses) = self.daemon.addresses() {
            host.append_record(list, NEARNIC_ADDRESSES_KEY, &addresses.encode());
        }
    }

    pub fn deliver(&self, info: &[Info]) {
        for (key, value) in info {
            let Value::Bytes {
                compressed: false,
                bytes,
            } = *value
            else {
                continue;
            };
            if *key == NEARNIC_ADDRESSES_KEY {
                match Addresses::decode(bytes) {
                    Ok(addresses) => self
                        .state
                        .with(|state| state.archive.insert_addresses(addresses)),
                    Err(error) => self.skip(&error),
                }
            } else if *key == NEARNIC_INVENTORY_KEY && self.daemon.work == Work::Everything {
                match Delivery::decode(bytes) {
                    Ok(record) => self.insert(record),
                    Err(error) => self.skip(&error),
                }
                self.state.with(|state| state.has_deliveries = true);
            }
        }
    }

    /// Says so only once: what is wrong with one node's record is often wrong with every node's.
    fn skip(&self, error: &RecordError) {
        let message = format!("a node's inventory record is left out, since {error}");
        let has_reported_bad_record = self
            .state
            .with(|state| std::mem::replace(&mut state.has_reported_bad_record, true));
        if has_reported_bad_record {
            log::info!("{message}");
        } else {
            say(&message);
        }
    }

    fn insert(&self, mut delivery: Delivery) {
        let (record, settings) = (&mut delivery.record, &self.daemon.settings);
        if let Some(subnet) = settings.subnet {
            record.confine_to(subnet);
        }
        if self.job_has_devices() {
            if let Some(devices) = &settings.devices {
                record.confine_to_devices(devices);
            }
        }
        log::debug!("keeping the inventory of {}", quoted(&record.host));
        self.state.with(|state| {
            state.archive.deliver(delivery);
            (state.needs_review, state.needs_writing) = (true, true);
        });
    }

    /// The site file's `devices` is no job's choice, and each node's record already follows its own.
    fn job_has_devices(&self) -> bool {
        let launcher = &self.daemon.layers.launcher;
        Setting::named("devices").is_some_and(|devices| launcher.get(devices).is_some())
    }

    /// Notes the hosts of the job in `info`, and adds to its `forwarded` variables what makes them agree.
    ///
    /// Records are as old as the daemons, and a link may have come back since. So only the job that prterun started
    /// them for is changed, with the jobs that it spawns. It is the first, and has the head's own environment.
    pub fn prepare(&self, info: &[Info], mut forwarded: Option<&mut Vec<Entry>>) {
        let Some((_, map)) = info.iter().find(|info| info.0 == PMIX_NODE_MAP) else {
            return;
        };
        let hosts = match *map {
            Value::Regex(bytes) => hosts_in(bytes),
            _ => None,
        };
        let head = hostname();
        let runs_ranks = (hosts.iter().flatten()).any(|host| short_name(host) == short_name(&head));
        self.add_head(runs_ranks);
        if let (Some(hosts), Some(forwarded)) = (&hosts, &mut forwarded) {
            forwarded.extend(self.subnets_entry(hosts, runs_ranks));
        }
        let may_agree = !self.job_has_devices() && leaves_cards_to_nearnic(&self.daemon.settings);
        let agreed = self.state.with(|state| {
            if !state.has_launched {
                state.has_launched = true;
                state.may_agree = may_agree && forwarded.is_some();
            }
            (state.job_hosts, state.needs_review) = (hosts, true);
            state.agree()
        });
        let (Some((devices, explanation)), Some(forwarded)) = (agreed, forwarded) else {
            return;
        };
        forwarded.retain(|entry| !entry.starts_with(b"NEARNIC_DEVICES="));
        forwarded.push(format!("NEARNIC_DEVICES={devices}").into_bytes());
        if let Some(explanation) = explanation {
            say(&explanation);
        }
    }

    /// Returns the variable that tells the first job what the addresses of its `hosts` show.
    fn subnets_entry(&self, hosts: &[String], head_runs_ranks: bool) -> Option<Entry> {
        let has_fresh_records = self
            .state
            .with(|state| !state.has_launched && state.archive.has_addresses());
        if !has_fresh_records || self.daemon.settings.observe {
            return None;
        }
        if head_runs_ranks {
            if let Some(own) = self.daemon.addresses() {
                self.state.with(|state| state.archive.insert_addresses(own));
            }
        }
        let subnets = self.state.with(|state| state.archive.subnets_of(hosts))?;
        Some(format!("{SUBNETS}={}", subnets.to_variable()).into_bytes())
    }

    /// No one delivers the head's own record.
    fn add_head(&self, runs_ranks: bool) {
        // Alone and with no file, it would serve no purpose.
        let has_file = self.daemon.settings.inventory_file.is_some();
        let adds_head = self.state.with(|state| {
            let is_useful = runs_ranks && (has_file || state.archive.host_count() > 0);
            is_useful && !std::mem::replace(&mut state.includes_head, true)
        });
        if adds_head {
            if let Some(record) = self.own_record() {
                self.insert(record);
            }
        }
    }

    /// Warns once if the nodes disagree, and starts writing `inventory_file`.
    pub fn review(&self, runs_ranks: bool) {
        self.add_head(runs_ranks);
        let disagreements = self.state.with(|state| {
            let is_due = std::mem::take(&mut state.needs_review) && !state.has_warned;
            if !is_due {
                return String::new();
            }
            let found = state.disagreements();
            state.has_warned = !found.is_empty();
            found
        });
        if !disagreements.is_empty() {
            say(&format!("the nodes disagree.\n{disagreements}"));
        }
        self.write();
    }

    /// To be called for a job with ranks on other nodes. A file that lacks them all must not pass for the cluster's.
    pub fn expect_deliveries(&self) {
        if self.daemon.settings.inventory_file.is_none() || self.daemon.work != Work::Everything {
            return;
        }
        let is_due = self.state.with(|state| {
            !state.has_deliveries && !std::mem::replace(&mut state.has_reported_no_deliveries, true)
        });
        if is_due {
            say(
                "inventory_file lacks the other nodes, since none sent a record. \
                 Either they have no card or no nearnic, or this is PRRTE 4.1.1 or later, which collects none.\n  \
                 instead, run `nearnic capture` on each node, and `nearnic compare` on the files",
            );
        }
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
        let json = self.state.with(|state| {
            let is_due = std::mem::take(&mut state.needs_writing);
            is_due.then(|| state.archive.to_json())
        });
        let Some(json) = json else {
            return;
        };
        let write = |answers: &mut Answers| {
            answers.send(&write_atomically(&path, &json).map_err(|error| error.to_string()))
        };
        match Reader::start(write) {
            Ok(writer) => self.state.with(|state| state.writer = Some(writer)),
            Err(error) => self.cannot_write(format_args!("it {error}")),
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
