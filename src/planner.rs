//! From what a daemon can gather of one rank to its [`Plan`].
//!
//! The rank's settings are laid over the daemon's, the node is read through the job's [`Snapshots`], and what the launcher
//! said becomes a [`Request`]. Where a step fails, the user is told once and the job runs without a card.
#![forbid(unsafe_code)]

use super::alike::ReadEnvironment;
use super::daemon::{Daemon, Work};
use super::peers::Peers;
use super::reader::ReadError;
use super::snapshots::{AppNode, Snapshots};
use nearnic_core::forward::ensure_room;
use nearnic_core::interfaces;
use nearnic_core::node::CpuSet;
use nearnic_core::plan::{Plan, Plans};
use nearnic_core::request::launcher::starts_with_nearnic;
use nearnic_core::request::{Choice, Environment, Rank, Ranks, Request};
use nearnic_core::settings::{Kind, Layer, Layers, Policy, SettingError, Settings, TABLE};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_core::wrote;
use nearnic_os::probe::process::{hostname, is_root};
use std::sync::Arc;

/// A look and a plan of the largest nodes fit in this.
const ROOM_TO_PLAN: usize = 4 << 20;
/// A variable takes this beside its text, in all the copies of an environment.
const ENTRY_BYTES: usize = 512;
/// A parsed setting takes up to this many times its text.
const SETTING_GROWTH: usize = 64;

pub struct Planner {
    /// The job's namespace.
    pub name: String,
    daemon: Arc<Daemon>,
    snapshots: Snapshots,
    /// This process is a task of Slurm's, whose environment is elsewhere.
    pub in_task: bool,
    pub peers: Peers,
    choice: Choice,
    /// All that the launcher bound the ranks to.
    bound_cpus: CpuSet,
    plans: Option<Plans>,
    last_environment: Option<ReadEnvironment>,
    /// The last plan was made for that environment.
    has_planned_it: bool,
    /// Once this is set, no more is read and no further app gets a card.
    failure: Option<String>,
    /// In this very process, so no other task can say so.
    pub failed_to_read: bool,
    /// For the user, once for the job.
    pub complaints: Vec<String>,
    /// Those of the last plan, folded.
    pub settings: Layer,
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
    pub fn new(
        name: String,
        daemon: Arc<Daemon>,
        snapshots: Snapshots,
        in_task: bool,
        peers: Peers,
        failure: Option<String>,
    ) -> Self {
        Self {
            choice: peers.choice(daemon.hardware.node(), &name),
            bound_cpus: CpuSet::union(peers.bindings()),
            name,
            daemon,
            snapshots,
            in_task,
            peers,
            plans: None,
            last_environment: None,
            has_planned_it: false,
            failure,
            failed_to_read: false,
            complaints: Vec::new(),
            settings: Layer::default(),
        }
    }

    /// Reads `environment`, if there is the memory to plan for it.
    pub fn vars(&mut self, environment: &[&[u8]]) -> Option<Vars> {
        let room = |entry: &&[u8]| {
            let is_setting = entry.starts_with(b"NEARNIC_") || entry.starts_with(b"MPI_IB_");
            if is_setting {
                SETTING_GROWTH * entry.len()
            } else {
                9 * entry.len() + ENTRY_BYTES
            }
        };
        if ensure_room(ROOM_TO_PLAN + environment.iter().map(room).sum::<usize>()).is_err() {
            self.decline("there is not enough memory");
            return None;
        }
        let last = self.last_environment.as_ref();
        if !last.is_some_and(|last| last.also_serves(environment)) {
            self.last_environment = Some(ReadEnvironment::new(environment));
            self.has_planned_it = false;
        }
        Some(self.last_environment.as_ref()?.vars.clone())
    }

    /// Returns `None` if the rank is to be left wholly untouched. `vars` are what [`Self::vars`] gave last.
    pub fn plan(&mut self, local_rank: usize, vars: &Vars) -> Option<&Plan> {
        if self.has_planned_it && self.plans.as_ref()?.last_for(local_rank).is_some() {
            return self.plans.as_ref()?.last_for(local_rank);
        }
        let (layers, mut settings) = self.resolve_settings(vars)?;
        self.settings = layers.folded();
        let app_node = self.read_node(&mut settings, vars);
        let mut request = self.request(&app_node, &layers, vars);
        if !settings.is_off() {
            self.complain_of_ignored_paths(vars);
            self.fit_to_launcher(&mut settings, &mut request, vars);
        }
        let visible_vars = self.visible(vars);
        let plans = self
            .plans
            .take()
            .unwrap_or_else(|| self.no_plans(&app_node));
        let plan = (self.plans.insert(plans)).get(local_rank, app_node.snapshot, settings, request);
        if !plan.settings.observe || plan.settings.report {
            self.complaints
                .extend(plan.complaints_at_launch(visible_vars));
        }
        self.has_planned_it = true;
        Some(plan)
    }

