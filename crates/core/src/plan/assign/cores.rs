//! Dividing a job's cores into equal shares, each as near its rank's GPUs or cards as can be.
//!
//! The cores nearest a GPU are divided among its ranks first. Ever wider regions then fill the
//! shares, so that the job loses no core. Ranks that share a GPU get blocks of neighbouring cores
//! instead, since a little of the nearest NUMA node would spread each of them over several.

use super::Threads;
use super::dealing::{claims, cut, deal, level};
use crate::node::{CpuSet, Location, Node};
use crate::request::Rank;
use crate::snapshot::Snapshot;
use std::collections::HashSet;

/// The cores that a job may use, each with those of its hardware threads that the job has.
pub struct Cores {
    cores: Vec<CpuSet>,
    all: CpuSet,
    /// By CPU, its place in `cores`.
    core_of: Vec<Option<usize>>,
}

/// What a rank's cores should be near, as an index into the node's GPUs or cards.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Device {
    Gpu(usize),
    Card(usize),
}

impl Device {
    pub fn location(self, node: &Node) -> &Location {
        match self {
            Self::Gpu(gpu) => &node.gpus[gpu].location,
            Self::Card(card) => &node.cards[card].location,
        }
    }
}

impl Cores {
    pub fn new(node: &Node, job: Option<&CpuSet>) -> Self {
        let allowed = job.unwrap_or(&node.allowed_cpus);
        let within = |core: &CpuSet| core.iter().filter(|&cpu| allowed.contains(cpu)).collect();
        let cores = node.cores.iter().filter(|core| core.intersects(allowed));
        let cores: Vec<CpuSet> = cores.map(within).collect();
        let all = CpuSet::union(&cores);
        let mut core_of = vec![None; all.iter().last().map_or(0, |last| last + 1)];
        for (index, core) in cores.iter().enumerate() {
            core.iter().for_each(|cpu| core_of[cpu] = Some(index));
        }
        Self {
            cores,
            all,
            core_of,
        }
    }

    /// Returns those of the cores that lie in `region`.
    pub fn within(&self, node: &Node, region: &CpuSet) -> Self {
        let cpus = self.all.iter().filter(|&cpu| region.contains(cpu));
        Self::new(node, Some(&cpus.collect()))
    }

    pub fn len(&self) -> usize {
        self.cores.len()
    }

    pub fn is_empty(&self) -> bool {
        self.cores.is_empty()
    }

    /// Returns the rank's CPUs, unless it may run on all the job's.
    pub fn binding<'a>(&self, rank: &'a Rank) -> Option<&'a CpuSet> {
        rank.cpus.as_ref().filter(|cpus| !cpus.includes(&self.all))
    }

    /// Gives each binding a thread for each of its cores. A core that n ranks share counts 1/n, so ranks
    /// on cores 0-3 and 2-5 get 3 threads each.
    pub fn threads(&self, bindings: &[Option<&CpuSet>]) -> Vec<Threads> {
        let masks = || bindings.iter().map(|cpus| cpus.unwrap_or(&self.all));
        let held: Vec<_> = masks().map(|cpus| self.cores_in(cpus)).collect();
        let mut holders = vec![0u32; self.len()];
        held.iter().flatten().for_each(|&core| holders[core] += 1);
        let threads = |(cores, binding): (&Vec<usize>, &Option<_>)| {
            let parts = cores.iter().map(|&core| 1.0 / f64::from(holders[core]));
            Threads {
                // Thirds do not quite add up.
                count: ((parts.sum::<f64>() + 1e-6) as usize).max(1),
                pinned: binding.is_some() && cores.iter().all(|&core| holders[core] == 1),
            }
        };
        held.iter().zip(bindings).map(threads).collect()
    }

    fn cores_in(&self, cpus: &CpuSet) -> Vec<usize> {
        let mut cores: Vec<_> = cpus
            .iter()
            .filter_map(|cpu| *self.core_of.get(cpu)?)
            .collect();
        cores.sort_unstable();
        cores.dedup();
        cores
    }

    /// The bindings of `count` ranks that fill the job's cores evenly and in order, if they can.
    pub fn equal_blocks(&self, count: usize) -> Option<Vec<CpuSet>> {
        let width = self.len() / count;
        let fills = width > 0 && width * count == self.len();
        fills.then(|| self.cores.chunks(width).map(CpuSet::union).collect())
    }

    /// Returns each rank's CPUs, given each rank's devices.
    pub fn divide(&self, snapshot: &Snapshot, devices: &[Vec<Device>]) -> Vec<CpuSet> {
        let (node, count) = (&snapshot.node, devices.len());
        let threads: Vec<CpuSet>;
        let mut units = &self.cores;
        if count > units.len() {
            // Ranks must share cores, but may yet have a hardware thread each.
            let cpus = self.cores.iter().flat_map(CpuSet::iter);
            threads = cpus.map(|cpu| CpuSet::from_iter([cpu])).collect();
            units = &threads;
        }
        if count > units.len() {
            return self.oversubscribed(node, devices);
        }
        let cpus = |held: &Vec<usize>| CpuSet::union(held.iter().map(|&unit| &units[unit]));
        let each_has_own_devices = devices.iter().collect::<HashSet<_>>().len() == count;
        let mut held = if each_has_own_devices {
            deal(&claims(node, units, devices), units.len(), count)
        } else {
            let blocks = blocks(node, units, count);
            let whole: Vec<_> = blocks.iter().map(cpus).collect();
            let dealt = deal(&claims(node, &whole, devices), count, count);
            dealt.iter().map(|own| blocks[own[0]].clone()).collect()
        };
        if let Some(slow) = snapshot.slow_cpus() {
            share_fast_units(&mut held, |unit| !units[unit].intersects(slow));
        }
        held.iter().map(cpus).collect()
    }

    /// With more ranks than CPUs the kernel divides them better than we can. Ranks stay beside
    /// their devices only if that leaves no CPU idle.
    fn oversubscribed(&self, node: &Node, devices: &[Vec<Device>]) -> Vec<CpuSet> {
        let beside: Vec<_> = devices.iter().map(|own| self.beside(node, own)).collect();
        if CpuSet::union(&beside) == self.all {
            beside
        } else {
            vec![self.all.clone(); devices.len()]
        }
    }

    /// Returns the job's CPUs that are nearest `devices`, or all of them if it has none there.
    fn beside(&self, node: &Node, devices: &[Device]) -> CpuSet {
        let near = CpuSet::union(
            devices
                .iter()
                .filter_map(|device| device.location(node).cpus()),
        );
        if near.intersects(&self.all) {
            near.iter().filter(|&cpu| self.all.contains(cpu)).collect()
        } else {
            self.all.clone()
        }
    }
}

