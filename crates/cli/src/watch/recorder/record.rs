//! What one rank did, summed over the samples.

use crate::watch::analysis::{Load, Rank};
use crate::watch::procfs::{self, TaskFolder, Times};
use crate::watch::ranks::{Member, Process};
use nearnic_core::node::CpuSet;

/// A thread is busy if it wants a CPU for this share of the time, and is not looked at further below a tenth of that.
const BUSY_SHARE: f64 = 0.1;

/// Until [`Record::usage`] divides them, the times in `rank.loads` are sums of seconds.
pub struct Record {
    pub member: Member,
    /// The process that is its program.
    pub pid: u32,
    pub program: String,
    pub used_cpus: CpuSet,
    pub memory_bytes: Option<u64>,
    pub launches: bool,
    pub has_watcher: bool,
    pub has_ended: bool,
    /// For how long it was watched, and for how much of that it had a busy thread.
    pub seconds: f64,
    busy_seconds: f64,
    pub(super) rank: Rank,
}

impl Record {
    pub(super) fn new(member: &Member) -> Self {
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
                number: member.rank.number,
                vars: member.identity.vars.clone(),
                ..Rank::default()
            },
        }
    }

    /// A wrapper script may have changed the variables and the CPUs, so those of the program count. Once it has
    /// worked, what cleans up after it does not take its place.
    pub(super) fn end_interval(
        &mut self,
        seconds: f64,
        is_busy: bool,
        (pid, program): (u32, &Process),
    ) {
        self.seconds += seconds;
        if is_busy {
            self.busy_seconds += seconds;
        } else if self.busy_seconds > 0.0 {
            return;
        }
        self.pid = pid;
        self.program.clone_from(&program.stat.name);
        if let Some(vars) = program.vars_from(self.member.identity.launcher) {
            self.rank.vars.clone_from(vars);
        }
        if let Some(cpus) = procfs::affinity(pid) {
            self.rank.cpus = cpus;
        }
    }

    /// Adds what a thread did in an interval of `seconds`, and tells whether it was busy.
    pub(super) fn charge(
        &mut self,
        folder: &TaskFolder,
        thread: u32,
        times: Times,
        seconds: f64,
    ) -> bool {
        let in_seconds = |nanoseconds: u64| (nanoseconds as f64 / 1e9).min(seconds);
        let (running, waiting) = (in_seconds(times.running), in_seconds(times.waiting));
        let share = (running + waiting) / seconds;
        let Some(cpus) = (share >= BUSY_SHARE / 10.0)
            .then(|| procfs::affinity(thread))
            .flatten()
        else {
            return false;
        };
        self.used_cpus
            .add(&folder.last_cpu(thread).into_iter().collect());
        let loads = &mut self.rank.loads;
        let index = loads
            .iter()
            .position(|load| load.cpus == cpus)
            .unwrap_or_else(|| {
                loads.push(Load {
                    cpus,
                    ..Load::default()
                });
                loads.len() - 1
            });
        loads[index].running += running;
        loads[index].waiting += waiting;
        loads[index].busy_threads += if share >= BUSY_SHARE { seconds } else { 0.0 };
        share >= BUSY_SHARE
    }

    pub fn works(&self) -> bool {
        let loads = self.rank.loads.iter();
        loads.map(|load| load.running + load.waiting).sum::<f64>() > self.seconds / 2.0
    }

    /// The rank on average. A mask that it had only briefly, as before a wrapper bound it, is left out of its CPUs.
    pub fn usage(&self) -> Rank {
        let mut rank = self.rank.clone();
        for load in &mut rank.loads {
            load.running /= self.seconds;
            load.waiting /= self.seconds;
            load.busy_threads /= self.busy_seconds.max(f64::MIN_POSITIVE);
            if load.busy_threads >= 0.5 {
                rank.cpus.add(&load.cpus);
            }
        }
        rank
    }
}
