//! One node's report: the jobs worth showing, as the core judges them. It can travel to the rank that prints.

use super::recorder::{Record, Recorder};
use super::{formats, ports, procfs};
use crate::Failure;
use crate::args::DrawnFormat;
use crate::finding::Severity;
use crate::node_state::NodeState;
use crate::traffic::analysis::PortTraffic;
use crate::watch::analysis::{self, Allotment, Host, Job, QueuePairs, Rank};
use nearnic_core::node::CpuSet;
use nearnic_core::request::launcher::Kind;
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::text::{printable, quoted};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub nodes: Vec<NodeRow>,
    pub ranks: Vec<RankRow>,
    pub findings: Vec<FindingRow>,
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
    pub memory_bytes: Option<u64>,
    pub memory_by_node: BTreeMap<usize, u64>,
    pub gpus: Option<Vec<usize>>,
    pub queue_pairs: Option<BTreeMap<String, QueuePairs>>,
    pub tcp_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct FindingRow {
    pub severity: Severity,
    pub check: String,
    pub message: String,
    pub fix: String,
    pub host: String,
    pub job: String,
    pub ranks: Vec<usize>,
}

impl Report {
    pub fn of(
        recorder: &Recorder,
        state: &NodeState,
        length: Duration,
        format: DrawnFormat,
    ) -> Result<Self, Failure> {
        let (mut report, seconds) = (Self::default(), length.as_secs_f64());
        let (_, traffic) = ports::since(state)?;
        let unknown = recorder.unknown.iter();
        let mut unknown: Vec<_> = unknown
            .map(|(what, why)| format!("{what}: {why}"))
            .collect();
        let idle_gpus = recorder.gpus_in_use.iter().filter(|it| !it.1);
        let idle_gpus: Vec<_> = idle_gpus.map(|it| *it.0).collect();
        let (online, name) = (procfs::online_cpus(), &state.snapshot.host);
        for records in jobs(recorder) {
            let (id, job) = (&records[0].member.rank.job, job(recorder, &records));
            let others = recorder
                .port_users
                .iter()
                .filter(|it| it.1.as_ref() != Some(id));
            let host = Host {
                snapshot: &state.snapshot,
                settings: &state.settings,
                rails: &state.rails,
                online: &online,
                seconds,
                traffic: &traffic,
                idle_gpus: &idle_gpus,
                shared_ports: &others.map(|it| it.0.clone()).collect(),
            };
            report
                .findings
                .extend(
                    analysis::judge(&host, &job)
                        .into_iter()
                        .map(|fault| FindingRow {
                            severity: fault.finding.severity,
                            check: fault.finding.check.into(),
                            message: fault.finding.message,
                            fix: fault.finding.fix.unwrap_or_default(),
                            host: name.clone(),
                            job: printable(id),
                            ranks: fault.ranks,
                        }),
                );
            let rows = records
                .iter()
                .zip(job.ranks)
                .map(|(record, rank)| row(recorder, state, record, rank));
            report.ranks.extend(rows);
            let count = records[0].member.identity.local_count.unwrap_or(0);
            if count > records.len() {
                let absent = count - records.len();
                unknown.push(format!(
                    "{absent} of the {count} ranks of job {}: ended, or hidden in /proc",
                    quoted(id)
                ));
            }
        }
        report.nodes.push(NodeRow {
            host: name.clone(),
            seconds,
            ports: traffic.ports,
            unknown,
        });
        let is_drawn = format == DrawnFormat::Svg && !report.ranks.is_empty();
        report.picture = is_drawn.then(|| formats::picture(recorder, state));
        Ok(report)
    }

    pub fn add(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        self.ranks.extend(other.ranks);
        self.findings.extend(other.findings);
        self.picture = self.picture.take().or(other.picture);
    }

    pub fn worst_first(&self) -> Vec<&FindingRow> {
        let mut findings = Vec::from_iter(&self.findings);
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings
    }