    /// Returns `vars` if they are the rank's whole environment. Under Slurm they are only what PMIx adds to it.
    pub fn visible<'a>(&self, vars: &'a Vars) -> Option<&'a Vars> {
        if self.in_task { None } else { Some(vars) }
    }

    /// Tells the user if the settings are not known.
    pub fn resolve_settings(&mut self, vars: &Vars) -> Option<(Layers, Settings)> {
        let settings = self.settings(vars);
        settings.inspect_err(|error| self.decline(error)).ok()
    }

    pub fn complain(&mut self, message: impl std::fmt::Display) {
        self.complaints.push(format!("{}: {message}", hostname()));
    }

    fn decline(&mut self, why: impl std::fmt::Display) {
        self.complain(format_args!("{why}; no card is chosen for this job"));
    }

    fn settings(&mut self, vars: &Vars) -> Result<(Layers, Settings), NoSettings> {
        let mut layers = self.daemon.layers.clone();
        layers.job = Layer::from_vars(vars, !is_root());
        let mut settings = layers.resolve()?;
        if !self.daemon.has_read_site_file && !settings.is_off() {
            let site = self.snapshots.site_file();
            self.failed_to_read |= site.is_err() && !self.daemon.site_file_hangs;
            layers.site = site?;
            settings = layers.resolve()?;
        }
        Ok((layers, settings))
    }

    /// Switches `settings` off if the node cannot be known. Such a plan still takes back an outer launch's variables.
    fn read_node(&mut self, settings: &mut Settings, vars: &Vars) -> AppNode {
        if self.daemon.work == Work::OnlyInterfaces && !self.needs_bare_node(settings) {
            settings.policy = Policy::Off;
        }
        if self.failure.is_none()
            && !settings.is_off()
            && !settings.compat_nvd
            && self.peers.count() > 0
        {
            match self.snapshots.for_app(settings, vars, &self.peers) {
                Ok(app_node) => return app_node,
                Err(error) => (self.failure, self.failed_to_read) = (Some(error.to_string()), true),
            }
        }
        if !settings.is_off() {
            if let Some(failure) = self.failure.clone() {
                self.decline(failure);
                (settings.policy, settings.report) = (Policy::Off, false);
            }
        }
        let mut snapshot = Snapshot::default();
        if settings.compat_nvd {
            snapshot.node = self.daemon.hardware.node().clone();
        }
        snapshot.host = hostname();
        AppNode {
            snapshot: Arc::new(snapshot),
            binding: None,
        }
    }

    /// Tells whether this job has any use for a node without cards.
    fn needs_bare_node(&self, settings: &Settings) -> bool {
        let asks_for_more = settings.report || settings.assign.any() || !settings.env.is_empty();
        asks_for_more || interfaces::are_wanted(settings, self.peers.spans_nodes())
    }

    fn no_plans(&self, app_node: &AppNode) -> Plans {
        let (peers, vars) = (&self.peers, self.daemon.vars.clone());
        if self.in_task {
            let rank = Rank {
                cpus: app_node.binding.clone(),
                ..Rank::default()
            };
            let count = Some(peers.count());
            return Plans::new(Ranks::Own { rank, count }, Vec::new(), Vec::new(), vars);
        }
        let ranks = Ranks::All(peers.by_local_rank());
        Plans::new(ranks, peers.other_numbering(), peers.app_numbers(), vars)
    }

    /// All but the ranks, which are the same at every fork.
    fn request(&self, app_node: &AppNode, layers: &Layers, vars: &Vars) -> Request {
        if self.in_task {
            return Request::default();
        }
        Request {
            environment: match self.peers.apps {
                1 => Environment::Shared(vars.clone()),
                _ => Environment::Own(vars.clone()),
            },
            // A launcher that keeps to its own mask was given no more, as under taskset or inside a rank.
            job_cpus: (app_node.binding.clone()).filter(|own| own.includes(&self.bound_cpus)),
            binding_is_chosen: self.choice.stays(layers),
            ..Request::default()
        }
    }

    /// Returns what tells the agent, if there is one, that it need not plan, and whether it may rebind if its own
    /// flags make it plan.
    pub fn note_for_agent(&self, vars: &Vars) -> Option<String> {
        (self.has_agent(vars)).then(|| wrote::placed(&self.name, self.choice != Choice::Bound))
    }

    /// Tells whether nearnic will start the ranks that have this environment.
    fn has_agent(&self, vars: &Vars) -> bool {
        let words = ["OMPI_COMMAND", "OMPI_ARGV"].map(|name| vars.get(name).unwrap_or("-"));
        !self.in_task && (self.peers.has_agent || starts_with_nearnic(&words.join(" ")))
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

    fn complain_of_ignored_paths(&mut self, vars: &Vars) {
        let is_foreign = |name: &&str| {
            let path = vars.get(name).filter(|path| !path.is_empty());
            path.is_some() && path != self.daemon.vars.get(name) && is_root()
        };
        let paths = TABLE.iter().filter(|setting| setting.kind == Kind::Path);
        let ignored: Vec<_> = paths
            .map(|setting| setting.variable)
            .filter(is_foreign)
            .collect();
        for name in ignored {
            self.complain(format_args!(
                "{name} is ignored, since a process running as root takes no path from a job"
            ));
        }
    }
}
