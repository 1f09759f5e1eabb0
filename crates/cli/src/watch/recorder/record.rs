//! What one rank did, summed over the samples.

use super::quotas::Throttled;
use crate::watch::analysis::{Load, Rank, Time};
use crate::watch::processes::{Member, Process, Role};
use crate::watch::procfs;
use nearnic_core::node::CpuSet;

/// A thread is busy if it wants a CPU for this share of the time.
pub const BUSY_SHARE: f64 = 0.1;
/// Fewer major faults in a second cost nothing worth counting.
const FEW_FAULTS: f64 = 100.0;
/// Even the fastest disk takes so many seconds for a page.
const SHORTEST_FAULT: f64 = 50e-6;

/// What a thread did since the last sample, in seconds.
pub struct ThreadUse {
    pub cpus: CpuSet,
    pub last_cpu: Option<usize>,
    pub running: f64,
    pub waiting: f64,
    pub is_busy: bool,
}

/// What a process did since the last sample.
pub struct ProcessUse<'a> {
    pub pid: u32,
    pub process: &'a Process,
    /// Those that hardly ran are left out.
    pub threads: Vec<ThreadUse>,
    pub major_faults: u64,
}

impl ProcessUse<'_> {
    pub fn is_busy(&self) -> bool {
        self.threads.iter().any(|thread| thread.is_busy)
    }

    /// Of a rank's processes, its program is the largest that works, or else the largest that is no wrapper.
    pub fn weight(&self) -> (bool, bool, u64) {
        let is_program = self.process.role == Role::Program;
        (self.is_busy(), is_program, self.process.stat.resident_pages)
    }
}

pub struct Record {
    pub member: Member,
    /// The process that is its program.
    pub pid: u32,
    pub program: String,
    pub used_cpus: CpuSet,
    pub memory_bytes: Option<u64>,
    /// One of its processes started an inner launch.
    pub launches: bool,
    pub has_watcher: bool,
    pub has_ended: bool,
    /// For how long it was watched, and for how much of that it had a busy thread.
    pub seconds: f64,
    pub busy_seconds: f64,
    /// Until [`Record::average`] divides them, its times and rates are sums over the seconds.
    pub(super) rank: Rank,
}

impl Record {
    pub(super) fn new(member: &Member, number: usize) -> Self {
        Self {
            member: member.clone(),
            pid: 0,
            program: String::new(),
            used_cpus: CpuSet::default(),
            memory_bytes: None,
            launches: false,
            has_watcher: false,
            has_ended: true,
            seconds: 0.0,
            busy_seconds: 0.0,
            rank: Rank {
                number,
                vars: member.identity.vars.clone(),
                ..Rank::default()
            },
        }
    }

    /// Adds what its processes did in the last `seconds`, which are 0 in the first sample.
    pub(super) fn add(&mut self, processes: &[ProcessUse], seconds: f64, quota: Option<Throttled>) {
        let busy_processes = processes.iter().filter(|process| process.is_busy()).count();
        // Once it has worked, what cleans up after it does not take its place.
        if busy_processes > 0 || self.busy_seconds == 0.0 {
            self.describe(processes);
        }
        self.seconds += seconds;
        if busy_processes > 0 {
            self.busy_seconds += seconds;
            self.rank.busy_processes += busy_processes as f64 * seconds;
        }
        let threads: Vec<_> = processes
            .iter()
            .flat_map(|process| &process.threads)
            .collect();
        let mut throttled = 0.0;
        if let (Some(quota), false) = (quota, threads.is_empty()) {
            throttled = quota.seconds.min(seconds);
            self.rank.quota = Some(quota.cpus);
        }
        self.add_loads(&threads, seconds, throttled);

        let times: Vec<_> = threads
            .iter()
            .map(|thread| (thread.running, thread.waiting))
            .collect();
        let mut time = Time::divide(seconds, &times, throttled);
        let faults = processes
            .iter()
            .map(|process| process.major_faults)
            .sum::<u64>() as f64;
        if faults >= FEW_FAULTS * seconds {
            // The kernel times faults only if an administrator asks. A sample that finds a process in one stands
            // for all its sleep since the last.
            let is_in_fault = processes
                .iter()
                .any(|used| used.major_faults > 0 && used.process.stat.waits_for_disk);
            time.paging = if is_in_fault {
                time.asleep
            } else {
                time.asleep.min(faults * SHORTEST_FAULT)
            };
            time.asleep -= time.paging;
        }
        self.rank.time.add(time);
        self.rank.major_faults += faults;
    }