    pub fn problems(&self) -> impl Iterator<Item = &FindingRow> {
        self.findings
            .iter()
            .filter(|it| it.severity == Severity::Problem)
    }
}

/// The ranks of each job. If the command started any, only those jobs count.
pub fn jobs<'a>(recorder: &'a Recorder) -> Vec<Vec<&'a Record>> {
    let watched = recorder.ranks.values();
    let mut records: Vec<_> = watched
        .filter(|it| recorder.jobs.contains_key(&it.member.rank.job))
        .collect();
    let is_launched = |it: &Record| it.member.identity.launcher != Kind::Alone;
    let started = records.iter().filter(|it| it.member.is_of_command);
    let started: BTreeSet<_> = started.map(|it| it.member.rank.job.clone()).collect();
    let is_started = |it: &Record| started.contains(&it.member.rank.job);
    let has_launch = records.iter().any(|it| is_launched(it));
    // Launchers, batch scripts and the step that this command runs in have ranks' variables too.
    records.retain(|it| match (is_launched(it), is_started(it)) {
        (false, true) => !has_launch || (!it.launches && it.works()),
        (false, false) => it.works(),
        (true, is_started) => it.works() || !(it.launches || (it.has_watcher && !is_started)),
    });
    if records.iter().any(|it| is_started(it)) {
        records.retain(|it| is_started(it));
    }
    let jobs = records.chunk_by(|a, b| a.member.rank.job == b.member.rank.job);
    jobs.map(Vec::from).collect()
}

fn job(recorder: &Recorder, records: &[&Record]) -> Job {
    let member = &records[0].member;
    let ranks: Vec<_> = records.iter().map(|record| record.usage()).collect();
    let record = &recorder.jobs[&member.rank.job];
    let [first, last] = &record.ticks;
    let idle_shares = last.iter().map(|(&cpu, now)| {
        let then = first.get(&cpu).unwrap_or(now);
        let all = now.all.saturating_sub(then.all).max(1);
        (cpu, now.idle.saturating_sub(then.idle) as f64 / all as f64)
    });
    let (size, here) = (
        member.identity.job_size(),
        member.identity.local_count.unwrap_or(0).max(ranks.len()),
    );
    Job {
        launcher: member.identity.launcher,
        outer_launcher: member.outer.as_ref().map(|outer| outer.identity.launcher),
        size,
        spans_nodes: size.is_none_or(|size| size > here),
        allotment: Allotment::of(record.cgroup_cpus.clone(), &ranks),
        idle_shares: idle_shares.collect(),
        ranks,
    }
}

fn row(recorder: &Recorder, state: &NodeState, record: &Record, rank: Rank) -> RankRow {
    let knows = |what| !recorder.unknown.contains_key(what);
    let is_timed = knows("threads") && record.seconds > 0.0;
    let average = |sum: f64| is_timed.then_some((sum * 1000.0).round() / 1000.0 + 0.0);
    let numbers = gpu_numbers(&state.snapshot.node);
    RankRow {
        host: state.snapshot.host.clone(),
        job: printable(&record.member.rank.job),
        rank: rank.number,
        pid: record.pid,
        program: printable(&record.program),
        ended: record.has_ended,
        used_cpus: record.used_cpus.clone(),
        busy_threads: is_timed.then(|| rank.busy_threads().round() as usize),
        running: average(rank.loads.iter().map(|load| load.running).sum()),
        waiting: average(rank.loads.iter().map(|load| load.waiting).sum()),
        memory_bytes: record.memory_bytes,
        gpus: knows("GPUs").then(|| rank.gpus.iter().map(|it| numbers[it.gpu]).collect()),
        tcp_bytes: (knows("TCP") && !state.rails.live.is_empty()).then_some(rank.tcp_bytes),
        queue_pairs: knows("queue pairs").then_some(rank.queue_pairs),
        memory_by_node: rank.memory,
        cpus: rank.cpus,
    }
}
