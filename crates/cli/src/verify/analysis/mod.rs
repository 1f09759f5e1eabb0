//! Whether running ranks have what they should.
//!
//! Each rank is planned again as it now is, and its real cores, memory, threads, GPUs and device lists
//! are held against that plan. Another choice among equally near cards is no fault. What nearnic itself
//! chose for the rank is taken from its records, since the evidence for that choice may be gone.
//! [`across_ranks`] then finds what only all reports together show.

mod addresses;
mod binding;
mod cards;
mod gpus;
mod job;
mod together;

pub use addresses::{Listening, listening};
pub use job::{across_ranks, rank_list};
pub use together::{Start, judge_together};

use crate::finding::{Check, Finding, Severity, messages};
use crate::variables;
use nearnic_core::inventory::Record;
use nearnic_core::node::CpuSet;
use nearnic_core::plan::{MemoryPolicy, NoCards, Plan, plan};
use nearnic_core::rails::Refusal;
use nearnic_core::request::launcher::GPU_LISTS;
use nearnic_core::request::{Environment, Request};
use nearnic_core::settings::{Policy, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_core::wrote;
use serde::{Deserialize, Serialize};

/// One rank's account of itself, as it travels to the rank that prints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankReport {
    /// Counted over all nodes.
    pub rank: usize,
    pub host: String,
    /// Its CPU mask.
    pub cores: String,
    /// The PCI addresses of its visible GPUs.
    pub gpus: Vec<String>,
    /// The fabric's main library will use these ports.
    pub ports: Vec<String>,
    /// nearnic would give it these.
    pub expected_ports: Vec<String>,
    pub findings: Vec<Finding>,
    /// NCCL will use these ports, where it was told.
    pub nccl_ports: Option<Vec<String>>,
    /// Its memory policy, such as `prefer 0`, unless it has the default.
    #[serde(default)]
    pub memory: Option<String>,
    /// Its `OMP_NUM_THREADS`.
    #[serde(default)]
    pub threads: Option<usize>,
    /// Where rails do not reach each other, its ports are on these subnets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subnets: Vec<String>,
    /// One rank on each node describes the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Record>,
}

/// What a rank has, and what the launcher or the user says that it should.
pub struct Facts<'a> {
    pub vars: &'a Vars,
    /// In no cgroup of Slurm's.
    pub unconfined: bool,
    /// Its CPU mask.
    pub cpus: Option<CpuSet>,
    pub expected_cpus: Option<CpuSet>,
    /// The environment with the GPU list that it should have.
    pub expected_gpus: Option<Vars>,
}

/// A running rank.
pub struct Running<'a> {
    /// Counted over all nodes.
    pub rank: usize,
    pub local_rank: usize,
    /// Its launcher says that it bound it to these CPUs.
    pub launcher_cpus: Option<CpuSet>,
    /// `None` for the default policy.
    pub memory: Option<MemoryPolicy>,
    pub facts: Facts<'a>,
}

impl RankReport {
    /// Judges a rank of the job that `request` describes.
    pub fn judge(
        snapshot: &Snapshot,
        settings: &Settings,
        request: Request,
        running: &Running,
    ) -> Self {
        let facts = &running.facts;
        let plan = plan_as_it_is(snapshot, settings, request, facts.vars);
        let mut report = Self {
            rank: running.rank,
            host: snapshot.host.clone(),
            ..Self::default()
        };
        let Some(share) = plan.rank(running.local_rank) else {
            report.add_problem("job", "the launcher does not count this rank");
            return report;
        };
        report.check_binding(&plan, &share, running);
        match &plan.no_cards {
            None => {
                for complaint in &plan.complaints {
                    report.add_note("cards", complaint);
                }
            }
            Some(NoCards::Refused(why)) if *why != Refusal::NoFabric => {
                report.add_problem("cards", why.to_string())
            }
            Some(why) => report.add_note("cards", format!("cards not checked: {why}")),
        }
        let is_far_from_gpu = report.check_gpus(&plan, &share, facts);
        if plan.no_cards.is_none() {
            report.check_lists(&plan, &share, facts.vars);
        }
        report.check_later_changes(&plan, &share, facts.vars, is_far_from_gpu);
        report.check_surroundings(&plan, facts.vars);
        if running.local_rank == 0 {
            report.node = Some(Record::new(&plan.snapshot, &plan.rails));
        }
        report
    }

    /// What `doctor` would say, if it ran with the job's variables and limits.
    fn check_surroundings(&mut self, plan: &Plan, vars: &Vars) {
        let (snapshot, rails) = (&plan.snapshot, &plan.rails);
        self.findings
            .extend(variables::off_the_fabric(snapshot, rails, vars));
        self.findings
            .extend(variables::other_harms(snapshot, rails, vars));
        let locked_memory = variables::locked_memory(snapshot);
        if !rails.live.is_empty() && locked_memory.severity != Severity::Ok {
            self.findings.push(locked_memory);
        }
    }

    pub fn add_problem(&mut self, check: Check, message: impl Into<String>) {
        self.findings
            .push(Finding::without_fix(Severity::Problem, check, message));
    }

    fn add_note(&mut self, check: Check, message: impl Into<String>) {
        self.findings
            .push(Finding::without_fix(Severity::Note, check, message));
    }

    pub fn problems(&self) -> Vec<&str> {
        messages(&self.findings, Severity::Problem)
    }

    pub fn notes(&self) -> Vec<&str> {
        messages(&self.findings, Severity::Note)
    }
}

/// A launch inside this rank would take back what nearnic wrote. This plan keeps it.
pub fn plan_as_it_is(
    snapshot: &Snapshot,
    settings: &Settings,
    mut request: Request,
    vars: &Vars,
) -> Plan {
    let (mut settings, mut now) = (settings.clone(), vars.clone());
    now.replace(wrote::WROTE, None);
    let mut written = wrote::unchanged(vars).chain(wrote::changed(vars));
    let was_given_gpus = written.any(|name| GPU_LISTS.contains(&name));
    settings.assign.gpus &= !was_given_gpus;
    // Where nearnic only observes, it binds nothing, so the rank is judged by what others gave it.
    if settings.observe {
        settings.assign = Default::default();
    }
    // That policy picks one GPU of a list, but all of this list were handed to the rank.
    if was_given_gpus && settings.policy == Policy::Gpu {
        settings.policy = Policy::Auto;
    }
    request.environment = match request.environment {
        Environment::Shared(_) if !was_given_gpus => Environment::Shared(now),
        _ => Environment::Own(now),
    };
    plan(snapshot, &settings, &request)
}
