//! The judgements of `watch` on the ranks of each node together. Each rank is taken to keep one CPU and its GPU busy.

use super::RankReport;
use crate::finding::{Finding, Severity};
use crate::watch::analysis::{self, Allotment, GpuUse, Job, Load, Rank};
use nearnic_core::node::{CpuSet, Node};
use nearnic_core::render::Binding;
use nearnic_core::request::launcher::{GPU_LISTS, Kind};
use nearnic_core::vars::Vars;
use nearnic_core::wrote;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// What a rank sends besides its [`RankReport`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Start {
    /// The user said with `--cpus` what the rank should have, or nearnic chose it.
    pub has_meant_cpus: bool,
    pub has_meant_gpus: bool,
    /// Only the first rank of a node describes it, with the CPUs of the job's cgroup.
    pub node: Option<(Node, CpuSet)>,
    /// The `NAME=value` entries that bear on the judgements.
    variables: Vec<String>,
}

impl Start {
    pub fn new(vars: &Vars, report: &RankReport) -> Self {
        let bound = vars
            .get(wrote::BOUND)
            .and_then(|text| Binding::from_variable(text).ok()?.cpus);
        let names = analysis::variables_before_start();
        let entries = names.filter_map(|name| Some(format!("{name}={}", vars.get(name)?)));
        Self {
            has_meant_cpus: bound.is_some_and(|cpus| cpus.to_string() == report.cores),
            has_meant_gpus: wrote::unchanged(vars).any(|name| GPU_LISTS.contains(&name)),
            node: None,
            variables: entries.collect(),
        }
    }
}

/// Adds to the reports what is wrong with the ranks of each node together. Returns a note for each fix.
pub fn judge_together(
    reports: &mut [RankReport],
    starts: &[Start],
    launcher: Kind,
) -> Vec<Finding> {
    let mut hosts = BTreeMap::<String, Vec<usize>>::new();
    for (index, report) in reports.iter().enumerate() {
        hosts.entry(report.host.clone()).or_default().push(index);
    }
    let mut fixes = BTreeSet::new();
    for members in hosts.values() {
        let Some((node, cpus)) = members
            .iter()
            .find_map(|&member| starts[member].node.as_ref())
        else {
            continue;
        };
        let ranks: Vec<_> = members
            .iter()
            .map(|&member| assumed(node, &reports[member], &starts[member]))
            .collect();
        let job = Job {
            launcher,
            outer_launcher: None,
            size: Some(reports.len()),
            spans_nodes: hosts.len() > 1,
            allotment: Allotment::new(cpus.clone(), &ranks),
            ranks,
            idle_shares: BTreeMap::new(),
        };
        let is_meant = |finding: &Finding| {
            let mut starts = members.iter().map(|&member| &starts[member]);
            starts.all(|start| {
                if finding.check == "gpus" {
                    start.has_meant_gpus
                } else {
                    start.has_meant_cpus
                }
            })
        };
        for finding in analysis::judge_before_start(node, &job) {
            if is_meant(&finding) {
                continue;
            }
            for &member in members {
                if finding.ranks().contains(&reports[member].rank) {
                    reports[member].findings.push(finding.clone());
                }
            }
            fixes.extend(finding.fix);
        }
    }
    let note = |fix: String| {
        let advice = format!("try `{}`", fix.lines().next().unwrap_or_default());
        Finding::without_fix(Severity::Note, "job", advice)
    };
    fixes.into_iter().map(note).collect()
}

fn assumed(node: &Node, report: &RankReport, start: &Start) -> Rank {
    let vars = Vars::from_entries(&start.variables);
    let cpus: CpuSet = report.cores.parse().unwrap_or_default();
    let is_visible = |&gpu: &usize| {
        let address = node.gpus[gpu].location.address;
        address.is_some_and(|address| report.gpus.contains(&address.to_string()))
    };
    let visible = (0..node.gpus.len()).filter(is_visible);
    // Each entry of such a list is another part of a GPU.
    let has_instances = GPU_LISTS
        .iter()
        .any(|name| vars.get(name).is_some_and(|list| list.contains("MIG-")));
    let instance = has_instances.then_some(report.rank as u32);
    Rank {
        number: report.rank,
        vars,
        loads: vec![Load {
            cpus: cpus.clone(),
            busy_threads: 1.0,
            running: 1.0,
            ..Load::default()
        }],
        cpus,
        gpus: visible.map(|gpu| GpuUse { gpu, instance }).collect(),
        ..Rank::default()
    }
}
