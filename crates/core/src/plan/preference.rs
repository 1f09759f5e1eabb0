//! The rails that UCX may use besides a rank's own, and the order in which it should prefer them.
//!
//! Left alone, UCX sends small messages by the first card near a rank's cores, and stripes large
//! ones over the first two. So a socket's ranks all pick the same cards. nearnic takes none away,
//! and gives each rank another order. With cards a and b on one socket, and c and d on the other:
//!
//! ```text
//! rank   own card   order
//! 0      a          a b d c
//! 1      b          b a d c
//! 2      c          c d b a
//! ```

use super::Basis;
use super::cards::sorted;
use crate::library::ucx::{self, Steering};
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
    pub fn new(settings: &Settings, basis: &Basis, follows_launcher: bool) -> Self {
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
    if own.is_empty() || chooser == Chooser::ByName {
        return own.to_vec();
    }
    let rails_meet = rails_meet(node, rails, ucx);
    if chooser == Chooser::BySetting && rails_meet {
        return own.to_vec();
    }
    if !rails_meet || own == rails.live || ucx.steering != Steering::Allowed {
        return sorted([own, &rails.live].concat());
    }
    best_first(node, &rails.live, own, cpus)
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

/// Orders the `live` ports for a rank that has `own` and runs on `cpus`.
///
/// The ports near its cores come first, even if its GPU is elsewhere. Only UCX knows where a
/// message lies, and it passes over the cards that are far from a GPU's memory.
fn best_first(node: &Node, live: &[PortId], own: &[PortId], cpus: Option<&CpuSet>) -> Vec<PortId> {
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
    ranked.into_iter().map(|(_, port)| port).collect()
}
