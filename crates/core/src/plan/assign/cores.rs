//! Dividing a job's cores into equal shares, each beside its rank's GPUs as far as they go.
//!
//! The cores nearest a GPU are divided among its ranks first. Ever wider regions then fill the
//! shares, so that the job loses no core. Ranks that share a GPU get blocks of neighbouring cores
//! instead, since a little of the nearest NUMA node would spread each of them over several.

use super::Threads;
use crate::node::{CpuSet, Node};
use crate::plan::spread::share;
use crate::request::Rank;
use crate::snapshot::Snapshot;
use std::collections::{HashMap, HashSet};

/// The cores that a job may use, each with those of its hardware threads that the job has.
pub struct Cores {
    cores: Vec<CpuSet>,
    all: CpuSet,
    /// By CPU, its place in `cores`.
    core_of: Vec<Option<usize>>,
}

/// Some of the job's cores, by their places, and the ranks that should have them.
struct Claim {
    cores: Vec<usize>,
    ranks: Vec<usize>,
}

impl Cores {
    pub fn of(node: &Node, job: Option<&CpuSet>) -> Self {
        let allowed = job.unwrap_or(&node.allowed_cpus);
        let within = |core: &CpuSet| core.iter().filter(|&cpu| allowed.contains(cpu)).collect();
        let cores = node.cores.iter().filter(|core| core.intersects(allowed));
        let cores: Vec<CpuSet> = cores.map(within).collect();
        let all = union(&cores);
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

    pub fn len(&self) -> usize {
        self.cores.len()
    }

    pub fn is_empty(&self) -> bool {
        self.cores.is_empty()
    }

    /// The CPUs that hold a rank to a part of the job's, if any do.
    pub fn binding<'a>(&self, rank: &'a Rank) -> Option<&'a CpuSet> {
        rank.cpus.as_ref().filter(|cpus| !cpus.includes(&self.all))
    }

    /// For each binding, a thread for each of its cores. A core that n ranks have counts 1/n.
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
        fills.then(|| self.cores.chunks(width).map(union).collect())
    }

    /// Each rank's CPUs, given each rank's GPUs.
    pub fn divide(&self, snapshot: &Snapshot, gpus: &[Vec<usize>]) -> Vec<CpuSet> {
        let (node, count) = (&snapshot.node, gpus.len());
        let threads: Vec<CpuSet>;
        let mut units = &self.cores;
        if count > units.len() {
            // Ranks must share cores, but may yet have a hardware thread each.
            let cpus = self.cores.iter().flat_map(CpuSet::iter);
            threads = cpus.map(|cpu| CpuSet::from_iter([cpu])).collect();
            units = &threads;
        }
        if count > units.len() {
            return self.oversubscribed(node, gpus);
        }
        let cpus = |held: &Vec<usize>| union(held.iter().map(|&unit| &units[unit]));
        let mut held = if gpus.iter().collect::<HashSet<_>>().len() == count {
            deal(&claims(node, units, gpus), units.len(), count)
        } else {
            let blocks = blocks(node, units, count);
            let whole: Vec<_> = blocks.iter().map(cpus).collect();
            let dealt = deal(&claims(node, &whole, gpus), count, count);
            dealt.iter().map(|own| blocks[own[0]].clone()).collect()
        };
        if let Some(slow) = snapshot.slow_cpus() {
            share_fast_units(&mut held, |unit| !units[unit].intersects(slow));
        }
        held.iter().map(cpus).collect()
    }

    /// With more ranks than CPUs the kernel divides them better than we can. Ranks stay beside
    /// their GPUs only if that leaves no CPU idle.
    fn oversubscribed(&self, node: &Node, gpus: &[Vec<usize>]) -> Vec<CpuSet> {
        let beside: Vec<_> = gpus.iter().map(|gpus| self.beside(node, gpus)).collect();
        match union(&beside) == self.all {
            true => beside,
            false => vec![self.all.clone(); gpus.len()],
        }
    }

    fn beside(&self, node: &Node, gpus: &[usize]) -> CpuSet {
        let near = union(
            gpus.iter()
                .filter_map(|&gpu| node.gpus[gpu].location.cpus()),
        );
        match near.intersects(&self.all) {
            true => near.iter().filter(|&cpu| self.all.contains(cpu)).collect(),
            false => self.all.clone(),
        }
    }
}

