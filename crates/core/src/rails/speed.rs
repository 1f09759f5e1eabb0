//! Choosing the best fabric, and the fastest ports within it.
//!
//! Like is compared with like: link rates with link rates, or else PCI links with PCI links. A port
//! that is down reports a token rate, so it counts as fast as the live ports of its kind, and so does
//! one whose rate cannot be read.

use super::steps::Choice;
use super::{Verdict, cards_of, gpus};
use crate::node::{Link, Node, PciAddress, PortId, nearest};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// One or two GPUs may share a bridge with the mainboard's Ethernet by chance.
const BY_CHANCE: usize = 2;

/// Equal links report speeds that differ in their last digits.
pub(super) fn reaches(speed: u64, goal: u64) -> bool {
    speed * 100 >= goal * 95
}

/// Keeps the fabric with the most bandwidth. A fabric is one maker's cards with one link layer.
pub(super) fn keep_best_fabric(choice: &mut Choice) {
    let (node, gpus) = (choice.node, &choice.gpus);
    let fabric_of = |port: PortId| {
        let card = &node.cards[port.card];
        let (is_unplaced, link) = (card.location.address.is_none(), node.port(port).link);
        (is_unplaced, link, card.id.map(|id| id.maker()))
    };
    let mut fabrics: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &port in &choice.left {
        fabrics.entry(fabric_of(port)).or_default().push(port);
    }
    if fabrics.len() < 2 {
        return;
    }
    let served = |ports: &[PortId]| gpus.sharing_switch(node, &cards_of(ports));
    let mut native = fabrics.iter().filter(|(fabric, _)| fabric.1 != Link::Roce);
    let native_serves = native.any(|(_, ports)| served(ports) > 0);
    let by_rate = all_have_rates(node, fabrics.values());
    let rank = |&(&(is_unplaced, link, _), ports): &(&_, &Vec<_>)| {
        let bandwidth: u64 = speeds(node, ports, by_rate).values().sum();
        // Ethernet needs over twice the bandwidth, unless the GPUs' own cards are all Ethernet.
        let serves = !native_serves && gpus.are_most(served(ports)) && served(ports) > BY_CHANCE;
        let percent = if link != Link::Roce || serves {
            100
        } else {
            49
        };
        (is_unplaced, Reverse(bandwidth * percent))
    };
    if let Some((&best, _)) = fabrics.iter().min_by_key(rank) {
        choice.keep(Verdict::LesserFabric(best.1), |port| {
            fabric_of(port) == best
        });
    }
}

/// Drops the ports that are slower than the fastest. One of at least half that speed stays if it is the
/// nearest to some GPU or, on a node without GPUs, to some core.
pub(super) fn drop_slower(choice: &mut Choice) {
    let (node, gpus) = (choice.node, &choice.gpus);
    let speeds = speeds(node, &choice.left, all_have_rates(node, [&choice.left]));
    let top = speeds.values().copied().max().unwrap_or(0);
    let is_fast = |port: &PortId| reaches(speeds[port], top);
    let (fast, mut half_speed): (Vec<_>, Vec<_>) = choice.left.iter().copied().partition(is_fast);
    half_speed.retain(|port| reaches(2 * speeds[port], top));
    let fast_cards = cards_of(&fast);
    // Where most GPUs have a fast card on their switch, another product is no stand-in for one.
    if !half_speed.is_empty() && gpus.are_most(gpus.sharing_switch(node, &fast_cards)) {
        let products: BTreeSet<_> = fast_cards.iter().map(|&card| node.cards[card].id).collect();
        half_speed.retain(|port| products.contains(&node.cards[port.card].id));
    }
    let cards = [fast_cards.clone(), cards_of(&half_speed)].concat();
    let to_core = |core| {
        let nearness = |card: usize| node.cards[card].location.nearness_to_cpus(core);
        nearest(cards.iter().copied(), nearness)
    };
    let ties: Vec<_> = match gpus.places.as_slice() {
        _ if half_speed.is_empty() => Vec::new(),
        [] => node.cores.iter().map(to_core).collect(),
        places => Vec::from_iter(
            gpus::ties(node, &cards, places)
                .into_iter()
                .map(|tie| tie.cards),
        ),
    };
    let lacks_fast = |tie: &&Vec<_>| {
        tie.iter()
            .all(|card| fast_cards.binary_search(card).is_err())
    };
    let needed: BTreeSet<_> = ties.iter().filter(lacks_fast).flatten().collect();
    choice.keep(Verdict::Slower, |port| {
        is_fast(&port) || (needed.contains(&port.card) && half_speed.binary_search(&port).is_ok())
    });
}

