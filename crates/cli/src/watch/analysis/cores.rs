//! Threads that fight for CPUs, and CPUs that the job leaves idle.
//!
//! Each CPU mask is judged with the threads that cannot leave it. Where they lost a quarter of the time to waiting, the
//! cause is the job's own crowding if they outnumber the CPUs, and else other processes. The fix depends on whether
//! the job has other CPUs to go to.

use super::words::{cpu_list, named, percent};
use super::{COSTLY, Host, Job, Load, Rank, cpus_per_core, numbers, union};
use crate::finding::Finding;
use nearnic_core::node::{CpuSet, Node};
use nearnic_core::request::launcher::Kind;
use nearnic_core::text::counted;
use std::collections::BTreeMap;

/// A CPU is idle if it is for this share of the time.
const IDLE_SHARE: f64 = 0.7;
/// Other processes always take a little of a CPU.
const OTHERS_SHARE: f64 = 0.1;

/// An OpenMP runtime binds the first thread by these, and every later thread and child inherits that core.
pub(super) const PINNING: [&str; 4] = [
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY",
];

/// The threads that cannot leave `cpus`.
struct Crowd<'a> {
    cpus: CpuSet,
    members: Vec<(&'a Rank, &'a Load)>,
}

impl<'a> Crowd<'a> {
    fn within(cpus: &CpuSet, job: &'a Job) -> Self {
        Self {
            cpus: cpus.clone(),
            members: job
                .loads()
                .filter(|(_, load)| cpus.includes(&load.cpus))
                .collect(),
        }
    }

    fn width(&self) -> usize {
        self.cpus.iter().count()
    }

    fn threads(&self) -> usize {
        let threads: f64 = self.members.iter().map(|(_, load)| load.busy_threads).sum();
        threads.round() as usize
    }

    fn ranks(&self) -> Vec<usize> {
        let mut threads = BTreeMap::<usize, f64>::new();
        for (rank, load) in &self.members {
            *threads.entry(rank.number).or_default() += load.busy_threads;
        }
        // Workers that take turns may each be busy for a small part of the time.
        let least = threads.values().copied().fold(0.0, f64::max).min(1.0) / 2.0;
        threads.retain(|_, threads| *threads >= least);
        threads.into_keys().collect()
    }

    /// The share of the time that its threads lost, on average.
    fn lost(&self) -> f64 {
        let weighted: f64 = self
            .members
            .iter()
            .map(|(_, load)| load.lost * load.busy_threads)
            .sum();
        let threads: f64 = self.members.iter().map(|(_, load)| load.busy_threads).sum();
        weighted / threads
    }

    /// Whether its waiting is its own doing. Where other processes took a part of its CPUs, that needs more than a
    /// count of threads: two ranks with a helper thread each, which want 2.1 of 2 CPUs, would hardly wait alone.
    fn is_too_large(&self, job: &Job) -> bool {
        let width = self.width() as f64;
        let running: f64 = self.members.iter().map(|(_, load)| load.running).sum();
        let waiting: f64 = self.members.iter().map(|(_, load)| load.waiting).sum();
        let busy: f64 = self
            .cpus
            .iter()
            .filter_map(|cpu| Some(1.0 - job.idle_shares.get(&cpu)?))
            .sum();
        let was_alone = busy - running < OTHERS_SHARE * width;
        let would_wait_alone = 1.0 - width / (running + waiting) >= COSTLY;
        self.threads() > self.width() && (was_alone || would_wait_alone)
    }

    /// A quota makes threads wait too, and has a finding of its own.
    fn is_throttled(&self) -> bool {
        self.members
            .iter()
            .any(|(rank, _)| rank.time.throttled >= COSTLY)
    }

    fn problem(&self, message: String, fix: String) -> Finding {
        Finding::problem("cores", message, fix).about(self.ranks())
    }
}

pub(super) fn judge(node: &Node, job: &Job) -> Vec<Finding> {
    let mut masks: Vec<&CpuSet> = Vec::new();
    for (_, load) in job.loads() {
        if !masks.contains(&&load.cpus) {
            masks.push(&load.cpus);
        }
    }
    masks.sort_by_cached_key(|mask| mask.iter().count());
    let (mut crowded, mut disturbed) = (CpuSet::default(), CpuSet::default());
    for mask in masks {
        // The narrowest mask is the cause, and one around it would only count the same threads again.
        if crowded.intersects(mask) {
            continue;
        }
        let crowd = Crowd::within(mask, job);
        let is_held_up = crowd.lost() >= COSTLY;
        if crowd.is_too_large(job) && (is_held_up || job.is_assumed()) {
            crowded.add(mask);
        } else if is_held_up && !crowd.is_throttled() {
            disturbed.add(mask);
        }
    }
    let mut findings = Vec::new();
    if crowded.is_empty() {
        findings.extend(shared_cores(node, job));
    } else {
        findings.extend(crowding(node, job, &Crowd::within(&crowded, job)));
    }
    if !disturbed.is_empty() && !disturbed.intersects(&crowded) {
        findings.push(disturbance(job, &Crowd::within(&disturbed, job)));
    }
    findings
}

