//! Finding the nearest cards to many places, without comparing every place with every card.

use crate::node::{Location, Nearness, Node, nearest};
use std::collections::HashMap;

/// The cards that tie for nearest to one place.
#[derive(Clone)]
pub(super) struct Tie {
    pub nearness: Nearness,
    pub cards: Vec<usize>,
}

impl Tie {
    /// Tells whether the cards share a bridge with the place.
    pub fn is_on_switch(&self) -> bool {
        matches!(self.nearness, Nearness::Bridges(_))
    }
}

/// Returns the tie among `cards` for each of `places`.
pub(super) fn ties<'a>(
    node: &Node,
    cards: &[usize],
    places: impl IntoIterator<Item = &'a Location>,
) -> Vec<Tie> {
    let mut places = places.into_iter().peekable();
    let mut below: HashMap<u64, Vec<usize>> = HashMap::new();
    if places.peek().is_some() {
        for &card in cards {
            for &bridge in &node.cards[card].location.bridges {
                below.entry(bridge).or_default().push(card);
            }
        }
    }
    let on_switch = |place: &Location| {
        let mut bridges = place.bridges.iter().enumerate().rev();
        bridges.find_map(|(depth, bridge)| {
            Some(Tie {
                nearness: Nearness::Bridges(depth + 1),
                cards: below.get(bridge)?.clone(),
            })
        })
    };
    let by_search = |place: &Location| {
        let to = |card: usize| place.nearness(&node.cards[card].location);
        let cards = nearest(cards.iter().copied(), to);
        Tie {
            nearness: cards.first().map_or(Nearness::Unreadable, |&card| to(card)),
            cards,
        }
    };
    // Without a shared bridge only the domain and the CPUs count, and many places have the same.
    let mut searched = HashMap::new();
    let tie = |place: &'a Location| {
        on_switch(place).unwrap_or_else(|| {
            let key = (place.address.map(|address| address.domain), &place.regions);
            searched
                .entry(key)
                .or_insert_with(|| by_search(place))
                .clone()
        })
    };
    places.map(tie).collect()
}
