//! A report as a table, JSON, CSV or a picture.

use super::analysis::{Rank, Time, percent, size};
use super::report::{RankRow, Report};
use crate::args::DrawnFormat;
use crate::finding::{Conclusion, Finding, Severity, Subject};
use crate::node_state::NodeState;
use crate::output::{self, JSON_VERSION, Table, or_empty};
use crate::svg::{self, Placed};
use crate::traffic::ports;
use nearnic_core::inventory::hostlist;
use nearnic_core::text::{counted, joined, printable};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

const UNKNOWN: &str = "unknown";

pub fn text(report: &Report, format: DrawnFormat) -> String {
    match format {
        DrawnFormat::Json => json(report),
        DrawnFormat::Csv => csv(report),
        DrawnFormat::Svg => report.picture.clone().unwrap_or_default(),
        DrawnFormat::Table => listing(report),
    }
}

fn json(report: &Report) -> String {
    output::json(&json!({
        "version": JSON_VERSION,
        "ok": report.conclusion() == Conclusion::Fine,
        "verdict": report.conclusion(),
        "ranks": report.ranks,
        "findings": report.worst_first(),
        "nodes": report.nodes,
    }))
}

fn csv(report: &Report) -> String {
    let mut table = Table::new(&[
        "host",
        "job",
        "rank",
        "pid",
        "program",
        "cpus",
        "used_cpus",
        "busy_threads",
        "running",
        "waiting",
        "memory_bytes",
        "gpus",
        "ports",
        "tcp_bytes",
    ]);
    for row in &report.ranks {
        let cells = [
            row.host.clone(),
            row.job.clone(),
            row.rank.to_string(),
            row.pid.to_string(),
            row.program.clone(),
            row.cpus.to_string(),
            row.used_cpus.to_string(),
            or_empty(row.busy_threads),
            or_empty(row.running),
            or_empty(row.waiting),
            or_empty(row.memory_bytes),
            joined(row.gpus.iter().flatten(), " "),
            joined(row.queue_pairs.iter().flat_map(BTreeMap::keys), " "),
            or_empty(row.tcp_bytes),
        ];
        table.row(cells, None);
    }
    table.csv()
}

fn listing(report: &Report) -> String {
    let has_hosts = report.nodes.len() > 1;
    let jobs: BTreeSet<_> = report
        .ranks
        .iter()
        .map(|row| (&row.host, &row.job))
        .collect();
    let has_jobs = jobs
        .iter()
        .zip(jobs.iter().skip(1))
        .any(|(a, b)| a.0 == b.0);
    let mut parts = Vec::new();
    if !report.ranks.is_empty() {
        parts.push(rank_table(report, has_hosts, has_jobs));
    }
    let ports = report.nodes.iter().flat_map(|node| {
        let host = if has_hosts { node.host.as_str() } else { "" };
        let ports = node.ports.iter().filter(|port| port.sent_bytes.is_some());
        ports.map(move |port| (host, port))
    });
    if ports.clone().next().is_some() {
        parts.push(ports::table(ports));
    }
    let mut end = output::findings(&folded(report.worst_first(), has_hosts, has_jobs));
    let mut unknown = BTreeMap::<&String, Vec<&str>>::new();
    for node in &report.nodes {
        for what in &node.unknown {
            unknown.entry(what).or_default().push(&node.host);
        }
    }
    for (what, hosts) in unknown {
        let place = if has_hosts {
            hostlist(hosts) + ": "
        } else {
            String::new()
        };
        end += &format!("{UNKNOWN}  {}\n", printable(&(place + what)));
    }
    parts.push(end + &verdict(report));
    parts.join("\n")
}

fn verdict(report: &Report) -> String {
    let seconds = report
        .nodes
        .iter()
        .map(|node| node.seconds)
        .fold(0.0, f64::max);
    let hosts = hostlist(report.nodes.iter().map(|node| node.host.as_str()));
    let problems = report
        .findings
        .iter()
        .filter(|finding| finding.is_problem())
        .count();
    let result = match (report.conclusion(), report.findings.len()) {
        (Conclusion::Problem, _) => {
            output::painted(Severity::Problem, &counted(problems, "problem"))
        }
        (Conclusion::Unknown, _) => output::painted(Severity::Note, "could not tell"),
        (Conclusion::Fine, 0) => output::painted(Severity::Ok, "nothing to fix"),
        (Conclusion::Fine, notes) => output::painted(
            Severity::Ok,
            &format!("no problem, {}", counted(notes, "note")),
        ),
    };
    let ranks = counted(report.ranks.len(), "rank");
    format!(
        "{ranks} on {} for {seconds:.1} s: {result}\n",
        printable(&hosts)
    )
}

