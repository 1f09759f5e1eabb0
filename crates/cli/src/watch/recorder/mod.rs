//! Sampling the ranks, and adding up what each did between the samples.
//!
//! A sample is charged to the rank and the CPU mask that a thread has at that moment. What is known of a rank stays
//! when it ends, up to [`MAX_ENDED_RANKS`].

mod devices;
mod quotas;
mod record;
mod workers;

pub use record::Record;

use super::cgroup::Cgroups;
use super::gpus::Drivers;
use super::netlink::Connection;
use super::processes::{Member, Process, Processes, Role, Selection};
use super::procfs::{self, Ticks};
use super::threads::Threads;
use crate::node_state::NodeState;
use nearnic_core::node::CpuSet;
use quotas::Quotas;
use record::{BUSY_SHARE, ProcessUse, ThreadUse};
use rustix::time::{ClockId, clock_gettime};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};
use workers::Workers;

/// The pause after a sample is so many times its cost, which holds this process to 1% of a CPU.
const PAUSE_PER_COST: u32 = 100;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// A sweep can start jobs for days. Beyond this, the ended jobs that ran for the shortest time are forgotten.
const MAX_ENDED_RANKS: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankId {
    pub job: Rc<str>,
    pub number: usize,
}

pub struct JobRecord {
    pub cgroup_cpus: CpuSet,
    /// The CPUs' clocks when it was first and last seen.
    pub ticks: [Rc<BTreeMap<usize, Ticks>>; 2],
    /// Its sockets cannot be seen from here.
    pub has_other_network: bool,
    /// It has opened a GPU whose driver does not tell of it.
    pub has_unseen_gpus: bool,
    /// The ports on which it has queue pairs, and whether any of those is connected.
    pub ports: BTreeMap<String, bool>,
}

/// What the last sample knew of a process.
#[derive(Default)]
struct Counters {
    threads: Threads,
    major_faults: u64,
}

pub struct Recorder<'a> {
    state: &'a NodeState,
    pub selection: Selection,
    pub processes: Processes,
    workers: Workers,
    drivers: Option<Drivers<'a>>,
    last_sample: Option<Instant>,
    /// By a process's id and start time.
    counters: HashMap<(u32, u64), Counters>,
    /// Each TCP socket's bytes, by its inode.
    sockets: HashMap<u32, Connection>,
    /// Each connection's sequence numbers, by its thread, port and number.
    sequences: HashMap<(u32, String, u32), [u32; 2]>,
    quotas: Quotas,
    pub ranks: BTreeMap<RankId, Record>,
    pub jobs: BTreeMap<Rc<str>, JobRecord>,
    pub forgotten_jobs: usize,
    /// Whether any process had work, for each GPU whose driver answered.
    pub gpus_in_use: BTreeMap<usize, bool>,
    /// The highest speed of each GPU's link while a rank had work on it.
    pub gpu_link_speeds: BTreeMap<usize, u32>,
    /// As [`JobRecord::ports`], for the processes that are not watched.
    pub others_ports: BTreeMap<String, bool>,
    /// What could not be read, and why.
    pub unreadable: BTreeMap<&'static str, String>,
}

