//! One node's report: the jobs worth showing, and what was found of them. It can travel to the rank that prints.

use super::analysis::{self, Allotment, Host, Job, QueuePairs, Rank, Time, percent};
use super::formats;
use super::processes::Root;
use super::recorder::{Record, Recorder};
use crate::Failure;
use crate::args::DrawnFormat;
use crate::finding::{Conclusion, Finding};
use crate::node_state::NodeState;
use crate::traffic::analysis::PortTraffic;
use crate::traffic::ports;
use nearnic_core::node::CpuSet;
use nearnic_core::request::launcher::Kind;
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::text::{counted, printable, quoted};
use nearnic_os::probe::process::online_cpus;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub nodes: Vec<NodeRow>,
    pub ranks: Vec<RankRow>,
    pub findings: Vec<Finding>,
    /// Some of what is unknown could hide a problem.
    pub is_incomplete: bool,
    /// Of the first node that has ranks, and only where it was asked for.
    pub picture: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct NodeRow {
    pub host: String,
    pub seconds: f64,
    pub ports: Vec<PortTraffic>,
    pub unknown: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RankRow {
    pub host: String,
    pub job: String,
    pub rank: usize,
    pub pid: u32,
    pub program: String,
    pub ended: bool,
    pub cpus: CpuSet,
    pub used_cpus: CpuSet,
    pub busy_threads: Option<usize>,
    /// Averages, in threads.
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    /// In shares.
    pub time: Option<Time>,
    pub memory_bytes: Option<u64>,
    pub memory_by_node: BTreeMap<usize, u64>,
    pub gpus: Option<Vec<usize>>,
    pub queue_pairs: Option<BTreeMap<String, QueuePairs>>,
    pub tcp_bytes: Option<u64>,
}

impl Report {
    /// Judges all that `recorder` has seen since `state` was read, `length` ago.
    pub fn new(
        recorder: &Recorder,
        state: &NodeState,
        length: Duration,
        format: DrawnFormat,
    ) -> Result<Self, Failure> {
        let (mut report, seconds) = (Self::default(), length.as_secs_f64());
        let traffic = ports::since(state)?;
        let mut unknown = remarks(recorder);
        let idle_gpus = recorder
            .gpus_in_use
            .iter()
            .filter(|(_, is_used)| !**is_used);
        let idle_gpus: Vec<_> = idle_gpus.map(|(gpu, _)| *gpu).collect();
        let (online, mut drawn) = (online_cpus().unwrap_or_default(), Vec::new());
        for records in jobs_to_show(recorder, seconds) {
            let (name, job) = (&records[0].member.job, describe_job(recorder, &records));
            let host = Host {
                snapshot: &state.snapshot,
                settings: &state.settings,
                rails: &state.rails,
                online: &online,
                seconds,
                traffic: &traffic,
                idle_gpus: &idle_gpus,
                gpu_link_speeds: &recorder.gpu_link_speeds,
                shared_ports: &shared_ports(recorder, name),
            };
            for mut finding in analysis::judge(&host, &job) {
                let subject = finding.subject.get_or_insert_default();
                subject.host.clone_from(&state.snapshot.host);
                subject.job = printable(name);
                report.findings.push(finding);
            }
            let doubts = doubts(recorder, &host, &job, &records);
            report.is_incomplete |= !doubts.is_empty();
            unknown.extend(doubts);
            for (record, rank) in records.iter().zip(job.ranks) {
                report.ranks.push(row(recorder, state, record, &rank));
                drawn.push(rank);
            }
        }
        report.is_incomplete |= recorder.forgotten_jobs > 0;
        report.nodes.push(NodeRow {
            host: state.snapshot.host.clone(),
            seconds,
            ports: traffic.ports,
            unknown,
        });
        if format == DrawnFormat::Svg && !drawn.is_empty() {
            report.picture = Some(formats::picture(state, &drawn));
        }
        Ok(report)
    }

    pub fn add(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        self.ranks.extend(other.ranks);
        self.findings.extend(other.findings);
        self.is_incomplete |= other.is_incomplete;
        self.picture = self.picture.take().or(other.picture);
    }

    /// Adds a reason for which nothing can be called fine.
    pub fn add_doubt(&mut self, why: String) {
        self.is_incomplete = true;
        if let Some(node) = self.nodes.first_mut() {
            node.unknown.push(why);
        }
    }

    pub fn worst_first(&self) -> Vec<&Finding> {
        let mut findings = Vec::from_iter(&self.findings);
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings
    }

    pub fn conclusion(&self) -> Conclusion {
        if self.findings.iter().any(Finding::is_problem) {
            Conclusion::Problem
        } else if self.is_incomplete || self.ranks.is_empty() {
            Conclusion::Unknown
        } else {
            Conclusion::Fine
        }
    }
}

/// What the report lacks for all jobs.
fn remarks(recorder: &Recorder) -> Vec<String> {
    let unreadable = recorder.unreadable.iter();
    let mut remarks: Vec<_> = unreadable
        .map(|(what, why)| format!("{what}: {why}"))
        .collect();
    if let Some(user) = recorder.processes.impostor {
        remarks.push(format!(
            "processes of another user ({user}) claim to be of this job, and are left out"
        ));
    }
    if recorder.forgotten_jobs > 0 {
        let jobs = counted(recorder.forgotten_jobs, "short job");
        remarks.push(format!(
            "{jobs} had ended, and are left out; watch one by itself"
        ));
    }
    remarks
}

/// Why this job cannot be called fine, each with what to do.
fn doubts(recorder: &Recorder, host: &Host, job: &Job, records: &[&Record]) -> Vec<String> {
    let member = &records[0].member;
    let (name, seen) = (quoted(&member.job), &recorder.jobs[&member.job]);
    let mut doubts = Vec::new();
    let count = member.identity.local_count.unwrap_or(0);
    if count > records.len() {
        let absent = count - records.len();
        doubts.push(format!("{absent} of the {count} ranks of job {name}: ended, or hidden in /proc; watch while all run, as their user"));
    }
    if !analysis::was_seen_working(host, job) {
        let awake: f64 = job.ranks.iter().map(|rank| rank.time.working()).sum();
        let count = job.ranks.len() as f64;
        doubts.push(format!(
            "job {name} was not seen working: it slept {} of the time; watch while it computes, or for longer",
            percent(count - awake, count)
        ));
    }
    if seen.has_unseen_gpus && recorder.unreadable.contains_key("GPUs") {
        doubts.push(format!("job {name} uses GPUs, and which is unknown; watch outside any container, where the driver's library is"));
    }
    let may_use_tcp = job.spans_nodes && !host.rails.all().is_empty();
    if may_use_tcp && (seen.has_other_network || recorder.unreadable.contains_key("TCP")) {
        doubts.push(format!("job {name} may be sending by TCP, which cannot be seen from here; if it is in a container, watch inside"));
    }
    doubts
}

/// The ports on which others have connections. Where this job's cannot be seen, theirs cannot either, and any queue
/// pair counts.
fn shared_ports(recorder: &Recorder, job: &str) -> BTreeSet<String> {
    let shows_connections = recorder.jobs[job]
        .ports
        .values()
        .any(|&is_connected| is_connected);
    let other_jobs = recorder.jobs.iter().filter(|(name, _)| ***name != *job);
    let others = other_jobs
        .flat_map(|(_, other)| &other.ports)
        .chain(&recorder.others_ports);
    let used = others.filter(|&(_, &is_connected)| is_connected || !shows_connections);
    used.map(|(port, _)| port.clone()).collect()
}

/// The ranks of each job that is worth showing, after `seconds` of watching.
fn jobs_to_show<'a>(recorder: &'a Recorder, seconds: f64) -> Vec<Vec<&'a Record>> {
    let is_around_command = matches!(recorder.selection.root, Some(Root::Command { .. }));
    let mut records: Vec<_> = recorder.ranks.values().collect();
    // A batch script, and the step that this command runs in, have ranks' variables too.
    records.retain(|record| {
        let only_serves = record.launches || (record.has_watcher && !is_around_command);
        !only_serves || (record.member.rank.is_some() && record.mostly_works())
    });
    let has_launch = records.iter().any(|record| record.member.rank.is_some());
    let is_worth_showing = |job: &&[&Record]| {
        let is_busy = job
            .iter()
            .any(|record| record.busy_seconds >= seconds / 2.0);
        if job[0].member.rank.is_some() {
            true
        } else if recorder.selection.is_explicit() {
            is_busy || !has_launch
        } else {
            is_busy && !has_launch
        }
    };
    let jobs = records.chunk_by(|a, b| a.member.job == b.member.job);
    jobs.filter(is_worth_showing).map(Vec::from).collect()
}

