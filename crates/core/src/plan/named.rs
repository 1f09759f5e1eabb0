//! Devices that the launcher or `card_order` asked for by name.
//!
//! A name is looked up among the cards, then among the GPUs. A card that cannot be used gives way to
//! the nearest live rail, with a warning, so that the job still runs.

use super::cards::sorted;
use super::{NoCards, ordered};
use crate::node::{Node, PciAddress, PortId};
use crate::rails::Rails;
use crate::request::Ranks;
use crate::request::visible::by_uuid;
use crate::settings::{Policy, Settings};
use crate::text::quoted;

#[derive(Clone, Default)]
pub struct Named {
    /// What each entry of `card_order` asks for.
    pub order: Vec<Vec<PortId>>,
    /// For each known rank; empty unless there are assignments to follow.
    pub assignments: Vec<Assignment>,
    pub node_ports: Vec<PortId>,
    pub follows_launcher: bool,
}

impl Named {
    pub fn resolve(
        node: &Node,
        rails: &Rails,
        settings: &Settings,
        ranks: &Ranks,
    ) -> Result<Self, NoCards> {
        match rails.refusal(node, settings) {
            _ if settings.is_off() => return Err(NoCards::Off),
            _ if settings.compat_nvd => return Err(NoCards::Nvd),
            Some(refusal) => return Err(refusal.into()),
            None => {}
        }
        let order = ordered::resolve(node, rails, &settings.card_order)?;
        let mut assignments = Vec::new();
        let has_assignments = ranks.known().iter().any(|rank| !rank.assigned.is_empty());
        if settings.policy == Policy::Auto && order.is_empty() && has_assignments {
            for (index, rank) in ranks.known().iter().enumerate() {
                assignments.push(Assignment::resolve(node, rails, &rank.assigned, index));
            }
        }
        let assigned = assignments.iter().map(|assignment| &assignment.ports);
        let mut ports: Vec<_> = assigned.clone().flatten().copied().collect();
        let follows_launcher = !ports.is_empty();
        if Some(assigned.filter(|ports| !ports.is_empty()).count()) != ranks.count() {
            ports.extend(&rails.live);
        }
        let ordered = order.iter().flatten();
        ports.extend(ordered.filter(|&&port| rails.may_grant(node, port)));
        Ok(Self {
            order,
            assignments,
            node_ports: sorted(ports),
            follows_launcher,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Assignment {
    pub ports: Vec<PortId>,
    pub gpus: Vec<usize>,
    pub warnings: Vec<String>,
}

impl Assignment {
    pub fn resolve(node: &Node, rails: &Rails, names: &[String], local_rank: usize) -> Self {
        let mut assignment = Self::default();
        for name in names {
            // PMIx's UUIDs: gpu://HOST::NAME and fab://NODE_GUID::IMAGE_GUID.
            let gpu_name = name
                .strip_prefix("gpu://")
                .and_then(|uuid| uuid.rsplit("::").next())
                .unwrap_or(name);
            let card_name = name
                .strip_prefix("fab://")
                .and_then(|uuid| uuid.split("::").next())
                .unwrap_or(name);
            if let Some(card) = node.card_named(card_name) {
                let live = rails.live_on(card);
                let wanted = if live.is_empty() {
                    node.ports_of(card).collect()
                } else {
                    live.to_vec()
                };
                assignment.ports.extend(grant(
                    node,
                    rails,
                    &wanted,
                    local_rank,
                    &mut assignment.warnings,
                ));
            } else if let Some(gpu) = gpu_named(node, gpu_name) {
                assignment.gpus.push(gpu);
            } else {
                assignment.warnings.push(format!(
                    "the launcher assigned {}, which is no card or GPU here",
                    quoted(name)
                ));
            }
        }
        assignment
    }
}

fn gpu_named(node: &Node, name: &str) -> Option<usize> {
    let address = PciAddress::parse(name);
    let named = node
        .gpus
        .iter()
        .position(|gpu| gpu.names.iter().any(|known| known == name));
    named
        .or_else(|| {
            node.gpus
                .iter()
                .position(|gpu| address.is_some() && gpu.location.address == address)
        })
        .or_else(|| by_uuid(node, name).filter(|_| name.starts_with("GPU-")))
}

/// Those of `wanted`, ports of one card, that can be used; or else the nearest live rail, with a warning.
pub fn grant(
    node: &Node,
    rails: &Rails,
    wanted: &[PortId],
    local_rank: usize,
    warnings: &mut Vec<String>,
) -> Vec<PortId> {
    let granted: Vec<_> = wanted
        .iter()
        .copied()
        .filter(|&port| rails.may_grant(node, port))
        .collect();
    let Some(&first) = wanted.first().filter(|_| granted.is_empty()) else {
        return granted;
    };
    let stand_in = match rails.live_on(first.card) {
        [] => {
            let ties = rails.nearest_to(node, &node.cards[first.card].location);
            rails.live_on(ties[local_rank % ties.len()])
        }
        same_card => same_card,
    };
    let why = match node.port(first) {
        port if !port.is_up() => format!("link is {}", port.state),
        _ => rails.verdicts[&first].to_string(),
    };
    warnings.push(format!(
        "{} was asked for but is not used ({why}); {} stands in",
        node.port_list(wanted),
        node.port_list(stand_in)
    ));
    stand_in.to_vec()
}
