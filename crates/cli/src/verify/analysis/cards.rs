//! A rank's device lists, each read as its library would, from the environment or the library's file.

use super::RankReport;
use nearnic_core::library::{CRAY_MAP, DIALECTS, Dialect, NCCL, PSM3, UCX, lists};
use nearnic_core::node::PortId;
use nearnic_core::plan::{Plan, Share};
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

impl RankReport {
    pub(super) fn check_lists(&mut self, plan: &Plan, share: &Share, vars: &Vars) {
        let standard = Standard {
            plan,
            share,
            vars,
            near: plan.equally_near(share),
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
            .find(|it| !it.node_wide && it.variable != CRAY_MAP);
        let mut main = None;
        for dialect in &dialects {
            let is_main = first.is_some_and(|first| first.variable == dialect.variable);
            let is_ruled_out = dialect.conflict(|name| standard.value(name)).is_some();
            if is_ruled_out || !(is_main || standard.value(dialect.variable).is_some()) {
                continue;
            }
            let mut problems = Vec::new();
            let ports = standard.check(dialect, &mut problems);
            let is_unset = standard.value(dialect.variable).is_none();
            if is_unset && dialect.variable == UCX && !self.gpus.is_empty() && !problems.is_empty()
            {
                // Most GPU jobs send only through NCCL.
                let note = "is not set, so UCX would use every card; NCCL chooses its own";
                self.notes.push(format!("{UCX} {note}"));
            } else {
                self.problems.append(&mut problems);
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
            return self.notes.push(note.into());
        };
        if entries(value).any(|port| !near.iter().any(|near| near == port)) {
            self.problems
                .push(format!("{PORTS}={} is not nearest", quoted(value)));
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

    /// Adds what is wrong with a library's list, and returns the live ports that the library will use.
    fn check(&self, dialect: &Dialect, problems: &mut Vec<String>) -> Vec<PortId> {
        let (node, variable) = (self.plan.node(), dialect.variable);
        let value = self.value(variable);
        let listed = match value.map(|value| lists::read(dialect, node, value)) {
            Some(reading) => {
                problems.extend(reading.traps.into_iter().map(|trap| trap.0));
                reading.ports
            }
            None => node
                .port_ids()
                .filter(|&port| dialect.drives(node, port))
                .collect(),
        };
        let (live, dead): (Vec<_>, Vec<_>) = listed.iter().partition(|&&port| node.is_live(port));
        let has_near = live.iter().any(|port| self.near.contains(port));
        // Ranks without a list would all send their small messages by one card.
        let is_alone = self.plan.request.ranks.count() == Some(1);
        let may_stripe = has_near && (value.is_some() || is_alone || !self.plan.rails_meet());
        let mut stray = live.clone();
        stray.retain(|&port| !self.allows(dialect, port, may_stripe));
        let (dead, stray) = (node.port_list(&dead), node.port_list(&stray));
        let names_ports = value.is_some_and(|value| !value.starts_with('^') && value != "all");
        let fault = match value {
            None if stray.is_empty() => return live,
            None => " is not set, so every card is used".into(),
            _ if names_ports && !dead.is_empty() && !dialect.node_wide => {
                format!(" names {dead}, which is down")
            }
            _ if !stray.is_empty() && dialect.node_wide => {
                format!(" admits {stray}, which is no rail")
            }
            _ if !stray.is_empty() => format!(" names {stray}, which is not nearest"),
            Some(_) if has_near => return live,
            Some(value) => format!("={} has none of its nearest cards", quoted(value)),
        };
        let file = self.plan.snapshot.configured(variable);
        let file = file.filter(|_| self.vars.get(variable).is_none());
        let place = file.map(|file| format!(" ({file})")).unwrap_or_default();
        problems.push(format!("{variable}{fault}{place}"));
        live
    }

    fn allows(&self, dialect: &Dialect, port: PortId, may_stripe: bool) -> bool {
        if dialect.node_wide || dialect.variable == CRAY_MAP {
            return self.plan.node_ports.contains(&port);
        }
        let may_stripe = may_stripe && [UCX, PSM3].contains(&dialect.variable);
        self.near.contains(&port) || (may_stripe && self.is_stripe(dialect.variable, port))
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
