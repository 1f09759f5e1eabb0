//! The `assign` setting: each rank's GPUs, cores, memory and threads.
//!
//! Where the cores are nearnic's to choose, the GPUs are divided in order and the cores follow
//! them. Where the launcher's binding stays, the GPUs follow that. Memory and threads follow the
//! cores. The whole job is divided even where only one rank asks, so ranks agree without talking.

mod cores;
mod gpus;
mod part;

pub use part::Part;

use super::named::Assignment;
use crate::node::{CpuSet, Node};
use crate::request::app::{App, Scope, distinct};
use crate::request::visible::{self, VisibleGpu};
use crate::request::{Job, Ranks};
use crate::settings::Assign;
use crate::snapshot::Snapshot;
use cores::Cores;
use serde::{Deserialize, Serialize};

/// Where a rank's memory comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryPolicy {
    /// NUMA nodes, by the kernel's numbers.
    pub nodes: CpuSet,
    /// No other node may be used, even when these are full.
    pub strict: bool,
}

/// A rank's OpenMP threads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threads {
    pub count: usize,
    /// Each is held to one core, since `pin-threads` asks and the cores are the rank's alone.
    pub pinned: bool,
}

/// One rank's part of the node.
#[derive(Clone, Default)]
pub struct Slot {
    /// The GPUs that it is taken to use.
    pub gpus: Vec<VisibleGpu>,
    /// Its list is narrowed to them.
    pub narrows: bool,
    /// Or its list is narrowed to these of [`App::instances`].
    pub instances: Vec<String>,
    /// `None` where its binding stays.
    pub cpus: Option<CpuSet>,
    pub threads: Option<Threads>,
}

#[derive(Clone)]
pub struct Division {
    slots: Vec<Slot>,
    /// Otherwise there is one slot, that of the rank that asks.
    pub is_by_local_rank: bool,
}

/// What every step of a division reads.
struct Inputs<'a> {
    snapshot: &'a Snapshot,
    assign: Assign,
    job: &'a Job,
    part: Option<&'a Part>,
    cores: Cores,
    count: usize,
    may_bind: bool,
}

/// Each local rank's GPUs. A rank that asks alone imagines its peers, and may find its own place
/// among them by its GPUs or its cores.
struct GpuShares {
    by_rank: Vec<Vec<VisibleGpu>>,
    narrows: bool,
    own_place: Option<usize>,
}

impl Division {
    /// `None` where nothing is assigned.
    pub fn of(
        snapshot: &Snapshot,
        assign: Assign,
        job: &Job,
        assignments: &[Assignment],
        part: Option<&Part>,
    ) -> Option<Self> {
        let app = job.app(0);
        // Without a count, local ranks take one GPU each, in turn.
        let count = (job.ranks.count()).unwrap_or(app.gpus().len().max(app.instances.len()));
        // A node's lone task is often a launcher, whose children inherit what it is given.
        let may_be_launcher = job.ranks.count() == Some(1) && !assign.by_flag;
        if !assign.any() || app.is_hidden || may_be_launcher || count == 0 {
            return None;
        }
        let cores = Cores::of(&snapshot.node, job.cpus.as_ref());
        let is_counted = job.ranks.count().is_some() && !cores.is_empty();
        let inputs = Inputs {
            snapshot,
            assign,
            job,
            part,
            cores,
            count,
            may_bind: assign.cores && !job.binding_is_chosen && is_counted,
        };
        let named_gpus = |rank| {
            let given = assignments.get(job.ranks.position(rank));
            given.map_or(&[][..], |given| &given.gpus)
        };
        let mut gpus = inputs.gpus();
        for (rank, share) in gpus.by_rank.iter_mut().enumerate() {
            if !named_gpus(rank).is_empty() && job.shares_gpu_list(rank) {
                *share = app.gpus().to_vec();
                share.retain(|device| named_gpus(rank).contains(&device.index));
            }
        }
        let (cpus, instances) = (inputs.cpus(&gpus), inputs.instances());
        let threads = (assign.threads && is_counted).then(|| inputs.threads(&cpus));
        let slot = |rank: usize| Slot {
            gpus: gpus.by_rank[rank].clone(),
            narrows: gpus.narrows && !gpus.by_rank[rank].is_empty() && named_gpus(rank).is_empty(),
            instances: instances[rank].clone(),
            cpus: cpus[rank].clone(),
            threads: threads.as_ref().map(|threads| Threads {
                pinned: threads[rank].pinned && assign.pin_threads,
                ..threads[rank]
            }),
        };
        Some(Self {
            slots: match gpus.own_place {
                Some(place) => vec![slot(place)],
                None => (0..count).map(slot).collect(),
            },
            is_by_local_rank: gpus.own_place.is_none(),
        })
    }

