//! A rank's device lists, each read as its library would, from the environment or the library's file.

use super::RankReport;
use crate::variables::{ListFault, has_every_rail, judge_list};
use nearnic_core::library::{CRAY_MAP, DIALECTS, Dialect, NCCL, PSM3, UCX};
use nearnic_core::node::PortId;
use nearnic_core::plan::{Basis, Plan, Share};
use nearnic_core::rails::far::{Place, near_rails};
use nearnic_core::text::{entries, quoted};
use nearnic_core::vars::Vars;
use nearnic_core::wrote::{self, PORTS};
use std::collections::BTreeSet;

/// What the lists of one rank are judged by.
struct Standard<'a> {
    plan: &'a Plan,
    share: &'a Share,
    vars: &'a Vars,
    /// These ports would serve it as well as those that it would get.
    near: Vec<PortId>,
}

/// The ports that would serve a rank as well as those that it would get.
pub(super) fn near_ports(plan: &Plan, share: &Share) -> Vec<PortId> {
    let place = match &share.basis {
        Basis::Gpus(gpus, _) => Place::Gpus(gpus),
        Basis::Cores(cpus) => Place::Cpus(cpus),
        // A map or a policy chose, and distance had no say.
        _ => return plan.equally_near(share),
    };
    let mut near = near_rails(plan.node(), &plan.rails, place);
    near.extend(&share.ports);
    near.sort_unstable();
    near.dedup();
    near
}

impl RankReport {
    pub(super) fn check_lists(&mut self, plan: &Plan, share: &Share, vars: &Vars) {
        let standard = Standard {
            plan,
            share,
            vars,
            near: near_ports(plan, share),
        };
        self.expected_ports = standard.names(&share.ports);
        let is_written = |dialect: &&Dialect| {
            plan.settings.libraries.wants(dialect)
                && dialect.value(plan.node(), &share.ports).is_some()
        };
        let dialects: Vec<_> = DIALECTS.iter().filter(is_written).collect();
        // The first library of the fabric stands for the rank; the others count only if they are set.
        let first = dialects
            .iter()
            .find(|dialect| !dialect.node_wide && dialect.variable != CRAY_MAP);
        let mut main = None;
        for dialect in &dialects {
            let is_main = first.is_some_and(|first| first.variable == dialect.variable);
            let is_ruled_out = dialect.conflict(|name| standard.value(name)).is_some();
            if is_ruled_out || !(is_main || standard.value(dialect.variable).is_some()) {
                continue;
            }
            let (ports, problems) = standard.check(dialect);
            let is_unset = standard.value(dialect.variable).is_none();
            if is_unset && dialect.variable == UCX && !self.gpus.is_empty() && !problems.is_empty()
            {
                // Most GPU jobs send only through NCCL.
                let note = "is not set, so UCX would use every card; NCCL chooses its own";
                self.add_note("cards", format!("{UCX} {note}"));
            } else {
                for problem in problems {
                    self.add_problem("cards", problem);
                }
            }
            if dialect.variable == NCCL {
                self.nccl_ports = Some(standard.names(&ports));
            } else if is_main {
                main = Some(ports);
            }
        }
        let Some(ports) = main else {
            return self.check_own_list(vars, &standard.names(&standard.near));
        };
        if plan.rails_meet() {
            self.ports = standard.names(&standard.without_stripes(ports));
        } else {
            self.ports = standard.names(&ports);
            let subnets = ports.iter().filter_map(|&port| plan.snapshot.subnet(port));
            let subnets: BTreeSet<_> = subnets.map(|subnet| subnet.to_string()).collect();
            self.subnets = subnets.into_iter().collect();
        }
    }

    /// On a fabric with no library variable, only nearnic's own can be wrong.
    fn check_own_list(&mut self, vars: &Vars, near: &[String]) {
        let Some(value) = vars.get(PORTS) else {
            let note = "no device list is set; the library chooses";
            return self.add_note("cards", note);
        };
        if entries(value).any(|port| !near.iter().any(|near| near == port)) {
            self.add_problem("cards", format!("{PORTS}={} is not nearest", quoted(value)));
        }
        let is_listed = |near: &&String| entries(value).any(|port| port == *near);
        self.ports = near.iter().filter(is_listed).cloned().collect();
    }
}

