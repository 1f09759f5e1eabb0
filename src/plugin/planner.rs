//! From what a daemon can gather of one app to its [`Plan`].
//!
//! The app's settings are laid over the daemon's, the node is read through the job's [`View`], and what the launcher
//! said becomes a [`Request`]. Where a step fails, the user is told once and the job runs without a card.
#![forbid(unsafe_code)]

use super::daemon::Daemon;
use super::peers::Peers;
use super::reader::ReadError;
use super::view::{Seen, View};
use nearnic_core::forward::ensure_room;
use nearnic_core::node::{Gpu, PciAddress};
use nearnic_core::plan::Plan;
use nearnic_core::probe::process::{hostname, is_root};
use nearnic_core::request::{Environment, Rank, Ranks, Request};
use nearnic_core::settings::{Kind, Layer, Policy, SettingError, Settings, TABLE};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A look and a plan of the largest nodes fit in this.
const ROOM_TO_PLAN: usize = 4 << 20;
/// A parsed setting takes up to this many times its text.
const SETTING_GROWTH: usize = 64;

/// Names a GPU across looks, between which its index changes if another left the bus.
pub type GpuName = (Option<PciAddress>, Option<u32>);

pub fn gpu_name(gpu: &Gpu) -> GpuName {
    (gpu.location.address, gpu.runtime_index)
}

pub struct Planner {
    pub daemon: Arc<Daemon>,
    pub view: View,
    /// This process is a task of Slurm's, whose environment is elsewhere.
    pub in_task: bool,
    pub peers: Peers,
    /// The daemon's other jobs use these.
    pub busy_gpus: BTreeSet<GpuName>,
    /// Once this is set, no more is read and no further app gets a card.
    pub failure: Option<String>,
    /// For the user, once for the job.
    pub complaints: Vec<String>,
}

