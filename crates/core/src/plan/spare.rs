//! The rails that UCX keeps besides a rank's own, and the order in which it should prefer them.
//!
//! Left alone, UCX sends small messages by the first card near a rank's cores, and stripes large
//! ones over the first two. A rank with one card could not stripe, and neither could its peer. So
//! each rank keeps as many of those cards as UCX would have used, and only their order differs from
//! rank to rank. No link then carries more than the busiest did, whoever sends to whom.

use super::Basis;
use super::cards::sorted;
use crate::library::ucx::{self, Rating};
use crate::node::{CpuSet, Link, Nearness, Node, PortId};
use crate::rails::Rails;
use crate::settings::{Policy, Settings};
use std::cmp::Reverse;

/// Who chose a rank's ports.
#[derive(Clone, Copy, PartialEq)]
pub enum Chooser {
    /// Whoever names each rank's card knows the wiring.
    ByName,
    /// A setting asked for these ports and no others.
    BySetting,
    Nearnic,
}

impl Chooser {
    pub fn of(settings: &Settings, basis: &Basis, follows_launcher: bool) -> Self {
        let is_default = settings.policy == Policy::Auto && settings.ports_per_rank.is_none();
        match basis {
            Basis::CardOrder | Basis::Assigned => Self::ByName,
            _ if is_default && !follows_launcher => Self::Nearnic,
            _ => Self::BySetting,
        }
    }
}

/// UCX's ports for a rank that has `own` and is bound to `cpus`, best first.
pub fn wide_ports(
    node: &Node,
    rails: &Rails,
    ucx: &ucx::Choices,
    chooser: Chooser,
    own: &[PortId],
    cpus: Option<&CpuSet>,
) -> Vec<PortId> {
    let every_rail = || sorted([own, &rails.live].concat());
    match chooser {
        _ if own.is_empty() => Vec::new(),
        Chooser::ByName => own.to_vec(),
        _ if !rails_meet(node, rails, ucx) => every_rail(),
        Chooser::BySetting => own.to_vec(),
        // The user's rating may be there to keep UCX off a card.
        Chooser::Nearnic if matches!(ucx.rating, Rating::Users | Rating::Harmful) => every_rail(),
        Chooser::Nearnic if own == rails.live => own.to_vec(),
        Chooser::Nearnic => stripes(node, &rails.live, own, cpus, ucx.stripes),
    }
}

/// Tells whether ranks on different rails can reach each other.
pub fn rails_meet(node: &Node, rails: &Rails, ucx: &ucx::Choices) -> bool {
    let is_roce = |&port: &PortId| node.port(port).link == Link::Roce;
    let stays_on_subnet = ucx.stays_on_subnet && rails.live.iter().any(is_roce);
    rails.reach_each_other() && (!stays_on_subnet || rails.on_one_ip_subnet())
}

/// How good a port is for a rank. The fields count in this order, and greater is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    to_cores: Option<Nearness>,
    is_own: bool,
    to_own_card: Nearness,
}

/// At least `count` of the `live` ports, with all of `own` among them, best first.
///
/// A rank whose GPU is far from its cores keeps every rail, with those near its cores first. Only
/// UCX knows where a message lies, and it passes over the cards that are far from a GPU's memory.
fn stripes(
    node: &Node,
    live: &[PortId],
    own: &[PortId],
    cpus: Option<&CpuSet>,
    count: usize,
) -> Vec<PortId> {
    let place = |port: PortId| &node.cards[port.card].location;
    let first = own[0];
    let merit = |port: PortId| Merit {
        to_cores: cpus.map(|cpus| place(port).nearness_to_cpus(cpus)),
        is_own: own.contains(&port),
        to_own_card: place(port).nearness(place(first)),
    };
    let mut ranked: Vec<_> = live.iter().map(|&port| (merit(port), port)).collect();
    ranked.sort_by_key(|&(merit, _)| Reverse(merit));

    let own_to_cores = merit(first).to_cores;
    for ties in ranked.chunk_by_mut(|a, b| a.0 == b.0) {
        let start = match ties[0].0 {
            merit if merit.is_own => 0,
            // Ranks with different cards of their own start at different ones here too.
            merit if merit.to_cores > own_to_cores => live.partition_point(|&port| port < first),
            // Ranks mostly take neighbouring cards, so the one half-way round is likeliest idle.
            _ => ties.partition_point(|&(_, port)| port < first) + ties.len() / 2,
        };
        ties.rotate_left(start % ties.len());
    }
    let mut ports: Vec<_> = ranked.into_iter().map(|(_, port)| port).collect();
    let (best, rest) = ports.split_at(count.max(own.len()).min(ports.len()));
    let is_near_cores = best.iter().take(own.len()).all(|port| own.contains(port));
    if is_near_cores
        && own
            .iter()
            .all(|&port| has_stripes(node, port, best, rest, count))
    {
        ports.truncate(best.len());
    }
    ports
}

/// Whether `best` holds the `count` ports that UCX would take for the memory of a GPU beside `own`.
fn has_stripes(node: &Node, own: PortId, best: &[PortId], rest: &[PortId], count: usize) -> bool {
    let place = |port: PortId| &node.cards[port.card].location;
    let nearness = |&port: &PortId| place(port).nearness(place(own));
    let left_out = rest.iter().map(nearness).max();
    best.iter()
        .filter(|port| Some(nearness(port)) >= left_out)
        .count()
        >= count
}