    pub fn slot(&self, local_rank: usize) -> &Slot {
        &self.slots[local_rank % self.slots.len()]
    }
}

impl Inputs<'_> {
    fn node(&self) -> &Node {
        &self.snapshot.node
    }

    fn app(&self) -> &App {
        self.job.app(0)
    }

    fn gpus(&self) -> GpuShares {
        let (node, job, app, count) = (self.node(), self.job, self.app(), self.count);
        let unchanged = |by_rank, own_place| GpuShares {
            by_rank,
            narrows: false,
            own_place,
        };
        if app.scope == Scope::Rank && self.part.is_none() {
            // Its peers are taken to have the node's other GPUs, as many each.
            let by_rank = gpus::in_order(&visible::with_peers(node, app.gpus()), count);
            let own = distinct(app.gpus());
            let fills_node = own.len() * count == node.gpus.len();
            return match by_rank.iter().position(|gpus| distinct(gpus) == own) {
                Some(place) if fills_node && self.may_bind => unchanged(by_rank, Some(place)),
                _ => unchanged(vec![Vec::new(); count], None),
            };
        }
        if job.apps.iter().any(|other| other.gpus() != app.gpus()) {
            let own = (0..count).map(|rank| job.app(rank).gpus().to_vec());
            return unchanged(own.collect(), None);
        }
        if job.keeps_gpu_list {
            return unchanged(gpus::in_turn(app.gpus(), count), None);
        }
        let takers = match self.part {
            Some(part) if part.has_own_list => part.ranks.len(),
            _ => count,
        };
        let devices = match self.assign.gpus {
            false => app.gpus(),
            true if app.devices.len() < takers => &app.tiles,
            true => &app.devices,
        };
        let (bindings, own_place) = match self.assign.gpus && !self.may_bind {
            true => self.bindings(),
            false => (vec![None; count], None),
        };
        let (by_rank, own_place) = match self.part {
            Some(part) => {
                let mut by_rank = vec![Vec::new(); count];
                for (&rank, gpus) in part.ranks.iter().zip(part.gpus(node, devices, &bindings)) {
                    by_rank[rank] = gpus;
                }
                (by_rank, None)
            }
            None if self.others_may_differ() && devices.len() < count => {
                (gpus::in_turn(devices, count), None)
            }
            None => (gpus::deal(node, devices, &bindings), own_place),
        };
        GpuShares {
            by_rank,
            narrows: self.assign.gpus && (devices.len() > 1 || devices != app.gpus()),
            own_place,
        }
    }

    /// Whether the list hides GPUs that unseen apps may have been given.
    fn others_may_differ(&self) -> bool {
        let (app, gpus) = (self.app(), self.node().gpus.iter());
        let usable = gpus.filter(|gpu| gpu.openable != Some(false)).count();
        app.scope == Scope::App && app.has_gpu_list && distinct(app.gpus()).len() < usable
    }

    /// A process uses only one MIG instance, so even a list that may be its own is divided.
    fn instances(&self) -> Vec<Vec<String>> {
        let (app, count) = (self.app(), self.count);
        let narrows = self.assign.gpus && !self.job.keeps_gpu_list && app.instances.len() > 1;
        match narrows && self.job.apps.iter().all(|it| it.instances == app.instances) {
            true => gpus::in_turn(&app.instances, count),
            false => vec![Vec::new(); count],
        }
    }

    /// Each rank's new CPUs, if it gets any.
    fn cpus(&self, gpus: &GpuShares) -> Vec<Option<CpuSet>> {
        let (node, app, count) = (self.node(), self.app(), self.count);
        let mut cpus = vec![None; count];
        let mut known = self.job.ranks.known().iter();
        // A guess at its peers' GPUs could put two ranks on the same cores.
        let is_blind = app.scope == Scope::Rank && gpus.own_place.is_none() && self.part.is_none();
        if !self.may_bind || (is_blind && known.any(|rank| self.cores.binding(rank).is_some())) {
            return cpus;
        }
        let beside = |rank: usize| distinct(&gpus.by_rank[rank]);
        let Some(part) = self.part else {
            let beside = match self.others_may_differ() {
                // All apps must divide the cores alike, so their lists can have no say.
                true => gpus::in_order(&Vec::from_iter(0..node.gpus.len()), count),
                false => (0..count).map(beside).collect(),
            };
            let shares = self.cores.divide(self.snapshot, &beside);
            return shares.into_iter().map(Some).collect();
        };
        let own = part.ranks.iter().copied().map(beside);
        let beside = own.chain(part.later_gpus(node, app.gpus(), &gpus.by_rank));
        let free = part.free_cpus(self.job.cpus.as_ref().unwrap_or(&node.allowed_cpus));
        let shares =
            Cores::of(node, Some(&free)).divide(self.snapshot, &beside.collect::<Vec<_>>());
        for (&rank, share) in part.ranks.iter().chain(&part.later).zip(shares) {
            cpus[rank] = Some(share);
        }
        for (&rank, slot) in &part.earlier {
            cpus[rank].clone_from(&slot.cpus);
        }
        cpus
    }

    fn threads(&self, new_cpus: &[Option<CpuSet>]) -> Vec<Threads> {
        let ranks = &*self.job.ranks;
        if let (Ranks::Own { rank, .. }, None, 2..) = (ranks, &new_cpus[0], self.count) {
            // Unseen peers may have the same cores, unless these are exactly its part of the job's.
            let alone = self.cores.threads(&[self.cores.binding(rank)])[0];
            let own = Threads {
                count: alone.count.min((self.cores.len() / self.count).max(1)),
                pinned: self.bindings().1.is_some(),
            };
            return vec![own; self.count];
        }
        let binding = |rank: usize| {
            let own = || self.cores.binding(ranks.get(rank)?);
            new_cpus[rank].as_ref().or_else(own)
        };
        let bindings: Vec<_> = (0..self.count).map(binding).collect();
        self.cores.threads(&bindings)
    }

    /// Every rank's binding, and which of them is that of a rank that asks alone. Two ranks on one GPU
    /// are worse than one on a far GPU, so its own cores count only where they give its peers' away.
    fn bindings(&self) -> (Vec<Option<CpuSet>>, Option<usize>) {
        let known = self.job.ranks.known().iter();
        let known: Vec<_> = known.map(|it| self.cores.binding(it).cloned()).collect();
        if known.len() == self.count {
            return (known, None);
        }
        let blocks = self.cores.equal_blocks(self.count).unwrap_or_default();
        match blocks.iter().position(|it| Some(it) == known[0].as_ref()) {
            Some(own) => (blocks.into_iter().map(Some).collect(), Some(own)),
            None => (vec![None; self.count], None),
        }
    }
}

/// The policy for a rank on `cpus`, if `assign` asks for one and the user has chosen none.
pub fn memory(
    snapshot: &Snapshot,
    assign: Assign,
    job: &Job,
    cpus: &CpuSet,
) -> Option<MemoryPolicy> {
    let nodes = (assign.memory && !job.memory_is_chosen).then(|| snapshot.memory_beside(cpus))?;
    let strict = assign.strict_memory;
    (!nodes.is_empty()).then_some(MemoryPolicy { nodes, strict })
}
