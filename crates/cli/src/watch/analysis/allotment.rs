//! How much of a node a job may use. What is idle beyond that is someone else's, and is never advised.

use super::Rank;
use nearnic_core::node::CpuSet;
use nearnic_core::request::launcher::GPU_LISTS;
use nearnic_core::text::entries;
use nearnic_core::vars::Vars;
use std::collections::BTreeSet;

const JOB_IDS: [&str; 4] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"];
const CPU_COUNTS: [&str; 5] = [
    "SLURM_JOB_CPUS_PER_NODE",
    "SLURM_CPUS_ON_NODE",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_MCPU_HOSTS",
];
const GPU_COUNT: &str = "SLURM_GPUS_ON_NODE";
const SLURM_GPU_LISTS: [&str; 2] = ["SLURM_STEP_GPUS", "SLURM_JOB_GPUS"];

/// All that [`Allotment::new`] reads.
pub(super) fn variables() -> impl Iterator<Item = &'static str> {
    let gpus = GPU_LISTS
        .into_iter()
        .chain(SLURM_GPU_LISTS)
        .chain([GPU_COUNT]);
    JOB_IDS.into_iter().chain(CPU_COUNTS).chain(gpus)
}

/// A scheduler that sets up no cgroup tells only how many CPUs and GPUs are the job's, and not which.
#[derive(Clone, Debug, Default)]
pub struct Allotment {
    /// The CPUs of the job's cgroup.
    pub cpus: CpuSet,
    cpu_count: Option<usize>,
    gpu_count: Option<usize>,
}

impl Allotment {
    pub fn new(cpus: CpuSet, ranks: &[Rank]) -> Self {
        let is_scheduled = |vars: &&Vars| JOB_IDS.iter().any(|name| vars.get(name).is_some());
        let scheduled = ranks.first().map(|rank| &rank.vars).filter(is_scheduled);
        Self {
            cpus,
            cpu_count: scheduled.map(|vars| cpu_count(vars).unwrap_or(0)),
            gpu_count: scheduled.and_then(|vars| gpu_count(vars, ranks)),
        }
    }

    /// How many more CPUs a job may take that has `used`.
    pub(super) fn cpus_beyond(&self, used: usize) -> usize {
        let all = self.cpus.iter().count();
        let most = self.cpu_count.map_or(all, |count| count.min(all));
        most.saturating_sub(used)
    }

    /// Whether a scheduler or a cgroup has set these CPUs aside for the job.
    pub(super) fn is_reserved(&self, online: &CpuSet) -> bool {
        self.cpu_count.is_some() || !self.cpus.includes(online)
    }

    pub(super) fn has_all_cpus(&self) -> bool {
        self.cpus_beyond(0) == self.cpus.iter().count()
    }

    /// How many more GPUs it may take, where a scheduler has counted them.
    pub(super) fn gpus_beyond(&self, used: usize) -> Option<usize> {
        Some(self.gpu_count?.saturating_sub(used))
    }
}

/// Slurm writes `8(x2),4` for the job's three nodes, and LSF `n1 8 n2 8 n3 4`. The step may have been given fewer by mistake.
fn cpu_count(vars: &Vars) -> Option<usize> {
    let least = |name: &str| {
        let runs = vars.get(name)?.split([',', ' ']);
        runs.filter_map(|run| run.split('(').next()?.parse().ok())
            .min()
    };
    CPU_COUNTS.into_iter().filter_map(least).max()
}

fn gpu_count(first: &Vars, ranks: &[Rank]) -> Option<usize> {
    let distinct = |name: &str| {
        let lists = ranks.iter().filter_map(|rank| rank.vars.get(name));
        let gpus: BTreeSet<_> = lists.flat_map(entries).collect();
        Some(gpus.len()).filter(|&count| count > 0)
    };
    let lists = GPU_LISTS.into_iter().chain(SLURM_GPU_LISTS);
    let on_node = first.get(GPU_COUNT);
    lists
        .filter_map(distinct)
        .chain(on_node.and_then(|count| count.parse().ok()))
        .max()
}
