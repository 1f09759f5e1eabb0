//! The `assign` setting: each rank's GPUs, cores, memory and threads.
//!
//! Where the cores are nearnic's to choose, the GPUs are divided in order and the cores follow
//! them. Where the launcher's binding stays, the GPUs follow that. Memory and threads follow the
//! cores. The whole job is divided even where only one rank asks, so ranks agree without talking.

mod cores;
mod gpus;

use super::Plan;
use super::sight::distinct;
use crate::node::CpuSet;
use crate::request::visible::{self, VisibleGpu};
use crate::request::{Ranks, level_zero};
use cores::Cores;
use serde::{Deserialize, Serialize};

/// Where a rank's memory comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryPolicy {
    /// These are the NUMA nodes, by the kernel's numbers.
    pub nodes: CpuSet,
    /// No other node may be used, even when these are full.
    pub strict: bool,
}

/// A rank's OpenMP threads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threads {
    /// It runs this many.
    pub count: usize,
    /// Its cores are its alone, so each thread can be held to one.
    pub pinned: bool,
}

/// One rank's part of the node.
#[derive(Clone, Default)]
pub struct Slot {
    /// The GPUs that it is taken to use.
    pub gpus: Vec<VisibleGpu>,
    /// Its list is narrowed to them.
    pub narrows: bool,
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

/// The job as it is divided. A rank that asks alone imagines its peers, and finds its own place.
struct Seating {
    gpus: Vec<Vec<VisibleGpu>>,
    narrows: bool,
    own: Option<usize>,
}

impl Division {
    /// `None` where nothing is assigned.
    pub fn of(plan: &Plan) -> Option<Self> {
        let (assign, request) = (plan.settings.assign, &plan.request);
        // A node's lone task is often a launcher, whose children inherit what it is given.
        let may_be_launcher =
            request.ranks.count() == Some(1) && !assign.by_flag && request.busy_gpus.is_empty();
        if !assign.any() || plan.sight(0).vars.is_none() || may_be_launcher {
            return None;
        }
        // Without a count, local ranks take one GPU each, in turn.
        let count = request.ranks.count().unwrap_or(plan.sight(0).gpus().len());
        let cores = Cores::of(plan.node(), request.job_cpus.as_ref());
        let is_counted = request.ranks.count().is_some() && !cores.is_empty();
        let may_bind = assign.cores && !request.binding_is_chosen && is_counted;
        let seating = (count > 0).then(|| Seating::of(plan, &cores, count, may_bind))?;
        let is_blind = plan.sight(0).is_private && seating.own.is_none();
        let cpus = (may_bind && !(is_blind && is_bound(plan, &cores))).then(|| {
            let gpus: Vec<_> = seating.gpus.iter().map(|gpus| distinct(gpus)).collect();
            cores.divide(&plan.snapshot, &gpus)
        });
        let threads = (assign.threads && is_counted).then(|| match &cpus {
            Some(cpus) => cores.threads(&cpus.iter().map(Some).collect::<Vec<_>>()),
            None => threads_as_bound(plan, &cores, count),
        });
        let slot = |(index, gpus): (usize, Vec<VisibleGpu>)| Slot {
            narrows: seating.narrows && !gpus.is_empty() && !is_given_gpus(plan, index),
            gpus,
            cpus: cpus.as_ref().map(|cpus| cpus[index].clone()),
            threads: threads.as_ref().map(|threads| threads[index]),
        };
        let slots = seating.gpus.into_iter().enumerate();
        let slots = slots.filter(|(index, _)| seating.own.is_none_or(|own| own == *index));
        Some(Self {
            slots: slots.map(slot).collect(),
            is_by_local_rank: seating.own.is_none(),
        })
    }

