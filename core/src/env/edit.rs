//! From a placement to the changes in a rank's environment.

use super::dialect::{DIALECTS, Dialect, NCCL, UCX};
use super::{PORTS, Vars, visible, wrote};
use crate::node::Node;
use crate::place::{Basis, Placement, Plan};
use crate::text::joined;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub set: Vec<(&'static str, String)>,
    pub unset: Vec<&'static str>,
    /// The variables left alone, and why.
    pub left: Vec<(&'static str, String)>,
}

impl Edit {
    /// `vars` is `None` where the job's environment cannot be seen. `nccl_conf` says why NCCL's files may hold a list.
    pub fn new(
        plan: &Plan,
        placement: &Placement,
        vars: Option<&Vars>,
        nccl_conf: Option<&str>,
    ) -> Self {
        let mut edit = Self {
            set: Vec::with_capacity(6),
            ..Self::default()
        };
        edit.set
            .push((PORTS, plan.node.port_list(&placement.ports)));
        for dialect in DIALECTS
            .iter()
            .filter(|dialect| plan.settings.libraries.wants(dialect))
        {
            let (ports, assigned) = match dialect.node_wide && !plan.settings.nccl_per_rank {
                true => (&plan.node_ports, plan.follows_launcher),
                false => (&placement.ports, placement.basis == Basis::Assigned),
            };
            let Some(value) = dialect.value(&plan.node, ports) else {
                continue;
            };
            match objection(
                dialect,
                vars,
                nccl_conf,
                plan.settings.overwrite || assigned,
            ) {
                Some(reason) => edit.left.push((dialect.variable, reason.into())),
                None => edit.set.push((dialect.variable, value)),
            }
        }
        if let (Some(gpu), Some(vars)) = (&placement.handed_out, vars) {
            let narrowed = visible::narrow_to(&plan.node, gpu, vars);
            let before = narrowed
                .iter()
                .filter_map(|(name, _)| Some(format!("{name}={}", vars.get(name)?)));
            let before = Some(joined(before, ";")).filter(|before| !before.is_empty());
            edit.set.extend(
                narrowed
                    .into_iter()
                    .chain(before.map(|before| (wrote::GPUS_WERE, before))),
            );
        }
        // Unseen, an outer launch's record may be there, and is worth more than one that lists no library.
        if vars.is_some() || edit.set.len() > 1 {
            edit.set.push((wrote::WROTE, wrote::record(&edit.set)));
        }
        edit
    }

    /// What upstream's `pnet/nvd` writes for the devices that the launcher assigned.
    pub fn nvd(node: &Node, assigned: &[String]) -> Self {
        let cards = assigned
            .iter()
            .filter_map(|name| node.cards.get(node.card_named(name)?));
        let claimed = cards
            .filter(|card| card.id.is_some_and(|id| id.is_nvd_card()) && card.has_plain_name());
        let names: Vec<_> = claimed.map(|card| card.name.as_str()).collect();
        let set = vec![
            (NCCL, names.join(",")),
            (
                UCX,
                joined(names.iter().map(|name| format!("{name}:*")), ","),
            ),
        ];
        if names.is_empty() {
            Self::default()
        } else {
            Self {
                set,
                ..Self::default()
            }
        }
    }

    /// Also takes back the `outer` writes of a launch around this one; `before` is the environment without them.
    pub fn undoing(mut self, outer: &[&'static str], before: &Vars) -> Self {
        for &name in outer {
            match before.get(name) {
                _ if self.get(name).is_some() => {}
                Some(value) => self.set.push((name, value.into())),
                None => self.unset.push(name),
            }
        }
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.set
            .iter()
            .find(|entry| entry.0 == name)
            .map(|entry| entry.1.as_str())
    }
}

fn objection<'a>(
    dialect: &Dialect,
    vars: Option<&Vars>,
    nccl_conf: Option<&'a str>,
    overwrite: bool,
) -> Option<&'a str> {
    let Some(vars) = vars else {
        return (!overwrite)
            .then_some("the job's environment is hidden here; see the SPANK plugin or overwrite");
    };
    match (dialect.ruled_out)(vars) {
        Some(reason) => Some(reason),
        None if overwrite => None,
        None if vars.get(dialect.variable).is_some() => Some("already set"),
        None => nccl_conf.filter(|_| dialect.variable == NCCL),
    }
}
