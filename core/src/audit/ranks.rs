//! Whether running ranks have what they should. Another choice among equally near cards is no fault.

use super::card_loads;
use crate::env::dialect::{DIALECTS, Dialect};
use crate::env::visible::{Visibility, visibility};
use crate::env::{PORTS, Vars, lists};
use crate::inventory::{Archive, Record, hostlist};
use crate::job::Launch;
use crate::node::{CpuSet, Node, PortId};
use crate::place::{Basis, GpuEvidence, Placement, Plan};
use crate::text::{entries, joined, quoted};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One rank's account of itself, as it travels to the rank that prints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankReport {
    pub rank: usize,
    pub host: String,
    pub cores: String,
    pub gpus: Vec<String>,
    pub ports: Vec<String>,
    pub expected_ports: Vec<String>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// What NCCL will use, where it was told.
    pub nccl_ports: Option<Vec<String>>,
    /// From one rank on each node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Record>,
}

/// What a rank has, and what it was meant to have besides its cards.
pub struct Facts<'a> {
    pub vars: &'a Vars,
    /// It is in no cgroup of Slurm's.
    pub unconfined: bool,
    pub cpus: Option<CpuSet>,
    pub expected_cpus: Option<CpuSet>,
    /// The environment with the GPU list that the rank should have.
    pub expected_gpus: Option<Vars>,
}

impl RankReport {
    pub fn new(rank: usize, host: String, launch: &Launch, facts: &Facts) -> Self {
        let mut report = Self {
            rank,
            host,
            cores: facts
                .cpus
                .as_ref()
                .map(CpuSet::to_string)
                .unwrap_or_default(),
            ..Self::default()
        };
        if let Some(expected) = facts
            .expected_cpus
            .as_ref()
            .filter(|_| facts.expected_cpus != facts.cpus)
        {
            report
                .problems
                .push(format!("its cores are {}, not {expected}", report.cores));
        }
        match &launch.placement {
            Ok((plan, placement)) => {
                report.check_gpus(&plan.node, placement, facts);
                report.check_lists(plan, placement, facts.vars);
            }
            Err(why) if launch.complaints.is_empty() => {
                report.notes.push(format!("cards not checked: {why}"))
            }
            Err(why) => report.problems.push((*why).into()),
        }
        report
    }

    fn check_gpus(&mut self, node: &Node, placement: &Placement, facts: &Facts) {
        let visible = |vars| match visibility(node, vars, facts.unconfined) {
            Visibility::Known { gpus, .. } => {
                Ok(gpus.iter().map(|gpu| gpu.index).collect::<Vec<_>>())
            }
            Visibility::Unsure { why, .. } => Err(why),
        };
        let addresses = |gpus: &[usize]| {
            let mut addresses: Vec<_> = gpus
                .iter()
                .filter_map(|&gpu| node.gpus[gpu].location.address)
                .collect();
            addresses.sort_unstable();
            addresses
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
        };
        let (actual, listed) = (
            visible(facts.vars),
            facts.expected_gpus.as_ref().map(visible),
        );
        // A check that was asked for and cannot be made is no pass.
        if let (Err(why), Some(_)) | (_, Some(Err(why))) = (&actual, &listed) {
            self.problems
                .push(format!("its GPUs cannot be compared: {why}"));
        }
        let Ok(actual) = actual else { return };
        self.gpus = addresses(&actual);
        let expected = match (listed, &placement.handed_out, &placement.basis) {
            (Some(listed), ..) => listed.ok(),
            (_, Some(gpu), _) => Some(vec![gpu.index]),
            (.., Basis::Gpus(gpus, GpuEvidence::Launcher))
                if !gpus.iter().all(|gpu| actual.contains(gpu)) =>
            {
                Some(gpus.clone())
            }
            _ => None,
        };
        if let Some(expected) = expected
            .map(|gpus| addresses(&gpus))
            .filter(|expected| *expected != self.gpus)
        {
            self.problems.push(format!(
                "it sees GPUs [{}], not [{}]",
                self.gpus.join(" "),
                expected.join(" ")
            ));
        }
        if let ([gpu], Some(cpus)) = (actual.as_slice(), &facts.cpus) {
            let local = node.gpus[*gpu]
                .location
                .cpus()
                .filter(|local| !local.intersects(cpus));
            self.notes
                .extend(local.map(|local| format!("its GPU is beside cores {local}")));
        }
    }

