//! What a front end knows of a job.

pub mod launcher;
pub mod visible;

use crate::node::CpuSet;

/// PMIx counts local ranks in 16 bits.
pub const MAX_LOCAL_RANKS: usize = 65_535;

/// What the launcher says of one rank.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rank {
    pub cpus: Option<CpuSet>,
    /// The names in its `PMIX_DEVICE_ID`.
    pub assigned: Vec<String>,
}

/// What is known of a job's ranks on this node.
#[derive(Clone, Debug)]
pub enum Ranks {
    /// By local rank.
    All(Vec<Rank>),
    /// Only the rank that asks, and perhaps how many there are.
    Own { rank: Rank, count: Option<usize> },
}

impl Ranks {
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
        if matches!(self, Self::All(_)) {
            local_rank
        } else {
            0
        }
    }

    pub fn get(&self, local_rank: usize) -> Option<&Rank> {
        let in_range = self.count().is_none_or(|count| local_rank < count);
        self.known()
            .get(self.position(local_rank))
            .filter(|_| in_range)
    }
}
