//! A rank's device lists, each read as its library would, from the environment or the library's file.

use super::RankReport;
use crate::library::{CRAY_MAP, DIALECTS, Dialect, NCCL, PSM3, UCX, lists};
use crate::node::PortId;
use crate::plan::{Plan, Share};
use crate::text::{entries, quoted};
use crate::vars::Vars;
use crate::wrote::{self, PORTS};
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
            let ports = standard.check(dialect, &mut self.problems);
            if dialect.variable == NCCL && !plan.settings.nccl_per_rank {
                self.nccl_ports = Some(standard.names(&ports));
            } else if is_main {
                main = Some(ports);
            }
        }
        let Some(ports) = main else {
            return self.check_own_list(vars, &standard.names(&standard.near));
        };
        self.ports = standard.names(&ports);
        if !plan.rails_meet() {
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
        let mut stray = live.clone();
        stray.retain(|&port| !self.allows(dialect, port));
        let (dead, stray) = (node.port_list(&dead), node.port_list(&stray));
        let names_ports = value.is_some_and(|value| !value.starts_with('^') && value != "all");
        let is_as_planned = live == self.share.wide_ports
            || (!live.is_empty() && wrote::is_unchanged(self.vars, variable));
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
            Some(_) if live.iter().any(|port| self.near.contains(port)) => return live,
            // A rank that has lost its card may get an idle one in place of the nearest.
            Some(_) if variable == UCX && is_as_planned => return live,
            Some(value) => format!("={} has none of its nearest cards", quoted(value)),
        };
        let file = self.plan.snapshot.configured(variable);
        let file = file.filter(|_| self.vars.get(variable).is_none());
        let place = file.map(|file| format!(" ({file})")).unwrap_or_default();
        problems.push(format!("{variable}{fault}{place}"));
        live
    }

    fn allows(&self, dialect: &Dialect, port: PortId) -> bool {
        if dialect.node_wide || dialect.variable == CRAY_MAP {
            return self.plan.node_ports.contains(&port);
        }
        // Which rails are idle depends on the other ranks, of whom nearnic knew more at the launch.
        let was_spare = || {
            let name = self.plan.node().port_name(port);
            let mut nearest = entries(self.vars.get(PORTS).unwrap_or_default());
            wrote::is_unchanged(self.vars, dialect.variable)
                && self.plan.rails.live.contains(&port)
                && !nearest.any(|nearest| nearest == name)
        };
        let takes_spares = [UCX, PSM3].contains(&dialect.variable);
        self.near.contains(&port)
            || takes_spares && (self.share.wide_ports.contains(&port) || was_spare())
    }
}
