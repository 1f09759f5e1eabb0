//! Placing ranks by their cores.
//!
//! Where every binding is known, the nearest cards are balanced among the ranks. A rank that knows
//! only its own goes by where its cores lie among all those that have the same nearest cards.

use super::spread::{share, spread};
use crate::node::{CpuSet, Node, PortId, nearest};
use crate::rails::Rails;

/// Returns the live cards that tie for nearest to `cpus`; all of them for an unbound rank.
pub fn near_cards(node: &Node, rails: &Rails, cpus: Option<&CpuSet>) -> Vec<usize> {
    let unbound = CpuSet::default();
    nearest(rails.cards.iter().copied(), |card| {
        node.cards[card]
            .location
            .nearness_to_cpus(cpus.unwrap_or(&unbound))
    })
}

/// Balances cards among takers, then each card's ports among the takers it got.
/// `order` has every card, in the order in which runs of them are dealt.
pub fn divide(rails: &Rails, order: &[usize], mut wants: Vec<Vec<usize>>) -> Vec<Vec<PortId>> {
    // `spread` deals in numerical order, so each card is replaced by its place in `order`, and back.
    let mut places: Vec<_> = (0..order.len()).collect();
    places.sort_by_key(|&at| order[at]);
    for cards in &mut wants {
        cards.iter_mut().for_each(|card| *card = places[*card]);
        cards.sort_unstable();
    }
    let mut given = spread(&wants.iter().map(Vec::as_slice).collect::<Vec<_>>());
    given.iter_mut().flatten().for_each(|at| *at = order[*at]);
    let card_count = rails.cards.last().map_or(0, |last| last + 1);
    let (mut takers, mut served) = (vec![0; card_count], vec![0; card_count]);
    given.iter().flatten().for_each(|&card| takers[card] += 1);
    let mut ports_of = |card: usize| {
        served[card] += 1;
        share(rails.live_on(card), served[card] - 1, takers[card])
    };
    given
        .iter()
        .map(|cards| {
            cards
                .iter()
                .flat_map(|&card| ports_of(card))
                .copied()
                .collect()
        })
        .collect()
}

/// Returns every rank's ports, where every rank's binding is known.
pub fn with_peers(
    node: &Node,
    rails: &Rails,
    order: &[usize],
    bindings: &[Option<&CpuSet>],
) -> Vec<Vec<PortId>> {
    let near = |&cpus| near_cards(node, rails, cpus);
    let near: Vec<_> = bindings.iter().map(near).collect();
    divide(rails, order, near)
}

/// Returns a bound rank's ports where its peers are unknown. They are taken to have as many cores each.
///
/// Cores 0-15 are nearest cards a and b. A rank on 8-15 is the second of two, and gets b. A rank on
/// 0-15 is alone, and gets both.
pub fn by_own_cores(node: &Node, rails: &Rails, order: &[usize], cpus: &CpuSet) -> Vec<PortId> {
    let near = near_cards(node, rails, Some(cpus));
    let sharing: Vec<_> = node
        .cores
        .iter()
        .filter(|core| near_cards(node, rails, Some(core)) == near)
        .collect();
    let cards: Vec<_> = order
        .iter()
        .copied()
        .filter(|card| near.contains(card))
        .collect();
    let (slot, slots) = slot_among(&sharing, cpus).unwrap_or((0, 1));
    if slots <= cards.len() {
        return share(&cards, slot, slots)
            .iter()
            .flat_map(|&card| rails.live_on(card))
            .copied()
            .collect();
    }
    let card = cards[digit_sum(slot, cards.len()) % cards.len()];
    share(
        rails.live_on(card),
        slot / cards.len(),
        slots.div_ceil(cards.len()),
    )
    .to_vec()
}

/// Cuts `cores` into runs as long as `cpus`, and returns which run that is and how many there are.
fn slot_among(cores: &[&CpuSet], cpus: &CpuSet) -> Option<(usize, usize)> {
    let first = cores.iter().position(|core| core.intersects(cpus))?;
    let width = cores.iter().filter(|core| core.intersects(cpus)).count();
    Some((first / width, cores.len() / width))
}

/// Adds up the digits of `number` in `base`. With two cards, ranks on cores 0, 4, 8 and 12 would all get the
/// first by their remainders. By their digit sums of 0, 1, 1 and 2, each card gets two.
fn digit_sum(number: usize, base: usize) -> usize {
    if base < 2 || number < base {
        number
    } else {
        number % base + digit_sum(number / base, base)
    }
}