/// Cuts the units into `count` runs that differ by at most one, within NUMA nodes if that can be.
fn blocks(node: &Node, units: &[CpuSet], count: usize) -> Vec<Vec<usize>> {
    let all: Vec<_> = (0..units.len()).collect();
    let numa_node = |unit: usize| {
        let mut nodes = node.numa_nodes.iter();
        nodes.position(|region| region.cpus.includes(&units[unit]))
    };
    let nodes: Vec<_> = all
        .chunk_by(|&a, &b| numa_node(a) == numa_node(b))
        .collect();
    let width = units.len() / count;
    let mut cuts: Vec<_> = nodes
        .iter()
        .map(|it| it.len().div_ceil(width + 1))
        .collect();
    let room = |(own, cuts): (&&[usize], &usize)| (own.len() / width).checked_sub(*cuts);
    let room: Option<Vec<_>> = nodes.iter().zip(&cuts).map(room).collect();
    if let Some(room) = &room {
        let more = level(room, count.saturating_sub(cuts.iter().sum()));
        (cuts.iter_mut().zip(more)).for_each(|(cuts, more)| *cuts += more);
    }
    if room.is_none() || cuts.iter().sum::<usize>() != count {
        return cut(&all, count).collect();
    }
    let nodes = nodes.into_iter().zip(cuts);
    nodes.flat_map(|(own, count)| cut(own, count)).collect()
}

fn cut(units: &[usize], count: usize) -> impl Iterator<Item = Vec<usize>> {
    (0..count).map(move |index| share(units, index, count).to_vec())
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

fn union<'a>(sets: impl IntoIterator<Item = &'a CpuSet>) -> CpuSet {
    sets.into_iter().flat_map(CpuSet::iter).collect()
}

/// Nearest first, and at one distance the narrowest first. The last is everyone's, on all cores.
fn claims(node: &Node, cores: &[CpuSet], gpus: &[Vec<usize>]) -> Vec<Claim> {
    let mut by_gpus: HashMap<&[usize], Vec<usize>> = HashMap::new();
    for (rank, gpus) in gpus.iter().enumerate() {
        by_gpus.entry(gpus).or_default().push(rank);
    }
    let mut claims = Vec::new();
    for distance in 0.. {
        let mut by_region: HashMap<Vec<&CpuSet>, Vec<usize>> = HashMap::new();
        for (gpus, ranks) in &by_gpus {
            let around = |&gpu: &usize| node.gpus[gpu].location.regions.iter().nth_back(distance);
            let mut regions: Vec<_> = gpus.iter().filter_map(around).collect();
            regions.dedup();
            if !regions.is_empty() {
                by_region.entry(regions).or_default().extend(ranks);
            }
        }
        if by_region.is_empty() {
            break;
        }
        let first = claims.len();
        claims.extend(by_region.into_iter().map(|(regions, mut ranks)| {
            let is_inside = |&core: &usize| regions.iter().any(|it| it.intersects(&cores[core]));
            ranks.sort_unstable();
            let cores = (0..cores.len()).filter(is_inside).collect();
            Claim { cores, ranks }
        }));
        claims[first..].sort_by_key(|claim| (claim.cores.len(), claim.ranks[0]));
    }
    claims.push(Claim {
        cores: (0..cores.len()).collect(),
        ranks: (0..gpus.len()).collect(),
    });
    claims
}

/// Each rank's cores. Shares differ by one where the cores do not divide evenly.
fn deal(claims: &[Claim], cores: usize, ranks: usize) -> Vec<Vec<usize>> {
    let fresh = || (vec![Vec::new(); ranks], vec![false; cores]);
    let (mut held, mut taken) = fresh();
    fill(claims, &vec![cores / ranks; ranks], &mut held, &mut taken);
    if cores % ranks > 0 {
        // The rest show who is beside a spare core. Dealing again keeps each share in one piece.
        let one_more = vec![cores / ranks + 1; ranks];
        fill(claims, &one_more, &mut held, &mut taken);
        let shares: Vec<_> = held.iter().map(Vec::len).collect();
        (held, taken) = fresh();
        fill(claims, &shares, &mut held, &mut taken);
    }
    held
}

fn fill(claims: &[Claim], shares: &[usize], held: &mut [Vec<usize>], taken: &mut [bool]) {
    for claim in claims {
        let is_short = |&&rank: &&usize| held[rank].len() < shares[rank];
        let mut ranks: Vec<_> = claim.ranks.iter().filter(is_short).copied().collect();
        // Ranks then get the free cores next to those they have.
        ranks.sort_by_key(|&rank| held[rank].first().copied());
        let needs: Vec<_> = ranks
            .iter()
            .map(|&it| shares[it] - held[it].len())
            .collect();
        let free: Vec<_> = claim
            .cores
            .iter()
            .copied()
            .filter(|&it| !taken[it])
            .collect();
        let mut next = free.iter().copied();
        for (rank, count) in ranks.into_iter().zip(level(&needs, free.len())) {
            for core in next.by_ref().take(count) {
                taken[core] = true;
                held[rank].push(core);
            }
        }
    }
}

/// Divides `supply` as evenly as `needs` allow.
fn level(needs: &[usize], supply: usize) -> Vec<usize> {
    let mut counts = vec![0; needs.len()];
    let rounds = 0..needs.iter().copied().max().unwrap_or(0);
    let turns = rounds.flat_map(|round| (0..needs.len()).filter(move |&it| needs[it] > round));
    turns.take(supply).for_each(|taker| counts[taker] += 1);
    counts
}
