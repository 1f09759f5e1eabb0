//! Sampling the ranks, and adding up what each did between the samples.
//!
//! A sample is charged to the rank and the CPU mask that a thread has at that moment. What is known of a rank stays
//! when it ends.

mod devices;
mod record;

pub use record::Record;

use super::gpus::Drivers;
use super::procfs::{self, Ticks};
use super::ranks::{Processes, RankId};
use super::threads::Threads;
use crate::node_state::NodeState;
use nearnic_core::node::CpuSet;
use nearnic_os::probe::process::is_root;
use rustix::time::{ClockId, clock_gettime};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// The pause after a sample is so many times its cost, which holds this process to 1% of a CPU.
const PAUSE_PER_COST: u32 = 100;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

pub struct JobRecord {
    pub cgroup_cpus: CpuSet,
    /// The CPUs' clocks when it was first and last seen.
    pub ticks: [Rc<BTreeMap<usize, Ticks>>; 2],
}

pub struct Recorder<'a> {
    state: &'a NodeState,
    job: Option<&'a str>,
    processes: Processes,
    drivers: Option<Drivers<'a>>,
    last_sample: Option<Instant>,
    /// By a process's id and start time.
    threads: HashMap<(u32, u64), Threads>,
    sockets: HashMap<u32, u64>,
    pub ranks: BTreeMap<RankId, Record>,
    pub jobs: HashMap<Rc<str>, JobRecord>,
    /// Whether any process had work, for each GPU whose driver answered.
    pub gpus_in_use: BTreeMap<usize, bool>,
    /// The jobs that have connections on each port, with `None` for processes that are not watched.
    pub port_users: BTreeSet<(String, Option<Rc<str>>)>,
    /// What could not be read, and why.
    pub unknown: BTreeMap<&'static str, String>,
}

/// Each rank's processes in one sample.
type Running = BTreeMap<RankId, Vec<u32>>;

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl<'a> Recorder<'a> {
    /// Only root, and only by naming it, sees another user's job.
    pub fn new(state: &'a NodeState, job: Option<&'a str>) -> Self {
        let lacks_times = procfs::lacks_schedstat();
        let user = rustix::process::geteuid().as_raw();
        Self {
            state,
            job,
            processes: Processes::of(Some(user).filter(|_| !is_root() || job.is_none())),
            drivers: None,
            last_sample: None,
            threads: HashMap::new(),
            sockets: HashMap::new(),
            ranks: BTreeMap::new(),
            jobs: HashMap::new(),
            gpus_in_use: BTreeMap::new(),
            port_users: BTreeSet::new(),
            unknown: BTreeMap::from_iter(
                lacks_times.then(|| ("threads", "this kernel has no /proc/PID/schedstat".into())),
            ),
        }
    }

    /// Returns how long to wait before the next sample.
    pub fn sample(&mut self) -> Duration {
        let (started, cost_before) = (Instant::now(), cpu_time());
        let interval = self
            .last_sample
            .replace(started)
            .map(|last| (started - last).as_secs_f64());
        let running = self.read_threads(interval);
        self.read_jobs(&running);
        self.read_tcp(&running, interval.is_some());
        // The first sample is only what the others are measured from.
        let asked = Instant::now();
        if interval.is_some() && !running.is_empty() {
            self.read_memory(&running);
            self.read_gpus(&running);
            self.read_queue_pairs(&running);
        }
        // Firmware works meanwhile, and this process only waits.
        let for_devices = asked.elapsed() * 4;
        ((cpu_time() - cost_before) * PAUSE_PER_COST)
            .max(for_devices)
            .max(SHORTEST_PAUSE)
    }

    fn read_threads(&mut self, interval: Option<f64>) -> Running {
        let running = self.find_ranks();
        let mut before = std::mem::take(&mut self.threads);
        for (rank, record) in &mut self.ranks {
            record.has_ended = !running.contains_key(rank);
            let Some(own) = running.get(rank) else {
                continue;
            };
            let mut is_busy = false;
            for &pid in own {
                let stat = &self.processes.all[&pid].stat;
                let mut threads = before.remove(&(pid, stat.image.0)).unwrap_or_default();
                threads.advance(pid, |folder, thread, times| {
                    is_busy |= interval
                        .is_some_and(|seconds| record.charge(folder, thread, times, seconds));
                });
                self.threads.insert((pid, stat.image.0), threads);
            }
            let processes = own.iter().map(|&pid| (pid, &self.processes.all[&pid]));
            if let Some(program) = processes.max_by_key(|it| it.1.weight()) {
                record.end_interval(interval.unwrap_or(0.0), is_busy, program);
            }
        }
        running
    }

    fn find_ranks(&mut self) -> Running {
        let mut members = self.processes.scan();
        if let Some(id) = self.job {
            members.retain(|(_, it)| *it.rank.job == *id || it.identity.is_scheduled_as(id));
        }
        let mut running = Running::new();
        for (pid, member) in &members {
            let record = self.ranks.entry(member.rank.clone());
            let record = record.or_insert_with(|| Record::new(member));
            record.member.is_of_command |= member.is_of_command;
            match self.processes.all[pid].is_watcher {
                true => record.has_watcher = true,
                false => running.entry(member.rank.clone()).or_default().push(*pid),
            }
        }
        for outer in members.iter().filter_map(|it| it.1.outer.as_ref()) {
            self.ranks
                .entry(outer.rank.clone())
                .and_modify(|it| it.launches = true);
        }
        running
    }

    fn read_jobs(&mut self, running: &Running) {
        let ticks = Rc::new(procfs::cpu_ticks());
        for (rank, pids) in running {
            let job = self
                .jobs
                .entry(rank.job.clone())
                .or_insert_with(|| JobRecord {
                    cgroup_cpus: procfs::cgroup_cpus(pids[0]),
                    ticks: [ticks.clone(), ticks.clone()],
                });
            job.ticks[1] = ticks.clone();
        }
    }
}