/// Why an app's settings are not known. One of them may be `observe`, so nothing at all is changed.
#[derive(Debug, thiserror::Error)]
enum NoSettings {
    #[error(transparent)]
    SiteFile(#[from] ReadError),
    #[error(transparent)]
    Unusable(#[from] SettingError),
}

impl Planner {
    /// Returns what bears on a plan in `environment`, if there is the memory to plan for it.
    pub fn vars(&mut self, environment: &[&[u8]]) -> Option<Vars> {
        let room =
            |entry: &&[u8]| match entry.starts_with(b"NEARNIC_") || entry.starts_with(b"MPI_IB_") {
                true => SETTING_GROWTH * entry.len(),
                false => 4 * entry.len(),
            };
        if ensure_room(ROOM_TO_PLAN + environment.iter().map(room).sum::<usize>()).is_err() {
            self.decline("there is not enough memory");
            return None;
        }
        Some(Vars::from_entries(environment))
    }

    /// Returns `None` if the app is to be left wholly untouched.
    pub fn plan(&mut self, vars: &Vars) -> Option<Plan> {
        let mut settings = self
            .settings(vars)
            .inspect_err(|error| self.decline(error))
            .ok()?;
        let seen = self.see(&mut settings, vars);
        let mut request = self.request(&seen, vars);
        if !settings.is_off() {
            self.complain_of_ignored_paths(vars, &seen.snapshot);
            self.fit_to_launcher(&mut settings, &mut request, vars);
        }
        let plan = Plan::new(seen.snapshot, settings, request);
        if !plan.settings.observe || plan.settings.report {
            self.complaints.extend(plan.complaints.iter().cloned());
        }
        Some(plan)
    }

    pub fn complain(&mut self, message: impl std::fmt::Display) {
        self.complaints.push(format!("{}: {message}", hostname()));
    }

    fn decline(&mut self, why: impl std::fmt::Display) {
        self.complain(format_args!("{why}; no card is chosen for this job"));
    }

    fn settings(&mut self, vars: &Vars) -> Result<Settings, NoSettings> {
        let mut layers = self.daemon.layers.clone();
        layers.job = Layer::from_vars(vars, !is_root());
        let settings = layers.resolve()?;
        if self.daemon.has_read_site_file || settings.is_off() {
            return Ok(settings);
        }
        layers.site = self.view.site_file()?;
        Ok(layers.resolve()?)
    }

    /// Switches `settings` off if the node cannot be known. Such a plan still takes back an outer launch's variables.
    fn see(&mut self, settings: &mut Settings, vars: &Vars) -> Seen {
        if self.failure.is_none()
            && !settings.is_off()
            && !settings.compat_nvd
            && self.peers.count() > 0
        {
            match self.view.see(settings, vars) {
                Ok(seen) => return seen,
                Err(error) => self.failure = Some(error.to_string()),
            }
        }
        if let Some(failure) = self.failure.clone().filter(|_| !settings.is_off()) {
            self.decline(failure);
            (settings.policy, settings.report) = (Policy::Off, false);
        }
        let mut snapshot = Snapshot::default();
        if settings.compat_nvd {
            snapshot.node = self.daemon.hardware.node().clone();
        }
        snapshot.host = hostname();
        Seen {
            snapshot: Arc::new(snapshot),
            binding: None,
        }
    }

    fn request(&self, seen: &Seen, vars: &Vars) -> Request {
        let (peers, node) = (&self.peers, &seen.snapshot.node);
        if self.in_task {
            let rank = Rank {
                cpus: seen.binding.clone(),
                ..Rank::default()
            };
            let ranks = Ranks::Own {
                rank,
                count: Some(peers.count()),
            };
            return Request {
                ranks,
                ..Request::default()
            };
        }
        let ranks = peers.by_local_rank();
        let is_busy = |&gpu: &usize| self.busy_gpus.contains(&gpu_name(&node.gpus[gpu]));
        Request {
            environment: match peers.has_one_app {
                true => Environment::Shared(vars.clone()),
                false => Environment::Own(vars.clone()),
            },
            // Ranks that the launcher does not bind inherit its own mask, as under taskset.
            job_cpus: (seen.binding.clone())
                .filter(|_| ranks.iter().all(|rank| rank.cpus.is_none())),
            // A job that itself asks for `assign` says `--bind-to none` only to make room for it.
            binding_is_chosen: peers.binding_is_chosen(node)
                || (peers.is_unbound_by_choice() && vars.get("NEARNIC_ASSIGN").is_none()),
            other_numbering: peers.other_numbering(),
            busy_gpus: (0..node.gpus.len()).filter(is_busy).collect(),
            ranks: Ranks::All(ranks),
            ..Request::default()
        }
    }

    /// Returns what tells the agent, if there is one, that it need not plan for job `name`, and whether it may rebind
    /// if its own flags make it plan.
    pub fn note_for_agent(&self, name: &str, vars: &Vars) -> Option<String> {
        let is_chosen = || self.peers.binding_is_chosen(self.daemon.hardware.node());
        (self.has_agent(vars))
            .then(|| format!("{name}{}", if is_chosen() { "" } else { ";default" }))
    }

    /// Tells whether `nearnic exec` will start the ranks that have this environment.
    fn has_agent(&self, vars: &Vars) -> bool {
        let runs_exec = || {
            vars.get("OMPI_COMMAND") == Some("nearnic")
                && (vars.get("OMPI_ARGV")).is_some_and(|words| words.starts_with("exec "))
        };
        !self.in_task && (self.peers.has_agent || runs_exec())
    }

    /// Without the agent nothing can bind a rank, so the launcher's binding stays and the GPUs follow it.
    fn fit_to_launcher(&mut self, settings: &mut Settings, request: &mut Request, vars: &Vars) {
        let assign = &mut settings.assign;
        if !assign.any() || settings.observe || self.has_agent(vars) {
            return;
        }
        let would_rebind = assign.cores && !request.binding_is_chosen;
        let unbound = match (would_rebind, assign.memory) {
            (true, true) => "cores and memory were",
            (true, false) => "cores were",
            (false, true) => "memory was",
            (false, false) => "",
        };
        match self.peers.count() {
            // A lone rank may be a launcher, and would not have been bound.
            ..=1 => {}
            _ if self.in_task => self.complain("under srun, assign needs the SPANK plugin or `nearnic exec`"),
            _ if unbound.is_empty() => {}
            _ => self.complain(format_args!(
                "{unbound} not bound, since nearnic is not the launcher's exec agent; `nearnic doctor` prints the line to add"
            )),
        }
        assign.threads &= !would_rebind;
        (assign.memory, request.binding_is_chosen) = (false, true);
    }

    fn complain_of_ignored_paths(&mut self, vars: &Vars, snapshot: &Snapshot) {
        let is_foreign = |name: &&str| {
            let path = vars.get(name).filter(|path| !path.is_empty());
            path.is_some() && path != self.daemon.vars.get(name) && is_root()
        };
        let paths = TABLE.iter().filter(|setting| setting.kind == Kind::Path);
        let mut ignored: Vec<_> = paths
            .map(|setting| setting.variable)
            .filter(is_foreign)
            .collect();
        ignored.extend(snapshot.ignored_paths.iter().map(String::as_str));
        for name in ignored {
            self.complain(format_args!(
                "{name} is ignored, since a process running as root takes no path from a job"
            ));
        }
    }
}
