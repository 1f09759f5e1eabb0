//! Learning a job's local ranks from the host.
//!
//! A blocking `PMIx_Get` in `setup_fork` hangs under Slurm, so the questions go out when the job is registered.

use crate::pmix::sys::*;
use crate::pmix::{ALL_RANKS, Value, c_str, fill};
use nearnic_core::place::Rank;
use std::ffi::CStr;

pub struct Query<'a> {
    pub nspace: &'a CStr,
    rank: pmix_rank_t,
    key: &'static CStr,
    /// Tells this registration from an earlier one under the same name.
    serial: u64,
}

impl<'a> Query<'a> {
    /// # Safety
    /// `query` must be a copy of what [`Self::to_c`] made.
    pub unsafe fn of(query: &'a nearnic_query_t) -> Option<Self> {
        // SAFETY: `to_c` terminated the name, and took the key from a static string.
        let (nspace, key) = unsafe { (c_str(query.proc_.nspace.as_ptr())?, c_str(query.key)?) };
        Some(Self {
            nspace,
            rank: query.proc_.rank,
            key,
            serial: query.serial,
        })
    }

    pub fn to_c(&self) -> nearnic_query_t {
        let mut query = nearnic_query_t {
            key: self.key.as_ptr(),
            serial: self.serial,
            ..Default::default()
        };
        fill(&mut query.proc_.nspace, self.nspace.to_bytes());
        query.proc_.rank = self.rank;
        query
    }

    pub fn is_for_peer_list(&self) -> bool {
        self.key == PMIX_LOCAL_PEERS
    }
}

pub struct Peers {
    serial: u64,
    /// Sorted; a rank's place here is its local rank.
    ranks: Vec<pmix_rank_t>,
    pub facts: Vec<Rank>,
    unanswered: usize,
    process: u32,
    /// The thread that brings the answers, which must not wait for them.
    thread: libc::pthread_t,
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

impl Peers {
    pub fn start(nspace: &CStr, serial: u64) -> (Self, Query<'_>) {
        let peers = Self {
            serial,
            ranks: Vec::new(),
            facts: Vec::new(),
            unanswered: 1,
            process: std::process::id(),
            thread: this_thread(),
        };
        (
            peers,
            Query {
                nspace,
                rank: ALL_RANKS,
                key: PMIX_LOCAL_PEERS,
                serial,
            },
        )
    }

    /// Takes an answer, and returns the questions it leads to.
    pub fn learn<'a>(&mut self, query: &Query<'a>, value: &Value) -> Vec<Query<'a>> {
        if query.serial != self.serial || self.unanswered == 0 {
            return Vec::new();
        }
        self.unanswered -= 1;
        if query.is_for_peer_list() {
            self.ranks = value.local_peers();
            self.facts = vec![Rank::default(); self.ranks.len()];
            self.unanswered = 2 * self.ranks.len();
            return self
                .ranks
                .iter()
                .flat_map(|&rank| {
                    [PMIX_CPUSET, PMIX_DEVICE_ID].map(|key| Query {
                        rank,
                        key,
                        ..*query
                    })
                })
                .collect();
        }
        match self
            .local_rank(query.rank)
            .and_then(|local_rank| self.facts.get_mut(local_rank))
        {
            Some(rank) if query.key == PMIX_CPUSET => {
                rank.cpus = value.text().and_then(|list| list.parse().ok())
            }
            Some(rank) => rank.assigned = value.device_names(),
            None => {}
        }
        Vec::new()
    }

    pub fn local_rank(&self, rank: pmix_rank_t) -> Option<usize> {
        self.ranks.binary_search(&rank).ok()
    }

    pub fn count(&self) -> usize {
        self.ranks.len()
    }

    pub fn is_complete(&self) -> bool {
        self.unanswered == 0
    }

    pub fn in_forked_child(&self) -> bool {
        std::process::id() != self.process
    }

    pub fn may_wait(&self) -> bool {
        this_thread() != self.thread
    }
}