fn describe_job(recorder: &Recorder, records: &[&Record]) -> Job {
    let member = &records[0].member;
    let longest = |part: fn(&Record) -> f64| {
        records
            .iter()
            .map(|record| part(record))
            .fold(0.0, f64::max)
    };
    let (seconds, busy_seconds) = (
        longest(|record| record.seconds),
        longest(|record| record.busy_seconds),
    );
    let ranks: Vec<_> = records
        .iter()
        .map(|record| record.average(seconds, busy_seconds))
        .collect();
    let seen = &recorder.jobs[&member.job];
    let [first, last] = &seen.ticks;
    let idle_shares = last.iter().map(|(&cpu, now)| {
        let then = first.get(&cpu).unwrap_or(now);
        let all = now.all.saturating_sub(then.all).max(1);
        (cpu, now.idle.saturating_sub(then.idle) as f64 / all as f64)
    });
    let (launcher, size) = (member.identity.launcher, member.identity.job_size);
    let here = member.identity.local_count.unwrap_or(0).max(ranks.len());
    Job {
        launcher,
        outer_launcher: member.outer.as_ref().map(|outer| outer.identity.launcher),
        size,
        spans_nodes: launcher != Kind::Alone && size.is_none_or(|size| size > here),
        allotment: Allotment::new(seen.cgroup_cpus.clone(), &ranks),
        idle_shares: idle_shares.collect(),
        ranks,
    }
}

