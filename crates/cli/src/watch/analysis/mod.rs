//! What a job does with one node's cores, memory, GPUs and cards, and what is wrong with that.
//!
//! `watch` measures a [`Job`], and `verify` assumes one whose ranks are all busy ([`before_start`]). A problem needs
//! both a harm that was seen and something better that the job may use. Anything less is a note, or nothing.

mod advice;
mod allotment;
mod cards;
mod cores;
mod gpus;
mod memory;
mod start;

pub use allotment::Allotment;
pub use start::{Start, before_start};

use crate::finding::{Finding, Severity};
use crate::traffic::analysis::Traffic;
use crate::variables;
use crate::verify::analysis::rank_list;
use nearnic_core::node::{CpuSet, Node};
use nearnic_core::rails::Rails;
use nearnic_core::request::launcher::Kind;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub const CHECKS: [&str; 5] = ["cores", "memory", "gpus", "cards", "variables"];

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
    /// The CPUs that any of its threads may use.
    pub cpus: CpuSet,
    pub loads: Vec<Load>,
    /// Resident bytes by NUMA node.
    pub memory: BTreeMap<usize, u64>,
    pub gpus: Vec<GpuUse>,
    /// By the port's name.
    pub queue_pairs: BTreeMap<String, QueuePairs>,
    /// Sent to and received from other hosts.
    pub tcp_bytes: u64,
}

/// A rank's threads that have one CPU mask. Times are per second, so 2.0 is two threads all the time.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub cpus: CpuSet,
    pub busy_threads: f64,
    pub running: f64,
    /// Ready to run, and without a CPU.
    pub waiting: f64,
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
    /// Libraries make these only on the cards that they send by, and datagram ones on every card.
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
    /// The ports on which other processes than the job's have connected queue pairs.
    pub shared_ports: &'a BTreeSet<String>,
}

/// A finding, and the ranks that it is about.
#[derive(Clone, Debug)]
pub struct Fault {
    pub finding: Finding,
    pub ranks: Vec<usize>,
}

/// Judges a running job. The worst comes first.
pub fn judge(host: &Host, job: &Job) -> Vec<Fault> {
    let mut faults = harmful_variables(host, job);
    faults.extend(gpus::shared(&host.snapshot.node, job, host.idle_gpus));
    faults.extend(cores::judge(&host.snapshot.node, job));
    faults.extend(cards::judge(host, job));
    faults.extend(gpus::far_cores(host, job));
    faults.extend(memory::judge(host, job));
    faults.sort_by_key(|fault| Reverse(fault.finding.severity));
    faults
}

fn harmful_variables(host: &Host, job: &Job) -> Vec<Fault> {
    let mut faults: Vec<Fault> = Vec::new();
    for rank in &job.ranks {
        let findings = variables::check(host.snapshot, host.rails, &rank.vars).into_iter();
        for finding in findings.filter(|finding| finding.severity == Severity::Problem) {
            match faults.iter_mut().find(|fault| fault.finding == finding) {
                Some(fault) => fault.ranks.push(rank.number),
                None => faults.push(Fault::new(finding, [rank])),
            }
        }
    }
    for fault in &mut faults {
        fault.finding.message += &format!(", in {}", named(&fault.ranks));
    }
    faults
}

impl Fault {
    fn new<'a>(finding: Finding, ranks: impl IntoIterator<Item = &'a Rank>) -> Self {
        let ranks = numbers(ranks);
        Self { finding, ranks }
    }
}

impl Host<'_> {
    /// A mask of all the real machine's CPUs says nothing of a place, least of all on a replayed machine.
    fn binding<'a>(&self, rank: &'a Rank) -> Option<&'a CpuSet> {
        let is_bound = !rank.cpus.includes(self.online) && !rank.cpus.is_empty();
        is_bound.then_some(&rank.cpus)
    }
}

impl Rank {
    pub fn busy_threads(&self) -> f64 {
        self.loads.iter().map(|load| load.busy_threads).sum()
    }

    fn only_gpu(&self) -> Option<GpuUse> {
        self.gpus.first().copied().filter(|_| self.gpus.len() == 1)
    }
}

/// The CPUs of the sockets that have any of `cpus`.
fn sockets_of(node: &Node, cpus: &CpuSet) -> CpuSet {
    let sockets = node.packages.iter().map(|socket| &socket.cpus);
    union(sockets.filter(|socket| socket.intersects(cpus)))
}

fn union<'a>(sets: impl IntoIterator<Item = &'a CpuSet>) -> CpuSet {
    let mut all = CpuSet::default();
    sets.into_iter().for_each(|set| all.add(set));
    all
}

fn finding(is_problem: bool, check: &'static str, message: String, fix: String) -> Finding {
    match is_problem {
        true => Finding::problem(check, message, fix),
        false => Finding::note(check, message, fix),
    }
}

fn numbers<'a>(ranks: impl IntoIterator<Item = &'a Rank>) -> Vec<usize> {
    let numbers: BTreeSet<_> = ranks.into_iter().map(|rank| rank.number).collect();
    numbers.into_iter().collect()
}

/// `rank 3`, `ranks 0-2`
fn named(ranks: &[usize]) -> String {
    listed("rank", ranks)
}

/// What follows an example of the first of `ranks`.
fn likewise(ranks: &[usize]) -> String {
    match ranks {
        [_, others @ ..] if !others.is_empty() => format!("; likewise {}", named(others)),
        _ => String::new(),
    }
}

fn listed(noun: &str, numbers: &[usize]) -> String {
    let plural = if numbers.len() == 1 { "" } else { "s" };
    format!("{noun}{plural} {}", rank_list(numbers))
}

/// `CPU 3`, `CPUs 0-2`
fn cpu_list(cpus: &CpuSet) -> String {
    listed("CPU", &cpus.iter().collect::<Vec<_>>())
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole)
}

/// `512 B`, `1.5 GiB`
pub fn size(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}
