//! The plans of a job whose ranks a daemon forks one by one, each with an environment of its own.

use super::Plan;
use super::assign::{Part, Slot};
use crate::request::launcher::GPU_LISTS;
use crate::request::{Environment, Job, Ranks, Request};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::vars::Vars;
use std::collections::BTreeMap;
use std::sync::Arc;

/// More than a node has GPU lists, and few enough that no job can swell its daemon.
const MAX_PLANS: usize = 64;
/// Parsed settings can take megabytes, and a launcher forks the apps that differ in them one after another.
const MAX_PLANS_OF_OTHER_SETTINGS: usize = 3;

pub struct Plans {
    ranks: Arc<Ranks>,
    other_numbering: Arc<Vec<usize>>,
    /// By local rank, where the job has several apps and the launcher says whose each rank is.
    app_numbers: Vec<u32>,
    launchers_vars: Vars,
    /// By local rank, what the apps so far were given.
    given: BTreeMap<usize, Slot>,
    /// Each with the number of its app.
    plans: Vec<(Option<u32>, Plan)>,
    /// The place of the one that was returned last.
    last: usize,
}

impl Plans {
    pub fn new(
        ranks: Ranks,
        other_numbering: Vec<usize>,
        app_numbers: Vec<u32>,
        launchers_vars: Vars,
    ) -> Self {
        Self {
            ranks: Arc::new(ranks),
            other_numbering: Arc::new(other_numbering),
            app_numbers,
            launchers_vars,
            given: BTreeMap::new(),
            plans: Vec::new(),
            last: 0,
        }
    }

    /// Returns the plan for a rank. It is made only if no earlier rank's job was equal. The ranks of
    /// `request` and their numbering are not read.
    pub fn get(
        &mut self,
        local_rank: usize,
        snapshot: Arc<Snapshot>,
        settings: Settings,
        request: Request,
    ) -> &Plan {
        // Only `assign` divides anything between apps.
        let app = if settings.assign.any() {
            self.app_numbers.get(local_rank).copied()
        } else {
            None
        };
        let (ranks, numbering) = (self.ranks.clone(), self.other_numbering.clone());
        let job = Job::of_ranks(ranks, numbering, &snapshot, &settings, &request);
        let is_equal = |(its_app, plan): &(_, Plan)| {
            (*its_app == app && plan.job == job && plan.settings == settings)
                && (Arc::ptr_eq(&plan.snapshot, &snapshot) || plan.snapshot == snapshot)
        };
        if let Some(found) = self.plans.iter().position(is_equal) {
            self.last = found;
            return &self.plans[found].1;
        }
        let part = app.map(|app| self.part(app, &request.environment));
        let plan = Plan::for_job(snapshot, settings, job, part.as_ref());
        for &rank in part.iter().flat_map(|part| &part.ranks) {
            let slot = plan.slot(rank).cloned().unwrap_or_default();
            self.given.insert(rank, slot);
        }
        let is_of_others = |(_, kept): &(_, Plan)| kept.settings != plan.settings;
        if self.plans.iter().filter(|kept| is_of_others(kept)).count() > MAX_PLANS_OF_OTHER_SETTINGS
        {
            self.plans.retain(|kept| !is_of_others(kept));
        }
        // Ranks take their environments in turn, so the oldest plan is the next one needed.
        self.plans.truncate(MAX_PLANS - 1);
        self.plans.push((app, plan));
        self.last = self.plans.len() - 1;
        &self.plans[self.last].1
    }

    /// Returns the last plan again, for a rank with the same environment, unless it was made for another app.
    pub fn last_for(&self, local_rank: usize) -> Option<&Plan> {
        let (app, plan) = self.plans.get(self.last)?;
        let is_same_app = app.is_none() || app.as_ref() == self.app_numbers.get(local_rank);
        is_same_app.then_some(plan)
    }

    fn part(&self, app: u32, environment: &Environment) -> Part {
        let ranks = 0..self.app_numbers.len();
        let (ranks, others) = ranks.partition(|&rank| self.app_numbers[rank] == app);
        let mut earlier = self.given.clone();
        earlier.retain(|&rank, _| self.app_numbers[rank] != app);
        let mut later: Vec<_> = others;
        later.retain(|rank| !earlier.contains_key(rank));
        let differs = |vars: &Vars| {
            (GPU_LISTS.iter()).any(|name| vars.get(name) != self.launchers_vars.get(name))
        };
        Part {
            ranks,
            earlier,
            later,
            has_own_list: matches!(environment, Environment::Own(vars) if differs(vars)),
        }
    }
}
