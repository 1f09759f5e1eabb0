//! Whether a job's bytes go by the right cards, and whether those are well.
//!
//! A queue pair shows whose a card is, and the port's counters that it is used. Neither is enough alone: libraries open
//! cards that they never send by, and the counters are the whole node's.

use super::gpus::gpu_list;
use super::{
    Fault, Host, Job, Rank, cpu_list, finding, likewise, named, numbers, percent, size, sockets_of,
};
use crate::doctor::checks;
use crate::doctor::checks::counters::{count_list, is_too_many};
use crate::finding::{Finding, Severity};
use crate::traffic::analysis::PortTraffic;
use nearnic_core::library::{NCCL, UCX};
use nearnic_core::node::{Link, PortId};
use nearnic_core::request::launcher::Kind;
use nearnic_core::text::{is_plain_name, joined};
use nearnic_core::wrote;
use std::collections::BTreeSet;

/// Less than either is set-up and keep-alives.
const LEAST_BYTES: u64 = 1 << 20;
const LEAST_BYTES_PER_SECOND: f64 = 64.0 * 1024.0;
/// The share of the rails' bytes from which one card is doing all the work.
const NEARLY_ALL: f64 = 0.9;

pub(super) fn judge(host: &Host, job: &Job) -> Vec<Fault> {
    let uses_cards = job.ranks.iter().any(|rank| !rank.queue_pairs.is_empty());
    if !uses_cards && !job.spans_nodes {
        return Vec::new();
    }
    let cards = Cards { host, job };
    let mut faults = Vec::from_iter(cards.tcp());
    faults.extend(cards.off_the_rails());
    faults.extend(cards.one_does_all().or_else(|| cards.far()));
    let health = cards.unhealthy().into_iter().chain(cards.new_errors());
    faults.extend(health.map(|finding| Fault::new(finding, [])));
    faults
}

struct Cards<'a> {
    host: &'a Host<'a>,
    job: &'a Job,
}

impl<'a> Cards<'a> {
    fn is_traffic(&self, bytes: u64) -> bool {
        bytes >= LEAST_BYTES && bytes as f64 >= LEAST_BYTES_PER_SECOND * self.host.seconds
    }

    fn ports(&self) -> impl Iterator<Item = &'a PortTraffic> + use<'a> {
        self.host.traffic.ports.iter()
    }

    fn rail_bytes(&self) -> u64 {
        let rails = self.ports().filter(|port| port.rail);
        rails.map(PortTraffic::bytes).fold(0, u64::saturating_add)
    }

    fn name(&self, port: PortId) -> String {
        self.host.snapshot.node.port_name(port)
    }

    fn job_connects(&self) -> bool {
        let mut pairs = self
            .job
            .ranks
            .iter()
            .flat_map(|rank| rank.queue_pairs.values());
        pairs.any(|pairs| pairs.connected > 0)
    }

