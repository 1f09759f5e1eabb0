//! Threads that fight for CPUs.
//!
//! Each CPU mask is judged with the threads that cannot leave it. Where they waited, the cause is the job's own
//! crowding or other processes. Either is a problem only if the job may use other CPUs that it leaves alone.

use super::{Fault, Job, Load, Rank, cpu_list, finding, named, numbers, percent, union};
use nearnic_core::node::{CpuSet, Node};
use nearnic_core::text::counted;

/// Threads are held up if they wait for this share of the time that they want a CPU, and this many on average.
const WAITING_SHARE: f64 = 0.25;
const WAITING_THREADS: f64 = 0.25;
/// A CPU is idle if it is for this share of the time.
const IDLE_SHARE: f64 = 0.7;

/// An OpenMP runtime binds the first thread by these, and every later thread and child inherits that core.
pub(super) const PINNING: [&str; 4] = [
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY",
];

/// The threads that cannot leave `cpus`.
#[derive(Default)]
struct Crowd<'a> {
    cpus: CpuSet,
    members: Vec<(&'a Rank, &'a Load)>,
}

impl<'a> Crowd<'a> {
    fn within(cpus: &CpuSet, job: &'a Job) -> Self {
        Self {
            cpus: cpus.clone(),
            members: loads(job).filter(|it| cpus.includes(&it.1.cpus)).collect(),
        }
    }

    fn merged(crowds: impl IntoIterator<Item = Self>) -> Option<Self> {
        crowds.into_iter().reduce(|mut all, crowd| {
            all.cpus.add(&crowd.cpus);
            all.members.extend(crowd.members);
            all
        })
    }

    fn sum(&self, part: fn(&Load) -> f64) -> f64 {
        self.members.iter().map(|member| part(member.1)).sum()
    }

    fn width(&self) -> usize {
        self.cpus.iter().count()
    }

    fn threads(&self) -> usize {
        self.sum(|load| load.busy_threads).round() as usize
    }

    fn ranks(&self) -> Vec<usize> {
        let busy = self.members.iter().filter(|it| it.1.busy_threads >= 0.5);
        numbers(busy.map(|member| member.0))
    }

    fn is_held_up(&self) -> bool {
        let waiting = self.sum(|load| load.waiting);
        waiting >= WAITING_THREADS
            && waiting >= WAITING_SHARE * self.sum(|load| load.running + load.waiting)
    }

    fn waited(&self) -> String {
        let wanted = self.sum(|load| load.running + load.waiting);
        percent(self.sum(|load| load.waiting), wanted)
    }

    fn fault(&self, is_problem: bool, message: String, fix: String) -> Fault {
        Fault {
            finding: finding(is_problem, "cores", message, fix),
            ranks: self.ranks(),
        }
    }
}

fn loads(job: &Job) -> impl Iterator<Item = (&Rank, &Load)> {
    let ranks = job.ranks.iter();
    let all = ranks.flat_map(|rank| rank.loads.iter().map(move |load| (rank, load)));
    all.filter(|(_, load)| load.busy_threads > 0.0 && !load.cpus.is_empty())
}

pub(super) fn judge(node: &Node, job: &Job) -> Vec<Fault> {
    let mut masks: Vec<&CpuSet> = Vec::new();
    for (_, load) in loads(job) {
        if !masks.contains(&&load.cpus) {
            masks.push(&load.cpus);
        }
    }
    masks.sort_by_cached_key(|mask| mask.iter().count());
    // The narrowest mask is the cause, and one around it would only count the same threads again.
    let mut taken = CpuSet::default();
    let (mut own, mut disturbed) = (Vec::new(), Vec::new());
    for mask in masks {
        let crowd = Crowd::within(mask, job);
        let is_own = crowd.threads() > crowd.width();
        let is_held_up = crowd.is_held_up() || (is_own && job.is_assumed());
        if is_held_up && !taken.intersects(mask) {
            if is_own { &mut own } else { &mut disturbed }.push(crowd);
            if is_own {
                taken.add(mask);
            }
        }
    }
    let own = Crowd::merged(own).map(|crowd| crowding(node, job, &crowd));
    let disturbed = union(disturbed.iter().map(|crowd| &crowd.cpus));
    let disturbed = (!disturbed.is_empty() && !disturbed.intersects(&taken))
        .then(|| disturbance(job, &Crowd::within(&disturbed, job)));
    own.or_else(|| siblings(node, job))
        .into_iter()
        .chain(disturbed)
        .collect()
}

impl Job {
    fn is_assumed(&self) -> bool {
        self.idle_shares.is_empty()
    }

    fn is_idle(&self, cpu: usize) -> bool {
        self.idle_shares
            .get(&cpu)
            .is_some_and(|&idle| idle >= IDLE_SHARE)
    }

    /// The CPUs that no busy thread may use, or that were idle, beyond `crowded`; as many as the job may take.
    fn spare_cpus(&self, crowded: &CpuSet, is_spare: impl Fn(usize) -> bool) -> Spare {
        let cpus = self.allotment.cpus.iter();
        let cpus: CpuSet = cpus
            .filter(|&cpu| !crowded.contains(cpu) && is_spare(cpu))
            .collect();
        let own = union(loads(self).map(|(_, load)| &load.cpus));
        let (inside, outside): (Vec<_>, Vec<_>) = cpus.iter().partition(|&cpu| own.contains(cpu));
        let more = self.allotment.cpus_beyond(own.iter().count());
        Spare {
            count: inside.len() + outside.len().min(more),
            cpus,
        }
    }

