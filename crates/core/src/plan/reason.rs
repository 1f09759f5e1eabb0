//! The evidence that located a rank, and the words that explain it.

use crate::node::{CpuSet, Location, Nearness, Node, PortId};
use crate::text::joined;

/// What decided a rank's cards.
#[derive(Clone, Debug, PartialEq)]
pub enum Basis {
    CardOrder,
    RoundRobin,
    Block,
    /// The launcher assigned its cards.
    Assigned,
    /// Indices into [`Node::gpus`].
    Gpus(Vec<usize>, GpuEvidence),
    Cores(CpuSet),
    /// No GPU and no binding.
    Unbound,
    /// The launcher named something that is not here, or the node has accelerators of an unknown make.
    UnknownDevice,
}

/// How a rank's GPUs are known.
#[derive(Clone, Debug, PartialEq)]
pub enum GpuEvidence {
    Launcher,
    OnlyVisible,
    /// The `assign` setting gave them.
    HandedOut,
    /// The policy is gpu.
    Policy,
    /// Local rank i is taken to use GPU i.
    Assumed,
    /// It could use any that it sees.
    AllVisible,
    /// It could use any of them, for this reason.
    Widened(String),
}

pub fn reason(node: &Node, basis: &Basis, ports: &[PortId]) -> String {
    let unplaced = |is_beside: &dyn Fn(&Location) -> bool| {
        let cards = ports.iter().map(|port| &node.cards[port.card]);
        let mut cards = cards.filter(|card| !is_beside(&card.location));
        let card = cards.find(|card| !is_placed(node, &card.location))?;
        Some(format!("the place of {} is unknown", card.name))
    };
    match basis {
        Basis::CardOrder => "its entry in card_order".into(),
        Basis::RoundRobin => "its turn under policy round-robin".into(),
        Basis::Block => "its block under policy block".into(),
        Basis::Assigned => "assigned by the launcher".into(),
        Basis::Unbound => "unbound, so its share of all rails".into(),
        Basis::UnknownDevice => "widened to all rails: its assigned device is unknown here".into(),
        Basis::Cores(cpus) => match unplaced(&|_| false) {
            Some(unknown) => format!("the share of its cores {cpus}; {unknown}"),
            None => format!("nearest to its cores {cpus}"),
        },
        Basis::Gpus(gpus, evidence) => {
            let places = || gpus.iter().map(|&gpu| &node.gpus[gpu].location);
            let at = joined(places().filter_map(|place| place.address), ", ");
            let (count, several) = (gpus.len(), if gpus.len() > 1 { "s" } else { "" });
            let how = match evidence {
                GpuEvidence::AllVisible => {
                    return format!("the cards of all {count} GPUs it can see");
                }
                GpuEvidence::Widened(why) => {
                    return format!("widened to the cards of {count} GPUs: {why}");
                }
                GpuEvidence::Launcher => "which the launcher assigned",
                GpuEvidence::OnlyVisible => "the one it can see",
                GpuEvidence::HandedOut => "which assign gave it",
                GpuEvidence::Policy => "its turn under policy gpu",
                GpuEvidence::Assumed => "assumed from its local rank",
            };
            let shares_bridge = |card: &Location| {
                places().any(|gpu| matches!(gpu.nearness(card), Nearness::Bridges(_)))
            };
            let shares_domain = |card: &Location| {
                card.address.is_some_and(|at| at.domain != 0)
                    && places().any(|gpu| gpu.nearness(card) == Nearness::Domain)
            };
            match unplaced(&|card| shares_bridge(card) || shares_domain(card)) {
                Some(unknown) => format!("the share of GPU{several} {at}, {how}; {unknown}"),
                None => format!("nearest to GPU{several} {at}, {how}"),
            }
        }
    }
}

/// On a machine with one NUMA node, any address is place enough.
fn is_placed(node: &Node, location: &Location) -> bool {
    let is_uniform = || {
        node.numa_nodes
            .iter()
            .any(|region| region.cpus.includes(&node.cpus))
    };
    location.address.is_some() && (location.cpus().is_some() || is_uniform())
}