/// Tells whether each group has a live port with a rate, so that the groups can be compared by it.
pub(super) fn all_have_rates<'a>(
    node: &Node,
    groups: impl IntoIterator<Item = &'a Vec<PortId>>,
) -> bool {
    let has_rate = |&port: &PortId| node.port(port).is_up() && node.port(port).rate_mbps.is_some();
    groups.into_iter().all(|ports| ports.iter().any(has_rate))
}

/// Returns each port's speed, all by link rate or all by PCI link.
pub(super) fn speeds(node: &Node, ports: &[PortId], by_rate: bool) -> BTreeMap<PortId, u64> {
    let card = |port: PortId| &node.cards[port.card];
    let pci = |port: PortId| card(port).pci_mbps.map(u64::from).filter(|&mbps| mbps > 0);
    let measured = |id: PortId| match node.port(id) {
        port if !port.is_up() => None,
        port if by_rate => port.rate_mbps.map(u64::from),
        _ => pci(id),
    };
    let product = |port: PortId| (card(port).id, node.port(port).link);
    // A port that cannot be measured is as fast as its model is elsewhere, as far as its PCI link allows.
    let (mut fastest_of_model, mut fastest_on_link) = (BTreeMap::new(), BTreeMap::new());
    for &port in ports {
        let of_model = fastest_of_model.entry(product(port)).or_default();
        *of_model = measured(port).max(*of_model);
        let on_link = fastest_on_link
            .entry((product(port), pci(port)))
            .or_default();
        *on_link = measured(port).max(*on_link);
    }
    let by_model = |port: PortId| {
        if let Some(speed) = fastest_on_link[&(product(port), pci(port))] {
            return Some(speed);
        }
        let speed = fastest_of_model[&product(port)]?;
        Some(speed.min(pci(port).unwrap_or(u64::MAX)))
    };
    let known: Vec<_> = ports
        .iter()
        .map(|&port| measured(port).or_else(|| by_model(port)))
        .collect();
    let fastest = known.iter().zip(ports);
    let fastest = fastest.filter_map(|(&speed, &port)| Some((speed?, port)));
    let (fastest, known_count) = (fastest.clone().max(), fastest.count());
    let slowest = known.iter().flatten().min().copied().unwrap_or(1);

    // No live port of this model: scale the fastest port's rate by their PCI bandwidths. The ports of
    // one adapter share its PCI link.
    let slot = |port: PortId| card(port).location.address.map(PciAddress::slot);
    let mut ports_in_slot = BTreeMap::<_, u64>::new();
    for &port in ports {
        *ports_in_slot.entry(slot(port)).or_default() += 1;
    }
    let share = |port| Some(pci(port)? / ports_in_slot[&slot(port)]).filter(|&mbps| mbps > 0);
    let estimate = |port: PortId| {
        let Some((top, reference)) = fastest else {
            return share(port);
        };
        let scaled = if by_rate {
            top * share(port)? / share(reference)?
        } else {
            share(port)?
        };
        // An estimate evicts no measured port, unless most of the rails seem to be dead.
        let may_evict = !node.port(port).is_up() && known_count * 2 <= ports.len();
        Some(if may_evict { scaled } else { scaled.min(top) })
    };
    let speed = |(&port, known): (&PortId, Option<u64>)| {
        (port, known.or_else(|| estimate(port)).unwrap_or(slowest))
    };
    ports.iter().zip(known).map(speed).collect()
}
