//! What the SPANK plugin and `nearnic exec` both do in a process that is about to become a rank.
//!
//! [`own_task`] asks the kernel what the process has. Under a deadline, [`Placement::plan`] then reads
//! the rank's own files and plans. Back in the process itself, [`Placement::apply`] binds it.

use crate::probe::hwloc::{self, MAX_XML_BYTES};
use crate::probe::{self, Hardware, Whose, files, open_mpi, process};
use crate::{BindError, Unfinished, affinity, bind, hardware_cache, memory_policy, syslog};
use nearnic_core::interfaces::Interfaces;
use nearnic_core::plan::Plan;
use nearnic_core::render::{Binding, Changes, LoggedJob, observation, render};
use nearnic_core::request::launcher::{Kind, Launched, Launcher, Task};
use nearnic_core::settings::{Layers, Setting, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use nearnic_core::wrote::{BOUND, WROTE};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::path::Path;

/// Why a rank is left untouched, in words that can come back from a child process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Declined(pub String);

impl<E: std::error::Error> From<E> for Declined {
    fn from(cause: E) -> Self {
        Self(cause.to_string())
    }
}

impl Declined {
    /// Says why a reader gave no answer. `replay` is the file that hwloc was given.
    pub fn unfinished(error: Unfinished, replay: Option<&Path>) -> Self {
        match (error, replay) {
            (Unfinished::Crashed, Some(path)) => {
                unusable(path, "it is inconsistent, and hwloc fails on it")
            }
            (error, _) => Self(format!("reading the node {error}")),
        }
    }
}

fn unusable(topology: &Path, cause: impl std::fmt::Display) -> Declined {
    let path = quoted(&topology.to_string_lossy());
    Declined(format!("the topology {path} is unusable: {cause}"))
}

/// Discovers the hardware, or replays a file. hwloc may crash on one, so call this in a child.
pub fn hardware(replay: Option<&Path>) -> Result<Hardware, Declined> {
    let Some(path) = replay else {
        return Ok(hardware_cache::load_or_find(
            None,
            hwloc::discover_hardware,
        )?);
    };
    let xml = files::read_text(path, MAX_XML_BYTES).map_err(|error| unusable(path, error))?;
    let replayed = hardware_cache::load_or_find(Some(&xml), || hwloc::replay_hardware(&xml));
    replayed.map_err(|error| unusable(path, error))
}

/// Returns what this process has of CPUs and memory. `vars` is its environment.
pub fn own_task(vars: &Vars) -> Task {
    let ours = vars
        .get(BOUND)
        .and_then(|text| Binding::from_variable(text).ok());
    let policy = memory_policy().ok().flatten();
    Task {
        cpus: affinity().unwrap_or_default(),
        online: process::online_cpus().unwrap_or_default(),
        has_memory_policy: policy.is_some() && policy != ours.and_then(|ours| ours.memory),
        unconfined: !process::in_slurm_cgroup(),
        ..Task::default()
    }
}

/// A rank that plans for itself.
pub struct OwnRank<'a> {
    pub launched: Launched,
    pub vars: &'a Vars,
    /// What it is about to run.
    pub program: &'a OsStr,
    pub layers: &'a Layers,
    /// The layers, resolved.
    pub settings: &'a Settings,
}

impl OwnRank<'_> {
    /// What its launcher, or else its scheduler, calls the job.
    fn job_name(&self) -> String {
        let launcher = Launcher(|name: &str| self.vars.get(name).map(String::from));
        let name = launcher.job_name(self.launched.by);
        name.or_else(|| launcher.text("SLURM_JOB_ID"))
            .or_else(|| launcher.text("PBS_JOBID"))
            .unwrap_or_default()
    }

    /// Tells whether the job asks for `assign` and leaves `observe` to its site.
    fn job_only_asks_for_assign(&self) -> bool {
        let job_gives = |name| {
            let layers = [&self.layers.job, &self.layers.flags];
            let Some(setting) = Setting::named(name) else {
                return false;
            };
            layers.iter().any(|layer| layer.get(setting).is_some())
        };
        self.settings.assign.any() && job_gives("assign") && !job_gives("observe")
    }
}

/// What one rank is to do to itself, and to say.
#[derive(Default, Serialize, Deserialize)]
pub struct Placement {
    /// With the settings that the rank is handed.
    pub changes: Changes,
    /// The job's other ranks are likely to have these messages too.
    pub complaints: Vec<String>,
    pub has_no_card: bool,
    /// The node has no card, and the job needs nothing else of nearnic.
    pub has_nothing_to_place: bool,
    /// For the system log.
    observation: Option<String>,
}

impl Placement {
    /// Plans, after reading the rank's own files unless the snapshot is a capture.
    pub fn plan(
        rank: &OwnRank,
        task: &Task,
        mut snapshot: Snapshot,
        is_live: bool,
    ) -> Result<Self, Declined> {
        let (settings, local_rank) = (rank.settings, rank.launched.local_rank);
        if is_live {
            probe::add_own(&mut snapshot, settings, rank.vars, Whose::Task)?;
            if Interfaces::judge(&snapshot, settings).have_list() {
                let libraries = open_mpi::libraries_of(rank.program, rank.vars);
                open_mpi::add_parameters(&mut snapshot, rank.vars, &libraries);
            }
        }
        let request = task.request(rank.launched, rank.vars, rank.layers);
        let plan = Plan::new(snapshot.into(), settings.clone(), request);
        let mut placement = Self {
            changes: render(&plan, local_rank),
            has_no_card: plan.no_cards.is_some(),
            ..Self::default()
        };
        if !settings.observe {
            placement.changes.hand_down(rank.layers, rank.vars);
            placement.complaints = plan.complaints_at_launch(Some(rank.vars));
        }
        if settings.is_off() {
            return Ok(placement);
        }
        if local_rank == 0 && (settings.observe || rank.launched.by == Kind::Slurm) {
            let job = LoggedJob {
                name: &rank.job_name(),
                uid: process::uid(),
                program: rank.program.to_str(),
                vars: Some(rank.vars),
            };
            placement.observation = Some(observation(&plan, &job));
        }
        if settings.observe {
            if rank.job_only_asks_for_assign() {
                let host = process::hostname();
                placement.complaints.push(format!("{host}: assign is not applied, since the site has set observe; NEARNIC_OBSERVE=0 lifts that for this job"));
            }
        } else if settings.assign.any() {
            // Even an empty binding is recorded: it tells `verify` that the launcher's binding was meant to stay.
            let binding = placement.changes.binding().unwrap_or_default();
            placement.changes.put(BOUND, binding.to_string());
        } else {
            let chooses_interfaces = plan.snapshot.reach.is_some();
            placement.has_nothing_to_place = !plan.node().has_fabric() && !chooses_interfaces;
        }
        Ok(placement)
    }

    /// Tells a rank that was placed which file stood for its machine, so that `verify` replays it too.
    pub fn hand_down_topology(&mut self, replay: Option<&Path>) {
        if self.changes.get(WROTE).is_none() {
            return;
        }
        if let Some(Ok(path)) = replay.map(std::path::absolute) {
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
            // That the logger is away is none of the job's business.
            let _ = syslog(line);
        }
        bind(self.changes.cpus.as_ref(), self.changes.memory.as_ref())
    }
}
