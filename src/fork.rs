//! The forks of one job's ranks.
//!
//! A fork merges the forwarded variables into the rank's environment, finds or makes the plan for that environment,
//! and publishes that with the rank's changes, all at once. It runs under the job's own lock, and not the
//! component's, so a slow read holds up only the ranks that need its answer.
#![forbid(unsafe_code)]

use super::environ::{Edit, Environ};
use super::planner::Planner;
use nearnic_core::forward::{Forwarded, carrier};
use nearnic_core::render::{
    Changes, LoggedJob, PackedNode, observation, render, render_share, summary,
};
use nearnic_core::wrote::{PLACED, SUBNETS};
use nearnic_os::probe::process;
use nearnic_pmix::sys::pmix_rank_t;
use std::borrow::Cow;
use std::sync::Arc;

/// Enough to show what is wrong, and no flood from a job of many ranks.
const MAX_MESSAGES: usize = 8;

pub struct Launch {
    planner: Planner,
    forwarded: Arc<Forwarded>,
    /// Whether the ranks' environments hold prun's carrier, once a fork has shown it.
    is_carried: Option<bool>,
    reported: Vec<String>,
    is_logged: bool,
    packed_node: PackedNode,
}

/// How much of a fork to do.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// What upstream's component does. The whole fork follows, and does that again.
    Upstreams,
    Whole,
}

/// What is left to do after a fork, with no lock held.
#[derive(Default)]
pub struct Forked {
    pub changed: bool,
    /// For the user.
    pub messages: Vec<String>,
    /// For the system log.
    pub observation: Option<String>,
}

impl Launch {
    pub fn new(planner: Planner, forwarded: Arc<Forwarded>) -> Self {
        Self {
            planner,
            forwarded,
            is_carried: None,
            reported: Vec::new(),
            is_logged: false,
            packed_node: PackedNode::default(),
        }
    }

    pub fn fork(&mut self, part: Part, rank: pmix_rank_t, environ: &mut Environ) -> Forked {
        let mut forked = Forked::default();
        let before = environ.entries();
        let is_carried = self.unpack_carrier(&before);
        let (forwarded, mut merged) = (self.forwarded.clone(), Cow::from(&before));
        if !forwarded.is_empty() && forwarded.merge(merged.to_mut()).is_err() {
            self.planner
                .complain("there is not enough memory for the forwarded variables");
        }

        let (changes, forwards) = self.changes(part, rank, &merged, &mut forked);
        let merged = if forwards { &merged[..] } else { &before };
        let also_unset = is_carried.then_some(carrier::VARIABLE);
        match Edit::new(&before, merged, &changes, also_unset) {
            Some(edit) => forked.changed = environ.publish(edit),
            None => self
                .planner
                .complain("there is not enough memory to change a rank's environment"),
        }

        if part == Part::Whole {
            forked.messages = self.new_messages(rank, &changes.notes);
            forked.messages.extend(changes.report.clone());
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

    /// Also tells whether the rank may have the forwarded variables.
    fn changes(
        &mut self,
        part: Part,
        rank: pmix_rank_t,
        environment: &[&[u8]],
        forked: &mut Forked,
    ) -> (Changes, bool) {
        let Some(vars) = self.planner.vars(environment) else {
            return Default::default();
        };
        if part == Part::Upstreams {
            match self.planner.resolve_settings(&vars) {
                Some((_, settings)) if settings.observe => return Default::default(),
                Some((_, settings)) if !settings.compat_nvd => return (Changes::default(), true),
                Some(_) => {}
                None => return Default::default(),
            }
        }
        let (local_rank, name) = (
            self.planner.peers.local_rank(rank),
            self.planner.name.clone(),
        );
        if local_rank.is_none() {
            log::info!(
                "rank {rank} gets no card: PMIx_server_register_nspace did not list it in PMIX_LOCAL_PEERS"
            );
        }
        let (in_task, may_log) = (self.planner.in_task, self.speaks_for_job(rank));
        let visible_vars = self.planner.visible(&vars);
        let program = self.planner.peers.program.clone();
        let plan = self.planner.plan(local_rank.unwrap_or(0), &vars);
        let forwards = plan.is_some_and(|plan| !plan.settings.observe);
        let mut changes = Changes::default();
        if let Some((plan, local_rank)) = plan.zip(local_rank) {
            // Under Slurm the log also answers what a job got.
            let logs = (plan.settings.observe || in_task) && !plan.settings.is_off();
            if logs && may_log && !std::mem::replace(&mut self.is_logged, true) {
                let job = LoggedJob {
                    name: &name,
                    uid: process::uid(),
                    program: vars.get("OMPI_COMMAND").or(program.as_deref()),
                    vars: visible_vars,
                };
                forked.observation = Some(observation(plan, &job));
            }
            let is_verbose = log::log_enabled!(log::Level::Debug);
            if let Some(share) = is_verbose.then(|| plan.rank(local_rank)).flatten() {
                let changes = render_share(plan, local_rank, &share);
                log::debug!("rank {rank}: {}", summary(plan, &share, &changes));
            }
            changes = render(plan, local_rank);
            changes.defer_binding();
        }
        let settings = self.planner.settings.clone();
        changes.hand_over(
            format!("{name}:{rank}"),
            settings,
            visible_vars,
            &mut self.packed_node,
        );
        // A launch inside the rank has other hosts.
        if vars.get(SUBNETS).is_some() {
            changes.unset.push(SUBNETS.into());
        }
        if let Some(note) = self.planner.note_for_agent(&vars) {
            changes.put(PLACED, note);
        }
        (changes, forwards)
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
    fn new_messages(&mut self, rank: pmix_rank_t, notes: &[String]) -> Vec<String> {
        let mut messages = std::mem::take(&mut self.planner.complaints);
        if !self.speaks_for_job(rank) && !self.planner.failed_to_read {
            messages.clear();
        }
        messages.extend_from_slice(notes);
        messages.retain(|message| {
            let is_new = self.reported.len() < MAX_MESSAGES && !self.reported.contains(message);
            if is_new {
                self.reported.push(message.clone());
            }
            is_new
        });
        messages
    }
}
