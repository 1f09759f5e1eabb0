//! What every rank of one job gets on one node, and why. docs/ranks.md has the rules.
//!
//! [`plan`] is a pure function of the node, the settings and the job. It chooses the rails, reads
//! the ranks' environments, divides GPUs and cores if `assign` asks, and divides the cards. From
//! those tables [`Plan::rank`] then reads one rank's [`Share`]: it locates the rank, looks up its
//! ports, and adds the rails that UCX stripes over.

mod assign;
mod by_cores;
mod cards;
mod locate;
mod named;
mod ordered;
mod reason;
mod sight;
mod spare;
pub(crate) mod spread;

pub use assign::{MemoryPolicy, Threads};
pub use reason::{Basis, GpuEvidence};

pub(crate) use reason::reason;
pub(crate) use sight::Sight;
pub(crate) use spare::rails_meet;

use crate::library::{Sources, ucx};
use crate::node::{CpuSet, Node, PortId};
use crate::rails::{Rails, Refusal};
use crate::request::Request;
use crate::request::visible::VisibleGpu;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::text::quoted;
use crate::vars::Vars;
use assign::Division;
use cards::Cards;
use spare::Chooser;
use std::sync::Arc;

/// One job's plan on one node.
#[derive(Clone)]
pub struct Plan {
    /// This is the node that was planned for.
    pub snapshot: Arc<Snapshot>,
    /// These are the settings that it was planned under.
    pub settings: Settings,
    /// This is the job.
    pub request: Request,
    /// These are the ports that jobs should use.
    pub rails: Rails,
    /// This says why no rank gets a card, if none does.
    pub no_cards: Option<NoCards>,
    /// The user is to be told these, once for the job.
    pub complaints: Vec<String>,
    /// A library that needs one list for the whole node gets these ports.
    pub node_ports: Vec<PortId>,
    /// The launcher assigned cards, and no policy overrules it.
    pub follows_launcher: bool,
    /// Local ranks take these in turn.
    sights: Vec<Sight>,
    division: Option<Division>,
    cards: Cards,
}