/// Cuts the units into `count` runs that differ by at most one, each within a NUMA node if that can be.
///
/// NUMA nodes of 5 and 7 cores give five runs of 2, 3 and 2, 2, 3 cores. Two runs would both have to
/// be 6 long, so the first crosses into the second node.
fn blocks(node: &Node, units: &[CpuSet], count: usize) -> Vec<Vec<usize>> {
    let all: Vec<_> = (0..units.len()).collect();
    let numa_node = |unit: usize| {
        let mut nodes = node.numa_nodes.iter();
        nodes.position(|region| region.cpus.includes(&units[unit]))
    };
    let nodes: Vec<_> = all
        .chunk_by(|&a, &b| numa_node(a) == numa_node(b))
        .collect();
    let sizes: Vec<_> = nodes.iter().map(|units| units.len()).collect();
    let Some(runs) = runs_per_node(&sizes, units.len() / count, count) else {
        return cut(&all, count).collect();
    };
    let nodes = nodes.into_iter().zip(runs);
    nodes.flat_map(|(units, runs)| cut(units, runs)).collect()
}

/// Returns how many runs of `width` or `width + 1` units to cut each NUMA node into, if they can add up
/// to `count`.
fn runs_per_node(sizes: &[usize], width: usize, count: usize) -> Option<Vec<usize>> {
    let fewest: Vec<_> = sizes.iter().map(|size| size.div_ceil(width + 1)).collect();
    let mut room_for_more = Vec::new();
    for (size, fewest) in sizes.iter().zip(&fewest) {
        room_for_more.push((size / width).checked_sub(*fewest)?);
    }
    let more = level(&room_for_more, count.saturating_sub(fewest.iter().sum()));
    let runs: Vec<_> = fewest
        .iter()
        .zip(more)
        .map(|(fewest, more)| fewest + more)
        .collect();
    (runs.iter().sum::<usize>() == count).then_some(runs)
}

/// Trades fast units for slow ones until the ranks' counts of them differ by at most one. A job
/// waits for its slowest rank.
fn share_fast_units(held: &mut [Vec<usize>], is_fast: impl Fn(usize) -> bool) {
    loop {
        let fast = |rank: &usize| held[*rank].iter().filter(|&&unit| is_fast(unit)).count();
        let ranks = 0..held.len();
        let ends = ranks.clone().max_by_key(fast).zip(ranks.min_by_key(fast));
        let Some((rich, poor)) = ends.filter(|(rich, poor)| fast(rich) > fast(poor) + 1) else {
            return;
        };
        let given = held[rich].iter().rposition(|&unit| is_fast(unit));
        let taken = held[poor].iter().rposition(|&unit| !is_fast(unit));
        let Some((given, taken)) = given.zip(taken) else {
            return;
        };
        (held[rich][given], held[poor][taken]) = (held[poor][taken], held[rich][given]);
    }
}
