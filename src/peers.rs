//! Learning from the host what the launcher decided for a job.
//!
//! A blocking `PMIx_Get` in `setup_fork` hangs under Slurm, so the questions go out when the job is registered: first
//! those about the whole job, and once the list of local ranks is known, those about each rank.

use super::exported;
use nearnic_core::node::{CpuSet, Node};
use nearnic_core::request::launcher::{is_nearnic_agent, starts_with_nearnic};
use nearnic_core::request::{Choice, JobHosts, MAX_LOCAL_RANKS, Rank};
use nearnic_core::snapshot::JobSubnets;
use nearnic_core::vars::Vars;
use nearnic_core::wrote::SUBNETS;
use nearnic_pmix::sys::*;
use nearnic_pmix::{ALL_RANKS, Value, c_str, fill};
use std::collections::BTreeMap;
use std::ffi::CStr;

const JOB_KEYS: [&CStr; 5] = [
    PMIX_JOB_SIZE,
    PMIX_LOCAL_PEERS,
    PMIX_JOB_NUM_APPS,
    PMIX_BINDTO,
    NEARNIC_AGENT_KEY,
];
/// Asked only of a launcher that has a binding policy, since PMIx 4.2 leaks for each key that it lacks.
const BINDING_KEYS: [&CStr; 3] = [PMIX_MAPBY, PMIX_APP_ARGV, NEARNIC_DEFAULT_BINDING_KEY];
const RANK_KEYS: [&CStr; 3] = [PMIX_LOCAL_RANK, PMIX_CPUSET, PMIX_DEVICE_ID];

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
    pub unsafe fn from_c(query: &'a nearnic_query_t) -> Option<Self> {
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
}

/// Why a job's ranks are not known.
#[derive(Debug, thiserror::Error)]
pub enum PeersError {
    #[error("PMIx did not describe the job's ranks in time")]
    Late,
    #[error("the job has {0} ranks on this node, and the limit is {MAX_LOCAL_RANKS}")]
    TooMany(usize),
}

/// What the launcher says of a job on this node.
#[derive(Clone, Default)]
pub struct Peers {
    /// In the order of their ranks.
    peers: Vec<Peer>,
    /// 0 if it does not say.
    pub apps: u32,
    /// On all nodes.
    size: u32,
    /// The hosts of its first and its last rank on other nodes.
    other_hosts: Vec<String>,
    /// The launcher's policy, such as `CORE:IF-SUPPORTED`.
    binding: String,
    /// The user gave a rank file, or a list of CPUs.
    lists_cpus: bool,
    /// The site has made `--bind-to none` the default.
    is_unbound_by_default: bool,
    /// `nearnic exec` will start each rank.
    pub has_agent: bool,
    /// That of its first app.
    pub program: Option<String>,
}

#[derive(Clone, Default)]
struct Peer {
    rank: pmix_rank_t,
    local_rank: usize,
    app: Option<u32>,
    facts: Rank,
}

/// Whether a job has ranks on this node, and on others.
pub struct Whereabouts {
    pub here: bool,
    pub elsewhere: bool,
}

/// The questions about one job, and the answers so far.
pub struct Inquiry {
    serial: u64,
    unanswered: usize,
    /// `None` until the list of local ranks has come.
    count: Option<usize>,
    known: Peers,
    /// The thread that brings the answers, which must not wait for them.
    thread: libc::pthread_t,
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

impl Inquiry {
    pub fn start(nspace: &CStr, serial: u64) -> (Self, Vec<Query<'_>>) {
        let inquiry = Self {
            serial,
            unanswered: JOB_KEYS.len(),
            count: None,
            known: Peers {
                lists_cpus: exported::has_cpu_list(),
                has_agent: exported::open_mpi_4_agent()
                    .is_some_and(|agent| is_nearnic_agent(&agent)),
                ..Peers::default()
            },
            thread: this_thread(),
        };
        let query = |key| Query {
            nspace,
            rank: ALL_RANKS,
            key,
            serial,
        };
        (inquiry, JOB_KEYS.map(query).into())
    }

