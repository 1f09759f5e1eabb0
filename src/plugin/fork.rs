//! The forks of one job's ranks.
//!
//! A fork merges the forwarded variables into the rank's environment, finds or makes the plan for that environment,
//! renders the rank's changes and publishes all of it at once. It runs under the job's own lock, and not the
//! component's, so a slow read holds up only the ranks that need its answer.
#![forbid(unsafe_code)]

use super::environ::{Edit, Environ};
use super::planner::{GpuName, Planner, gpu_name};
use super::recent::Recent;
use crate::pmix::sys::pmix_rank_t;
use nearnic_core::forward::{Forwarded, carrier};
use nearnic_core::plan::Plan;
use nearnic_core::probe::process;
use nearnic_core::render::{Changes, observation, render, render_share, summary};
use nearnic_core::vars::Vars;
use nearnic_core::wrote::PLACED;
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
    apps: Recent<App>,
    said: Vec<String>,
    is_logged: bool,
}

/// The ranks that have one environment, as far as it bears on a plan.
struct App {
    vars: Vars,
    /// `None` leaves them wholly untouched.
    plan: Option<Box<Plan>>,
    /// The agent takes this out of the environment again.
    note_for_agent: Option<String>,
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
        let (forwarded, mut merged) = (self.forwarded.clone(), before.clone());
        if forwarded.merge(&mut merged).is_err() {
            self.planner
                .complain("there is not enough memory for the forwarded variables");
        }

        let app = self.app(&merged);
        let plan = app.as_ref().and_then(|app| app.plan.as_deref());
        let mut changes = Changes::default();
        if let Some((plan, local_rank)) = plan.zip(local_rank) {
            changes = render(plan, local_rank);
            changes.defer_binding();
            self.note(plan, rank, local_rank, &mut forked);
        }
        if let Some(note) = app.as_ref().and_then(|app| app.note_for_agent.clone()) {
            changes.put(PLACED, note);
        }
        let forwards = plan.is_some_and(|plan| !plan.settings.observe);
        let set: Vec<_> = changes
            .set
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .collect();
        let unset = changes.unset.iter().map(|name| &**name);
        let unset: Vec<_> = unset
            .chain(is_carried.then_some(carrier::VARIABLE))
            .collect();
        match Edit::new(
            &before,
            if forwards { &merged } else { &before },
            &set,
            &unset,
        ) {
            Some(edit) => forked.changed = environ.publish(edit),
            None => self
                .planner
                .complain("there is not enough memory to change a rank's environment"),
        }

        if let Some(app) = app {
            self.apps.push(app);
        }
        forked.messages = self.unsaid(rank, changes.notes);
        forked.messages.extend(changes.report);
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

    fn app(&mut self, environment: &[&[u8]]) -> Option<App> {
        self.apps
            .take(|app| app.vars.is_of(environment))
            .or_else(|| {
                let vars = self.planner.vars(environment)?;
                Some(App {
                    plan: self.planner.plan(&vars).map(Box::new),
                    note_for_agent: self.planner.note_for_agent(&self.name, &vars),
                    vars,
                })
            })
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
    fn unsaid(&mut self, rank: pmix_rank_t, notes: Vec<String>) -> Vec<String> {
        let mut messages = std::mem::take(&mut self.planner.complaints);
        if !self.speaks_for_job(rank) {
            messages.clear();
        }
        messages.extend(notes);
        messages.retain(|message| {
            let is_new = self.said.len() < MAX_MESSAGES && !self.said.contains(message);
            self.said.extend(is_new.then(|| message.clone()));
            is_new
        });
        messages
    }
}
