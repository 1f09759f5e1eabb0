//! What the open component knows, and what each hook does with it.
#![forbid(unsafe_code)]

use super::environ::Environ;
use super::fork::{Forked, JobState};
use super::host::{Host, List, spank_plugin_is_loaded};
use super::inventory::{Inventory, own_record};
use super::peers::{Peers, Query};
use crate::pmix::Value;
use crate::pmix::sys::*;
use nearnic_core::forward::{Forwarded, blob, carrier, harvest};
use nearnic_core::machine::Machine;
use nearnic_core::node::Node;
use nearnic_core::probe::process::{self, say};
use nearnic_core::settings::{Given, PARAMETER_PREFIX, TABLE};
use nearnic_core::text::{counted, quoted};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;

pub type Info<'a> = (&'a CStr, Value<'a>);

pub struct Component {
    pub host: Host,
    pub inventory: Inventory,
    machine: Arc<Machine>,
    jobs: BTreeMap<CString, JobState>,
    registrations: u64,
    /// The job that this daemon, as the head, last prepared.
    launching: Option<CString>,
}

impl Component {
    /// With its priority; `None` declines.
    pub fn open(host: Host, node: Node) -> Option<(Self, i32)> {
        let mut given = Given::default();
        for setting in TABLE {
            if let Some(value) = host.parameter(setting.name) {
                given.set(
                    setting,
                    &format!("{PARAMETER_PREFIX}{}", setting.name),
                    &value,
                );
            }
        }
        let machine = Machine::new(node, true, given);
        // An unusable setting is reported to each job it affects: a daemon's own stderr often goes nowhere.
        let (settings, error) = machine.given.parse_leniently();
        let has_card = match settings.compat_nvd {
            true => machine
                .node
                .cards
                .iter()
                .any(|card| card.id.is_some_and(|id| id.is_nvd_card())),
            false => machine.node.has_fabric(),
        };
        if !has_card && !settings.always_open {
            error
                .filter(|error| error.setting == "always_open")
                .inspect(|error| say(&error.to_string()));
            log::info!("declining: no fabric card");
            return None;
        }
        if spank_plugin_is_loaded() {
            log::info!("declining: the SPANK plugin places the tasks");
            return None;
        }
        log::info!("open, with cards {}", machine.node.card_list());
        let inventory = Inventory::new(settings.inventory_file, settings.subnet);
        let machine = Arc::new(machine);
        Some((
            Self {
                host,
                inventory,
                machine,
                jobs: BTreeMap::new(),
                registrations: 0,
                launching: None,
            },
            settings.priority,
        ))
    }

    pub fn close(mut self) {
        self.inventory.review();
    }

    pub fn allocate(&mut self, nspace: &CStr, info: &[Info], list: &List) -> bool {
        let has = |key| info.iter().any(|info| info.0 == key);
        let is_set = |key| {
            info.iter()
                .any(|info| info.0 == key && matches!(info.1, Value::Flag(true)))
        };
        let wanted = is_set(PMIX_SETUP_APP_ENVARS) || is_set(PMIX_SETUP_APP_ALL);
        let entries = if wanted {
            harvest(&process::environment(), &self.machine.given)
        } else {
            Vec::new()
        };
        let blob = match blob::encode(&entries) {
            Ok(blob) => blob,
            Err(error) => {
                say(&format!("no variables are forwarded, since {error}"));
                return false;
            }
        };
        self.launching = Some(nspace.into());
        let form = if blob.compressed { "compressed" } else { "raw" };
        log::info!(
            "forwarding {} in a {form} blob of {} bytes",
            counted(entries.len(), "variable"),
            blob.bytes.len()
        );
        // A request with no map comes from prun, which will drop the blob.
        if has(PMIX_PERSONALITY) && !has(PMIX_PROC_MAP) && !entries.is_empty() {
            match carrier::encode(&blob) {
                Some(value) => _ = self.host.append_variable(list, carrier::VARIABLE, &value),
                None => say(&format!(
                    "no variables are forwarded, since prun can carry only {} KiB",
                    carrier::MAX_BYTES >> 10
                )),
            }
        }
        self.host.append_blob(list, blob.compressed, &blob.bytes)
    }

    /// False if a blob is unusable. There are two where upstream's component is active too.
    pub fn receive_blobs(&mut self, nspace: &CStr, info: &[Info]) -> bool {
        let mut entries = Vec::new();
        for (_, value) in info.iter().filter(|info| info.0 == NEARNIC_BLOB_KEY) {
            let decoded = match *value {
                Value::Bytes { compressed, bytes } => {
                    blob::decode(compressed, bytes).map_err(|error| error.to_string())
                }
                _ => Err("it is not a byte object".into()),
            };
            match decoded {
                Ok(decoded) => entries.extend(decoded),
                Err(cause) => {
                    say(&format!(
                        "{}: the blob of variables for job {} is unusable: {cause}",
                        process::hostname(),
                        shown(nspace)
                    ));
                    return false;
                }
            }
        }
        log::info!(
            "received {} for job {}",
            counted(entries.len(), "variable"),
            shown(nspace)
        );
        if !entries.is_empty() {
            self.jobs.entry(nspace.into()).or_default().forwarded =
                Forwarded::new(entries, &process::environment());
        }
        true
    }

    pub fn register<'a>(&mut self, nspace: &'a CStr) -> Query<'a> {
        self.registrations += 1;
        let (peers, query) = Peers::start(nspace, self.registrations);
        self.jobs.entry(nspace.into()).or_default().register(peers);
        query
    }

    pub fn answer<'a>(&mut self, query: &Query<'a>, value: &Value) -> Vec<Query<'a>> {
        let peers = self
            .jobs
            .get_mut(query.nspace)
            .and_then(|state| state.peers.as_mut());
        let next = peers
            .map(|peers| peers.learn(query, value))
            .unwrap_or_default();
        // By now every daemon has reported, and the head knows whether it runs ranks itself.
        if query.is_for_peer_list()
            && self
                .launching
                .take_if(|nspace| **nspace == *query.nspace)
                .is_some()
        {
            if !next.is_empty() {
                self.inventory.include_head(&self.machine);
            }
            self.inventory.review();
        }
        next
    }

    pub fn deregister(&mut self, nspace: &CStr) {
        self.jobs.remove(nspace);
    }

    pub fn collect_inventory(&self, list: &List) {
        if let Some(record) = own_record(&self.machine) {
            self.host.append_record(list, &record.encode());
        }
    }

    /// As [`JobState::fork`].
    pub fn setup_fork(
        &mut self,
        nspace: &CStr,
        rank: pmix_rank_t,
        environ: &mut Environ,
        patient: bool,
    ) -> Option<Forked> {
        match self.jobs.get_mut(nspace) {
            Some(state) => state.fork(&self.machine, rank, environ, patient),
            None => Some(Forked::default()),
        }
    }
}

fn shown(nspace: &CStr) -> String {
    quoted(&nspace.to_string_lossy())
}
