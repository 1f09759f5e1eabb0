//! The same judgements before a program starts, for `verify`: each rank is taken to keep one CPU and its GPU busy.

use super::{Allotment, GpuUse, Job, Load, Rank, allotment, cores, gpus};
use crate::finding::Severity;
use crate::verify::analysis::RankReport;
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
    pub fn of(vars: &Vars, report: &RankReport) -> Self {
        let bound = vars
            .get(wrote::BOUND)
            .and_then(|it| Binding::from_variable(it).ok());
        let names = allotment::variables().chain(cores::PINNING);
        let entries = names.filter_map(|name| Some(format!("{name}={}", vars.get(name)?)));
        Self {
            has_meant_cpus: bound
                .and_then(|it| it.cpus)
                .is_some_and(|cpus| cpus.to_string() == report.cores),
            has_meant_gpus: wrote::unchanged(vars).any(|name| GPU_LISTS.contains(&name)),
            node: None,
            variables: entries.collect(),
        }
    }
}

/// Adds to the reports what is wrong with the ranks of each node together, and returns the fixes.
pub fn before_start(
    reports: &mut [RankReport],
    starts: &[Start],
    launcher: Kind,
) -> BTreeSet<String> {
    let mut hosts = BTreeMap::<String, Vec<usize>>::new();
    for (index, report) in reports.iter().enumerate() {
        hosts.entry(report.host.clone()).or_default().push(index);
    }
    let mut fixes = BTreeSet::new();
    for members in hosts.values() {
        let Some((node, cpus)) = members.iter().find_map(|&it| starts[it].node.as_ref()) else {
            continue;
        };
        let ranks: Vec<_> = members
            .iter()
            .map(|&it| assumed(node, &reports[it], &starts[it]))
            .collect();
        let job = Job {
            launcher,
            outer_launcher: None,
            size: Some(reports.len()),
            spans_nodes: hosts.len() > 1,
            allotment: Allotment::of(cpus.clone(), &ranks),
            ranks,
            idle_shares: BTreeMap::new(),
        };
        let mut faults = Vec::new();
        if !members.iter().all(|&it| starts[it].has_meant_cpus) {
            faults.extend(cores::judge(node, &job));
        }
        if !members.iter().all(|&it| starts[it].has_meant_gpus) {
            faults.extend(gpus::shared(node, &job, &unseen_gpus(node, &job)));
        }
        faults.retain(|fault| fault.finding.severity == Severity::Problem);
        for fault in faults {
            for &member in members {
                if fault.ranks.contains(&reports[member].rank) {
                    reports[member].problems.push(fault.finding.message.clone());
                }
            }
            fixes.extend(fault.finding.fix);
        }
    }
    fixes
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
            waiting: 0.0,
        }],
        cpus,
        gpus: visible.map(|gpu| GpuUse { gpu, instance }).collect(),
        ..Rank::default()
    }
}

fn unseen_gpus(node: &Node, job: &Job) -> Vec<usize> {
    let seen = job.ranks.iter().flat_map(|rank| &rank.gpus);
    let seen: BTreeSet<_> = seen.map(|it| it.gpu).collect();
    (0..node.gpus.len())
        .filter(|gpu| !seen.contains(gpu))
        .collect()
}