    fn idle_cpus(&self, crowded: &CpuSet) -> Spare {
        self.spare_cpus(crowded, |cpu| self.is_idle(cpu))
    }

    fn unused_cpus(&self) -> Spare {
        self.spare_cpus(&union(loads(self).map(|it| &it.1.cpus)), |_| true)
    }

    /// The cores that each rank could have to itself.
    fn cores_per_rank(&self, node: &Node) -> usize {
        let own = union(self.ranks.iter().map(|rank| &rank.cpus));
        let cpus = self.allotment.cpus_beyond(0).max(own.iter().count());
        let per_core = node.cores.first().map_or(1, |core| core.iter().count());
        cpus / per_core.max(1) / self.ranks.len().max(1)
    }
}

struct Spare {
    cpus: CpuSet,
    count: usize,
}

impl Spare {
    /// `CPU 1 was`, `3 of the job's CPUs were`
    fn subject(&self, [one, many]: [&str; 2]) -> String {
        let verb = if self.count == 1 { one } else { many };
        match self.count == self.cpus.iter().count() {
            true => format!("{} {verb}", cpu_list(&self.cpus)),
            false => format!("{} of the job's CPUs {verb}", self.count),
        }
    }
}

const WAS: [&str; 2] = ["was", "were"];

fn crowding(node: &Node, job: &Job, crowd: &Crowd) -> Fault {
    let (ranks, cpus) = (crowd.ranks(), cpu_list(&crowd.cpus));
    let mut message = match crowd.threads() == ranks.len() {
        true => format!("{} share {cpus}", named(&ranks)),
        false => format!(
            "{} busy threads of {} share {cpus}",
            crowd.threads(),
            named(&ranks)
        ),
    };
    if !job.is_assumed() {
        message += &format!(" and waited {} of the time", crowd.waited());
    }
    let (idle, unused) = (job.idle_cpus(&crowd.cpus), job.unused_cpus());
    // More threads than CPUs may be meant, on a node whose other CPUs are busy. More ranks hardly are.
    let spare = match ranks.len() > crowd.width() {
        _ if idle.count > 0 => Some(format!("{} idle", idle.subject(WAS))),
        true if unused.count > 0 => Some(format!("{} left unused", unused.subject(["is", "are"]))),
        _ => None,
    };
    let share = job.cores_per_rank(node);
    let Some(spare) = spare else {
        let fix = match crowd.width() / ranks.len().max(1) {
            0 => "start fewer ranks on this node, or ask for more CPUs".into(),
            threads => format!(
                "export OMP_NUM_THREADS={threads}\nor start fewer workers, or ask for more CPUs"
            ),
        };
        return crowd.fault(false, message + "; no other CPU was free", fix);
    };
    let most_threads = job
        .ranks
        .iter()
        .map(|rank| rank.busy_threads().round() as usize)
        .max();
    let command = match share.min(most_threads.unwrap_or(1).max(1)) {
        0 => job.unbound(),
        cores => job.with_cores(node, cores),
    };
    let fix =
        job.unsetting(&PINNING) + &command + "\nin place of the present binding options or taskset";
    crowd.fault(true, format!("{message}, while {spare}"), fix)
}

fn disturbance(job: &Job, crowd: &Crowd) -> Fault {
    let (ranks, cpus) = (named(&crowd.ranks()), cpu_list(&crowd.cpus));
    let message = format!("{ranks} waited {} of the time for {cpus}", crowd.waited());
    let idle = job.idle_cpus(&crowd.cpus);
    if crowd.cpus.iter().any(|cpu| job.is_idle(cpu)) {
        let fix = "look for a CPU quota (cpu.max) or isolated CPUs (isolcpus)";
        crowd.fault(false, message + ", though not all were busy", fix.into())
    } else if idle.count > 0 {
        let message = format!(
            "{message}, which other processes used, while {} idle",
            idle.subject(WAS)
        );
        crowd.fault(true, message, job.unbound())
    } else {
        let fix = "`top` shows which; no placement of this job avoids them";
        crowd.fault(false, message + ", which other processes used", fix.into())
    }
}

/// Ranks on the hardware threads of one core never wait, but share its units.
fn siblings(node: &Node, job: &Job) -> Option<Fault> {
    let shared = node.cores.iter().map(|core| Crowd::within(core, job));
    let crowd = Crowd::merged(shared.filter(|crowd| crowd.ranks().len() > 1 && crowd.width() > 1))?;
    let used = union(loads(job).map(|(_, load)| &load.cpus));
    let is_free = |cpu: usize| !used.contains(cpu) && (job.is_assumed() || job.is_idle(cpu));
    let cores = node.cores.iter().filter(|core| core.iter().all(is_free));
    let free = union(cores);
    let spare = job.spare_cpus(&used, |cpu| free.contains(cpu));
    let cores = spare.count / node.cores.first()?.iter().count().max(1);
    let message = format!(
        "{} share cores, each on one hardware thread of {}, while the job leaves {} unused",
        named(&crowd.ranks()),
        cpu_list(&crowd.cpus),
        counted(cores, "whole core")
    );
    let is_avoidable = cores > 0 && job.cores_per_rank(node) > 0;
    is_avoidable.then(|| crowd.fault(true, message, job.with_cores(node, 1)))
}
