//! What only the reports of all ranks together show: crowded cards, rails that do not meet, and nodes
//! that differ.

use super::RankReport;
use crate::finding::{Finding, Severity};
use crate::traffic::analysis::{RailLoad, carries_too_much};
use nearnic_core::inventory::{Archive, hostlist};
use nearnic_core::plan::card_loads;
use nearnic_core::text::joined;
use std::collections::BTreeMap;

/// Judges a job by its ranks' reports.
pub fn across_ranks(reports: &[RankReport]) -> Vec<Finding> {
    let mut hosts: BTreeMap<&str, Vec<&RankReport>> = BTreeMap::new();
    let mut archive = Archive::default();
    for report in reports {
        hosts.entry(&report.host).or_default().push(report);
        if let Some(record) = &report.node {
            archive.insert(record.clone());
        }
    }
    let (mut crowded, mut split_nccl) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (host, ranks) in hosts {
        if let Some(text) = crowding(&ranks) {
            crowded.entry(text).or_default().push(host);
        }
        if ranks
            .iter()
            .any(|rank| rank.nccl_ports != ranks[0].nccl_ports)
        {
            split_nccl.push(host);
        }
    }
    let mut problems = Vec::new();
    for (text, hosts) in crowded {
        problems.push(format!("{}: {text}", hostlist(hosts)));
    }
    problems.extend(cut_off(reports));
    problems.extend(archive.disagreements());
    let problem = |message| Finding::without_fix(Severity::Problem, "cards", message);
    let mut findings: Vec<_> = problems.into_iter().map(problem).collect();
    if !split_nccl.is_empty() {
        let message = format!(
            "{}: NCCL_IB_HCA differs between the ranks of a node, which can break NCCL's rings",
            hostlist(split_nccl)
        );
        findings.push(Finding::without_fix(Severity::Note, "cards", message));
    }
    findings
}

fn crowding(ranks: &[&RankReport]) -> Option<String> {
    let busiest = |ports: fn(&RankReport) -> &[String]| {
        let loads = card_loads(ranks.iter().map(|report| ports(report))).into_iter();
        loads.max_by(|a, b| a.1.total_cmp(&b.1))
    };
    let (card, load) = busiest(|report| &report.ports)?;
    let (_, possible) = busiest(|report| &report.expected_ports)?;
    let count = ranks.len() as f64;
    let is_crowded = carries_too_much(RailLoad::Planned(load / count), possible / count);
    // Ranks that are wrong by themselves have been named already.
    let is_news = ranks.iter().all(|report| report.problems().is_empty());
    (is_crowded && is_news)
        .then(|| format!("{card} carries {load:.2} ranks where {possible:.2} is possible"))
}

/// Names two ranks that have no subnet in common, where rails do not reach each other.
fn cut_off(reports: &[RankReport]) -> Option<String> {
    let mut first_with = BTreeMap::new();
    for report in reports.iter().filter(|report| !report.subnets.is_empty()) {
        first_with.entry(&report.subnets).or_insert(report.rank);
    }
    let mut pairs = first_with
        .iter()
        .flat_map(|a| first_with.iter().map(move |b| (a, b)));
    let ((a, one), (b, other)) =
        pairs.find(|(a, b)| !a.0.iter().any(|subnet| b.0.contains(subnet)))?;
    Some(format!(
        "ranks {one} and {other} are pinned to rails that do not reach each other ({} and {}); give them every rail",
        a.join(","),
        b.join(",")
    ))
}

/// Writes sorted ranks as `3,7-9`.
pub fn rank_list(ranks: &[usize]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => joined(run, ""),
    });
    joined(runs, ",")
}
