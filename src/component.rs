//! What each hook does.
//!
//! A hook takes the component's lock only to get at the table of jobs, or to copy out what it needs. It reads, decodes,
//! plans and talks to the host without that lock, since every `fork` in the daemon waits for it.
#![forbid(unsafe_code)]

use super::COMPONENT;
use super::daemon::{Daemon, Work};
use super::environ::Environ;
use super::fork::Part;
use super::host::{Host, List, is_slurmstepd};
use super::inventory::Inventory;
use super::jobs::{Jobs, Next};
use super::peers::Query;
use nearnic_core::forward::{ForwardError, Forwarded, blob, carrier, harvest};
use nearnic_core::text::{counted, quoted};
use nearnic_os::probe::process;
use nearnic_os::say;
use nearnic_pmix::Value;
use nearnic_pmix::sys::*;
use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The answers about a job's ranks take milliseconds; this only bounds a host that never gives them.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_micros(50);

pub type Info<'a> = (&'a CStr, Value<'a>);

pub struct Component {
    daemon: Arc<Daemon>,
    inventory: Arc<Inventory>,
    jobs: Jobs,
    /// The job that this daemon, as the head, last prepared.
    launching: Option<CString>,
}

impl Component {
    pub fn new(daemon: Daemon) -> Self {
        let daemon = Arc::new(daemon);
        Self {
            inventory: Arc::new(Inventory::new(daemon.clone())),
            daemon,
            jobs: Jobs::default(),
            launching: None,
        }
    }

    pub fn close(self) {
        self.inventory.close();
    }
}

/// `None` while closed.
fn if_open<R>(body: impl FnOnce(&mut Component) -> R) -> Option<R> {
    COMPONENT.with(|component| component.as_mut().map(body))
}

pub fn inventory() -> Option<Arc<Inventory>> {
    if_open(|component| component.inventory.clone())
}

/// Returns `None` if it has added no blob to `list`.
pub fn allocate(nspace: &CStr, info: &[Info], list: &List) -> Option<()> {
    let daemon = if_open(|component| {
        component.launching = Some(nspace.into());
        component.daemon.clone()
    })?;
    let has = |key| info.iter().any(|info| info.0 == key);
    let is_set = |key| {
        info.iter()
            .any(|info| info.0 == key && matches!(info.1, Value::Flag(true)))
    };
    let mut entries = None;
    if is_set(PMIX_SETUP_APP_ENVARS) || is_set(PMIX_SETUP_APP_ALL) {
        let mut harvested = harvest(&process::environment(), &daemon.layers.folded());
        harvested.retain(|entry| daemon.forwards(entry));
        entries = Some(harvested);
    } else {
        log::info!("allocate harvests nothing: PMIX_SETUP_APP_ENVARS was not given");
    }
    inventory()?.prepare(info, entries.as_mut());
    let entries = entries.unwrap_or_default();
    if entries.is_empty() && daemon.work == Work::OnlyInterfaces {
        return None;
    }
    let refuse = |error: &_| say(&format!("no variables are forwarded, since {error}"));
    let blob = blob::encode(&entries).inspect_err(refuse).ok()?;
    log::info!(
        "forwarding {} in a {} blob of {} bytes",
        counted(entries.len(), "variable"),
        if blob.compressed { "compressed" } else { "raw" },
        blob.bytes.len()
    );
    // A request with no map comes from prun, which will drop the blob.
    if has(PMIX_PERSONALITY) && !has(PMIX_PROC_MAP) && !entries.is_empty() {
        match carrier::encode(&blob) {
            Some(value) => _ = daemon.host.append_variable(list, carrier::VARIABLE, &value),
            None => say(&format!(
                "no variables are forwarded, since prun can carry only {} KiB",
                carrier::MAX_BYTES >> 10
            )),
        }
    }
    daemon
        .host
        .append_blob(list, blob.compressed, &blob.bytes)
        .then_some(())
}