/// CPUs that the job could move to.
struct Spare {
    cpus: CpuSet,
    /// A scheduler may allow the job only some of them.
    count: usize,
}

impl Spare {
    /// `CPU 1 was`, `3 of the job's CPUs were`
    fn subject(&self, singular: &str, plural: &str) -> String {
        let verb = if self.count == 1 { singular } else { plural };
        if self.count == self.cpus.iter().count() {
            format!("{} {verb}", cpu_list(&self.cpus))
        } else {
            format!("{} of the job's CPUs {verb}", self.count)
        }
    }
}

impl Job {
    fn loads(&self) -> impl Iterator<Item = (&Rank, &Load)> {
        let all = self
            .ranks
            .iter()
            .flat_map(|rank| rank.loads.iter().map(move |load| (rank, load)));
        all.filter(|(_, load)| load.busy_threads > 0.0 && !load.cpus.is_empty())
    }

    /// The CPUs that its busy threads may use. A mask that they had only while they started does not count.
    fn busy_cpus(&self) -> CpuSet {
        union(
            self.loads()
                .filter(|(_, load)| load.busy_threads >= 0.25)
                .map(|(_, load)| &load.cpus),
        )
    }

    fn is_assumed(&self) -> bool {
        self.idle_shares.is_empty()
    }

    fn is_idle(&self, cpu: usize) -> bool {
        self.idle_shares
            .get(&cpu)
            .is_some_and(|&idle| idle >= IDLE_SHARE)
    }

    fn spare_cpus(&self, is_spare: impl Fn(usize) -> bool) -> Spare {
        let cpus: CpuSet = self
            .allotment
            .cpus
            .iter()
            .filter(|&cpu| is_spare(cpu))
            .collect();
        let own = self.busy_cpus();
        let (inside, outside): (Vec<_>, Vec<_>) = cpus.iter().partition(|&cpu| own.contains(cpu));
        let more = self.allotment.cpus_beyond(own.iter().count());
        Spare {
            count: inside.len() + outside.len().min(more),
            cpus,
        }
    }

    fn idle_cpus_outside(&self, crowd: &Crowd) -> Spare {
        self.spare_cpus(|cpu| !crowd.cpus.contains(cpu) && self.is_idle(cpu))
    }

    /// The cores that each rank could have to itself.
    fn cores_per_rank(&self, node: &Node) -> usize {
        let own = union(self.ranks.iter().map(|rank| &rank.cpus));
        let cpus = self.allotment.cpus_beyond(0).max(own.iter().count());
        cpus / cpus_per_core(node) / self.ranks.len().max(1)
    }
}

fn crowding(node: &Node, job: &Job, crowd: &Crowd) -> Option<Finding> {
    let (ranks, cpus) = (crowd.ranks(), cpu_list(&crowd.cpus));
    let mut message = format!("{} share {cpus}", named(&ranks));
    if crowd.threads() != ranks.len() {
        message = format!("{} busy threads of {message}", crowd.threads());
    }
    if !job.is_assumed() {
        message += &format!(" and waited {} of the time", percent(crowd.lost(), 1.0));
    }
    let busy_cpus = job.busy_cpus();
    let (idle, unused) = (
        job.idle_cpus_outside(crowd),
        job.spare_cpus(|cpu| !busy_cpus.contains(cpu)),
    );
    let is_narrowed = |(rank, load): &(&Rank, &Load)| {
        rank.given_cpus.includes(&load.cpus) && !crowd.cpus.includes(&rank.given_cpus)
    };
    let pins_itself = crowd.members.iter().all(is_narrowed);
    // More threads than CPUs may be meant, on a node whose other CPUs are busy. More ranks hardly are, and neither
    // are threads that a variable pins to one CPU.
    let is_pinned = pins_itself || !job.unsetting(&PINNING).is_empty();
    if idle.count > 0 {
        message += &format!(", while {} idle", idle.subject("was", "were"));
    } else if unused.count > 0 && (ranks.len() > crowd.width() || is_pinned) {
        message += &format!(", while {} left unused", unused.subject("is", "are"));
    } else if job.is_assumed() {
        // More ranks than CPUs may be meant, and nothing shows yet what it costs.
        return None;
    } else if !pins_itself {
        return Some(crowd.problem(message + "; no other CPU was free", less_work(job, crowd)));
    }
    let fix = match job.without_own_pinning() {
        Some(line) => line,
        None if pins_itself => unpinning(job),
        None => more_cores(node, job, crowd),
    };
    if pins_itself {
        message += "; the program narrowed its own CPUs";
    }
    Some(crowd.problem(message, fix))
}

