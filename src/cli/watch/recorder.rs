//! Sampling the ranks, and adding up what each did between the samples.
//!
//! A sample is charged to the rank and the CPU mask that a thread has at that moment. What is known of a rank stays
//! when it ends.

use super::gpus::{self, Drivers};
use super::procfs::{self, Threads, Ticks, Times};
use super::ranks::{Member, Processes, RankId};
use super::{memory, netlink};
use crate::view::View;
use nearnic_core::audit::usage::{Load, QueuePairs, Rank};
use nearnic_core::node::CpuSet;
use nearnic_core::probe::process::is_root;
use rustix::time::{ClockId, clock_gettime};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A thread is busy if it wants a CPU for this share of the time, and is not looked at further below a tenth of that.
const BUSY_SHARE: f64 = 0.1;
/// The pause after a sample is so many times its cost, which holds this process to 1% of a CPU.
const PAUSE_PER_COST: u32 = 100;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

/// What is known of one rank. Until [`Record::usage`] divides them, the times in `rank.loads` are sums of seconds.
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
    rank: Rank,
}

pub struct JobRecord {
    pub cgroup_cpus: CpuSet,
    /// The CPUs' clocks when it was first and last seen.
    pub ticks: [Rc<BTreeMap<usize, Ticks>>; 2],
}

pub struct Recorder<'a> {
    view: &'a View,
    job: Option<&'a str>,
    processes: Processes,
    drivers: Option<Drivers<'a>>,
    last_sample: Option<Instant>,
    threads: HashMap<u32, Times>,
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