    /// Takes an answer, and returns the questions it leads to.
    pub fn learn<'a>(&mut self, query: &Query<'a>, value: &Value) -> Vec<Query<'a>> {
        if query.serial != self.serial || self.is_complete() {
            return Vec::new();
        }
        self.unanswered -= 1;
        self.known.learn(query, value);
        let mut next = match value {
            Value::Text(_) if query.key == PMIX_LOCAL_PEERS => {
                self.learn_ranks(query, value.local_peers().into_iter())
            }
            // A host need not list the ranks of a job that runs on this node alone.
            _ if query.key == PMIX_LOCAL_PEERS => {
                let key = PMIX_LOCAL_SIZE;
                vec![Query { key, ..*query }]
            }
            &Value::Number(size) if query.key == PMIX_LOCAL_SIZE && size == self.known.size => {
                self.learn_ranks(query, 0..size)
            }
            _ if query.key == PMIX_LOCAL_SIZE => self.learn_ranks(query, std::iter::empty()),
            Value::Text(_) if query.key == PMIX_BINDTO => {
                BINDING_KEYS.map(|key| Query { key, ..*query }).into()
            }
            _ => Vec::new(),
        };
        // Each rank's app is asked for once both the ranks and the number of apps are known.
        let tells_either =
            [PMIX_LOCAL_PEERS, PMIX_LOCAL_SIZE, PMIX_JOB_NUM_APPS].contains(&query.key);
        if tells_either && self.known.apps > 1 {
            next.extend(self.known.peers.iter().map(|peer| Query {
                rank: peer.rank,
                key: PMIX_APPNUM,
                ..*query
            }));
        }
        self.unanswered += next.len();
        next
    }

    fn learn_ranks<'a>(
        &mut self,
        query: &Query<'a>,
        ranks: impl ExactSizeIterator<Item = pmix_rank_t>,
    ) -> Vec<Query<'a>> {
        self.count = Some(ranks.len());
        if ranks.len() > MAX_LOCAL_RANKS {
            return Vec::new();
        }
        let peer = |(local_rank, rank)| Peer {
            rank,
            local_rank,
            ..Peer::default()
        };
        self.known.peers = ranks.enumerate().map(peer).collect();
        let queries = |peer: &Peer| {
            RANK_KEYS.map(|key| Query {
                rank: peer.rank,
                key,
                ..*query
            })
        };
        let mut queries: Vec<_> = self.known.peers.iter().flat_map(queries).collect();
        if self.known.spans_nodes() {
            let mut elsewhere =
                (0..self.known.size).filter(|&rank| self.known.place(rank).is_none());
            for rank in [elsewhere.next(), elsewhere.next_back()]
                .into_iter()
                .flatten()
            {
                queries.push(Query {
                    rank,
                    key: PMIX_HOSTNAME,
                    ..*query
                });
            }
        }
        queries
    }

    pub fn is_complete(&self) -> bool {
        self.unanswered == 0
    }

    /// Returns where the job's ranks are, once the host has answered every question.
    pub fn whereabouts(&self) -> Option<Whereabouts> {
        if !self.is_complete() {
            return None;
        }
        let here = self.count?;
        Some(Whereabouts {
            here: here > 0,
            elsewhere: self.known.size as usize > here,
        })
    }

    pub fn may_wait(&self) -> bool {
        this_thread() != self.thread
    }

    /// Returns what is known by now, which is at least the list of ranks.
    pub fn so_far(&self) -> Result<Peers, PeersError> {
        match self.count.ok_or(PeersError::Late)? {
            count if count > MAX_LOCAL_RANKS => Err(PeersError::TooMany(count)),
            _ => Ok(self.known.clone().numbered()),
        }
    }
}

impl Peers {
    fn learn(&mut self, query: &Query, value: &Value) {
        let text = value.text().unwrap_or_default();
        let key = query.key;
        if let Some(place) = self.place(query.rank) {
            let peer = &mut self.peers[place];
            match *value {
                Value::Number(number) if key == PMIX_LOCAL_RANK => {
                    peer.local_rank = number as usize
                }
                Value::Number(app) if key == PMIX_APPNUM => peer.app = Some(app),
                Value::Text(_) if key == PMIX_CPUSET => peer.facts.cpus = text.parse().ok(),
                _ if key == PMIX_DEVICE_ID => peer.facts.assigned = value.device_names(),
                _ => {}
            }
            return;
        }
        match *value {
            Value::Number(apps) if key == PMIX_JOB_NUM_APPS => self.apps = apps,
            Value::Number(size) if key == PMIX_JOB_SIZE => self.size = size,
            Value::Text(_) if key == PMIX_HOSTNAME => self.other_hosts.push(text.into()),
            _ if key == PMIX_BINDTO => self.binding = text.into(),
            _ if key == PMIX_MAPBY => {
                self.lists_cpus |= text.contains("BYUSER") || text.contains("PE-LIST")
            }
            _ if key == NEARNIC_DEFAULT_BINDING_KEY => {
                self.is_unbound_by_default = text.trim().eq_ignore_ascii_case("none");
            }
            _ if key == NEARNIC_AGENT_KEY => self.has_agent |= is_nearnic_agent(text),
            _ if key == PMIX_APP_ARGV => {
                self.has_agent |= starts_with_nearnic(text);
                self.program = text.split_whitespace().next().map(String::from);
            }
            _ => {}
        }
    }