/// The fix where the job has no other CPU to go to.
fn less_work(job: &Job, crowd: &Crowd) -> String {
    let fewer = match crowd.width() / crowd.ranks().len().max(1) {
        0 if job.launcher == Kind::Alone => {
            format!("start at most {} at once", counted(crowd.width(), "worker"))
        }
        0 => format!(
            "start at most {} on this node",
            counted(crowd.width(), "rank")
        ),
        threads => job.with_threads(threads),
    };
    fewer + "\nor ask for more CPUs"
}

/// The fix where a rank has the CPUs, and its threads or workers do not use them.
fn unpinning(job: &Job) -> String {
    let unset = job.unsetting(&PINNING);
    if unset.is_empty() {
        return "os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))\n\
            at the start of each worker, as PyTorch's worker_init_fn; or switch off the program's own pinning"
            .into();
    }
    unset.trim_end_matches("; ").into()
}

/// The fix where the job has CPUs that its ranks were not given.
fn more_cores(node: &Node, job: &Job, crowd: &Crowd) -> String {
    let (threads, unset) = (job.most_threads(), job.unsetting(&PINNING));
    let cores = job.cores_per_rank(node).min(threads);
    let cpus_each = cores * cpus_per_core(node);
    let has_them_already = cores > 0 && crowd.width() >= cpus_each * crowd.ranks().len();
    if has_them_already && unset.is_empty() {
        return less_work(job, crowd);
    }
    let mut launch = if cores == 0 {
        job.unbound()
    } else {
        job.with_cores(node, cores)
    };
    if threads > cpus_each.max(1) {
        launch = job.launch_with_threads(cores.max(1), Some(&launch));
    }
    unset + &launch + "\nin place of the present binding options or taskset"
}

fn disturbance(job: &Job, crowd: &Crowd) -> Finding {
    let (ranks, cpus) = (named(&crowd.ranks()), cpu_list(&crowd.cpus));
    let message = format!(
        "{ranks} waited {} of the time for {cpus}",
        percent(crowd.lost(), 1.0)
    );
    let idle = job.idle_cpus_outside(crowd);
    if crowd.cpus.iter().any(|cpu| job.is_idle(cpu)) {
        let fix = "bind each thread to a CPU (OMP_PROC_BIND=true), since the kernel does not balance isolated ones\n\
            or look for a CPU quota outside this container";
        crowd.problem(message + ", though not all were busy", fix.into())
    } else if idle.count > 0 {
        let idle = idle.subject("was", "were");
        crowd.problem(
            format!("{message}, which other processes used, while {idle} idle"),
            job.unbound(),
        )
    } else {
        let fix = "ask for CPUs that no other job shares, or stop those processes; `top` shows which they are";
        crowd.problem(message + ", which other processes used", fix.into())
    }
}

/// Ranks on the hardware threads of one core never wait, but share its units.
fn shared_cores(node: &Node, job: &Job) -> Option<Finding> {
    let is_shared =
        |core: &&CpuSet| core.iter().count() > 1 && Crowd::within(core, job).ranks().len() > 1;
    let shared = union(node.cores.iter().filter(is_shared));
    let used = job.busy_cpus();
    let is_free = |cpu: usize| !used.contains(cpu) && (job.is_assumed() || job.is_idle(cpu));
    let free = union(node.cores.iter().filter(|core| core.iter().all(is_free)));
    let free_cores = job.spare_cpus(|cpu| free.contains(cpu)).count / cpus_per_core(node);
    if shared.is_empty() || free_cores == 0 || job.cores_per_rank(node) == 0 {
        return None;
    }
    let crowd = Crowd::within(&shared, job);
    let message = format!(
        "{} share cores, each on one hardware thread of {}, while the job leaves {} unused",
        named(&crowd.ranks()),
        cpu_list(&crowd.cpus),
        counted(free_cores, "whole core")
    );
    Some(crowd.problem(message, job.with_cores(node, 1)))
}

/// A job on GPUs needs few cores, so its idle ones are no waste.
pub(super) fn left_idle(host: &Host, job: &Job) -> Option<Finding> {
    if !job.allotment.is_reserved(host.online) || job.ranks.iter().any(|rank| !rank.gpus.is_empty())
    {
        return None;
    }
    let per_core = cpus_per_core(&host.snapshot.node);
    let owned = job.allotment.cpus_beyond(0) / per_core;
    let threads: f64 = job.ranks.iter().map(Rank::busy_threads).sum();
    let used = (threads.round() as usize).max(1);
    // Another step of the job may be using them.
    let idle_cpus = job
        .allotment
        .cpus
        .iter()
        .filter(|&cpu| job.is_idle(cpu))
        .count();
    let idle = owned.saturating_sub(used).min(idle_cpus / per_core);
    if idle == 0 || (idle as f64) < COSTLY * owned as f64 {
        return None;
    }
    let message = format!(
        "the job owns {} here, and left {idle} idle",
        counted(owned, "core")
    );
    let fix = format!(
        "start more ranks or threads, or ask for only {}",
        counted(used, "core")
    );
    Some(Finding::note("cores", message, fix).about(numbers(&job.ranks)))
}
