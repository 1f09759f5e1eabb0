//! What the open component knows, and what each hook does with it.
#![forbid(unsafe_code)]

use super::environ::Environ;
use super::host::{Host, List, spank_plugin_is_loaded};
use super::inventory::{Inventory, own_record};
use super::peers::{Peers, Query};
use crate::pmix::Value;
use crate::pmix::sys::*;
use nearnic_core::env::Edit;
use nearnic_core::forward::{Forwarded, blob, harvest};
use nearnic_core::job::Job;
use nearnic_core::machine::{Machine, Vantage};
use nearnic_core::node::Node;
use nearnic_core::place::{Rank, Ranks};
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

#[derive(Default)]
struct JobState {
    forwarded: Forwarded,
    /// `None` before registration, and after giving up on the answers.
    peers: Option<Peers>,
    /// Made at the first fork.
    job: Option<Job>,
}

impl Component {
    /// With its priority; `None` declines.
    pub fn open(host: Host, node: Node) -> Option<(Self, i32)> {
        let mut given = Given::default();
        for setting in TABLE {
            if let Some(value) = host.parameter(setting.name) {
                given.set(setting, &format!("{PARAMETER_PREFIX}{}", setting.name), &value);
            }
        }
        let machine = Machine::new(node, true, given);
        // An unusable setting is reported to each job it affects: a daemon's own stderr often goes nowhere.
        let (settings, error) = machine.given.parse_leniently();
        let has_card = match settings.compat_nvd {
            true => machine.node.cards.iter().any(|card| card.id.is_some_and(|id| id.is_nvd_card())),
            false => machine.node.has_fabric(),
        };
        if !has_card && !settings.always_open {
            error.filter(|error| error.setting == "always_open").inspect(|error| say(&error.to_string()));
            log::info!("declining: no fabric card");
            return None;
        }
        if spank_plugin_is_loaded() {
            log::info!("declining: the SPANK plugin places the tasks");
            return None;
        }
        log::info!("open, with cards {}", machine.node.card_list());
        let inventory = Inventory::new(settings.inventory_file);
        let machine = Arc::new(machine);
        Some((
            Self { host, inventory, machine, jobs: BTreeMap::new(), registrations: 0, launching: None },
            settings.priority,
        ))
    }

    pub fn close(mut self) {
        self.inventory.review();
    }

    pub fn allocate(&mut self, nspace: &CStr, info: &[Info], list: &List) -> bool {
        let has = |key| info.iter().any(|info| info.0 == key);
        let is_set = |key| info.iter().any(|info| info.0 == key && matches!(info.1, Value::Flag(true)));
        let wanted = is_set(PMIX_SETUP_APP_ENVARS) || is_set(PMIX_SETUP_APP_ALL);
        let entries = if wanted { harvest(&process::environment(), &self.machine.given) } else { Vec::new() };
        let blob = match blob::encode(&entries) {
            Ok(blob) => blob,
            Err(error) => {
                say(&format!("no variables are forwarded, since {error}"));
                return false;
            }
        };
        self.launching = Some(nspace.into());
        let form = if blob.compressed { "compressed" } else { "raw" };
        log::info!("forwarding {} in a {form} blob of {} bytes", counted(entries.len(), "variable"), blob.bytes.len());
        // A request with no map comes from prun, which drops the blob and keeps only plain variables.
        let plain = if has(PMIX_PERSONALITY) && !has(PMIX_PROC_MAP) { entries.as_slice() } else { &[] };
        self.host.append_blob(list, blob.compressed, &blob.bytes)
            && plain.iter().all(|entry| self.host.append_variable(list, entry))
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
        log::info!("received {} for job {}", counted(entries.len(), "variable"), shown(nspace));
        if !entries.is_empty() {
            self.jobs.entry(nspace.into()).or_default().forwarded = Forwarded::new(entries, &process::environment());
        }
        true
    }

    pub fn register<'a>(&mut self, nspace: &'a CStr) -> Query<'a> {
        self.registrations += 1;
        let (peers, query) = Peers::start(nspace, self.registrations);
        let state = self.jobs.entry(nspace.into()).or_default();
        (state.peers, state.job) = (Some(peers), None);
        query
    }

    pub fn answer<'a>(&mut self, query: &Query<'a>, value: &Value) -> Vec<Query<'a>> {
        let peers = self.jobs.get_mut(query.nspace).and_then(|state| state.peers.as_mut());
        let next = peers.map(|peers| peers.learn(query, value)).unwrap_or_default();
        // By now every daemon has reported, and the head knows whether it runs ranks itself.
        if query.is_for_peer_list() && self.launching.take_if(|nspace| **nspace == *query.nspace).is_some() {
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

    /// Whether the environment changed; `None` if the caller, being `patient`, should wait for answers and call again.
    pub fn setup_fork(
        &mut self,
        nspace: &CStr,
        rank: pmix_rank_t,
        environ: &mut Environ,
        patient: bool,
    ) -> Option<bool> {
        let Some(state) = self.jobs.get_mut(nspace) else { return Some(false) };
        let local_rank = state.peers.as_ref().and_then(|peers| peers.local_rank(rank));
        let in_task = state.peers.as_ref().is_some_and(Peers::in_forked_child);
        match &mut state.peers {
            Some(peers) if in_task => {
                let rank = Rank { cpus: process::binding(), assigned: Vec::new() };
                let ranks = Ranks::Own { rank, count: Some(peers.count()) };
                state.job = Some(Job::new(self.machine.clone(), ranks, Vantage::HiddenTask));
            }
            Some(peers) if state.job.is_none() && peers.is_complete() => {
                let ranks = Ranks::All(peers.facts.clone());
                state.job = Some(Job::new(self.machine.clone(), ranks, Vantage::Daemon));
            }
            Some(peers) if state.job.is_none() && patient && peers.may_wait() => return None,
            Some(_) if state.job.is_none() => {
                say(&format!(
                    "{}: PMIx did not describe the ranks of job {} in time; no card is chosen",
                    process::hostname(),
                    shown(nspace)
                ));
                state.peers = None;
            }
            _ => {}
        }

        let mut entries = environ.entries();
        let length = entries.len();
        state.forwarded.merge_into(&mut entries);
        let launch = state.job.as_mut().zip(local_rank).and_then(|(job, local_rank)| job.launch(local_rank, &entries));
        if let Some(launch) = &launch {
            launch.messages(!in_task || local_rank == Some(0)).for_each(say);
            log::debug!("rank {rank} of job {}: {}", shown(nspace), launch.summary());
        }
        let changes = match &launch {
            Some(launch) if launch.untouched => None,
            Some(launch) => environ.changes(length, &entries, &launch.edit),
            None => environ.changes(length, &entries, &Edit::default()),
        };
        Some(changes.is_some_and(|changes| environ.publish(changes)))
    }
}

fn shown(nspace: &CStr) -> String {
    quoted(&nspace.to_string_lossy())
}
