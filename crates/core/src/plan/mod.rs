//! What every rank of one job gets on one node, and why. docs/ranks.md has the rules.
//!
//! [`plan`] is a pure function of the node, the settings and the job. Each step returns a value: the
//! rails, the cards that were named, the GPUs and cores if `assign` asks, and the cards of each GPU
//! and binding. From those tables [`Plan::rank`] reads one rank's [`Share`].

mod assign;
mod by_cores;
mod cards;
mod complaints;
mod loads;
mod locate;
mod named;
mod ordered;
mod plans;
mod preference;
mod reason;
pub mod spread;

pub use assign::{MemoryPolicy, Threads};
pub use loads::card_loads;
pub use plans::Plans;
pub use reason::{Basis, GpuEvidence};

pub(crate) use reason::reason;

use crate::interfaces::Interfaces;
use crate::library::ucx;
use crate::node::{CpuSet, Node, PortId};
use crate::rails::{Rails, Refusal};
use crate::request::app::{App, distinct};
use crate::request::visible::VisibleGpu;
use crate::request::{Job, Ranks, Request};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use assign::{Division, Part, Slot};
use cards::Cards;
use named::Named;
use preference::Chooser;
use std::sync::Arc;

/// One job's plan on one node.
#[derive(Clone)]
pub struct Plan {
    pub snapshot: Arc<Snapshot>,
    pub settings: Settings,
    pub rails: Rails,
    pub no_cards: Option<NoCards>,
    pub interfaces: Interfaces,
    /// For the user, once for the job.
    pub complaints: Vec<String>,
    /// For a library that needs one list for the whole node.
    pub node_ports: Vec<PortId>,
    /// The launcher assigned cards, and no policy overrules it.
    pub follows_launcher: bool,
    job: Job,
    named: Named,
    division: Option<Division>,
    cards: Cards,
}

/// Why no rank gets a card.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoCards {
    #[error("policy is off")]
    Off,
    /// Only what the launcher assigned is written, in upstream's form.
    #[error("compat is nvd")]
    Nvd,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// What one rank gets.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    /// Its nearest live ports, sorted. There are none only if the plan has no cards.
    pub ports: Vec<PortId>,
    /// UCX gets these: its ports and the other rails that it may use, best first.
    pub wide_ports: Vec<PortId>,
    pub basis: Basis,
    /// It was given or placed by these GPUs, as indices into the node's.
    pub gpus: Vec<usize>,
    /// Its list of GPUs is narrowed to these, if there are any.
    pub handed_out: Vec<VisibleGpu>,
    /// It will run on these CPUs, if it is bound.
    pub cpus: Option<CpuSet>,
    /// Those CPUs are nearnic's choice, and yet to be applied.
    pub rebinds: bool,
    pub memory: Option<MemoryPolicy>,
    pub threads: Option<Threads>,
    /// For the user.
    pub warnings: Vec<String>,
}

/// Plans a job. Where there is no good answer, the plan says why and gives no card.
pub fn plan(snapshot: &Snapshot, settings: &Settings, request: &Request) -> Plan {
    Plan::new(
        Arc::new(snapshot.clone()),
        settings.clone(),
        request.clone(),
    )
}

impl Plan {
    /// Is [`plan`] without the copies.
    pub fn new(snapshot: Arc<Snapshot>, settings: Settings, request: Request) -> Self {
        let job = Job::interpret(&snapshot, &settings, &request);
        Self::for_job(snapshot, settings, job, None)
    }

    /// `part` is given for one app of an MPMD job.
    pub(crate) fn for_job(
        snapshot: Arc<Snapshot>,
        settings: Settings,
        job: Job,
        part: Option<&Part>,
    ) -> Self {
        let rails = Rails::find(&snapshot, &settings);
        let (named, no_cards) = match Named::resolve(&snapshot.node, &rails, &settings, &job.ranks)
        {
            Ok(named) => (named, None),
            Err(why) => (Named::default(), Some(why)),
        };
        let is_active = !matches!(no_cards, Some(NoCards::Off | NoCards::Nvd));
        let division = is_active
            .then(|| Division::divide(&snapshot, settings.assign, &job, &named.assignments, part))
            .flatten();
        let cards = match no_cards {
            None => Cards::divide(&snapshot, &rails, &settings, &job, division.as_ref()),
            Some(_) => Cards::default(),
        };
        let interfaces = Interfaces::judge(&snapshot, &settings);
        Self {
            complaints: complaints::collect(&snapshot, &settings, no_cards.as_ref(), &interfaces),
            interfaces,
            node_ports: named.node_ports.clone(),
            follows_launcher: named.follows_launcher,
            snapshot,
            settings,
            rails,
            no_cards,
            job,
            named,
            division,
            cards,
        }
    }

