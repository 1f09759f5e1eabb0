//! The `assign` setting: each rank's GPUs, cores, memory and threads.
//!
//! Where the cores are nearnic's to choose, the GPUs are divided in order and the cores follow
//! them. Where the launcher's binding stays, the GPUs follow that. Where the launcher gave a rank a
//! card, both follow the card. Memory and threads follow the cores. The whole job is divided even
//! where only one rank asks, so ranks agree without talking.

mod cores;
mod dealing;
mod gpus;
mod part;
mod sockets;

pub use part::Part;

use super::named::Assignment;
use crate::node::{CpuSet, Node};
use crate::rails::cards_of;
use crate::request::app::{App, Scope, distinct};
use crate::request::visible::{self, VisibleGpu};
use crate::request::{Job, Ranks};
use crate::settings::Assign;
use crate::snapshot::Snapshot;
use cores::{Cores, Device};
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
    assignments: &'a [Assignment],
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
    pub fn divide(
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
        let cores = Cores::new(&snapshot.node, job.cpus.as_ref());
        let is_counted = job.ranks.count().is_some() && !cores.is_empty();
        let inputs = Inputs {
            snapshot,
            assign,
            job,
            assignments,
            part,
            cores,
            count,
            may_bind: assign.cores && !job.binding_is_chosen && is_counted,
        };
        let named_gpus = |rank| inputs.assignment(rank).map_or(&[][..], |given| &given.gpus);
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

    /// Returns what the launcher gave a rank by name.
    fn assignment(&self, local_rank: usize) -> Option<&Assignment> {
        self.assignments.get(self.job.ranks.position(local_rank))
    }

    fn assigned_cards(&self, local_rank: usize) -> Vec<usize> {
        let given = self.assignment(local_rank);
        given.map_or(Vec::new(), |given| cards_of(&given.ports))
    }

    /// Returns the CPUs nearest the first card that the launcher gave a rank.
    fn cpus_of_assigned_card(&self, local_rank: usize) -> Option<CpuSet> {
        let card = *self.assigned_cards(local_rank).first()?;
        self.node().cards[card].location.cpus().cloned()
    }

    /// Returns what a rank's cores should be near: the cards that the launcher gave it, or else `gpus`.
    fn devices(&self, local_rank: usize, gpus: &[usize]) -> Vec<Device> {
        let cards = self.assigned_cards(local_rank);
        if cards.is_empty() {
            as_devices(gpus)
        } else {
            cards.into_iter().map(Device::Card).collect()
        }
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
        let devices = if !self.assign.gpus {
            app.gpus()
        } else if app.devices.len() < takers {
            &app.tiles
        } else {
            &app.devices
        };
        let (bindings, own_place) = if !self.assign.gpus {
            (vec![None; count], None)
        } else if self.may_bind {
            let beside_cards = (0..count).map(|rank| self.cpus_of_assigned_card(rank));
            (beside_cards.collect(), None)
        } else {
            self.bindings()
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

    /// Tells whether the list hides GPUs that other apps of the job, which cannot be seen, may have.
    fn others_may_differ(&self) -> bool {
        let (app, gpus) = (self.app(), self.node().gpus.iter());
        let usable = gpus.filter(|gpu| gpu.openable != Some(false)).count();
        app.scope == Scope::App && app.has_gpu_list && distinct(app.gpus()).len() < usable
    }

    /// A process uses only one MIG instance, so even a list that may be its own is divided.
    fn instances(&self) -> Vec<Vec<String>> {
        let (app, count) = (self.app(), self.count);
        let narrows = self.assign.gpus && !self.job.keeps_gpu_list && app.instances.len() > 1;
        let all_have_one_list = self
            .job
            .apps
            .iter()
            .all(|other| other.instances == app.instances);
        if narrows && all_have_one_list {
            gpus::in_turn(&app.instances, count)
        } else {
            vec![Vec::new(); count]
        }
    }

    /// Returns each rank's new CPUs, if it gets any.
    fn cpus(&self, gpus: &GpuShares) -> Vec<Option<CpuSet>> {
        if !self.may_bind {
            return vec![None; self.count];
        }
        if let Some(part) = self.part {
            return self.cpus_of_part(part, gpus);
        }
        if self.app().scope == Scope::Rank && gpus.own_place.is_none() {
            return self.cpus_without_peers_gpus();
        }
        let node = self.node();
        let gpus_by_rank = if self.others_may_differ() {
            // All apps must divide the cores alike, so their lists can have no say.
            gpus::in_order(&Vec::from_iter(0..node.gpus.len()), self.count)
        } else {
            gpus.by_rank.iter().map(|own| distinct(own)).collect()
        };
        let devices: Vec<_> = (0..self.count)
            .map(|rank| self.devices(rank, &gpus_by_rank[rank]))
            .collect();
        let mut shares = None;
        if self.may_leave_devices_unused(&gpus_by_rank) {
            shares = sockets::divide(self.snapshot, &self.cores, &devices);
        }
        let shares = shares.unwrap_or_else(|| self.cores.divide(self.snapshot, &devices));
        shares.into_iter().map(Some).collect()
    }

    /// Tells whether the ranks' devices may crowd on one socket: the launcher chose them, or there are
    /// fewer ranks than GPUs and `assign` does not hand out every one.
    fn may_leave_devices_unused(&self, gpus_by_rank: &[Vec<usize>]) -> bool {
        let node_gpus = self.node().gpus.len();
        let is_taken = |gpu| gpus_by_rank.iter().any(|own| own.contains(&gpu));
        let hands_out_all = || self.assign.gpus && (0..node_gpus).all(is_taken);
        !self.assignments.is_empty() || (self.count < node_gpus && !hands_out_all())
    }

    /// This rank has GPUs of its own, and cannot tell its peers'. A guess at those could put two ranks
    /// on the same cores. So a bound rank stays, and an unbound one takes the block of its local rank,
    /// unless that would take it away from its GPUs' socket.
    fn cpus_without_peers_gpus(&self) -> Vec<Option<CpuSet>> {
        let mut known = self.job.ranks.known().iter();
        if known.any(|rank| self.cores.binding(rank).is_some()) {
            return vec![None; self.count];
        }
        let own = as_devices(&distinct(self.app().gpus()));
        let devices: Vec<_> = (0..self.count)
            .map(|rank| self.devices(rank, &[]))
            .collect();
        let blocks = self.cores.divide(self.snapshot, &devices).into_iter();
        let stays_near = |block: &CpuSet| !sockets::strays_from(self.node(), &own, block);
        blocks.map(|block| Some(block).filter(stays_near)).collect()
    }

    /// Divides the cores that earlier apps left among this app's ranks and those still to come.
    fn cpus_of_part(&self, part: &Part, gpus: &GpuShares) -> Vec<Option<CpuSet>> {
        let node = self.node();
        let own_gpus = part.ranks.iter().map(|&rank| distinct(&gpus.by_rank[rank]));
        let all_gpus = own_gpus.chain(part.later_gpus(node, self.app().gpus(), &gpus.by_rank));
        let ranks = || part.ranks.iter().chain(&part.later).copied();
        let devices: Vec<_> = ranks()
            .zip(all_gpus)
            .map(|(rank, gpus)| self.devices(rank, &gpus))
            .collect();
        let free = part.free_cpus(self.job.cpus.as_ref().unwrap_or(&node.allowed_cpus));
        let shares = Cores::new(node, Some(&free)).divide(self.snapshot, &devices);
        let mut cpus = vec![None; self.count];
        for (rank, share) in ranks().zip(shares) {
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

    /// Returns every rank's binding and, for a rank that asks alone, which of them is its own.
    ///
    /// Such a rank uses its binding only if the other ranks' bindings follow from it, as when it is one
    /// of equal blocks. A wrong guess could put two ranks on one GPU, which is worse than a far GPU.
    fn bindings(&self) -> (Vec<Option<CpuSet>>, Option<usize>) {
        let known = self.job.ranks.known().iter();
        let known: Vec<_> = known
            .map(|rank| self.cores.binding(rank).cloned())
            .collect();
        if known.len() == self.count {
            return (known, None);
        }
        let blocks = self.cores.equal_blocks(self.count).unwrap_or_default();
        match blocks
            .iter()
            .position(|block| Some(block) == known[0].as_ref())
        {
            Some(own) => (blocks.into_iter().map(Some).collect(), Some(own)),
            None => (vec![None; self.count], None),
        }
    }
}

fn as_devices(gpus: &[usize]) -> Vec<Device> {
    gpus.iter().copied().map(Device::Gpu).collect()
}

/// Returns the policy for a rank on `cpus`, if `assign` asks for one and the user has chosen none.
pub fn memory(
    snapshot: &Snapshot,
    assign: Assign,
    job: &Job,
    cpus: &CpuSet,
) -> Option<MemoryPolicy> {
    if !assign.memory || job.memory_is_chosen {
        return None;
    }
    let nodes = snapshot.memory_beside(cpus);
    let strict = assign.strict_memory;
    (!nodes.is_empty()).then_some(MemoryPolicy { nodes, strict })
}