    /// Falls back on the order of the ranks unless the launcher's local ranks count from 0, each once.
    fn numbered(mut self) -> Self {
        let mut free = vec![true; self.peers.len()];
        let mut claim = |peer: &Peer| free.get_mut(peer.local_rank).is_some_and(std::mem::take);
        if !self.peers.iter().all(&mut claim) {
            for (place, peer) in self.peers.iter_mut().enumerate() {
                peer.local_rank = place;
            }
        }
        self
    }

    fn place(&self, rank: pmix_rank_t) -> Option<usize> {
        self.peers
            .binary_search_by_key(&rank, |peer| peer.rank)
            .ok()
    }

    /// Tells whether the user chose the binding of the job `namespace`, or it is the launcher's default.
    pub fn choice(&self, node: &Node, namespace: &str) -> Choice {
        let is_one_core = |cpus| node.cores.iter().any(|core| core.includes(cpus));
        match self.binding.split(':').next() {
            _ if self.lists_cpus => Choice::Bound,
            // The launcher keeps its jobs apart, and only it knows what the others have.
            _ if has_other_jobs(namespace) && self.bindings().next().is_some() => Choice::Bound,
            // The launcher also says NONE for an oversubscribed node, whose ranks should stay unbound too.
            Some("NONE") if !self.is_unbound_by_default => Choice::Unbound,
            None | Some("" | "NONE") => Choice::Default,
            // Both Open MPIs mark their default so.
            _ if !self.binding.contains("IF-SUPPORTED") => Choice::Bound,
            // `--map-by ...:PE=n` leaves that mark, and shows only in the masks.
            Some("CORE" | "HWTHREAD") if !self.bindings().all(is_one_core) => Choice::Bound,
            _ => Choice::Default,
        }
    }

    pub fn bindings(&self) -> impl Iterator<Item = &CpuSet> {
        self.peers.iter().flat_map(|peer| &peer.facts.cpus)
    }

    /// Returns each local rank's app, or nothing unless all are known.
    pub fn app_numbers(&self) -> Vec<u32> {
        let apps = self
            .peers
            .iter()
            .map(|peer| Some((peer.local_rank, peer.app?)));
        let apps: Option<BTreeMap<_, _>> = apps.collect();
        let apps: Vec<_> = apps.unwrap_or_default().into_values().collect();
        // PMIx answers 0 for a rank whose app the host did not give.
        let is_default = apps.iter().all(|&app| app == 0) && self.size as usize <= apps.len();
        if is_default { Vec::new() } else { apps }
    }

    pub fn count(&self) -> usize {
        self.peers.len()
    }

    /// Tells whether the job has ranks both here and on other nodes.
    pub fn spans_nodes(&self) -> bool {
        self.count() > 0 && self.size as usize > self.count()
    }

    /// `vars` may hold what the head saw in the nodes' addresses.
    pub fn hosts(&self, vars: &Vars) -> JobHosts {
        let subnets = vars.get(SUBNETS).and_then(JobSubnets::from_variable);
        let mut sample = self.other_hosts.clone();
        sample.dedup();
        JobHosts {
            spans_nodes: self.spans_nodes(),
            sample,
            subnets: subnets.unwrap_or_default(),
        }
    }

    pub fn local_rank(&self, rank: pmix_rank_t) -> Option<usize> {
        Some(self.peers[self.place(rank)?].local_rank)
    }

    pub fn by_local_rank(&self) -> Vec<Rank> {
        let mut ranks = vec![Rank::default(); self.count()];
        for peer in &self.peers {
            ranks[peer.local_rank] = peer.facts.clone();
        }
        ranks
    }

    /// Returns each local rank's place among the sorted ranks, or nothing if the two agree.
    pub fn other_numbering(&self) -> Vec<usize> {
        let mut places: Vec<_> = (0..self.count()).collect();
        places.sort_unstable_by_key(|&place| self.peers[place].local_rank);
        if places.is_sorted() {
            Vec::new()
        } else {
            places
        }
    }
}

/// Tells whether a job runs in a DVM, or was spawned by another.
fn has_other_jobs(namespace: &str) -> bool {
    match (namespace.rsplit_once('@'), namespace.parse::<u32>()) {
        // PRRTE names a job after the program that started the daemons, and counts from 1.
        (Some((launcher, number)), _) => launcher.starts_with("prte-") || number != "1",
        // Open MPI 4 counts in the low half.
        (_, Ok(number)) => number & 0xffff > 1,
        _ => false,
    }
}