    fn check_lists(&mut self, plan: &Plan, placement: &Placement, vars: &Vars) {
        let node = &plan.node;
        let names = |ports: &[PortId]| {
            ports
                .iter()
                .map(|&port| node.port_name(port))
                .collect::<Vec<_>>()
        };
        let near = plan.equally_near(placement);
        self.expected_ports = names(&placement.ports);
        let relevant = |dialect: &&Dialect| {
            plan.settings.libraries.wants(dialect)
                && dialect.value(node, &placement.ports).is_some()
        };
        // The first library of the fabric stands for the rank; the others count only if they are set.
        let first = DIALECTS
            .iter()
            .filter(relevant)
            .find(|dialect| !dialect.node_wide)
            .map(|dialect| dialect.variable);
        let mut main: Option<Vec<PortId>> = None;
        for dialect in DIALECTS
            .iter()
            .filter(relevant)
            .filter(|dialect| (dialect.ruled_out)(vars).is_none())
        {
            let variable = dialect.variable;
            let is_main = first == Some(variable);
            let mut ports = match vars
                .get(variable)
                .map(|value| lists::read(dialect, node, value))
            {
                Some(reading) => {
                    self.problems
                        .extend(reading.traps.into_iter().map(|trap| trap.0));
                    reading.ports
                }
                None if is_main => node
                    .port_ids()
                    .filter(|&port| dialect.drives(node, port))
                    .collect(),
                None => continue,
            };
            let dead: Vec<_> = ports
                .iter()
                .copied()
                .filter(|&port| !node.is_live(port))
                .collect();
            ports.retain(|port| !dead.contains(port));
            let allowed = if dialect.node_wide {
                &plan.node_ports
            } else {
                &near
            };
            let stray: Vec<_> = ports
                .iter()
                .copied()
                .filter(|port| !allowed.contains(port))
                .collect();
            let by_name = vars
                .get(variable)
                .is_some_and(|value| !value.starts_with('^') && value != "all");
            self.problems.extend(match vars.get(variable) {
                None if stray.is_empty() => None,
                None => Some(format!("{variable} is not set, so every card is used")),
                _ if by_name && !dead.is_empty() && !dialect.node_wide => Some(format!(
                    "{variable} names {}, which is down",
                    node.port_list(&dead)
                )),
                _ if !stray.is_empty() && dialect.node_wide => Some(format!(
                    "{variable} admits {}, which is no rail",
                    node.port_list(&stray)
                )),
                _ if !stray.is_empty() => Some(format!(
                    "{variable} names {}, which is not nearest",
                    node.port_list(&stray)
                )),
                Some(value) if !ports.iter().any(|port| near.contains(port)) => Some(format!(
                    "{variable}={} has none of its nearest cards",
                    quoted(value)
                )),
                Some(_) => None,
            });
            if dialect.node_wide && !plan.settings.nccl_per_rank {
                self.nccl_ports = Some(names(&ports));
            }
            if is_main {
                main = Some(ports);
            }
        }
        self.ports = match main {
            Some(ports) => names(&ports),
            None => self.check_own_list(vars, &names(&near)),
        };
    }

    /// On a fabric with no library variable, only nearnic's own can be wrong.
    fn check_own_list(&mut self, vars: &Vars, near: &[String]) -> Vec<String> {
        let Some(value) = vars.get(PORTS) else {
            self.notes
                .push("no device list is set; the library chooses".into());
            return Vec::new();
        };
        if entries(value).any(|port| !near.iter().any(|near| near == port)) {
            self.problems
                .push(format!("{PORTS}={} is not nearest", quoted(value)));
        }
        near.iter()
            .filter(|near| entries(value).any(|port| port == *near))
            .cloned()
            .collect()
    }
}

/// What only the ranks together show.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct JobFindings {
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

pub fn across_ranks(reports: &[RankReport]) -> JobFindings {
    let mut hosts: BTreeMap<&str, Vec<&RankReport>> = BTreeMap::new();
    reports
        .iter()
        .for_each(|report| hosts.entry(&report.host).or_default().push(report));
    let (mut crowded, mut split_nccl) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (host, ranks) in hosts {
        let busiest = |ports: fn(&RankReport) -> &[String]| {
            let loads = card_loads(ranks.iter().map(|report| ports(report)));
            loads
                .into_iter()
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .unwrap_or_default()
        };
        let ((card, load), (_, possible)) = (
            busiest(|report| &report.ports),
            busiest(|report| &report.expected_ports),
        );
        // Ranks that are wrong by themselves have been named already.
        if load > possible + 1e-6 && ranks.iter().all(|report| report.problems.is_empty()) {
            crowded
                .entry(format!(
                    "{card} carries {load:.2} ranks where {possible:.2} is possible"
                ))
                .or_default()
                .push(host);
        }
        if ranks
            .iter()
            .any(|report| report.nccl_ports != ranks[0].nccl_ports)
        {
            split_nccl.push(host);
        }
    }
    let mut archive = Archive::default();
    reports
        .iter()
        .filter_map(|report| report.node.clone())
        .for_each(|record| archive.insert(record));
    let crowded = crowded
        .into_iter()
        .map(|(text, hosts)| format!("{}: {text}", hostlist(hosts)));
    let split = format!(
        "{}: NCCL_IB_HCA differs between the ranks of a node, which can break NCCL's rings",
        hostlist(split_nccl.iter().copied())
    );
    JobFindings {
        problems: crowded.chain(archive.disagreements()).collect(),
        notes: Some(split)
            .filter(|_| !split_nccl.is_empty())
            .into_iter()
            .collect(),
    }
}

/// `3,7-9`
pub fn rank_list(ranks: &[usize]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => joined(run, ""),
    });
    joined(runs, ",")
}
