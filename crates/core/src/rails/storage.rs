//! Telling the GPUs' own cards from those for storage, by where they sit.
//!
//! A card is a GPU's own if it is that GPU's nearest and shares a switch with it or, where most
//! GPUs share none, a PCI domain. Where most GPUs have their own, the cards outside are no rails,
//! even for a GPU that has lost its own, unless they look like the cards of missing GPUs.

use super::Verdict;
use super::gpus::{self, Tie};
use super::steps::Choice;
use crate::node::{Location, Nearness, PciId};
use std::collections::{BTreeSet, HashMap, HashSet};

const UNEVEN: &str = "other rails share a switch with a GPU, so this may be storage";
const MISSING_GPU: &str = "a GPU seems to be missing there, but this may be storage";
const INCOMPLETE: &str = "the node seems to lack a card or a GPU, so this may be a rail";

/// On a machine with Data Direct, the GPUs' cards are those of a product that has it, whether or not
/// their pairs can be read. None of them is on a GPU's switch.
pub(super) fn keep_data_direct_cards(choice: &mut Choice) {
    let snapshot = choice.snapshot;
    let is = |card: usize, kind: fn(PciId) -> bool| snapshot.product(card).is_some_and(kind);
    let is_capable = |card| is(card, PciId::has_data_direct);
    if !super::may_be_crosswise(snapshot) || !choice.cards().into_iter().any(is_capable) {
        return;
    }
    // A virtual function whose card cannot be identified may be one of them.
    choice.keep(Verdict::FarFromGpus, |port| {
        is_capable(port.card) || is(port.card, PciId::is_virtual_function)
    });
    let cards = choice.cards().into_iter();
    let pairs = cards.map(|card| snapshot.node.cards[card].details.data_direct);
    if let Some(paired) = pairs.collect::<Option<HashSet<_>>>() {
        let lone = snapshot.data_direct.iter();
        let lone = lone.filter(|function| !paired.contains(&function.address));
        choice
            .gpus_without_card
            .extend(lone.map(|function| Some(function.gpu)));
    }
}

pub(super) fn drop_storage(choice: &mut Choice) {
    let (cards, gpus) = (choice.cards(), &choice.gpus);
    let ties = gpus::ties(choice.node, &cards, &gpus.places);
    let most_share_a_switch = gpus.are_most(gpus.sharing_switch(choice.node, &cards));
    let level = if most_share_a_switch {
        Nearness::Bridges(1)
    } else {
        Nearness::Domain
    };
    let served: Vec<_> = ties.iter().filter(|tie| tie.nearness >= level).collect();
    let own = cards_in(served.iter().copied());
    if own.is_empty() {
        return;
    }
    let mut outside = cards.clone();
    outside.retain(|card| !own.contains(card));
    let alike = built_alike(choice, &own, &outside);
    let orphans = cards_of_missing_gpus(choice, &own, served.len(), &alike);
    let mut kept: BTreeSet<_> = own.iter().chain(&orphans).copied().collect();

    if !gpus.are_most(served.len()) || own.len() == 1 {
        // Too few GPUs have their own card to show a pattern. The other cards are dropped only if
        // they are the minority, and the nearest to no GPU.
        let near = cards_in(&ties);
        let are_minority = outside.len() < own.len();
        kept.extend(
            outside
                .iter()
                .filter(|card| !are_minority || near.contains(card)),
        );
    } else if alike.len() * served.len() >= own.len() * ties.len() {
        // They are enough to serve all the GPUs again, which storage never needs.
        kept.extend(&alike);
    } else {
        let lone = (gpus.places.iter().zip(&ties)).filter(|(_, tie)| tie.nearness < level);
        let lone: Vec<_> = lone.map(|(gpu, _)| gpu.address).collect();
        if !lone.is_empty() || (orphans.is_empty() && gpus.missing_count() > 0) {
            let dropped = alike.into_iter().filter(|card| !kept.contains(card));
            choice.guess(dropped, INCOMPLETE);
        }
        choice.gpus_without_card.extend(lone);
    }
    let on_switches = cards_in(ties.iter().filter(|tie| tie.is_on_switch()));
    if !on_switches.is_empty() {
        let others = kept.difference(&on_switches).copied();
        choice.guess(others.filter(|card| !orphans.contains(card)), UNEVEN);
    }
    choice.guess(orphans, MISSING_GPU);
    choice.keep(Verdict::FarFromGpus, |port| kept.contains(&port.card));
}

fn cards_in<'a>(ties: impl IntoIterator<Item = &'a Tie>) -> BTreeSet<usize> {
    ties.into_iter().flat_map(|tie| tie.cards.clone()).collect()
}

/// Returns the outside cards that are the same product as an own one, on an adapter with no more ports.
fn built_alike(choice: &Choice, own: &BTreeSet<usize>, outside: &[usize]) -> Vec<usize> {
    let (snapshot, cards) = (choice.snapshot, &choice.node.cards);
    if outside.is_empty() {
        return Vec::new();
    }
    let mut ports = HashMap::new();
    for card in (0..cards.len()).filter(|&card| !cards[card].virtual_function) {
        *ports.entry(snapshot.adapter(card)).or_insert(0) += cards[card].ports.len();
    }
    let build = |&card: &usize| {
        let product = (cards[card].id, cards[card].details.subsystem);
        (product, ports.get(&snapshot.adapter(card)))
    };
    let builds: HashSet<_> = own.iter().map(build).collect();
    let is_alike = |(product, size)| builds.iter().any(|own| own.0 == product && size <= own.1);
    let alike = outside.iter().filter(|card| is_alike(build(card)));
    alike.copied().collect()
}

/// Returns those of the `alike` cards that seem to belong to a GPU that has left the bus. `served` GPUs
/// have the `own` cards.
///
/// They are those that sit as deep in the PCI tree as an own card. Failing that, they are all of them,
/// if each socket lacks enough GPUs: with 4 and 3 GPUs of one card each, one such card on the second.
fn cards_of_missing_gpus(
    choice: &Choice,
    own: &BTreeSet<usize>,
    served: usize,
    alike: &[usize],
) -> Vec<usize> {
    let (node, gpus) = (choice.node, &choice.gpus);
    let place = |&card: &usize| &node.cards[card].location;
    let like_own = |cards: &[usize], feature: fn(&Location) -> usize| {
        let usual: HashSet<_> = own.iter().map(place).map(feature).collect();
        let is_usual = |card: &usize| !gpus.fill_board && usual.contains(&feature(place(card)));
        Vec::from_iter(cards.iter().copied().filter(is_usual))
    };
    // Domain 0 has the chipset, and on trays with a domain for each GPU, the front end.
    let alike = like_own(alike, |place| {
        place.address.is_some_and(|at| at.domain > 0).into()
    });
    let as_deep = like_own(&alike, |place| place.bridges.len());
    let socket = |card: &usize| node.package_of(place(card));
    let fills_gap = |card: &usize| {
        let there = alike.iter().filter(|other| socket(other) == socket(card));
        there.count() * served <= gpus.missing.get(&socket(card)).unwrap_or(&0) * own.len()
    };
    if as_deep.is_empty() && alike.iter().all(fills_gap) {
        alike
    } else {
        as_deep
    }
}
