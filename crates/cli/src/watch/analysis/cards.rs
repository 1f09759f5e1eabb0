//! Whether a job's bytes go by the right cards.
//!
//! The ports' counters show where bytes go, but are the whole node's. Queue pairs show whose they may be: a connected
//! one closely, any other loosely, since libraries open cards that they never send by. Where no connection can be seen,
//! as under UCX on ConnectX, a finding is a problem only if the port was sending for a quarter of the time.

use super::words::{cpu_list, gpu_list, likewise, named, percent, size};
use super::{COSTLY, Host, Job, Rank, numbers};
use crate::finding::{Finding, finding};
use crate::traffic::analysis::{PortTraffic, RailLoad, carries_too_much};
use nearnic_core::node::{Link, PortId};
use nearnic_core::rails::far::{Place, near_rails};
use nearnic_core::text::{entries, joined};
use nearnic_core::wrote;
use std::collections::BTreeSet;

/// Less than any of these is set-up and keep-alives.
const LEAST_BYTES: u64 = 1 << 20;
const LEAST_BYTES_PER_SECOND: f64 = 64.0 * 1024.0;
const LEAST_PACKETS: u64 = 256;
/// The share of the rails' bytes from which one card is doing all the work.
const NEARLY_ALL: f64 = 0.9;

pub(super) struct Cards<'a> {
    pub host: &'a Host<'a>,
    pub job: &'a Job,
}

impl<'a> Cards<'a> {
    /// A job on one node that opens no card has no use for them.
    pub fn matter(&self) -> bool {
        self.job.spans_nodes || self.job_has_pairs() || self.is_traffic(self.tcp_bytes())
    }

    pub fn judge(&self) -> Vec<Finding> {
        let mut findings = Vec::from_iter(self.by_tcp());
        findings.extend(self.ports().filter_map(|port| self.off_the_rails(port)));
        findings.extend(self.overloaded_rail().or_else(|| self.far_cards()));
        findings
    }

    /// Whether bytes flow by a port that the job has open.
    pub fn job_sends(&self) -> bool {
        self.ports()
            .any(|port| self.is_traffic(port.bytes()) && !self.users(port).is_empty())
    }

    pub fn bytes_go_by_rails(&self) -> bool {
        let other_bytes = self
            .ports()
            .filter(|port| !port.rail && !self.users(port).is_empty())
            .map(PortTraffic::bytes);
        let elsewhere = other_bytes.fold(self.tcp_bytes(), u64::saturating_add);
        self.is_traffic(self.rail_bytes()) && elsewhere < self.rail_bytes() / 10
    }

    fn is_traffic(&self, bytes: u64) -> bool {
        bytes >= LEAST_BYTES && bytes as f64 >= LEAST_BYTES_PER_SECOND * self.host.seconds
    }

    fn ports(&self) -> impl Iterator<Item = &'a PortTraffic> + use<'a> {
        self.host.traffic.ports.iter()
    }

    fn rails(&self) -> impl Iterator<Item = &'a PortTraffic> + use<'a> {
        self.ports().filter(|port| port.rail)
    }

    fn rail_bytes(&self) -> u64 {
        self.rails()
            .map(PortTraffic::bytes)
            .fold(0, u64::saturating_add)
    }

    fn tcp_bytes(&self) -> u64 {
        self.job.ranks.iter().map(Rank::all_tcp_bytes).sum()
    }

    fn name(&self, port: PortId) -> String {
        self.host.snapshot.node.port_name(port)
    }

    fn id(&self, port: &PortTraffic) -> Option<PortId> {
        self.host
            .snapshot
            .node
            .port_ids()
            .find(|&id| self.name(id) == port.name)
    }

    /// The share of the time for which the port was sending or receiving, at its link's rate.
    fn busy_share(&self, port: &PortTraffic) -> f64 {
        let Some(mbps) = self
            .id(port)
            .and_then(|id| self.host.snapshot.node.port(id).rate_mbps)
        else {
            return 0.0;
        };
        let bits = port.sent_bytes.max(port.received_bytes).unwrap_or(0) as f64 * 8.0;
        (bits / (f64::from(mbps.max(1)) * 1e6 * self.host.seconds)).min(1.0)
    }

    /// `; it was busy 60% of the time`, where that is much.
    fn cost(&self, port: &PortTraffic) -> String {
        let share = self.busy_share(port);
        if share < COSTLY {
            return String::new();
        }
        format!("; it was busy {} of the time", percent(share, 1.0))
    }

