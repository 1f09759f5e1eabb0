//! Each library's list of devices, unless the user has chosen or the job rules it out.

use super::{Changes, ucx};
use crate::library::{CRAY_MAP, CRAY_POLICY, NCCL, PSM3, UCX, cxi_number};
use crate::node::{Node, PortId};
use crate::plan::{Basis, Plan, Share};
use crate::text::joined;
use crate::wrote::PORTS;
use std::collections::BTreeMap;

pub fn write(changes: &mut Changes, plan: &Plan, local_rank: usize, share: &Share) {
    let (node, settings) = (plan.node(), &plan.settings);
    changes.set.reserve(8);
    changes.put(PORTS, node.port_list(&share.ports));
    let choices = &plan.app(local_rank).libraries;
    for (dialect, list) in choices
        .lists()
        .filter(|entry| settings.libraries.wants(entry.0))
    {
        let (ports, is_assigned) = if dialect.node_wide {
            (&plan.node_ports, plan.follows_launcher)
        } else {
            (&share.ports, share.basis == Basis::Assigned)
        };
        if !ports.iter().any(|&port| dialect.drives(node, port)) {
            continue;
        }
        if !list.allows_writing(settings.overwrite || is_assigned) {
            changes.leave(dialect.variable, list.to_string());
            continue;
        }
        let ports = match dialect.variable {
            UCX => {
                ucx::write(changes, plan, local_rank, share, dialect);
                continue;
            }
            CRAY_MAP => {
                write_cray_map(changes, plan);
                continue;
            }
            PSM3 if choices.psm3_stripes && !is_named(share) => &plan.rails.live,
            PSM3 if !plan.rails_meet() => &share.wide_ports,
            _ => ports,
        };
        if let Some(value) = dialect.value(node, ports) {
            changes.put(dialect.variable, value);
        }
    }
}

/// Whoever names each rank's card has chosen for its libraries too.
fn is_named(share: &Share) -> bool {
    matches!(share.basis, Basis::CardOrder | Basis::Assigned)
}

/// Cray MPICH takes one card for each rank, from a table of all the node's ranks.
fn write_cray_map(changes: &mut Changes, plan: &Plan) {
    if !plan.knows_peers() {
        return changes.leave(CRAY_MAP, "the other ranks' cards are unknown here");
    }
    if plan.rails.all() != plan.rails.live {
        return changes.leave(CRAY_MAP, "a dead card may shift the numbers");
    }
    let mut ranks: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    let shares = (0..).map_while(|local_rank| Some((local_rank, plan.rank(local_rank)?)));
    for (local_rank, share) in shares {
        let number = |port: &PortId| cxi_number(&plan.node().cards[port.card]);
        let numbers = share.ports.iter().filter_map(number);
        let Some(card) = numbers.min_by_key(|card| ranks.get(card).map_or(0, Vec::len)) else {
            return changes.leave(CRAY_MAP, "a card's number is unknown");
        };
        ranks.entry(card).or_default().push(local_rank);
    }
    let entry = |(card, ranks): (u32, Vec<usize>)| format!("{card}:{}", joined(ranks, ","));
    changes.put(CRAY_POLICY, "USER".into());
    changes.put(CRAY_MAP, joined(ranks.into_iter().map(entry), ";"));
}

/// What upstream's `pnet/nvd` writes for the devices that the launcher assigned.
pub fn nvd(node: &Node, assigned: &[String]) -> Changes {
    let cards = assigned.iter().filter_map(|name| node.card_named(name));
    let cards = cards.map(|card| &node.cards[card]);
    let claimed =
        cards.filter(|card| card.id.is_some_and(|id| id.is_nvd_card()) && card.has_plain_name());
    let names: Vec<_> = claimed.map(|card| card.name.as_str()).collect();
    let mut changes = Changes::default();
    if !names.is_empty() {
        changes.put(NCCL, names.join(","));
        changes.put(
            UCX,
            joined(names.iter().map(|name| format!("{name}:*")), ","),
        );
    }
    changes
}
