//! Telling the GPUs' own cards from those for storage and the front end, by where they sit.
//!
//! A card is a GPU's own if it is that GPU's nearest and shares a switch with it, or where most
//! GPUs share none, a PCI domain. Where most GPUs have one, the cards outside are no rails, even
//! for a GPU that has lost its own. An outside card stays if it seems to be that of a missing GPU,
//! or if there are too many like it to be for storage. Where half the GPUs or fewer have their own,
//! the layout may be uneven by design, and only cards that are nearest to no GPU go.

use super::Verdict;
use super::doubts::Guess;
use super::nearest::{self, Tie};
use super::steps::Choice;
use crate::node::{Location, Nearness, PciAddress, PciId};
use crate::snapshot::Snapshot;
use std::collections::{BTreeSet, HashMap, HashSet};

/// On a machine with Data Direct, the GPUs' cards are those of a product that has it, whether or not
/// their pairs can be read. None of them is on a GPU's switch.
pub(super) fn keep_data_direct_cards(choice: &mut Choice) {
    let snapshot = choice.snapshot;
    let is_capable = |card: usize| snapshot.product(card).is_some_and(PciId::has_data_direct);
    let crosses = choice
        .node
        .gpus
        .iter()
        .any(|gpu| gpu.id.is_wired_crosswise());
    if (snapshot.data_direct.is_empty() && !crosses) || !choice.cards().into_iter().any(is_capable)
    {
        return;
    }
    // A virtual function whose card cannot be identified may be one of them.
    let is_unknown = |card| {
        snapshot
            .product(card)
            .is_some_and(PciId::is_virtual_function)
    };
    choice.keep(Verdict::FarFromGpus, |port| {
        is_capable(port.card) || is_unknown(port.card)
    });
    let cards = choice.cards();
    let pairs = cards.iter().map(|&card| snapshot.card(card).data_direct);
    if let Some(paired) = pairs.collect::<Option<HashSet<_>>>() {
        let lone = snapshot.data_direct.iter();
        let lone = lone.filter(|function| !paired.contains(&function.address));
        choice
            .gpus_without_card
            .extend(lone.map(|function| function.gpu));
    }
}

pub(super) fn drop_storage(choice: &mut Choice) {
    let (cards, gpus) = (choice.cards(), choice.gpu_places());
    let ties = nearest::ties(choice.node, &cards, gpus.iter().copied());
    let layout = Layout::new(choice.snapshot, &ties);
    if layout.own.is_empty() {
        return;
    }
    let (alike, unlike) = layout.outside(&cards);
    let orphans = layout.cards_of_missing_gpus(&alike);
    let mut kept: BTreeSet<_> = layout.own.iter().chain(&orphans).copied().collect();
    let certain = kept.len();
    let near = cards_in(ties.iter());
    let (own, served) = (layout.own.len(), layout.served);
    let most_are_served = served * 2 > gpus.len();
    let are_too_few = (!most_are_served || own < 2) && own * 2 <= cards.len();
    let are_many_alike = orphans.is_empty() && alike.len() * served >= own * gpus.len();
    // A node that lacks GPUs may have been served by half when it was whole.
    let half_were_served = served * 2 <= gpus.len().next_power_of_two();
    kept.extend(
        alike.iter().filter(|card| {
            are_too_few || are_many_alike || (half_were_served && near.contains(card))
        }),
    );
    kept.extend(
        unlike
            .iter()
            .filter(|card| are_too_few || (!most_are_served && near.contains(card))),
    );

    if most_are_served && kept.len() == certain {
        let lone = gpus
            .iter()
            .zip(&ties)
            .filter(|(_, tie)| tie.nearness < layout.level);
        choice
            .gpus_without_card
            .extend(lone.filter_map(|(gpu, _)| gpu.address));
        let lacks_gpu = orphans.is_empty() && !gpus.len().is_power_of_two();
        if served < gpus.len() || lacks_gpu {
            let dropped = alike.into_iter().filter(|card| !kept.contains(card));
            choice.guesses.push(Guess::Storage(dropped.collect()));
        }
    }
    let on_switches = cards_in(ties.iter().filter(|tie| tie.is_on_switch()));
    if !on_switches.is_empty() {
        let outside = kept.difference(&on_switches).copied();
        let outside = outside.filter(|card| orphans.binary_search(card).is_err());
        choice.guesses.push(Guess::Uneven(outside.collect()));
    }
    choice.guesses.push(Guess::MissingGpu(orphans));
    choice.keep(Verdict::FarFromGpus, |port| kept.contains(&port.card));
}