impl Standard<'_> {
    fn names(&self, ports: &[PortId]) -> Vec<String> {
        let name = |&port| self.plan.node().port_name(port);
        ports.iter().map(name).collect()
    }

    fn value(&self, variable: &str) -> Option<&str> {
        let from_file = || self.plan.snapshot.configured(variable)?.value.as_deref();
        self.vars.get(variable).or_else(from_file)
    }

    /// Returns the live ports that a library will use, and what is wrong with its list.
    fn check(&self, dialect: &Dialect) -> (Vec<PortId>, Vec<String>) {
        let (node, variable) = (self.plan.node(), dialect.variable);
        let Some(value) = self.value(variable) else {
            return self.check_unset(dialect);
        };
        // A map may give a rank a port that is no rail.
        let allowed = [&self.plan.rails.live[..], &self.plan.node_ports, &self.near].concat();
        let (live, fault) = judge_list(node, &allowed, dialect, value);
        let far = self.far_ports(dialect, &live, true);
        let has_near = live.iter().any(|port| self.near.contains(port));
        let fault = match fault {
            Some(ListFault::Traps(traps)) => {
                return (
                    live,
                    traps.into_iter().map(|(message, _)| message).collect(),
                );
            }
            Some(ListFault::Dead(ports)) => {
                format!(" names {}, which is down", node.port_list(&ports))
            }
            Some(ListFault::NoRail(ports) | ListFault::Strays(ports)) if !ports.is_empty() => {
                format!(" admits {}, which is no rail", node.port_list(&ports))
            }
            None if has_every_rail(node, &self.plan.rails.live, dialect, &live)
                && variable != CRAY_MAP =>
            {
                return (live, Vec::new());
            }
            _ if !far.is_empty() => {
                format!(" names {}, which is not nearest", node.port_list(&far))
            }
            _ if has_near => return (live, Vec::new()),
            _ => format!("={} has none of its nearest cards", quoted(value)),
        };
        let place = match self.plan.snapshot.configured(variable) {
            Some(file) if self.vars.get(variable).is_none() => format!(" ({file})"),
            _ => String::new(),
        };
        (live, vec![format!("{variable}{fault}{place}")])
    }

    fn check_unset(&self, dialect: &Dialect) -> (Vec<PortId>, Vec<String>) {
        let node = self.plan.node();
        let is_used = |&port: &PortId| dialect.drives(node, port) && node.is_live(port);
        let live: Vec<_> = node.port_ids().filter(is_used).collect();
        // Ranks without a list would all send their small messages by one card.
        let may_stripe = self.plan.ranks().count() == Some(1) || !self.plan.rails_meet();
        let mut problems = Vec::new();
        if !self.far_ports(dialect, &live, may_stripe).is_empty() {
            problems.push(format!(
                "{} is not set, so every card is used",
                dialect.variable
            ));
        }
        (live, problems)
    }

    /// Those of `listed` that the rank should not have. Beside a near port it may stripe over others.
    fn far_ports(&self, dialect: &Dialect, listed: &[PortId], may_stripe: bool) -> Vec<PortId> {
        let has_near = listed.iter().any(|port| self.near.contains(port));
        let may_stripe = may_stripe && has_near && [UCX, PSM3].contains(&dialect.variable);
        let mut far = listed.to_vec();
        if dialect.node_wide || dialect.variable == CRAY_MAP {
            far.retain(|port| !self.plan.node_ports.contains(port));
        } else {
            let is_stripe = |port| may_stripe && self.is_stripe(dialect.variable, port);
            far.retain(|&port| !self.near.contains(&port) && !is_stripe(port));
        }
        far
    }

    /// Whether nearnic lists `port` only beside the rank's own. At the launch it may have known more
    /// of the other ranks, so what it wrote then counts too.
    fn is_stripe(&self, variable: &str, port: PortId) -> bool {
        match self.vars.get(PORTS) {
            Some(own) if wrote::is_unchanged(self.vars, variable) => {
                let name = self.plan.node().port_name(port);
                self.plan.rails.live.contains(&port) && !entries(own).any(|own| own == name)
            }
            _ => self.share.wide_ports.contains(&port) && !self.share.ports.contains(&port),
        }
    }

    /// A card is crowded by the ranks whose own it is, and not by those that also stripe over it.
    fn without_stripes(&self, ports: Vec<PortId>) -> Vec<PortId> {
        let mut own = ports.clone();
        own.retain(|&port| !self.is_stripe(UCX, port));
        if own.is_empty() { ports } else { own }
    }
}
