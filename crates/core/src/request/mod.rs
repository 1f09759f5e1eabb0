//! What a front end knows of a job on this node, and reading it from an environment.
//!
//! [`launcher`] tells who a process is, and [`visible`] which GPUs it can see. A front end puts
//! what it saw into a [`Request`], and leaves the rest at its default, "not known". The planner
//! interprets that as a typed job.

pub(crate) mod app;
mod hosts;
mod job;
pub mod launcher;
pub(crate) mod level_zero;
pub(crate) mod narrowing;
mod slurm_gpus;
pub mod visible;

pub use hosts::JobHosts;
pub(crate) use job::Job;

use crate::node::CpuSet;
use crate::settings::Layers;
use crate::vars::Vars;

/// PMIx counts local ranks in 16 bits.
pub const MAX_LOCAL_RANKS: usize = 65_535;

/// One job's ranks on one node.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub ranks: Ranks,
    /// What the ranks start with.
    pub environment: Environment,
    /// The job may use these CPUs here. `None` stands for all that the node allows.
    pub job_cpus: Option<CpuSet>,
    /// The user asked the launcher for the ranks' CPUs, so they stay.
    pub binding_is_chosen: bool,
    /// The user asked the launcher for a memory policy, so it stays.
    pub memory_is_chosen: bool,
    /// The program takes the GPU of its local rank, as under torchrun, so the list stays whole.
    pub keeps_gpu_list: bool,
    /// By local rank, its place among the node's sorted ranks. It may be empty where
    /// the two agree.
    pub other_numbering: Vec<usize>,
    /// The ranks are known to be in no cgroup of Slurm's.
    pub unconfined: bool,
}

/// What the user asked a launcher to do with the ranks' CPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Default,
    Unbound,
    Bound,
}

impl Choice {
    /// Asking for no binding is how a job makes room for a wrapper, as well as how it refuses one.
    /// So that gives way to the job's own `assign`, and not to the site's.
    pub fn stays(self, layers: &Layers) -> bool {
        self == Self::Bound || (self == Self::Unbound && !layers.job_gives_assign())
    }
}

/// What is known of the ranks' variables.
#[derive(Clone, Debug, Default)]
pub enum Environment {
    /// They cannot be seen, as in Slurm's PMIx hook.
    #[default]
    Hidden,
    /// Every rank has these.
    Shared(Vars),
    /// The rank that asks has these, and its peers may have other GPU lists.
    Own(Vars),
    /// Local ranks take these in turn.
    ByRank(Vec<Vars>),
}

/// What the launcher says of one rank.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rank {
    /// `None` if it is unbound.
    pub cpus: Option<CpuSet>,
    /// The names in its `PMIX_DEVICE_ID`.
    pub assigned: Vec<String>,
}

/// What is known of a job's ranks on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ranks {
    /// All are known, by the launcher's local rank.
    All(Vec<Rank>),
    /// Only the rank that asks is known.
    Own {
        rank: Rank,
        /// How many there are, where the launcher says.
        count: Option<usize>,
    },
}

impl Default for Ranks {
    fn default() -> Self {
        Self::All(Vec::new())
    }
}

impl Ranks {
    /// Returns how many ranks the node runs, if that is known.
    pub fn count(&self) -> Option<usize> {
        match self {
            Self::All(ranks) => Some(ranks.len()),
            Self::Own { count, .. } => *count,
        }
    }

    pub(crate) fn known(&self) -> &[Rank] {
        match self {
            Self::All(ranks) => ranks,
            Self::Own { rank, .. } => std::slice::from_ref(rank),
        }
    }

    /// Where `local_rank` is in [`Self::known`].
    pub(crate) fn position(&self, local_rank: usize) -> usize {
        match self {
            Self::All(_) => local_rank,
            Self::Own { .. } => 0,
        }
    }

    /// Returns a rank, or `None` if the job has no such local rank.
    pub fn get(&self, local_rank: usize) -> Option<&Rank> {
        if self.count().is_some_and(|count| local_rank >= count) {
            return None;
        }
        self.known().get(self.position(local_rank))
    }
}
