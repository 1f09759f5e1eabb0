//! Devices that the launcher or `card_order` asked for by name.
//!
//! A name is looked up among the cards, then among the GPUs. A card that cannot be used gives way to
//! the nearest live rail, with a warning, so that the job still runs.

use super::cards::sorted;
use super::{NoCards, ordered};
use crate::node::{Gpu, Node, PciAddress, PortId};
use crate::rails::{Rails, Verdict};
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
    /// The one list that all the node's ranks get, for NCCL.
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
        if settings.is_off() {
            return Err(NoCards::Off);
        }
        if settings.compat_nvd {
            return Err(NoCards::Nvd);
        }
        if let Some(refusal) = rails.refusal(node, settings) {
            return Err(refusal.into());
        }
        let order = ordered::resolve(node, rails, &settings.card_order)?;
        let mut assignments = Vec::new();
        let has_assignments = ranks.known().iter().any(|rank| !rank.assigned.is_empty());
        if settings.policy == Policy::Auto && order.is_empty() && has_assignments {
            for (index, rank) in ranks.known().iter().enumerate() {
                assignments.push(Assignment::resolve(node, rails, &rank.assigned, index));
            }
        }
        let follows_launcher = assignments.iter().any(|given| !given.ports.is_empty());
        let mut ports = ports_for_all_ranks(rails, &assignments, ranks.count());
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

/// Returns the ports that the launcher gave the node's ranks. If some rank has none of those, it also
/// returns the live rails, and the other ports that are known to reach them.
///
/// A port that is no rail may not reach the other nodes, so it is listed only if every rank was given it.
fn ports_for_all_ranks(
    rails: &Rails,
    assignments: &[Assignment],
    count: Option<usize>,
) -> Vec<PortId> {
    let knows_every_rank = !assignments.is_empty() && Some(assignments.len()) == count;
    let suits_all = |port: &PortId| {
        let all_have_it = || assignments.iter().all(|given| given.ports.contains(port));
        rails.verdicts[port] == Verdict::Rail || (knows_every_rank && all_have_it())
    };
    let assigned = assignments.iter().flat_map(|given| &given.ports);
    let mut ports = sorted(assigned.copied().collect());
    ports.retain(suits_all);
    let is_served = |given: &Assignment| given.ports.iter().any(|port| ports.contains(port));
    if !knows_every_rank || !assignments.iter().all(is_served) {
        ports.extend(&rails.live);
        ports.extend(rails.others_in_reach());
    }
    ports
}

/// The devices that the launcher gave one rank.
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
                let granted = grant(node, rails, &wanted, local_rank, &mut assignment.warnings);
                assignment
                    .warnings
                    .extend(no_rail_warning(node, rails, &granted));
                assignment.ports.extend(granted);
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

/// PRRTE deals out every network device that hwloc lists, storage cards too.
fn no_rail_warning(node: &Node, rails: &Rails, granted: &[PortId]) -> Option<String> {
    let verdict = rails.verdicts[granted.first()?];
    if verdict == Verdict::Rail {
        return None;
    }
    Some(format!(
        "the launcher assigned {}, which is no rail: {verdict}; only the ranks that were assigned it use it",
        node.port_list(granted)
    ))
}

fn gpu_named(node: &Node, name: &str) -> Option<usize> {
    let address = PciAddress::parse(name);
    let is_named = |gpu: &Gpu| gpu.names.iter().any(|known| known == name);
    if let Some(gpu) = node.gpus.iter().position(is_named) {
        Some(gpu)
    } else if address.is_some() {
        node.gpus
            .iter()
            .position(|gpu| gpu.location.address == address)
    } else if name.starts_with("GPU-") {
        by_uuid(node, name)
    } else {
        None
    }
}

/// Returns those of `wanted`, the ports of one card, that can be used. If none can, it returns the
/// nearest live rail, with a warning.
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
    if wanted.is_empty() || !granted.is_empty() {
        return granted;
    }
    let first = wanted[0];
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