fn rank_table(report: &Report, has_hosts: bool, has_jobs: bool) -> String {
    let mut table = Table::new(&[
        "job",
        "rank",
        "host",
        "program",
        "cores",
        "used",
        "busy",
        "waited",
        "throttled",
        "paging",
        "asleep",
        "memory",
        "gpus",
        "queue_pairs",
        "tcp",
    ]);
    for row in &report.ranks {
        let pairs = row.queue_pairs.as_ref().map(|ports| {
            joined(
                ports
                    .iter()
                    .map(|(port, pairs)| format!("{port}={}", pairs.all)),
                " ",
            )
        });
        let cells = [
            or_empty(has_jobs.then_some(&row.job)),
            row.rank.to_string(),
            or_empty(has_hosts.then_some(&row.host)),
            row.program.clone(),
            row.cpus.to_string(),
            row.used_cpus.to_string(),
            or_unknown(row.busy_threads),
            or_unknown(row.time.map(|time| percent(time.waiting, 1.0))),
            if_any(row, |time| time.throttled),
            if_any(row, |time| time.paging),
            if_any(row, |time| time.asleep),
            memory(row),
            or_unknown(row.gpus.as_ref().map(|gpus| joined(gpus, ","))),
            or_unknown(pairs),
            or_empty(row.tcp_bytes.filter(|&bytes| bytes > 0).map(size)),
        ];
        table.row(cells, None);
    }
    table.aligned()
}

/// A column in which no rank spent a twentieth of its time is left out.
fn if_any(row: &RankRow, part: fn(Time) -> f64) -> String {
    match row.time.map(part) {
        Some(share) if share >= 0.05 => percent(share, 1.0),
        _ => String::new(),
    }
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or(UNKNOWN.into(), |value| value.to_string())
}

/// `1.2 GiB on 0`, `1.2 GiB on 0 (70%), 1 (30%)`
fn memory(row: &RankRow) -> String {
    let Some(bytes) = row.memory_bytes else {
        return UNKNOWN.into();
    };
    let share = |(node, &part): (&usize, &u64)| match row.memory_by_node.len() {
        1 => node.to_string(),
        _ => format!("{node} ({})", percent(part as f64, bytes as f64)),
    };
    if row.memory_by_node.is_empty() {
        return format!("{} on node {UNKNOWN}", size(bytes));
    }
    let nodes = joined(row.memory_by_node.iter().map(share), ", ");
    format!("{} on node {nodes}", size(bytes))
}

/// A fault of a launch shows on all its nodes, so the first stands for those with the same fix.
fn folded(findings: Vec<&Finding>, has_hosts: bool, has_jobs: bool) -> Vec<Finding> {
    // Each finding that is shown, with its subject and the other hosts that it stands for.
    let mut groups: Vec<(&Finding, &Subject, BTreeSet<&str>)> = Vec::new();
    for finding in findings {
        let Some(subject) = &finding.subject else {
            continue;
        };
        let alike = groups.iter_mut().find(|(first, first_subject, others)| {
            (first.severity, first.check, &first.fix)
                == (finding.severity, finding.check, &finding.fix)
                && !subject.ranks.is_empty()
                && first_subject.host != subject.host
                && !others.contains(subject.host.as_str())
        });
        if let Some((_, _, others)) = alike {
            others.insert(&subject.host);
        } else {
            groups.push((finding, subject, BTreeSet::new()));
        }
    }
    let mut shown = Vec::new();
    for (finding, subject, others) in groups {
        let mut message = finding.message.clone();
        if has_jobs {
            message = format!("job {}: {message}", subject.job);
        }
        if has_hosts {
            message = format!("{}: {message}", subject.host);
        }
        if !others.is_empty() {
            message += &format!(" (and on {})", hostlist(others));
        }
        shown.push(Finding {
            message,
            ..finding.clone()
        });
    }
    shown
}

/// This node, with each rank joined to the GPUs and ports that it was seen on.
pub fn picture(state: &NodeState, ranks: &[Rank]) -> String {
    let node = &state.snapshot.node;
    let place = |rank: &Rank| {
        let connects = rank.queue_pairs.values().any(|pairs| pairs.connected > 0);
        let is_used = |&port: &_| {
            let pairs = rank.queue_pairs.get(&node.port_name(port));
            pairs.is_some_and(|pairs| pairs.connected > 0 || !connects)
        };
        Placed {
            gpus: rank.gpu_indices(),
            ports: node.port_ids().filter(is_used).collect(),
            memory: Some(rank.memory.keys().copied().collect()),
            cpus: Some(rank.cpus.clone()),
        }
    };
    let placed: Vec<_> = ranks.iter().map(place).collect();
    let numbers: Vec<_> = ranks.iter().map(|rank| rank.number).collect();
    svg::draw_numbered(state, &placed, &numbers)
}