fn cards_in<'a>(ties: impl Iterator<Item = &'a Tie>) -> BTreeSet<usize> {
    ties.flat_map(|tie| &tie.cards).copied().collect()
}

/// The cards that are some GPU's own.
struct Layout<'a> {
    snapshot: &'a Snapshot,
    /// How near a GPU's nearest card must be to be its own.
    level: Nearness,
    own: BTreeSet<usize>,
    /// How many GPUs have a card of their own.
    served: usize,
    gpu_count: usize,
}

impl<'a> Layout<'a> {
    fn new(snapshot: &'a Snapshot, ties: &[Tie]) -> Self {
        let on_switches = ties.iter().filter(|tie| tie.is_on_switch()).count();
        let level = if on_switches * 2 > ties.len() {
            Nearness::Bridges(1)
        } else {
            Nearness::Domain
        };
        let served = || ties.iter().filter(|tie| tie.nearness >= level);
        Self {
            snapshot,
            level,
            own: cards_in(served()),
            served: served().count(),
            gpu_count: ties.len(),
        }
    }

    fn place(&self, card: usize) -> &'a Location {
        &self.snapshot.node.cards[card].location
    }

    fn adapter(&self, card: usize) -> Option<PciAddress> {
        self.place(card).address.map(PciAddress::slot)
    }

    fn count_adapters<'c>(&self, cards: impl IntoIterator<Item = &'c usize>) -> usize {
        let adapters = cards.into_iter().map(|&card| self.adapter(card));
        adapters.collect::<HashSet<_>>().len()
    }

    /// Divides the cards that are no GPU's own into those built like one that is, and the rest. An
    /// adapter is alike if it is the same product and has no more ports, of whatever link layer.
    fn outside(&self, cards: &[usize]) -> (Vec<usize>, Vec<usize>) {
        if cards.len() == self.own.len() {
            return Default::default();
        }
        let all = &self.snapshot.node.cards;
        let mut ports = HashMap::new();
        for card in (0..all.len()).filter(|&card| !all[card].virtual_function) {
            *ports.entry(self.adapter(card)).or_insert(0) += all[card].ports.len();
        }
        let size = |card: usize| ports.get(&self.adapter(card)).copied().unwrap_or(0);
        let build = |card: usize| (all[card].id, self.snapshot.card(card).subsystem);
        let mut largest = HashMap::new();
        for &card in &self.own {
            let most = largest.entry(build(card)).or_insert(0);
            *most = size(card).max(*most);
        }
        let outside = cards.iter().filter(|card| !self.own.contains(card));
        outside.partition(|&&card| {
            largest
                .get(&build(card))
                .is_some_and(|&most| size(card) <= most)
        })
    }

    /// Returns those of the `alike` cards that would make the node whole, had each had its GPUs.
    ///
    /// A node is taken to be built with a power of two of GPUs. A card in PCI domain 0, which has the
    /// chipset, counts only if an own card is there too. If too many are left, only those count that
    /// are as deep in the PCI tree as an own card.
    fn cards_of_missing_gpus(&self, alike: &[usize]) -> Vec<usize> {
        if alike.is_empty() {
            return Vec::new();
        }
        let (served, gpus) = (self.served, self.gpu_count);
        let own_adapters = self.count_adapters(&self.own);
        let makes_whole = |cards: &[usize]| {
            // Rounded to the nearest, since an adapter may be missing too.
            let missing = (2 * self.count_adapters(cards) * served / own_adapters).div_ceil(2);
            let doubles = gpus.is_power_of_two() && cards.len() * served == self.own.len() * gpus;
            doubles || gpus + missing.max(1) <= gpus.next_power_of_two()
        };
        let features: [fn(&Location) -> usize; 2] = [
            |place| usize::from(place.address.is_some_and(|address| address.domain == 0)),
            |place| place.bridges.len(),
        ];
        let mut cards = alike.to_vec();
        for feature in features {
            let feature = |card: &usize| feature(self.place(*card));
            let usual: HashSet<_> = self.own.iter().map(feature).collect();
            cards.retain(|card| usual.contains(&feature(card)));
            if makes_whole(&cards) {
                return cards;
            }
        }
        Vec::new()
    }
}