    pub fn slot(&self, local_rank: usize) -> &Slot {
        &self.slots[local_rank % self.slots.len()]
    }
}

impl Seating {
    fn of(plan: &Plan, cores: &Cores, count: usize, may_bind: bool) -> Self {
        let (node, sight) = (plan.node(), plan.sight(0));
        let fixed = |gpus, own| Self {
            gpus,
            narrows: false,
            own,
        };
        if sight.is_private {
            // Its peers are taken to have the node's other GPUs, as many each.
            let gpus = gpus::in_order(&visible::with_peers(node, sight.gpus()), count);
            let is_own = |gpus: &Vec<_>| distinct(gpus) == distinct(sight.gpus());
            let fills_node = distinct(sight.gpus()).len() * count == node.gpus.len();
            return match gpus.iter().position(is_own) {
                Some(own) if fills_node && may_bind => fixed(gpus, Some(own)),
                _ => fixed(vec![Vec::new(); count], None),
            };
        }
        if (0..plan.sights.len()).any(|rank| !plan.shares_gpu_list(rank)) {
            let own = (0..count).map(|rank| plan.sight(rank).gpus().to_vec());
            return fixed(own.collect(), None);
        }
        let vars = sight.vars.clone().unwrap_or_default();
        let mut seating = if plan.request.keeps_gpu_list {
            let in_turn = |rank| super::spread::share(sight.gpus(), rank, usize::MAX).to_vec();
            fixed((0..count).map(in_turn).collect(), None)
        } else {
            let devices = gpus::free(sight.gpus(), &plan.request.busy_gpus, count);
            let devices = level_zero::split(node, devices, count, &vars);
            let follows_binding = !may_bind && plan.settings.assign.gpus;
            let (bindings, own) = match follows_binding {
                true => bindings(plan, cores, count),
                false => (vec![None; count], None),
            };
            Self {
                gpus: gpus::deal(node, &devices, &bindings),
                narrows: plan.settings.assign.gpus && devices.len().max(sight.gpus().len()) > 1,
                own,
            }
        };
        for (rank, gpus) in seating.gpus.iter_mut().enumerate() {
            if plan.settings.assign.one_gpu {
                gpus.truncate(1);
            }
            if let Some(given) = plan.assignment(rank).filter(|given| !given.gpus.is_empty()) {
                let is_given = |device: &&VisibleGpu| given.gpus.contains(&device.index);
                *gpus = sight.gpus().iter().filter(is_given).cloned().collect();
            }
        }
        seating
    }
}

fn is_given_gpus(plan: &Plan, local_rank: usize) -> bool {
    let given = plan.assignment(local_rank);
    given.is_some_and(|given| !given.gpus.is_empty())
}

fn is_bound(plan: &Plan, cores: &Cores) -> bool {
    let mut ranks = plan.request.ranks.known().iter();
    ranks.any(|rank| cores.binding(rank).is_some())
}

/// Every rank's binding, and which of them is that of a rank that asks alone. Two ranks on one GPU
/// are worse than one on a far GPU, so its own cores count only where they give its peers' away.
fn bindings(plan: &Plan, cores: &Cores, count: usize) -> (Vec<Option<CpuSet>>, Option<usize>) {
    let known = plan.request.ranks.known().iter();
    let known: Vec<_> = known.map(|rank| cores.binding(rank).cloned()).collect();
    if known.len() == count {
        return (known, None);
    }
    let blocks = cores.equal_blocks(count).unwrap_or_default();
    match blocks.iter().position(|it| Some(it) == known[0].as_ref()) {
        Some(own) => (blocks.into_iter().map(Some).collect(), Some(own)),
        None => (vec![None; count], None),
    }
}

fn threads_as_bound(plan: &Plan, cores: &Cores, count: usize) -> Vec<Threads> {
    let known = plan.request.ranks.known().iter();
    let known: Vec<_> = known.map(|rank| cores.binding(rank)).collect();
    let mut threads = cores.threads(&known);
    if matches!(plan.request.ranks, Ranks::Own { .. }) && count > 1 {
        // Unseen peers may have the same cores, unless these are exactly its part of the job's.
        let part = (cores.len() / count).max(1);
        let own = Threads {
            count: threads[0].count.min(part),
            pinned: bindings(plan, cores, count).1.is_some(),
        };
        threads = vec![own; count];
    }
    threads
}

/// The ordinary memory of `cpus`, if `assign` asks for it and the user has chosen none.
pub fn memory(plan: &Plan, cpus: &CpuSet) -> Option<MemoryPolicy> {
    let assign = plan.settings.assign;
    if !assign.memory || plan.request.memory_is_chosen {
        return None;
    }
    let beside = plan.snapshot.cpu_memories();
    let beside = beside.filter(|memory| memory.cpus.intersects(cpus));
    let nodes: CpuSet = beside.map(|memory| memory.number).collect();
    let strict = assign.strict_memory;
    (!nodes.is_empty()).then_some(MemoryPolicy { nodes, strict })
}