/// Keeps the job's variables, or says why it cannot. Returns `None` while closed.
pub fn receive_blobs(nspace: &CStr, info: &[Info]) -> Option<Result<(), ForwardError>> {
    let daemon = if_open(|component| component.daemon.clone())?;
    let job = quoted(&nspace.to_string_lossy());
    let kept = unpack(&daemon, info, &job).map(|forwarded| {
        if let Some(forwarded) = forwarded {
            if_open(|component| component.jobs.forward(nspace, forwarded));
        }
    });
    if let Err(cause) = &kept {
        let host = process::hostname();
        say(&format!(
            "{host}: the blob of variables for job {job} is unusable: {cause}"
        ));
    }
    Some(kept)
}

/// There are two blobs where upstream's component is active too.
fn unpack(daemon: &Daemon, info: &[Info], job: &str) -> Result<Option<Forwarded>, ForwardError> {
    let mut entries = Vec::new();
    for (_, value) in info.iter().filter(|info| info.0 == NEARNIC_BLOB_KEY) {
        let Value::Bytes { compressed, bytes } = *value else {
            return Err(ForwardError::NotABlob);
        };
        blob::unpack(compressed, bytes, &mut entries)?;
    }
    entries.retain(|entry| daemon.forwards(entry));
    log::info!(
        "received {} for job {job}",
        counted(entries.len(), "variable")
    );
    let keep = (!entries.is_empty()).then(|| Forwarded::keep(entries, &process::environment()));
    Ok(keep.transpose()?)
}

pub fn register(nspace: &CStr) -> Option<()> {
    let daemon = if_open(|component| component.daemon.clone())?;
    // Its tasks cannot share what is read unless they inherit it.
    let shares_look = is_slurmstepd() && !daemon.settings.compat_nvd;
    let early_look = shares_look.then(|| daemon.look()).flatten();
    let early_look = early_look.map(|look| look.map(Arc::new));
    ask(
        daemon.host,
        if_open(|component| component.jobs.register(nspace, early_look))?,
    );
    Some(())
}

pub fn deregister(nspace: &CStr) -> Option<()> {
    if_open(|component| component.jobs.deregister(nspace))
}

pub fn answer(query: &Query, value: &Value) -> Option<()> {
    let (host, next, launched) = if_open(|component| {
        let next = component.jobs.learn(query, value);
        let is_launching = component.launching.as_deref() == Some(query.nspace);
        let launched = is_launching
            .then(|| component.jobs.whereabouts(query.nspace))
            .flatten();
        component.launching.take_if(|_| launched.is_some());
        (component.daemon.host, next, launched)
    })?;
    ask(host, next);
    // By now every daemon has reported, and the head knows whether it runs ranks itself.
    if let Some(ranks) = launched {
        let inventory = inventory()?;
        inventory.review(ranks.here);
        if ranks.elsewhere {
            inventory.expect_deliveries();
        }
    }
    Some(())
}

/// The host may take a lock of its own, or answer at once.
fn ask(host: Host, queries: Vec<Query>) {
    for query in queries {
        if !host.ask(&query.to_c()) {
            answer(&query, &Value::Other);
        }
    }
}

/// Returns whether it changed the environment.
pub fn setup_fork(
    part: Part,
    proc: &pmix_proc_t,
    nspace: &CStr,
    environ: &mut Environ,
) -> Option<bool> {
    let mut waiting_since: Option<Instant> = None;
    let (host, launch, in_task) = loop {
        let patient = waiting_since.is_none_or(|since| since.elapsed() < LONGEST_WAIT);
        let (host, next) = if_open(|component| {
            let next = component.jobs.launch(&component.daemon, nspace, patient);
            (component.daemon.host, next)
        })?;
        match next {
            Next::Decline => {
                let job = quoted(&nspace.to_string_lossy());
                log::info!(
                    "setup_fork declines: job {job} is unknown; call PMIx_server_register_nspace first"
                );
                return None;
            }
            Next::Wait => waiting_since.get_or_insert_with(Instant::now),
            Next::Fork { launch, in_task } => break (host, launch, in_task),
        };
        std::thread::sleep(POLL);
    };
    let forked = launch.with(|launch| launch.fork(part, proc.rank, environ));
    if let Some(Err(error)) = forked.observation.as_deref().map(nearnic_os::syslog) {
        log::info!("the system log did not take the observation: {error}");
    }
    for message in &forked.messages {
        if in_task {
            say(message)
        } else {
            host.tell(proc, message)
        }
    }
    Some(forked.changed)
}
