//! The forks of one job's ranks.
//!
//! A fork merges the forwarded variables into the rank's environment, finds or makes the plan for that environment,
//! and publishes that with the rank's changes, all at once. It runs under the job's own lock, and not the
//! component's, so a slow read holds up only the ranks that need its answer.
#![forbid(unsafe_code)]

use super::app::App;
use super::environ::{Edit, Environ};
use super::planner::{GpuName, Planner, gpu_name};
use super::recent::Recent;
use crate::pmix::sys::pmix_rank_t;
use nearnic_core::forward::{Forwarded, carrier};
use nearnic_core::plan::Plan;
use nearnic_core::probe::process;
use nearnic_core::render::{observation, render_share, summary};
use std::borrow::Cow;
use std::sync::Arc;

/// Enough to show what is wrong, and no flood from a job of many ranks.
const MAX_MESSAGES: usize = 8;

pub struct Launch {
    /// The job's namespace.
    name: String,
    planner: Planner,
    forwarded: Arc<Forwarded>,
    /// Whether the ranks' environments hold prun's carrier, once a fork has shown it.
    is_carried: Option<bool>,
    apps: Recent<Box<App>>,
    said: Vec<String>,
    is_logged: bool,
}

/// What is left to do after a fork, with no lock held.
#[derive(Default)]
pub struct Forked {
    pub changed: bool,
    /// For the user.
    pub messages: Vec<String>,
    /// For the system log.
    pub observation: Option<String>,
    /// The rank was given these, or is taken to use them.
    pub gpus: Vec<GpuName>,
}

impl Launch {
    pub fn new(name: String, planner: Planner, forwarded: Arc<Forwarded>) -> Self {
        Self {
            name,
            planner,
            forwarded,
            is_carried: None,
            apps: Recent::default(),
            said: Vec::new(),
            is_logged: false,
        }
    }

    pub fn fork(&mut self, rank: pmix_rank_t, environ: &mut Environ) -> Forked {
        let mut forked = Forked::default();
        let local_rank = self.planner.peers.local_rank(rank);
        let before = environ.entries();
        let is_carried = self.unpack_carrier(&before);
        let (forwarded, mut merged) = (self.forwarded.clone(), Cow::from(&before));
        if !forwarded.is_empty() && forwarded.merge(merged.to_mut()).is_err() {
            self.planner
                .complain("there is not enough memory for the forwarded variables");
        }

        let app = self.app(&merged);
        let plan = app.as_ref().and_then(|app| app.plan.as_ref());
        let changes = app.as_ref().map(|app| app.changes(local_rank));
        let changes = changes.unwrap_or_default();
        if let Some((plan, local_rank)) = plan.zip(local_rank) {
            self.note(plan, rank, local_rank, &mut forked);
        }
        let forwards = plan.is_some_and(|plan| !plan.settings.observe);
        let merged = if forwards { &merged[..] } else { &before };
        let also_unset = is_carried.then_some(carrier::VARIABLE);
        match Edit::new(&before, merged, &changes, also_unset) {
            Some(edit) => forked.changed = environ.publish(edit),
            None => self
                .planner
                .complain("there is not enough memory to change a rank's environment"),
        }

        forked.messages = self.unsaid(rank, &changes.notes);
        forked.messages.extend(changes.report.clone());
        if let Some(app) = app {
            self.apps.push(app);
        }
        forked
    }

    /// Takes the forwarded variables from the first rank's carrier, and tells whether there was one.
    fn unpack_carrier(&mut self, environment: &[&[u8]]) -> bool {
        *self.is_carried.get_or_insert_with(|| {
            let Some(entries) = carrier::unpack(environment) else {
                return false;
            };
            match entries.and_then(|entries| Ok(Forwarded::keep(entries, &process::environment())?))
            {
                Ok(forwarded) => self.forwarded = Arc::new(forwarded),
                Err(cause) => self
                    .planner
                    .complain(format_args!("{} is unusable: {cause}", carrier::VARIABLE)),
            }
            true
        })
    }

    fn app(&mut self, environment: &[&[u8]]) -> Option<Box<App>> {
        if let Some(app) = self.apps.take(|app| app.vars.is_of(environment)) {
            return Some(app);
        }
        let planner = &mut self.planner;
        let vars = planner.vars(environment)?;
        let (plan, note) = (
            planner.plan(&vars),
            planner.note_for_agent(&self.name, &vars),
        );
        let mut app = Box::new(App::new(vars, plan, note));
        // Once two ranks have differed, more are likely to.
        if planner.peers.has_one_app && !planner.in_task && self.apps.is_empty() {
            app.render_ahead();
        }
        Some(app)
    }

    /// Gathers what the logs and later jobs need to know of a rank.
    fn note(&mut self, plan: &Plan, rank: pmix_rank_t, local_rank: usize, forked: &mut Forked) {
        let settings = &plan.settings;
        if settings.observe && !settings.is_off() && !self.is_logged && self.speaks_for_job(rank) {
            self.is_logged = true;
            forked.observation = Some(observation(plan, &self.name));
        }
        let is_wanted = settings.assign.gpus || log::log_enabled!(log::Level::Debug);
        if let Some(share) = is_wanted.then(|| plan.rank(local_rank)).flatten() {
            let given = share.gpus.iter().map(|&gpu| &plan.node().gpus[gpu]);
            forked.gpus = given.map(gpu_name).collect();
            log::debug!(
                "rank {rank}: {}",
                summary(plan, &share, &render_share(plan, local_rank, &share))
            );
        }
    }

    /// Slurm's tasks cannot tell each other what has been said, so only the first says what holds for all.
    fn speaks_for_job(&self, rank: pmix_rank_t) -> bool {
        let peers = &self.planner.peers;
        !self.planner.in_task
            || peers
                .local_rank(rank)
                .is_none_or(|local_rank| local_rank == 0)
    }

    /// Returns the job's complaints and this rank's `notes`, without those that the user has had.
    fn unsaid(&mut self, rank: pmix_rank_t, notes: &[String]) -> Vec<String> {
        let mut messages = std::mem::take(&mut self.planner.complaints);
        if !self.speaks_for_job(rank) {
            messages.clear();
        }
        messages.extend_from_slice(notes);
        messages.retain(|message| {
            let is_new = self.said.len() < MAX_MESSAGES && !self.said.contains(message);
            self.said.extend(is_new.then(|| message.clone()));
            is_new
        });
        messages
    }
}