fn row(recorder: &Recorder, state: &NodeState, record: &Record, rank: &Rank) -> RankRow {
    let knows = |what| !recorder.unreadable.contains_key(what);
    let is_timed = knows("threads") && record.seconds > 0.0;
    // Adding 0 turns the -0 of an empty sum into 0.
    let rounded = |value: f64| (value * 1000.0).round() / 1000.0 + 0.0;
    let numbers = gpu_numbers(&state.snapshot.node);
    RankRow {
        host: state.snapshot.host.clone(),
        job: printable(&record.member.job),
        rank: rank.number,
        pid: record.pid,
        program: printable(&record.program),
        ended: record.has_ended,
        cpus: rank.cpus.clone(),
        used_cpus: record.used_cpus.clone(),
        busy_threads: is_timed.then(|| rank.busy_threads().round() as usize),
        running: is_timed.then(|| rounded(rank.loads.iter().map(|load| load.running).sum())),
        waiting: is_timed.then(|| rounded(rank.loads.iter().map(|load| load.waiting).sum())),
        time: is_timed.then(|| rank.time.map(rounded)),
        memory_bytes: record.memory_bytes,
        memory_by_node: rank.memory.clone(),
        gpus: knows("GPUs").then(|| rank.gpus.iter().map(|used| numbers[used.gpu]).collect()),
        queue_pairs: knows("queue pairs").then(|| rank.queue_pairs.clone()),
        tcp_bytes: (knows("TCP") && !state.rails.all().is_empty()).then_some(rank.all_tcp_bytes()),
    }
}
