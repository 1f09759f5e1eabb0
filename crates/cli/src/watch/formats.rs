//! A report as a table, JSON, CSV or a picture.

use super::ports;
use super::recorder::Recorder;
use super::report::{self, FindingRow, RankRow, Report};
use crate::args::DrawnFormat;
use crate::finding::{Finding, Severity};
use crate::node_state::NodeState;
use crate::output::{self, JSON_VERSION, Table, or_empty};
use crate::svg::{self, Placed};
use crate::watch::analysis::{CHECKS, percent, size};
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
        DrawnFormat::Table if report.ranks.is_empty() => String::new(),
        DrawnFormat::Table => listing(report),
    }
}

fn json(report: &Report) -> String {
    output::json(&json!({
        "version": JSON_VERSION,
        "ok": report.problems().next().is_none() && !report.ranks.is_empty(),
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
    let mut parts = vec![rank_table(report, has_hosts, has_jobs)];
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
        node.unknown
            .iter()
            .for_each(|what| unknown.entry(what).or_default().push(&node.host));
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
    let result = match report.problems().count() {
        0 => output::painted(Severity::Ok, "nothing to fix"),
        count => output::painted(Severity::Problem, &counted(count, "problem")),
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
        "cpus",
        "used",
        "busy",
        "waited",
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
            or_unknown(waited(row)),
            memory(row),
            or_unknown(row.gpus.as_ref().map(|gpus| joined(gpus, ","))),
            or_unknown(pairs),
            or_empty(row.tcp_bytes.filter(|&bytes| bytes > 0).map(size)),
        ];
        table.row(cells, None);
    }
    table.aligned()
}

/// The share of a rank that hardly ran means nothing.
fn waited(row: &RankRow) -> Option<String> {
    let (running, waiting) = row.running.zip(row.waiting)?;
    let is_busy = row.busy_threads? > 0;
    Some(or_empty(
        is_busy.then(|| percent(waiting, running + waiting)),
    ))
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
    let nodes = Some(joined(row.memory_by_node.iter().map(share), ", "));
    format!(
        "{} on node {}",
        size(bytes),
        or_unknown(nodes.filter(|it| !it.is_empty()))
    )
}

/// A fault of a launch shows on all its nodes, so the first stands for those with the same fix.
fn folded(rows: Vec<&FindingRow>, has_hosts: bool, has_jobs: bool) -> Vec<Finding> {
    let mut groups: Vec<(&FindingRow, BTreeSet<&str>)> = Vec::new();
    for row in rows {
        let is_alike = |(first, others): &&mut (&FindingRow, BTreeSet<&str>)| {
            (first.severity, &first.check, &first.fix) == (row.severity, &row.check, &row.fix)
                && !row.ranks.is_empty()
                && first.host != row.host
                && !others.contains(row.host.as_str())
        };
        match groups.iter_mut().find(is_alike) {
            Some((_, others)) => drop(others.insert(&row.host)),
            None => groups.push((row, BTreeSet::new())),
        }
    }
    let finding = |(row, others): (&FindingRow, BTreeSet<&str>)| {
        let host = or_empty(has_hosts.then(|| format!("{}: ", row.host)));
        let job = or_empty(has_jobs.then(|| format!("job {}: ", row.job)));
        let more =
            or_empty((!others.is_empty()).then(|| format!(" (and on {})", hostlist(others))));
        Finding {
            severity: row.severity,
            check: CHECKS
                .into_iter()
                .find(|&it| it == row.check)
                .unwrap_or_default(),
            message: format!("{host}{job}{}{more}", row.message),
            fix: Some(row.fix.clone()),
        }
    };
    groups.into_iter().map(finding).collect()
}

/// This node, with each rank joined to the GPUs and ports that it was seen on.
pub fn picture(recorder: &Recorder, state: &NodeState) -> String {
    let node = &state.snapshot.node;
    let records = report::jobs(recorder).into_iter().flatten();
    let placed = records.map(|record| {
        let rank = record.usage();
        let connects = rank.queue_pairs.values().any(|pairs| pairs.connected > 0);
        let is_used = |&port: &_| {
            let pairs = rank.queue_pairs.get(&node.port_name(port));
            pairs.is_some_and(|pairs| pairs.connected > 0 || !connects)
        };
        let placed = Placed {
            gpus: rank.gpus.iter().map(|it| it.gpu).collect(),
            ports: node.port_ids().filter(is_used).collect(),
            memory: Some(rank.memory.keys().copied().collect()),
            cpus: Some(rank.cpus),
        };
        (placed, rank.number)
    });
    let (placed, numbers): (Vec<_>, Vec<_>) = placed.unzip();
    svg::draw_numbered(state, &placed, &numbers)
}