    /// A wrapper script may have changed the variables and the CPUs, so those of the program count.
    fn describe(&mut self, processes: &[ProcessUse]) {
        let Some(program) = processes.iter().max_by_key(|process| process.weight()) else {
            return;
        };
        let (pid, process) = (program.pid, program.process);
        if pid != self.pid || process.stat.name != self.program {
            self.pid = pid;
            self.program.clone_from(&process.stat.name);
            self.rank.arguments.clear();
        }
        if program.is_busy() && self.rank.arguments.is_empty() {
            self.rank.arguments = procfs::arguments(pid);
        }
        if let Some(vars) = process.vars_from(self.member.identity.launcher) {
            self.rank.vars.clone_from(vars);
        }
        if let Some(cpus) = procfs::affinity(pid) {
            self.rank.cpus = cpus;
        }
        // Its first process has the CPUs that the launcher gave, whatever its workers then take.
        let programs = processes
            .iter()
            .filter(|used| used.process.role == Role::Program);
        let first = programs.min_by_key(|used| (used.process.stat.started, used.pid));
        self.rank.given_cpus = match first {
            Some(first) if first.pid != pid => procfs::affinity(first.pid).unwrap_or_default(),
            _ => self.rank.cpus.clone(),
        };
    }

    fn add_loads(&mut self, threads: &[&ThreadUse], seconds: f64, throttled: f64) {
        let mut masks: Vec<&CpuSet> = Vec::new();
        for thread in threads {
            self.used_cpus.add(&thread.last_cpu.into_iter().collect());
            if !masks.contains(&&thread.cpus) {
                masks.push(&thread.cpus);
            }
        }
        for mask in masks {
            let (load, mut times) = (load_on(&mut self.rank.loads, mask), Vec::new());
            for thread in threads.iter().filter(|thread| thread.cpus == *mask) {
                load.running += thread.running;
                load.waiting += thread.waiting;
                if thread.is_busy {
                    load.busy_threads += seconds;
                }
                times.push((thread.running, thread.waiting));
            }
            load.lost += Time::divide(seconds, &times, throttled).waiting;
        }
    }

    pub fn mostly_works(&self) -> bool {
        self.rank.time.working() > self.seconds / 2.0
    }

    /// The rank on average, in a job that was watched for `seconds` and had a busy thread for `busy_seconds`. A mask
    /// that it had only briefly, as before a wrapper bound it, is left out of its CPUs.
    pub fn average(&self, seconds: f64, busy_seconds: f64) -> Rank {
        let (seconds, busy_seconds) = (
            seconds.max(f64::MIN_POSITIVE),
            busy_seconds.max(f64::MIN_POSITIVE),
        );
        let mut rank = self.rank.clone();
        rank.time = rank.time.per(seconds);
        rank.major_faults /= seconds;
        rank.busy_processes /= busy_seconds;
        for load in &mut rank.loads {
            load.running /= seconds;
            load.waiting /= seconds;
            load.lost /= seconds;
            load.busy_threads /= busy_seconds;
            if load.busy_threads >= 0.5 {
                rank.cpus.add(&load.cpus);
            }
        }
        rank
    }
}

fn load_on<'a>(loads: &'a mut Vec<Load>, cpus: &CpuSet) -> &'a mut Load {
    let index = loads
        .iter()
        .position(|load| load.cpus == *cpus)
        .unwrap_or(loads.len());
    if index == loads.len() {
        loads.push(Load {
            cpus: cpus.clone(),
            ..Load::default()
        });
    }
    &mut loads[index]
}
