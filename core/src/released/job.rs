//! `job`, which is now `plan` and `render`.

use super::env::Edit;
use super::machine::{Machine, Vantage};
use super::place::{Placement, Plan, as_released};
use crate::plan::plan;
use crate::probe::process::{hostname, in_slurm_cgroup};
use crate::render::{Changes, render, summary};
use crate::request::{Environment, Ranks, Request};
use crate::text::joined;
use crate::vars::Vars;
use std::collections::HashSet;
use std::sync::Arc;

const MAX_MESSAGES: usize = 8;

pub struct Job {
    machine: Arc<Machine>,
    ranks: Ranks,
    vantage: Vantage,
    /// The last rank's environment and its plan.
    last: Option<(Vars, Planned)>,
    said: HashSet<String>,
}

struct Planned {
    plan: Option<Plan>,
    why_not: Option<String>,
    untouched: bool,
}

pub struct Launch<'a> {
    pub edit: Arc<Edit>,
    pub placement: Result<(&'a Plan, Placement), &'a str>,
    pub untouched: bool,
    pub complaints: Vec<String>,
    pub notes: Vec<String>,
}

impl Job {
    pub fn new(machine: Arc<Machine>, ranks: Ranks, vantage: Vantage) -> Self {
        Self {
            machine,
            ranks,
            vantage,
            last: None,
            said: HashSet::new(),
        }
    }

    pub fn launch(
        &mut self,
        local_rank: usize,
        environment: &[impl AsRef<[u8]>],
    ) -> Option<Launch<'_>> {
        self.ranks.get(local_rank)?;
        if !self.last.as_ref().is_some_and(|it| it.0.is_of(environment)) {
            let vars = Vars::from_entries(environment);
            self.last = Some((vars.clone(), self.plan(vars)));
        }
        let (_, planned) = self.last.as_ref()?;
        let why_not = planned.why_not.as_deref();
        let (complaints, changes, placement) = match &planned.plan {
            Some(plan) => (
                plan.today.complaints.clone(),
                render(&plan.today, local_rank),
                why_not.map_or(Ok((plan, plan.today.rank(local_rank)?.into())), Err),
            ),
            None => {
                let complaint = format!(
                    "{}: {}; no card is chosen for this job",
                    hostname(),
                    why_not?
                );
                (vec![complaint], Changes::default(), Err(why_not?))
            }
        };
        let mut unsaid = |mut messages: Vec<String>| {
            messages.retain(|it| self.said.len() < MAX_MESSAGES && self.said.insert(it.clone()));
            messages
        };
        let (mut complaints, mut notes) = (unsaid(complaints), unsaid(changes.notes.clone()));
        // Its command takes any complaint for a refusal.
        if placement.is_ok() {
            notes.append(&mut complaints);
        }
        notes.extend(changes.report.clone());
        Some(Launch {
            edit: Arc::new(Edit::from(&changes)),
            placement,
            untouched: planned.untouched,
            complaints,
            notes,
        })
    }

    fn plan(&self, vars: Vars) -> Planned {
        let failed = |why: String, untouched| Planned {
            plan: None,
            why_not: Some(why),
            untouched,
        };
        let settings = match self.machine.given_for(&vars).parse() {
            Ok(settings) => as_released(settings),
            Err(error) => return failed(error.to_string(), true),
        };
        let snapshot = match self.machine.snapshot(&settings, &vars, self.vantage) {
            Ok(snapshot) => snapshot,
            Err(error) => return failed(error.to_string(), false),
        };
        let request = Request {
            ranks: self.ranks.clone(),
            environment: match self.vantage {
                Vantage::HiddenTask => Environment::Hidden,
                _ if settings.assign.gpus => Environment::Shared(vars),
                _ => Environment::Own(vars),
            },
            unconfined: self.vantage == Vantage::Task && !in_slurm_cgroup(),
            ..Request::default()
        };
        let today = plan(&snapshot, &settings, &request);
        Planned {
            why_not: today.no_cards.as_ref().map(ToString::to_string),
            plan: Some(today.into()),
            untouched: false,
        }
    }
}

impl Launch<'_> {
    pub fn messages(&self, with_complaints: bool) -> impl Iterator<Item = &str> {
        let complaints = self.complaints.iter().filter(move |_| with_complaints);
        complaints.chain(&self.notes).map(String::as_str)
    }

    pub fn summary(&self) -> String {
        let set = self.edit.set.iter().map(|it| format!("{}={}", it.0, it.1));
        let choice = match &self.placement {
            Ok((plan, placement)) => summary(&plan.today, &placement.share(), &Changes::default()),
            Err(why) if self.edit.set.is_empty() => format!("nothing written ({why})"),
            Err(why) => format!("{} ({why})", joined(set, " ")),
        };
        choice + &self.left_alone()
    }

    pub fn left_alone(&self) -> String {
        let left = self.edit.left.iter().map(|it| (it.0.into(), it.1.clone()));
        let changes = Changes {
            left: left.collect(),
            ..Changes::default()
        };
        changes.left_alone()
    }
}
