//! What a job does with one node's cores, memory, GPUs and cards, and what is wrong with that.
//!
//! `watch` measures a [`Job`], and `verify` assumes one whose ranks are all busy ([`judge_before_start`]). What was
//! measured outranks what a variable says. A cause that costs a quarter of the time is a problem.

mod advice;
mod allotment;
mod cards;
mod cores;
mod gpus;
mod interfaces;
mod links;
mod memory;
mod thread_advice;
mod time;
mod words;

pub use allotment::Allotment;
pub use time::Time;
pub use words::{percent, size};

use crate::finding::{Finding, Severity};
use crate::traffic::analysis::Traffic;
use crate::variables;
use cards::Cards;
use nearnic_core::node::{CpuSet, Node};
use nearnic_core::rails::Rails;
use nearnic_core::request::launcher::Kind;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use words::named;

/// The share of the time from which a loss is a problem.
const COSTLY: f64 = 0.25;

/// One job's ranks on one node.
#[derive(Clone, Debug)]
pub struct Job {
    pub launcher: Kind,
    /// The launcher that started that launcher, such as srun around torchrun.
    pub outer_launcher: Option<Kind>,
    /// The number of ranks on all nodes.
    pub size: Option<usize>,
    pub spans_nodes: bool,
    pub ranks: Vec<Rank>,
    pub allotment: Allotment,
    /// The share of the time that each CPU was idle. It is empty before the program starts.
    pub idle_shares: BTreeMap<usize, f64>,
}

#[derive(Clone, Debug, Default)]
pub struct Rank {
    pub number: usize,
    pub vars: Vars,
    /// Its program's command line, where that is known.
    pub arguments: Vec<String>,
    /// The CPUs that any of its threads may use.
    pub cpus: CpuSet,
    /// Those of its first process, which its workers may have narrowed.
    pub given_cpus: CpuSet,
    pub loads: Vec<Load>,
    /// In shares.
    pub time: Time,
    pub busy_processes: f64,
    /// How many CPUs' time its cgroup may use.
    pub quota: Option<f64>,
    /// In a second.
    pub major_faults: f64,
    /// Resident bytes by NUMA node.
    pub memory: BTreeMap<usize, u64>,
    pub gpus: Vec<GpuUse>,
    /// By the port's name.
    pub queue_pairs: BTreeMap<String, QueuePairs>,
    /// Sent and received on its connections, by the port's name.
    pub packets: BTreeMap<String, u64>,
    /// Sent to and received from other hosts, by this end's address.
    pub tcp_bytes: BTreeMap<IpAddr, u64>,
}

/// A rank's threads that have one CPU mask. Times are per second, so 2.0 is two threads all the time.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub cpus: CpuSet,
    pub busy_threads: f64,
    pub running: f64,
    /// Ready to run, and without a CPU.
    pub waiting: f64,
    /// The share of the clock's time that this waiting cost them.
    pub lost: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuUse {
    /// An index into [`Node::gpus`].
    pub gpu: usize,
    /// The MIG instance.
    pub instance: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueuePairs {
    pub all: usize,
    /// Libraries make these only on the cards that they send by, and datagram ones on every card. On ConnectX, UCX
    /// makes them through DevX, and the kernel lists none.
    pub connected: usize,
}

/// The node while the job was watched.
pub struct Host<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub rails: &'a Rails,
    /// The real machine's CPUs, even where the snapshot is replayed.
    pub online: &'a CpuSet,
    pub seconds: f64,
    pub traffic: &'a Traffic,
    /// The GPUs on which no process had work.
    pub idle_gpus: &'a [usize],
    /// The highest speed of each GPU's link while a rank had work on it, in millions of transfers a second.
    pub gpu_link_speeds: &'a BTreeMap<usize, u32>,
    /// The ports by which other processes than the job's may be sending.
    pub shared_ports: &'a BTreeSet<String>,
}

/// Judges a running job. The worst comes first.
pub fn judge(host: &Host, job: &Job) -> Vec<Finding> {
    let (node, cards) = (&host.snapshot.node, Cards { host, job });
    let mut findings = harmful_variables(host, job, &cards);
    findings.extend(gpus::shared(node, job, host.idle_gpus));
    findings.extend(time::throttled(job));
    findings.extend(time::paging(job));
    findings.extend(cores::judge(node, job));
    if cards.matter() {
        findings.extend(cards.judge());
        findings.extend(links::judge(host, job));
        findings.extend(interfaces::slow_beside_idle(host, job));
    }
    findings.extend(gpus::far_cores(host, job));
    findings.extend(gpus::slow_links(host, job));
    findings.extend(memory::judge(host, job));
    if was_seen_working(host, job) && !findings.iter().any(|finding| finding.check == "cores") {
        findings.extend(cores::left_idle(host, job));
    }
    findings.sort_by_key(|finding| Reverse(finding.severity));
    findings
}