/// A rank's processes and threads in one sample.
#[derive(Default)]
struct Tasks {
    pids: Vec<u32>,
    threads: Vec<u32>,
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl<'a> Recorder<'a> {
    /// Only root, and only by naming it, sees another user's job.
    pub fn new(view: &'a View, job: Option<&'a str>) -> Self {
        let user = rustix::process::geteuid().as_raw();
        Self {
            view,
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
            unknown: BTreeMap::new(),
        }
    }

    /// Returns how long to wait before the next sample.
    pub fn sample(&mut self) -> Duration {
        let (started, cost_before) = (Instant::now(), cpu_time());
        let interval = self
            .last_sample
            .replace(started)
            .map(|last| (started - last).as_secs_f64());
        let tasks = self.read_threads(interval);
        self.read_jobs(&tasks);
        self.read_tcp(&tasks, interval.is_some());
        // The first sample is only what the others are measured from.
        let asked = Instant::now();
        if interval.is_some() && !tasks.is_empty() {
            self.read_memory(&tasks);
            self.read_gpus(&tasks);
            self.read_queue_pairs(&tasks);
        }
        // Firmware works meanwhile, and this process only waits.
        let for_devices = asked.elapsed() * 4;
        ((cpu_time() - cost_before) * PAUSE_PER_COST)
            .max(for_devices)
            .max(SHORTEST_PAUSE)
    }

    fn read_threads(&mut self, interval: Option<f64>) -> BTreeMap<RankId, Tasks> {
        let mut members = self.processes.scan();
        if let Some(id) = self.job {
            members.retain(|(_, it)| *it.rank.job == *id || it.identity.is_scheduled_as(id));
        }
        let before = std::mem::take(&mut self.threads);
        self.threads.reserve(before.len());
        let (mut tasks, mut busy) = (BTreeMap::<_, Tasks>::new(), BTreeSet::new());
        self.ranks.values_mut().for_each(|it| it.has_ended = true);
        for (pid, member) in &members {
            let process = &self.processes.all[pid];
            let record = self.ranks.entry(member.rank.clone());
            let record = record.or_insert_with(|| Record::new(*pid, &process.stat.name, member));
            record.member.is_of_command |= member.is_of_command;
            record.has_watcher |= process.is_watcher;
            let Some(threads) = Threads::of(*pid, &process.stat).filter(|_| !process.is_watcher)
            else {
                continue;
            };
            if std::mem::take(&mut record.has_ended) {
                record.seconds += interval.unwrap_or(0.0);
            }
            for &thread in &threads.ids {
                let Some(now) = threads.times(thread) else {
                    continue;
                };
                self.threads.insert(thread, now);
                let then = before.get(&thread).copied().unwrap_or_default();
                if interval
                    .is_some_and(|seconds| record.charge(&threads, thread, [then, now], seconds))
                {
                    busy.insert(&member.rank);
                }
            }
            let own = tasks.entry(member.rank.clone()).or_default();
            own.pids.push(*pid);
            own.threads.extend(threads.ids);
        }
        for outer in members.iter().filter_map(|it| it.1.outer.as_ref()) {
            self.ranks
                .entry(outer.rank.clone())
                .and_modify(|it| it.launches = true);
        }
        for (pid, member) in &members {
            let own = tasks.get(&member.rank).map_or(&[][..], |tasks| &tasks.pids);
            let largest = own
                .iter()
                .max_by_key(|pid| self.processes.all[pid].weight());
            let Some(record) = self
                .ranks
                .get_mut(&member.rank)
                .filter(|_| largest == Some(pid))
            else {
                continue;
            };
            record.busy_seconds += interval
                .filter(|_| busy.contains(&member.rank))
                .unwrap_or(0.0);
            if busy.contains(&member.rank) || record.busy_seconds == 0.0 {
                record.take_program(*pid, &self.processes);
            }
        }
        if self.threads.is_empty() && !tasks.is_empty() && procfs::lacks_schedstat() {
            self.unknown
                .insert("threads", "this kernel has no /proc/PID/schedstat".into());
        }
        tasks
    }

    fn read_jobs(&mut self, tasks: &BTreeMap<RankId, Tasks>) {
        let ticks = Rc::new(procfs::cpu_ticks());
        for (rank, tasks) in tasks {
            let job = self
                .jobs
                .entry(rank.job.clone())
                .or_insert_with(|| JobRecord {
                    cgroup_cpus: procfs::cgroup_cpus(tasks.pids[0]),
                    ticks: [ticks.clone(), ticks.clone()],
                });
            job.ticks[1] = ticks.clone();
        }
    }

    fn read_memory(&mut self, tasks: &BTreeMap<RankId, Tasks>) {
        let nodes = memory::numa_nodes();
        for (_, record) in self.ranks.iter_mut().filter(|it| tasks.contains_key(it.0)) {
            // A rank that is ending has given its memory back.
            let least = record.memory_bytes.unwrap_or(0) / 2;
            if let Some(bytes) = procfs::anonymous_bytes(record.pid).filter(|&bytes| bytes > least)
            {
                record.memory_bytes = Some(bytes);
                record.rank.memory = memory::by_node(record.pid, bytes, &nodes);
            }
        }
    }

    fn read_gpus(&mut self, tasks: &BTreeMap<RankId, Tasks>) {
        let (node, sysfs) = (&self.view.snapshot.node, &self.view.settings.sysfs_root);
        let drivers = self
            .drivers
            .get_or_insert_with(|| Drivers::open(node, sysfs));
        let pids: Vec<_> = tasks
            .values()
            .flat_map(|tasks| &tasks.pids)
            .copied()
            .collect();
        let clients = drivers.clients(&pids);
        for &gpu in &clients.known {
            *self.gpus_in_use.entry(gpu).or_default() |=
                clients.all.iter().any(|it| it.gpu.gpu == gpu);
        }
        for (rank, record) in &mut self.ranks {
            let is_own = |pid| {
                tasks
                    .get(rank)
                    .is_some_and(|tasks| tasks.pids.contains(pid))
            };
            let own = gpus::working_on(clients.all.iter().filter(|client| is_own(&client.pid)));
            if !own.is_empty() {
                record.rank.gpus = own;
            }
        }
        let has_gpus = self
            .ranks
            .values()
            .any(|record| !record.rank.gpus.is_empty());
        let is_foreign = |client: &gpus::Client| procfs::stat(client.pid).is_none();
        let why = match &drivers.trouble {
            _ if has_gpus || node.gpus.is_empty() => None,
            Some(trouble) => Some(trouble.clone()),
            None if self.gpus_in_use.is_empty() => Some("no driver lists their processes".into()),
            None if clients.all.iter().any(is_foreign) => Some(
                "the driver lists processes that cannot be seen from here, as in a container"
                    .into(),
            ),
            None => None,
        };
        self.unknown.remove("GPUs");
        self.unknown.extend(why.map(|why| ("GPUs", why)));
    }

    fn read_queue_pairs(&mut self, tasks: &BTreeMap<RankId, Tasks>) {
        if self.view.snapshot.node.cards.is_empty() {
            return;
        }
        let mut owners = match netlink::queue_pairs() {
            Ok(owners) => owners,
            Err(error) => return drop(self.unknown.insert("queue pairs", error.to_string())),
        };
        for (rank, record) in &mut self.ranks {
            let threads = tasks.get(rank).into_iter().flat_map(|tasks| &tasks.threads);
            let mut now = BTreeMap::<String, QueuePairs>::new();
            for (port, pairs) in threads.filter_map(|thread| owners.remove(thread)).flatten() {
                let sum = now.entry(port).or_default();
                (sum.all, sum.connected) = (sum.all + pairs.all, sum.connected + pairs.connected);
            }
            for (port, pairs) in now {
                self.port_users
                    .extend((pairs.connected > 0).then(|| (port.clone(), Some(rank.job.clone()))));
                let most = record.rank.queue_pairs.entry(port).or_default();
                (most.all, most.connected) =
                    (most.all.max(pairs.all), most.connected.max(pairs.connected));
            }
        }
        let others = owners
            .into_values()
            .flatten()
            .filter(|it| it.1.connected > 0);
        self.port_users.extend(others.map(|(port, _)| (port, None)));
    }

    fn read_tcp(&mut self, tasks: &BTreeMap<RankId, Tasks>, has_baseline: bool) {
        if self.view.rails.live.is_empty() {
            return;
        }
        let networks = self
            .view
            .snapshot
            .interfaces
            .iter()
            .flat_map(|it| &it.addresses);
        let now = match netlink::tcp_bytes(&networks.map(|it| it.address).collect::<Vec<_>>()) {
            Ok(now) => now,
            Err(error) => return drop(self.unknown.insert("TCP", error.to_string())),
        };
        let before = std::mem::replace(&mut self.sockets, now.clone());
        let mut moved = now;
        moved.retain(|inode, bytes| {
            *bytes = bytes.saturating_sub(before.get(inode).copied().unwrap_or(0));
            has_baseline && *bytes > 0
        });
        for (rank, record) in self
            .ranks
            .iter_mut()
            .filter(|_| !moved.is_empty())
            .collect::<Vec<_>>()
        {
            let pids = tasks.get(rank).into_iter().flat_map(|tasks| &tasks.pids);
            for (_, target) in pids.flat_map(|&pid| procfs::descriptors(pid)) {
                let inode = target
                    .strip_prefix("socket:[")
                    .and_then(|it| it.trim_end_matches(']').parse().ok());
                record.rank.tcp_bytes += inode.and_then(|inode| moved.remove(&inode)).unwrap_or(0);
            }
        }
    }
}

impl Record {
    fn new(pid: u32, program: &str, member: &Member) -> Self {
        Self {
            member: member.clone(),
            pid,
            program: program.into(),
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

    /// A wrapper script may have changed the variables and the CPUs, so those of the program count.
    fn take_program(&mut self, pid: u32, processes: &Processes) {
        let process = &processes.all[&pid];
        self.pid = pid;
        self.program.clone_from(&process.stat.name);
        if let Some(vars) = process.vars() {
            self.rank.vars.clone_from(vars);
        }
        if let Some(cpus) = procfs::affinity(pid) {
            self.rank.cpus = cpus;
        }
    }

    /// Adds what a thread did in an interval of `seconds`, and tells whether it was busy.
    fn charge(
        &mut self,
        threads: &Threads,
        thread: u32,
        [then, now]: [Times; 2],
        seconds: f64,
    ) -> bool {
        let since = |then: u64, now: u64| (now.saturating_sub(then) as f64 / 1e9).min(seconds);
        let (running, waiting) = (
            since(then.running, now.running),
            since(then.waiting, now.waiting),
        );
        let share = (running + waiting) / seconds;
        let Some(cpus) = (share >= BUSY_SHARE / 10.0)
            .then(|| procfs::affinity(thread))
            .flatten()
        else {
            return false;
        };
        self.used_cpus
            .add(&threads.last_cpu(thread).into_iter().collect());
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