/// Each rank's processes in one sample.
type Running = BTreeMap<RankId, Vec<u32>>;

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl<'a> Recorder<'a> {
    pub fn new(state: &'a NodeState, selection: Selection) -> Self {
        let mut unreadable = BTreeMap::new();
        if procfs::lacks_schedstat() {
            unreadable.insert("threads", "this kernel has no /proc/PID/schedstat".into());
        }
        Self {
            state,
            processes: Processes::new(selection.clone()),
            selection,
            workers: Workers::default(),
            drivers: None,
            last_sample: None,
            counters: HashMap::new(),
            sockets: HashMap::new(),
            sequences: HashMap::new(),
            quotas: Quotas::default(),
            ranks: BTreeMap::new(),
            jobs: BTreeMap::new(),
            forgotten_jobs: 0,
            gpus_in_use: BTreeMap::new(),
            gpu_link_speeds: BTreeMap::new(),
            others_ports: BTreeMap::new(),
            unreadable,
        }
    }

    /// Returns how long to wait before the next sample.
    pub fn sample(&mut self) -> Duration {
        let (now, cost_before) = (Instant::now(), cpu_time());
        // The first sample is only what the others are measured from.
        let seconds = self
            .last_sample
            .replace(now)
            .map_or(0.0, |last| (now - last).as_secs_f64());
        let members = self.processes.scan();
        let running = self.read_threads(&members, seconds);
        self.read_jobs(&running);
        self.read_tcp(&running, seconds > 0.0);
        let devices_asked = Instant::now();
        if seconds > 0.0 && !running.is_empty() {
            self.read_memory(&running);
            self.read_gpus(&running, &members);
        }
        if !running.is_empty() {
            self.read_queue_pairs(&running);
        }
        // Firmware works meanwhile, and this process only waits.
        let pause_for_devices = devices_asked.elapsed() * 4;
        self.forget_short_jobs();
        let pause_for_cpu = (cpu_time() - cost_before) * PAUSE_PER_COST;
        pause_for_cpu.max(pause_for_devices).max(SHORTEST_PAUSE)
    }

    fn read_threads(&mut self, members: &[(u32, Member)], seconds: f64) -> Running {
        let mut before = std::mem::take(&mut self.counters);
        let mut uses = Vec::new();
        for (pid, member) in members {
            let process = &self.processes.all[pid];
            let is_work = process.role == Role::Program
                || (process.role == Role::Wrapper && member.rank.is_some());
            if is_work {
                let key = (*pid, process.stat.started);
                let mut counters = before.remove(&key).unwrap_or_default();
                uses.push((member, counters.advance(*pid, process, seconds)));
                self.counters.insert(key, counters);
            }
        }
        let numbers = self.workers.number(&uses, self.selection.is_explicit());
        let mut by_rank = BTreeMap::<RankId, Vec<ProcessUse>>::new();
        for (member, used) in uses {
            let Some(number) = member.rank.or_else(|| numbers.get(&used.pid).copied()) else {
                continue;
            };
            let id = RankId {
                job: member.job.clone(),
                number,
            };
            self.ranks
                .entry(id.clone())
                .or_insert_with(|| Record::new(member, number));
            by_rank.entry(id).or_default().push(used);
        }
        let throttled = self.quotas.advance(&by_rank);
        let mut running = Running::new();
        for (id, record) in &mut self.ranks {
            record.has_ended = !by_rank.contains_key(id);
            if let Some(uses) = by_rank.get(id) {
                record.add(uses, seconds, throttled.get(&id.job).copied());
                running.insert(id.clone(), uses.iter().map(|used| used.pid).collect());
            }
        }
        self.mark_launchers(members, &running);
        running
    }

    /// Notes the ranks that may be no work: those that start other ranks, or this command.
    fn mark_launchers(&mut self, members: &[(u32, Member)], running: &Running) {
        let (mut launchers, mut parents, mut watchers) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let rank_id = |member: &Member| {
            Some(RankId {
                job: member.job.clone(),
                number: member.rank?,
            })
        };
        for (pid, member) in members {
            let process = &self.processes.all[pid];
            if process.role == Role::Watcher {
                watchers.extend(rank_id(member));
            }
            if member.rank.is_some() {
                launchers.extend(member.outer.as_deref().and_then(rank_id));
                parents.insert(process.stat.parent);
            }
        }
        for (id, pids) in running {
            if let Some(record) = self.ranks.get_mut(id) {
                let is_worker = record.member.rank.is_none();
                record.launches |= launchers.contains(id)
                    || (is_worker && pids.iter().any(|pid| parents.contains(pid)));
                record.has_watcher |= watchers.contains(id);
            }
        }
    }

    fn read_jobs(&mut self, running: &Running) {
        let ticks = Rc::new(procfs::cpu_ticks());
        for (rank, pids) in running {
            let job = self
                .jobs
                .entry(rank.job.clone())
                .or_insert_with(|| JobRecord {
                    cgroup_cpus: Cgroups::read(pids[0]).cpus(),
                    ticks: [ticks.clone(), ticks.clone()],
                    has_other_network: procfs::has_other_network(pids[0]),
                    has_unseen_gpus: false,
                    ports: BTreeMap::new(),
                });
            job.ticks[1] = ticks.clone();
        }
    }

    fn forget_short_jobs(&mut self) {
        let mut ended_ranks = self
            .ranks
            .values()
            .filter(|record| record.has_ended)
            .count();
        if ended_ranks <= MAX_ENDED_RANKS {
            return;
        }
        let mut ended_jobs = Vec::new();
        let records: Vec<_> = self.ranks.values().collect();
        for job in records.chunk_by(|a, b| a.member.job == b.member.job) {
            if job.iter().all(|record| record.has_ended) {
                ended_jobs.push((job[0].seconds, job[0].member.job.clone(), job.len()));
            }
        }
        ended_jobs.sort_by(|a, b| a.0.total_cmp(&b.0));
        // The longest stays, however many ranks it has.
        ended_jobs.pop();
        for (_, job, ranks) in ended_jobs {
            if ended_ranks <= MAX_ENDED_RANKS {
                break;
            }
            self.ranks.retain(|id, _| id.job != job);
            self.jobs.remove(&job);
            self.forgotten_jobs += 1;
            ended_ranks -= ranks;
        }
    }
}

impl Counters {
    fn advance<'a>(&mut self, pid: u32, process: &'a Process, seconds: f64) -> ProcessUse<'a> {
        let mut threads = Vec::new();
        self.threads.advance(pid, |folder, thread, times| {
            let in_seconds = |nanoseconds: u64| (nanoseconds as f64 / 1e9).min(seconds);
            let (running, waiting) = (in_seconds(times.running), in_seconds(times.waiting));
            // A thread costs two more system calls, so one that hardly ran is not looked at further.
            if running + waiting <= seconds * BUSY_SHARE / 10.0 {
                return;
            }
            if let Some(cpus) = procfs::affinity(thread) {
                threads.push(ThreadUse {
                    cpus,
                    last_cpu: folder.last_cpu(thread),
                    running,
                    waiting,
                    is_busy: running + waiting >= seconds * BUSY_SHARE,
                });
            }
        });
        let faults_before = std::mem::replace(&mut self.major_faults, process.stat.major_faults);
        let major_faults = if seconds > 0.0 {
            self.major_faults.saturating_sub(faults_before)
        } else {
            0
        };
        ProcessUse {
            pid,
            process,
            threads,
            major_faults,
        }
    }
}
