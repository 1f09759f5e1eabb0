//! What the SPANK plugin and `nearnic exec` both do in a process that is about to become a rank.
//!
//! [`own_task`] asks the kernel what the process has. Under a deadline, [`Placement::of`] then reads
//! the rank's own files and plans. Back in the process itself, [`Placement::apply`] binds it.

use crate::{BindError, affinity, bind, memory_policy, syslog};
use nearnic_core::node::CpuSet;
use nearnic_core::plan::Plan;
use nearnic_core::probe::hwloc::{self, MAX_XML_BYTES};
use nearnic_core::probe::{self, Hardware, ProbeError, Whose, files, process};
use nearnic_core::render::{Binding, Changes, observation, render};
use nearnic_core::request::launcher::{Parent, Task};
use nearnic_core::request::{Environment, Request};
use nearnic_core::settings::{Layers, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use nearnic_core::wrote::{BOUND, WROTE};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// Wrapper scripts between a launcher and its rank are a few at most.
const MAX_WRAPPERS: usize = 8;

/// Why a job is left untouched, in words that can come back from a child process.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{}: {}; no card is chosen for this job", process::hostname(), .0)]
pub struct Declined(String);

impl Declined {
    /// Gives this cause.
    pub fn because(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }

    /// Says why [`crate::in_child`] gave no answer. `replay` is the file that hwloc was given.
    pub fn unfinished(error: crate::Unfinished, replay: Option<&Path>) -> Self {
        match (error, replay) {
            (crate::Unfinished::Crashed, Some(path)) => {
                unusable(path, "it is inconsistent, and hwloc fails on it")
            }
            (error, _) => Self(format!("reading the node {error}")),
        }
    }

    /// Returns the cause alone.
    pub fn into_cause(self) -> String {
        self.0
    }
}

fn unusable(topology: &Path, cause: impl std::fmt::Display) -> Declined {
    let path = quoted(&topology.to_string_lossy());
    Declined(format!("the topology {path} is unusable: {cause}"))
}

/// Discovers the hardware, or replays a file. hwloc may crash on one, so call this in a child.
pub fn hardware(replay: Option<&Path>) -> Result<Hardware, Declined> {
    let Some(path) = replay else {
        return hwloc::discover_hardware().map_err(Declined::because);
    };
    let xml = files::read_text(path, MAX_XML_BYTES).map_err(|error| unusable(path, error))?;
    hwloc::replay_hardware(&xml).map_err(|error| unusable(path, error))
}

/// Returns what this process has of CPUs and memory. `vars` is its environment.
pub fn own_task(vars: &Vars) -> Task {
    let ours = vars
        .get(BOUND)
        .and_then(|text| Binding::from_variable(text).ok());
    let policy = memory_policy().ok().flatten();
    let cpus = affinity().unwrap_or_default();
    let online = files::read_text(Path::new("/sys/devices/system/cpu/online"), 1 << 20);
    Task {
        cpus,
        online: online
            .ok()
            .and_then(|list| list.parse().ok())
            .unwrap_or_default(),
        has_memory_policy: policy.is_some() && policy != ours.and_then(|ours| ours.memory),
        unconfined: !process::in_slurm_cgroup(),
        ..Task::default()
    }
}

/// Finds the launcher: the process `pid`, or its nearest ancestor, that lacks `rank_variable`.
pub fn launcher_process(mut pid: u32, rank_variable: &str) -> Option<Parent> {
    for _ in 0..MAX_WRAPPERS {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let status = files::read_text(&folder.join("status"), 1 << 20).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
        let vars = std::fs::read(folder.join("environ")).ok().map(|entries| {
            Vars::from_entries(&entries.split(|&byte| byte == 0).collect::<Vec<_>>())
        });
        if vars
            .as_ref()
            .is_none_or(|vars| vars.get(rank_variable).is_none())
        {
            let cpus: CpuSet = field("Cpus_allowed_list:")?.parse().ok()?;
            return Some(Parent { cpus, vars });
        }
        pid = field("PPid:")?.trim().parse().ok()?;
    }
    None
}

/// A rank that is to be placed.
pub struct Subject<'a> {
    /// This is its number on the node.
    pub local_rank: usize,
    /// This is what its launcher calls the job.
    pub job: &'a str,
    /// These are its settings as they were given.
    pub layers: &'a Layers,
    /// These are the same, resolved.
    pub settings: &'a Settings,
    /// This is its job, with its environment.
    pub request: Request,
}

/// What one rank is to do to itself, and to say.
#[derive(Default, Serialize, Deserialize)]
pub struct Placement {
    /// These are its changes, with the settings that it is handed.
    pub changes: Changes,
    /// Every rank of the job has these messages.
    pub complaints: Vec<String>,
    /// Its list is narrowed to these of the node's GPUs.
    pub gpus: Vec<usize>,
    /// The node has no card, and cards are all that was asked for.
    pub is_pointless: bool,
    observation: Option<String>,
}

impl Placement {
    /// Plans, after reading the rank's own files unless the snapshot is a capture.
    pub fn of(mut snapshot: Snapshot, is_live: bool, rank: &Subject) -> Result<Self, ProbeError> {
        let settings = rank.settings;
        let (Environment::Own(vars) | Environment::Shared(vars)) = &rank.request.environment else {
            return Ok(Self::default());
        };
        if is_live {
            probe::add_own(&mut snapshot, settings, vars, Whose::Task)?;
        }
        let plan = Plan::new(snapshot.into(), settings.clone(), rank.request.clone());
        let mut changes = render(&plan, rank.local_rank);
        let mut placement = Self::default();
        if !settings.observe {
            changes.hand_down(rank.layers, vars);
            let gpus = plan.rank(rank.local_rank).map(|share| share.handed_out);
            placement.gpus = gpus.iter().flatten().map(|gpu| gpu.index).collect();
            placement.complaints.clone_from(&plan.complaints);
        } else if rank.local_rank == 0 && !settings.is_off() {
            placement.observation = Some(observation(&plan, rank.job));
        }
        if settings.assign.any() && !settings.observe && !settings.is_off() {
            // Even an empty one, which tells `verify` that the launcher's binding was meant to stay.
            changes.put(BOUND, changes.binding().unwrap_or_default().to_string());
        }
        let wants_cards = !settings.is_off() && !settings.observe && !settings.assign.any();
        placement.is_pointless = wants_cards && !plan.node().has_fabric();
        placement.changes = changes;
        Ok(placement)
    }

    /// Tells a rank that was placed which file stood for its machine, so that `verify` replays it too.
    pub fn hand_down_topology(&mut self, replay: Option<&Path>) {
        let path = replay.and_then(|path| std::path::absolute(path).ok());
        if let Some(path) = path.filter(|_| self.changes.get(WROTE).is_some()) {
            self.changes
                .put("NEARNIC_TOPOLOGY", path.to_string_lossy().into_owned());
        }
    }

    /// Sets and removes variables through `set_variable`, logs, and binds this thread.
    pub fn apply(&self, mut set_variable: impl FnMut(&str, Option<&str>)) -> Result<(), BindError> {
        for name in &self.changes.unset {
            set_variable(name, None);
        }
        for (name, value) in &self.changes.set {
            set_variable(name, Some(value));
        }
        if let Some(line) = &self.observation {
            // A job that is only observed hears nothing, not even that the logger is away.
            let _ = syslog(line);
        }
        bind(self.changes.cpus.as_ref(), self.changes.memory.as_ref())
    }
}