    /// The ranks that may be sending by this port.
    fn users(&self, port: &str) -> Vec<&'a Rank> {
        let job_connects = self.job_connects();
        let is_user = |rank: &&Rank| {
            let pairs = rank.queue_pairs.get(port);
            pairs.is_some_and(|pairs| pairs.connected > 0 || !job_connects)
        };
        self.job.ranks.iter().filter(is_user).collect()
    }

    /// The live rails beside a rank's GPUs, or else on its socket; all of them if it has no place.
    fn near(&self, rank: &Rank) -> Vec<PortId> {
        let (node, rails) = (&self.host.snapshot.node, self.host.rails);
        let socket = self.host.binding(rank).map(|cpus| sockets_of(node, cpus));
        let is_near = |port: &PortId| match (&socket, node.cards[port.card].location.cpus()) {
            _ if !rank.gpus.is_empty() => {
                let beside = rails.gpus_beside(node, port.card);
                rank.gpus.iter().any(|it| beside.contains(&it.gpu))
            }
            (Some(socket), Some(cpus)) => socket.intersects(cpus),
            _ => true,
        };
        rails.live.iter().copied().filter(is_near).collect()
    }

    fn choose_again(&self) -> String {
        let unset = self.job.unsetting(&[UCX, NCCL]);
        unset + &self.job.placed("")
    }

    /// A port counts the TCP that crosses it too. Beside RDMA, TCP may only fetch data or write logs.
    fn tcp(&self) -> Option<Fault> {
        let (node, rails) = (&self.host.snapshot.node, &self.host.rails.live);
        let ranks = self.job.ranks.iter();
        let bytes: u64 = ranks.clone().map(|rank| rank.tcp_bytes).sum();
        let is_chief = bytes >= self.rail_bytes() / 4 * 3;
        let has_pairs = ranks.clone().any(|rank| !rank.queue_pairs.is_empty());
        let has_choice = self.job.spans_nodes && !rails.is_empty();
        if !(has_choice && self.is_traffic(bytes) && (is_chief || !has_pairs)) {
            return None;
        }
        let shows_pairs = |&port: &PortId| {
            matches!(
                node.port(port).link,
                Link::InfiniBand | Link::Roce | Link::Efa
            )
        };
        let is_counted = self
            .ports()
            .all(|port| !port.rail || port.sent_bytes.is_some());
        let is_certain = is_chief
            && rails.iter().all(shows_pairs)
            && !self.job_connects()
            && (is_counted || !has_pairs);
        let ranks = numbers(ranks.filter(|rank| rank.tcp_bytes > 0));
        let rest = match is_counted {
            true => format!("the rails carried {} in all", size(self.rail_bytes())),
            false => "the rails' bytes are unknown".into(),
        };
        let message = format!(
            "{} exchanged {} with other hosts by TCP; {rest}",
            named(&ranks),
            size(bytes)
        );
        let finding = finding(is_certain, "cards", message, self.job.over_rdma());
        Some(Fault { finding, ranks })
    }

    /// A file system keeps a storage card busy while a library only holds it open, so only a connection counts.
    fn off_the_rails(&self) -> Vec<Fault> {
        let node = &self.host.snapshot.node;
        let is_rail = |name: &String| self.ports().any(|port| port.rail && port.name == *name);
        let judge = |port: &PortTraffic| {
            let mut users = self.users(&port.name);
            users.retain(|rank| {
                rank.queue_pairs[&port.name].connected > 0 || !rank.queue_pairs.keys().any(is_rail)
            });
            let ranks = Some(numbers(users)).filter(|ranks| !ranks.is_empty())?;
            let id = node.port_ids().find(|&id| self.name(id) == port.name)?;
            let message = format!(
                "{} carried {} with queue pairs of {}, and is no rail: {}",
                port.name,
                size(port.bytes()),
                named(&ranks),
                self.host.rails.verdicts[&id]
            );
            // Beside busier rails, it may be the program's own storage client.
            let is_problem = port.bytes() >= self.rail_bytes() / 2;
            let finding = finding(is_problem, "cards", message, self.choose_again());
            Some(Fault { finding, ranks })
        };
        let has_rails = !self.host.rails.live.is_empty();
        let busy = self
            .ports()
            .filter(|port| !port.rail && self.is_traffic(port.bytes()));
        busy.filter(|_| has_rails).filter_map(judge).collect()
    }

    fn one_does_all(&self) -> Option<Fault> {
        let rails = self.ports().filter(|port| port.rail);
        let busiest = rails.max_by_key(|port| port.bytes())?;
        let (bytes, all) = (busiest.bytes(), self.rail_bytes());
        let users = self.users(&busiest.name);
        let near = users.iter().flat_map(|rank| self.near(rank));
        let others: BTreeSet<_> = near
            .filter(|&port| self.name(port) != busiest.name)
            .collect();
        // Ranks that nearnic has spread are uneven only because one of them sends for all.
        let is_spread = users.iter().all(|rank| {
            wrote::is_unchanged(&rank.vars, wrote::PORTS)
                && wrote::changed(&rank.vars).next().is_none()
                && rank.queue_pairs.len() > 1
        });
        let is_uneven = self.is_traffic(bytes) && bytes as f64 >= NEARLY_ALL * all as f64;
        if !is_uneven || users.len() < 2 || others.is_empty() || is_spread {
            return None;
        }
        let ranks = numbers(users);
        let message = format!(
            "{} carried {} of the rails' {} for {}, which could also use {}",
            busiest.name,
            percent(bytes as f64, all as f64),
            size(all),
            named(&ranks),
            joined(others.iter().map(|&port| self.name(port)), ",")
        );
        let is_own = !self.host.shared_ports.contains(&busiest.name);
        let doubt = if is_own {
            ""
        } else {
            "; other processes use it too"
        };
        let finding = finding(is_own, "cards", message + doubt, self.choose_again());
        Some(Fault { finding, ranks })
    }

    fn far(&self) -> Option<Fault> {
        let far = self.job.ranks.iter().filter_map(|rank| {
            let near = self.near(rank);
            let has_near = near
                .iter()
                .any(|&port| rank.queue_pairs.contains_key(&self.name(port)));
            let own = self
                .ports()
                .filter(|port| port.rail && rank.queue_pairs.contains_key(&port.name));
            let port = own.max_by_key(|port| port.bytes())?;
            // nearnic itself gives a rank a farther card, where the near one is dead or crowded.
            let is_given = wrote::is_unchanged(&rank.vars, UCX)
                && self.host.rails.live.len() < self.host.rails.all().len();
            let is_far =
                !near.is_empty() && !has_near && !is_given && self.is_traffic(port.bytes());
            is_far.then_some((rank, port, near))
        });
        let far: Vec<_> = far.collect();
        let ((rank, port, near), node) = (far.first()?, &self.host.snapshot.node);
        let place = match rank.gpus.is_empty() {
            true => cpu_list(&rank.cpus),
            false => gpu_list(node, rank.gpus.iter().map(|it| it.gpu)),
        };
        let ranks = numbers(far.iter().map(|it| it.0));
        let message = format!(
            "rank {} uses {}, which carried {}, and not {} beside its {place}{}",
            rank.number,
            port.name,
            size(port.bytes()),
            node.port_list(near),
            likewise(&ranks)
        );
        let finding = finding(true, "cards", message, self.choose_again());
        Some(Fault { finding, ranks })
    }

    /// What `doctor` says of dead and slow rails.
    fn unhealthy(&self) -> Vec<Finding> {
        let host = self.host;
        let mut findings = checks::node(host.snapshot, host.settings, host.rails, None);
        findings.retain(|finding| {
            finding.severity == Severity::Problem
                && ["ports", "address", "speed", "pci"].contains(&finding.check)
        });
        let restated = |finding: Finding| {
            let fix = self.avoiding_node(&finding.fix.unwrap_or_default());
            Finding::problem("cards", finding.message, fix)
        };
        findings.into_iter().map(restated).collect()
    }

    fn new_errors(&self) -> Vec<Finding> {
        let judge = |port: &PortTraffic| {
            let counts = port
                .errors
                .iter()
                .map(|(name, &count)| (name.as_str(), count));
            let counts: Vec<_> = counts.collect();
            let is_cable = |count: &(&str, u64)| is_too_many(count) || count.0 == "link_downed";
            let is_problem = counts.iter().any(is_cable);
            let message = format!(
                "{} counted {} in {:.0} s",
                port.name,
                count_list(&counts),
                self.host.seconds
            );
            let fix = match is_problem {
                true => self.avoiding_node("check its cable and switch port"),
                false => {
                    "retries and discards point to congestion; `nearnic links` tests the links"
                        .into()
                }
            };
            finding(is_problem, "cards", message, fix)
        };
        let counting = self
            .ports()
            .filter(|port| port.rail && !port.errors.is_empty());
        counting.map(judge).collect()
    }

    /// A user cannot mend a link.
    fn avoiding_node(&self, repair: &str) -> String {
        let host = &self.host.snapshot.host;
        let is_slurm = self.job.launcher == Kind::Slurm
            || (self.job.ranks.iter()).any(|rank| rank.vars.get("SLURM_JOB_ID").is_some());
        match is_slurm && is_plain_name(host) {
            true => format!("sbatch --exclude={host} SCRIPT\nand for the administrator: {repair}"),
            false => format!("nearnic doctor\non this node, and for the administrator: {repair}"),
        }
    }
}