/// Whether the lack of a finding means anything. While most of a launcher's ranks sleep, one may be reading the
/// input. Workers without a launcher come and go, so one is enough.
pub fn was_seen_working(host: &Host, job: &Job) -> bool {
    let working = job.ranks.iter().filter(|rank| rank.works()).count();
    let computes = if job.launcher == Kind::Alone {
        working > 0
    } else {
        2 * working > job.ranks.len()
    };
    computes || Cards { host, job }.job_sends()
}

/// Judges the CPUs and the GPUs of a job whose program has not started.
pub fn judge_before_start(node: &Node, job: &Job) -> Vec<Finding> {
    let used: BTreeSet<_> = job.ranks.iter().flat_map(Rank::gpu_indices).collect();
    let unused: Vec<_> = (0..node.gpus.len())
        .filter(|gpu| !used.contains(gpu))
        .collect();
    let mut findings = cores::judge(node, job);
    findings.extend(gpus::shared(node, job, &unused));
    findings
}

/// The variables that [`judge_before_start`] reads.
pub fn variables_before_start() -> impl Iterator<Item = &'static str> {
    allotment::variables().chain(cores::PINNING)
}

fn harmful_variables(host: &Host, job: &Job, cards: &Cards) -> Vec<Finding> {
    // A vendor's recipe may keep MPI on TCP, where MPI only starts NCCL.
    let excuse = if !cards.matter() {
        Some("this job stays on one node")
    } else if cards.bytes_go_by_rails() {
        Some("the bytes went by the rails all the same")
    } else {
        None
    };
    let mut found: Vec<(Finding, Vec<usize>)> = Vec::new();
    for rank in &job.ranks {
        let mut findings = variables::off_the_rails(host.snapshot, host.rails, &rank.vars);
        findings.retain(Finding::is_problem);
        if excuse.is_some() {
            for finding in &mut findings {
                finding.severity = Severity::Note;
            }
        }
        findings.extend(variables::other_harms(
            host.snapshot,
            host.rails,
            &rank.vars,
        ));
        for finding in findings {
            match found.iter_mut().find(|(known, _)| *known == finding) {
                Some((_, ranks)) => ranks.push(rank.number),
                None => found.push((finding, vec![rank.number])),
            }
        }
    }
    let mut findings = Vec::new();
    for (mut finding, ranks) in found {
        finding.message += &format!(", in {}", named(&ranks));
        if let (Some(excuse), false) = (excuse, finding.is_problem()) {
            finding.message += &format!("; {excuse}");
        }
        findings.push(finding.about(ranks));
    }
    findings
}

impl Host<'_> {
    /// A mask of all the real machine's CPUs says nothing of a place, least of all on a replayed machine.
    fn binding<'a>(&self, rank: &'a Rank) -> Option<&'a CpuSet> {
        let is_bound = !rank.cpus.includes(self.online) && !rank.cpus.is_empty();
        is_bound.then_some(&rank.cpus)
    }
}

impl Job {
    /// The busy threads of the rank that has most.
    fn most_threads(&self) -> usize {
        let threads = self
            .ranks
            .iter()
            .map(|rank| rank.busy_threads().round() as usize);
        threads.max().unwrap_or(1).max(1)
    }

    /// The variable's value in the first rank that has it.
    fn variable(&self, name: &str) -> Option<&str> {
        self.ranks.iter().find_map(|rank| rank.vars.get(name))
    }
}

impl Rank {
    pub fn busy_threads(&self) -> f64 {
        self.loads.iter().map(|load| load.busy_threads).sum()
    }

    pub fn all_tcp_bytes(&self) -> u64 {
        self.tcp_bytes.values().sum()
    }

    pub fn gpu_indices(&self) -> Vec<usize> {
        self.gpus.iter().map(|used| used.gpu).collect()
    }

    fn only_gpu(&self) -> Option<GpuUse> {
        match self.gpus[..] {
            [only] => Some(only),
            _ => None,
        }
    }
}

fn union<'a>(sets: impl IntoIterator<Item = &'a CpuSet>) -> CpuSet {
    let mut all = CpuSet::default();
    for set in sets {
        all.add(set);
    }
    all
}

fn numbers<'a>(ranks: impl IntoIterator<Item = &'a Rank>) -> Vec<usize> {
    let numbers: BTreeSet<_> = ranks.into_iter().map(|rank| rank.number).collect();
    numbers.into_iter().collect()
}

fn cpus_per_core(node: &Node) -> usize {
    node.cores
        .first()
        .map_or(1, |core| core.iter().count())
        .max(1)
}