    fn job_has_pairs(&self) -> bool {
        self.job
            .ranks
            .iter()
            .any(|rank| !rank.queue_pairs.is_empty())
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
    fn users(&self, port: &PortTraffic) -> Vec<&'a Rank> {
        let job_connects = self.job_connects();
        let is_user = |rank: &&Rank| {
            let pairs = rank.queue_pairs.get(&port.name);
            pairs.is_some_and(|pairs| pairs.connected > 0 || !job_connects)
        };
        self.job.ranks.iter().filter(is_user).collect()
    }

    /// Whether a rank that sends at all sends by this port: it is connected there, or has opened no other.
    fn is_tied_to(&self, rank: &Rank, port: &PortTraffic) -> bool {
        let pairs = rank.queue_pairs.get(&port.name);
        pairs.is_some_and(|pairs| pairs.connected > 0 || rank.queue_pairs.len() == 1)
    }

    fn near(&self, rank: &Rank) -> Vec<PortId> {
        let gpus = rank.gpu_indices();
        let place = match self.host.binding(rank) {
            _ if !gpus.is_empty() => Place::Gpus(&gpus),
            Some(cpus) => Place::Cpus(cpus),
            None => Place::Anywhere,
        };
        near_rails(&self.host.snapshot.node, self.host.rails, place)
    }

    /// A port counts the TCP that crosses it too. Beside RDMA, TCP may only fetch data or write logs.
    fn by_tcp(&self) -> Option<Finding> {
        let (node, bytes) = (&self.host.snapshot.node, self.tcp_bytes());
        let mut rails = self.host.rails.all();
        rails.retain(|&port| node.port(port).is_up());
        let is_chief = bytes >= self.rail_bytes() / 4 * 3;
        if rails.is_empty()
            || !self.job.spans_nodes
            || !self.is_traffic(bytes)
            || (!is_chief && self.job_has_pairs())
        {
            return None;
        }
        let shows_pairs = |&port: &PortId| {
            matches!(
                node.port(port).link,
                Link::InfiniBand | Link::Roce | Link::Efa
            )
        };
        let is_counted = self.rails().all(|port| port.sent_bytes.is_some());
        let is_certain = is_chief
            && rails.iter().all(shows_pairs)
            && !self.job_connects()
            && (is_counted || !self.job_has_pairs());
        let ranks = numbers(
            self.job
                .ranks
                .iter()
                .filter(|rank| rank.all_tcp_bytes() > 0),
        );
        let are_withheld = rails.iter().all(|port| !node.cards[port.card].openable);
        let (rest, fix) = if are_withheld {
            let fix = "give the container /dev/infiniband: docker --device, or an RDMA device plugin in Kubernetes";
            (
                "the rails are up, but their device files cannot be opened".into(),
                fix.into(),
            )
        } else if is_counted {
            (
                format!("the rails carried {} in all", size(self.rail_bytes())),
                self.job.over_rdma(),
            )
        } else {
            ("the rails' bytes are unknown".into(), self.job.over_rdma())
        };
        let message = format!(
            "{} exchanged {} with other hosts by TCP; {rest}",
            named(&ranks),
            size(bytes)
        );
        Some(finding(is_certain || are_withheld, "cards", message, &fix).about(ranks))
    }

    /// A file system keeps a storage card busy while a library only holds it open. So a rank counts only if it is
    /// connected there, or has opened no rail.
    fn off_the_rails(&self, port: &PortTraffic) -> Option<Finding> {
        if port.rail || !self.is_traffic(port.bytes()) || self.host.rails.live.is_empty() {
            return None;
        }
        let has_rail = |rank: &Rank| {
            self.rails()
                .any(|rail| rank.queue_pairs.contains_key(&rail.name))
        };
        let mut users = self.users(port);
        users.retain(|rank| self.is_tied_to(rank, port) || !has_rail(rank));
        if users.is_empty() {
            return None;
        }
        let ranks = numbers(users);
        let message = format!(
            "{} carried {} with queue pairs of {}, and is no rail: {}",
            port.name,
            size(port.bytes()),
            named(&ranks),
            self.host.rails.verdicts[&self.id(port)?]
        );
        // Beside busier rails, it may be the program's own storage client, or a card that nearnic left to NCCL.
        let is_problem = port.bytes() >= self.rail_bytes() / 2;
        if !is_problem && self.host.rails.others_in_reach().contains(&self.id(port)?) {
            return None;
        }
        Some(finding(is_problem, "cards", message, &self.job.with_near_cards()).about(ranks))
    }