    pub fn node(&self) -> &Node {
        &self.snapshot.node
    }

    pub fn ranks(&self) -> &Ranks {
        &self.job.ranks
    }

    pub(crate) fn is_unconfined(&self) -> bool {
        self.job.unconfined
    }

    /// Returns what a rank gets, or `None` if the job has no such local rank.
    pub fn rank(&self, local_rank: usize) -> Option<Share> {
        let own_cpus = self.job.ranks.get(local_rank)?.cpus.as_ref();
        let mut warnings = Vec::new();
        let basis = self.locate(local_rank, &mut warnings);
        let ports = self.ports(local_rank, &basis, &mut warnings);
        let slot = self.slot(local_rank);
        let narrowing = slot.filter(|slot| slot.narrows);
        let gpus = match (narrowing, &basis) {
            (Some(slot), _) => distinct(&slot.gpus),
            _ if matches!(self.no_cards, Some(NoCards::Off | NoCards::Nvd)) => Vec::new(),
            (_, Basis::Gpus(gpus, _)) => gpus.clone(),
            _ => Vec::new(),
        };
        let new_cpus = slot.and_then(|slot| slot.cpus.as_ref());
        let cpus = new_cpus.or(own_cpus);
        let memory = |cpus| assign::memory(&self.snapshot, self.settings.assign, &self.job, cpus);
        Some(Share {
            wide_ports: self.wide_ports(local_rank, &basis, &ports),
            ports,
            basis,
            gpus,
            handed_out: narrowing.map_or(Vec::new(), |slot| slot.gpus.clone()),
            cpus: cpus.cloned(),
            rebinds: new_cpus.is_some(),
            memory: slot.and(cpus).and_then(memory),
            threads: slot.and_then(|slot| slot.threads),
            warnings,
        })
    }

    /// Says in words why a rank got its ports, or none.
    pub fn reason(&self, share: &Share) -> String {
        match &self.no_cards {
            Some(why) => why.to_string(),
            None if share.basis == Basis::UnknownDevice
                && self.snapshot.has_unknown_accelerators() =>
            {
                "widened to all rails: it may use an accelerator that nearnic does not know".into()
            }
            None => reason(self.node(), &share.basis, &share.ports),
        }
    }

    /// Tells whether ranks on different rails can reach each other.
    pub fn rails_meet(&self) -> bool {
        preference::rails_meet(self.node(), &self.rails, &self.app(0).libraries.ucx)
    }

    /// Returns `share` with other ports of its own.
    pub(crate) fn with_ports(&self, local_rank: usize, share: Share, ports: Vec<PortId>) -> Share {
        Share {
            wide_ports: self.wide_ports(local_rank, &share.basis, &ports),
            ports,
            ..share
        }
    }

    pub(crate) fn add_observation(&mut self, observed: ucx::Observed) {
        for app in &mut self.job.apps {
            app.libraries.ucx.add(observed);
        }
    }

    /// The live cards that tie for nearest to a rank on `cpus`.
    pub(crate) fn cards_near(&self, cpus: Option<&CpuSet>) -> Vec<usize> {
        by_cores::near_cards(self.node(), &self.rails, self.node().binding(cpus))
    }

    fn wide_ports(&self, local_rank: usize, basis: &Basis, own: &[PortId]) -> Vec<PortId> {
        let chooser = Chooser::new(&self.settings, basis, self.follows_launcher);
        let (ucx, cpus) = (
            &self.app(local_rank).libraries.ucx,
            self.binding(local_rank),
        );
        preference::wide_ports(self.node(), &self.rails, ucx, chooser, own, cpus)
    }

    pub(crate) fn app(&self, local_rank: usize) -> &App {
        self.job.app(local_rank)
    }

    /// Its list is narrowed to these MIG instances, whose GPUs are unknown.
    pub(crate) fn instances(&self, local_rank: usize) -> &[String] {
        self.slot(local_rank).map_or(&[], |slot| &slot.instances)
    }

    fn slot(&self, local_rank: usize) -> Option<&Slot> {
        Some(self.division.as_ref()?.slot(local_rank))
    }

    pub(crate) fn binding(&self, local_rank: usize) -> Option<&CpuSet> {
        binding(self.node(), &self.job, self.division.as_ref(), local_rank)
    }
}

/// The CPUs that will hold a rank to a part of the machine, if any do.
fn binding<'a>(
    node: &'a Node,
    job: &'a Job,
    division: Option<&'a Division>,
    local_rank: usize,
) -> Option<&'a CpuSet> {
    let new = division.and_then(|division| division.slot(local_rank).cpus.as_ref());
    node.binding(new.or(job.ranks.get(local_rank)?.cpus.as_ref()))
}