/// Why no rank gets a card.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoCards {
    /// nearnic is switched off.
    #[error("policy is off")]
    Off,
    /// Only what the launcher assigned is written, in upstream's form.
    #[error("compat is nvd")]
    Nvd,
    /// There is no good answer.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// What one rank gets.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    /// These are its nearest live ports, sorted. There are none only if the plan has no cards.
    pub ports: Vec<PortId>,
    /// UCX gets these: its ports and the rails that it stripes over besides, best first.
    pub wide_ports: Vec<PortId>,
    /// This is the evidence that chose its ports.
    pub basis: Basis,
    /// It was given or placed by these GPUs, as indices into the node's.
    pub gpus: Vec<usize>,
    /// Its list of GPUs is narrowed to these, if there are any.
    pub handed_out: Vec<VisibleGpu>,
    /// It will run on these CPUs, if it is bound.
    pub cpus: Option<CpuSet>,
    /// Those CPUs are nearnic's choice, and yet to be applied.
    pub rebinds: bool,
    /// It gets this memory policy.
    pub memory: Option<MemoryPolicy>,
    /// OpenMP gets these threads.
    pub threads: Option<Threads>,
    /// The user is to be told these.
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
        let sights = Sight::all(&snapshot.node, &request);
        Self::seeing(snapshot, settings, request, sights)
    }

    pub(crate) fn seeing(
        snapshot: Arc<Snapshot>,
        settings: Settings,
        request: Request,
        sights: Vec<Sight>,
    ) -> Self {
        let mut plan = Self {
            rails: Rails::of(&snapshot, &settings),
            snapshot,
            settings,
            request,
            no_cards: None,
            complaints: Vec::new(),
            node_ports: Vec::new(),
            follows_launcher: false,
            sights,
            division: None,
            cards: Cards::default(),
        };
        let off = plan.settings.is_off();
        if off || plan.settings.compat_nvd {
            plan.no_cards = Some(if off { NoCards::Off } else { NoCards::Nvd });
            return plan;
        }
        for name in plan.snapshot.ignored_paths.clone() {
            let why = "since a process running as root takes no path from a job";
            plan.complain(format!("{name} is ignored, {why}"));
        }
        let named = plan.resolve_names();
        plan.division = Division::of(&plan);
        match named {
            Ok(()) => {
                plan.divide_cards();
                plan.complain_of_unmatched_devices();
            }
            Err(refusal) => plan.refuse(refusal),
        }
        plan
    }

    fn refuse(&mut self, refusal: Refusal) {
        if refusal != Refusal::NoFabric {
            self.complain(format!("{refusal}; no card is chosen for this job"));
        }
        self.no_cards = Some(refusal.into());
    }

    fn complain_of_unmatched_devices(&mut self) {
        let Some(filter) = &self.settings.devices else {
            return;
        };
        // A glob that leaves cards out is often meant for the nodes that have them.
        let is_suspect = |entry: &&str| !filter.excluding || !entry.contains(['*', '?']);
        let unmatched = filter.unmatched(self.node()).into_iter().filter(is_suspect);
        let unmatched: Vec<_> = unmatched.collect();
        if !unmatched.is_empty() {
            let (names, cards) = (quoted(&unmatched.join(",")), self.node().card_list());
            self.complain(format!(
                "{names} in devices matches no port; the cards here are {cards}"
            ));
        }
    }

    fn complain(&mut self, message: String) {
        let complaint = format!("{}: {message}", self.snapshot.host);
        self.complaints.push(complaint);
    }

    /// Returns the node's hardware.
    pub fn node(&self) -> &Node {
        &self.snapshot.node
    }

    /// Returns what a rank gets, or `None` if the job has no such local rank.
    pub fn rank(&self, local_rank: usize) -> Option<Share> {
        self.request.ranks.get(local_rank)?;
        let mut warnings = Vec::new();
        let basis = self.locate(local_rank, &mut warnings);
        let ports = self.ports(local_rank, &basis, &mut warnings);
        let slot = self.slot(local_rank);
        let gpus = match (slot, &basis) {
            (Some(slot), _) if slot.narrows => sight::distinct(&slot.gpus),
            _ if matches!(self.no_cards, Some(NoCards::Off | NoCards::Nvd)) => Vec::new(),
            (_, Basis::Gpus(gpus, _)) => gpus.clone(),
            _ => Vec::new(),
        };
        let new_cpus = slot.and_then(|slot| slot.cpus.as_ref());
        let own_cpus = self.request.ranks.get(local_rank)?.cpus.as_ref();
        let narrowing = slot.filter(|slot| slot.narrows);
        Some(Share {
            wide_ports: self.wide_ports(local_rank, &basis, &ports),
            ports,
            basis,
            gpus,
            handed_out: narrowing.map_or(Vec::new(), |slot| slot.gpus.clone()),
            cpus: new_cpus.or(own_cpus).cloned(),
            rebinds: new_cpus.is_some(),
            memory: slot.and_then(|_| assign::memory(self, new_cpus.or(own_cpus)?)),
            threads: slot.and_then(|slot| slot.threads),
            warnings,
        })
    }

    /// Says in words why a rank got its ports, or none.
    pub fn reason(&self, share: &Share) -> String {
        match &self.no_cards {
            Some(why) => why.to_string(),
            None => reason(self.node(), &share.basis, &share.ports),
        }
    }

    /// Returns a rank's variables without those that nearnic wrote, unless they are hidden.
    pub fn vars(&self, local_rank: usize) -> Option<&Vars> {
        self.sight(local_rank).vars.as_ref()
    }

    /// Tells whether ranks on different rails can reach each other.
    pub fn rails_meet(&self) -> bool {
        rails_meet(self.node(), &self.rails, &self.ucx_choices(0))
    }

    /// Returns what a rank's library will take a variable to be: from its environment, else from a file.
    pub fn library_value(&self, local_rank: usize, name: &str) -> Option<&str> {
        self.sources(local_rank).value(name)
    }

    fn ucx_choices(&self, local_rank: usize) -> ucx::Choices {
        ucx::Choices::read(&self.sources(local_rank))
    }

    fn sources(&self, local_rank: usize) -> Sources<'_> {
        Sources {
            vars: self.vars(local_rank),
            files: &self.snapshot.library_variables,
        }
    }

    fn wide_ports(&self, local_rank: usize, basis: &Basis, own: &[PortId]) -> Vec<PortId> {
        let chooser = Chooser::of(&self.settings, basis, self.follows_launcher);
        let (ucx, cpus) = (self.ucx_choices(local_rank), self.binding(local_rank));
        spare::wide_ports(self.node(), &self.rails, &ucx, chooser, own, cpus)
    }

    pub(crate) fn has_one_environment(&self) -> bool {
        self.sights.len() == 1
    }

    pub(crate) fn sight(&self, local_rank: usize) -> &Sight {
        &self.sights[local_rank % self.sights.len()]
    }

    fn slot(&self, local_rank: usize) -> Option<&assign::Slot> {
        Some(self.division.as_ref()?.slot(local_rank))
    }

    /// The CPUs that will hold a rank to a part of the machine, if any do.
    fn binding(&self, local_rank: usize) -> Option<&CpuSet> {
        let new = self.slot(local_rank).and_then(|slot| slot.cpus.as_ref());
        let own = self.request.ranks.get(local_rank)?.cpus.as_ref();
        self.node().binding(new.or(own))
    }
}
