//! The rails that UCX keeps besides a rank's own.
//!
//! Left alone, UCX stripes large messages over two cards, and finds its way where rails do not
//! reach each other. Naming only the nearest card would halve the first and break the second. So
//! where rails do not meet it keeps them all, and otherwise it keeps those that no other rank needs.

use super::cards::sorted;
use super::spread::share;
use super::{Basis, Plan};
use crate::node::{Link, PortId};
use crate::settings::{Policy, switch};
use std::collections::{BTreeMap, BTreeSet};

/// With this on, UCX connects two RoCE ports only if they are on one IP subnet.
const LOCAL_SUBNET: &str = "UCX_IB_ROCE_LOCAL_SUBNET";

#[derive(Clone)]
pub enum Spare {
    None,
    /// The rails do not reach each other.
    EveryRail,
    /// By local rank, its whole list, with its part of the rails that no rank has.
    Idle(Vec<Vec<PortId>>),
    /// The peers' cards are unknown, but there are so few ranks that half the rails are idle.
    SecondCard,
}

impl Spare {
    pub fn of(plan: &Plan) -> Self {
        let (settings, count) = (&plan.settings, plan.request.ranks.count());
        let is_default = settings.policy == Policy::Auto
            && settings.card_order.is_empty()
            && settings.ports_per_rank.is_none()
            && !plan.follows_launcher;
        match count {
            _ if !plan.rails_meet() => Self::EveryRail,
            _ if !is_default => Self::None,
            Some(count) if plan.knows_peers() => Self::Idle(divide_idle(plan, count)),
            Some(count) if 2 * count > plan.rails.cards.len() => Self::None,
            _ => Self::SecondCard,
        }
    }

    pub fn widen(
        &self,
        plan: &Plan,
        local_rank: usize,
        basis: &Basis,
        ports: &[PortId],
    ) -> Vec<PortId> {
        let more = match (self, ports) {
            // Whoever names each rank's card knows the wiring.
            _ if matches!(basis, Basis::CardOrder | Basis::Assigned) => &[][..],
            (Self::EveryRail, _) => plan.rails.live.as_slice(),
            (Self::Idle(lists), _) if local_rank < lists.len() => {
                return sorted(lists[local_rank].clone());
            }
            (Self::SecondCard, [only]) => second_card(plan, *only),
            _ => &[],
        };
        sorted([ports, more].concat())
    }
}

impl Plan {
    /// Tells whether ranks on different rails can reach each other.
    pub fn rails_meet(&self) -> bool {
        let is_roce = |&port: &PortId| self.node().port(port).link == Link::Roce;
        let stays_on_subnet = self.rails.live.iter().any(is_roce)
            && self
                .library_value(0, LOCAL_SUBNET)
                .is_some_and(|on| switch(on.trim()) == Ok(true));
        self.rails.reach_each_other() && (!stays_on_subnet || self.rails.on_one_ip_subnet())
    }

    /// Returns what a rank's library will take a variable to be: from its environment, else from a file.
    pub fn library_value(&self, local_rank: usize, name: &str) -> Option<&str> {
        let from_file = || self.snapshot.configured(name)?.value.as_deref();
        self.sight(local_rank).get(name).or_else(from_file)
    }
}

fn socket_of(plan: &Plan, card: usize) -> Option<usize> {
    plan.node().package_of(&plan.node().cards[card].location)
}

/// Each rank's list; none at all where no rail is idle.
fn divide_idle(plan: &Plan, count: usize) -> Vec<Vec<PortId>> {
    let mut idle: BTreeSet<_> = plan.rails.live.iter().copied().collect();
    let mut lists = Vec::new();
    for local_rank in 0..count {
        let basis = plan.locate(local_rank, &mut Vec::new());
        let ports = plan.ports(local_rank, &basis, &mut Vec::new());
        ports.iter().for_each(|port| _ = idle.remove(port));
        if idle.is_empty() {
            return Vec::new();
        }
        lists.push(ports);
    }
    let mut takers: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (local_rank, ports) in lists.iter().enumerate() {
        let sockets: BTreeSet<_> = ports.iter().map(|it| socket_of(plan, it.card)).collect();
        for socket in sockets {
            takers.entry(socket).or_default().push(local_rank);
        }
    }
    let mut stranded = Vec::new();
    for (socket, ranks) in takers {
        let is_here = |port: &PortId| socket_of(plan, port.card) == socket;
        let here: Vec<_> = idle.iter().copied().filter(is_here).collect();
        idle.retain(|port| !is_here(port));
        for (index, &rank) in ranks.iter().enumerate() {
            lists[rank].extend(share(&here, index, ranks.len()));
        }
        if plan.rails.live.iter().filter(|port| is_here(port)).count() == 1 {
            stranded.extend(ranks.iter().filter(|&&rank| lists[rank].len() == 1));
        }
    }
    // With one rail on its socket, UCX would have taken its second from another.
    let mut on_own_card: BTreeSet<usize> = stranded.iter().copied().collect();
    on_own_card.retain(|&rank| !has_lost_card(plan, rank, lists[rank][0]));
    let in_use: BTreeSet<_> = on_own_card.iter().map(|&rank| lists[rank][0]).collect();
    for (&rank, &port) in stranded.iter().zip(idle.iter().cycle()) {
        // Towards a peer with one card UCX opens one lane, and would put it on the crowded rail.
        if in_use.contains(&lists[rank][0]) && !on_own_card.contains(&rank) {
            lists[rank].clear();
        }
        lists[rank].push(port);
    }
    lists
}

/// Whether the rank has `port` only because a rail nearer to its GPU is dead.
fn has_lost_card(plan: &Plan, local_rank: usize, port: PortId) -> bool {
    let (node, basis) = (plan.node(), plan.locate(local_rank, &mut Vec::new()));
    let Basis::Gpus(gpus, _) = basis else {
        return false;
    };
    let to = |port: PortId| {
        let gpus = gpus.iter().map(|&gpu| &node.gpus[gpu].location);
        gpus.map(|gpu| gpu.nearness(&node.cards[port.card].location))
            .max()
    };
    plan.rails.all().into_iter().any(|rail| to(rail) > to(port))
}

/// Ranks mostly take neighbouring GPUs, so the card half-way round the socket is likeliest idle.
/// If it is not, two ranks stripe over it, as they would have without nearnic.
fn second_card(plan: &Plan, own: PortId) -> &[PortId] {
    let mut cards = plan.rails.cards.clone();
    let is_here = |card: &usize| socket_of(plan, *card) == socket_of(plan, own.card);
    if cards.iter().filter(|card| is_here(card)).count() > 1 {
        cards.retain(is_here);
    }
    match cards.iter().position(|&card| card == own.card) {
        Some(at) => plan
            .rails
            .live_on(cards[(at + cards.len() / 2) % cards.len()]),
        None => &[],
    }
}