    /// The ranks that may be sending in bulk by this port. Their connections' packets tell. Where no connection
    /// shows any, at least a rank that hardly runs beside the others is not sending its share.
    fn senders(&self, port: &PortTraffic) -> Vec<&'a Rank> {
        let mut users = self.users(port);
        let mut counts = self.job.ranks.iter().flat_map(|rank| rank.packets.values());
        if counts.any(|&packets| packets > 0) {
            let packets = |rank: &Rank| rank.packets.get(&port.name).copied().unwrap_or(0);
            let most = users.iter().map(|rank| packets(rank)).max().unwrap_or(0);
            users.retain(|rank| packets(rank) >= LEAST_PACKETS.max(most / 4));
        } else {
            let most = users
                .iter()
                .map(|rank| rank.time.working())
                .fold(0.0, f64::max);
            users.retain(|rank| rank.time.working() >= most / 3.0);
        }
        users
    }

    /// Whether the job is known to lose by a finding on `port`, and the words for any doubt.
    fn is_harm(&self, port: &PortTraffic, is_proven: bool) -> (bool, &'static str) {
        if self.host.shared_ports.contains(&port.name) {
            (false, "; other processes use it too")
        } else {
            (is_proven || self.busy_share(port) >= COSTLY, "")
        }
    }

    fn overloaded_rail(&self) -> Option<Finding> {
        let busiest = self.rails().max_by_key(|port| port.bytes())?;
        let senders = self.senders(busiest);
        let near = senders.iter().flat_map(|rank| self.near(rank));
        let others: BTreeSet<_> = near
            .filter(|&port| self.name(port) != busiest.name)
            .collect();
        if senders.len() < 2 || others.is_empty() || !self.is_traffic(busiest.bytes()) {
            return None;
        }
        // Three ranks on two rails cannot do better than two on one.
        let fair_share = senders.len().div_ceil(others.len() + 1) as f64 / senders.len() as f64;
        let share = busiest.bytes() as f64 / self.rail_bytes() as f64;
        if !carries_too_much(RailLoad::Measured(share), fair_share) {
            return None;
        }
        let is_proven =
            share >= NEARLY_ALL && senders.iter().all(|rank| self.is_tied_to(rank, busiest));
        let (is_problem, doubt) = self.is_harm(busiest, is_proven);
        let ranks = numbers(senders);
        let message = format!(
            "{} carried {} of the rails' {} for {}, which could also use {}{}{doubt}",
            busiest.name,
            percent(share, 1.0),
            size(self.rail_bytes()),
            named(&ranks),
            joined(others.iter().map(|&port| self.name(port)), ","),
            self.cost(busiest)
        );
        Some(finding(is_problem, "cards", message, &self.job.with_near_cards()).about(ranks))
    }

    /// The far rail by which a rank sends: the busiest that it may use, while those near it carry next to nothing
    /// of its own.
    fn far_rail(&self, rank: &Rank) -> Option<&'a PortTraffic> {
        let is_near = |rank: &Rank, port: &PortTraffic| {
            self.near(rank).iter().any(|&id| self.name(id) == port.name)
        };
        let may_use = |port: &&PortTraffic| {
            self.senders(port)
                .iter()
                .any(|sender| sender.number == rank.number)
        };
        let (near, far): (Vec<_>, Vec<_>) = self
            .rails()
            .filter(may_use)
            .partition(|port| is_near(rank, port));
        let busiest = far.into_iter().max_by_key(|port| port.bytes())?;
        if !self.is_traffic(busiest.bytes())
            || near.iter().any(|port| port.bytes() >= busiest.bytes() / 10)
        {
            return None;
        }
        // A rank that has a near rail too may just be quiet, while the bytes are those of a rank beside the busy one.
        let is_anothers = !near.is_empty()
            && self
                .users(busiest)
                .iter()
                .any(|other| is_near(other, busiest));
        // nearnic itself gives a rank a farther card, where the near one is dead.
        let rails = self.host.rails;
        let is_given = rails.live.len() < rails.all().len()
            && rank
                .vars
                .get(wrote::PORTS)
                .is_some_and(|list| entries(list).any(|name| name == busiest.name));
        (!is_anothers && !is_given).then_some(busiest)
    }

    fn far_cards(&self) -> Option<Finding> {
        let far: Vec<_> = self
            .job
            .ranks
            .iter()
            .filter_map(|rank| Some((rank, self.far_rail(rank)?)))
            .collect();
        let (&(rank, port), node) = (far.first()?, &self.host.snapshot.node);
        let place = if rank.gpus.is_empty() {
            cpu_list(&rank.cpus)
        } else {
            gpu_list(node, rank.gpu_indices())
        };
        let ranks = numbers(far.iter().map(|(rank, _)| *rank));
        let (is_problem, doubt) = self.is_harm(port, self.is_tied_to(rank, port));
        let message = format!(
            "rank {} uses {}, which carried {}, and not {} beside its {place}{}{}{doubt}",
            rank.number,
            port.name,
            size(port.bytes()),
            node.port_list(&self.near(rank)),
            likewise(&ranks),
            self.cost(port)
        );
        Some(finding(is_problem, "cards", message, &self.job.with_near_cards()).about(ranks))
    }
}
