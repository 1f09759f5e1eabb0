//! The GPUs as evidence: which cards are nearest to each, and what "most GPUs" means.

use crate::node::{Location, Nearness, Node, nearest};
use crate::snapshot::Snapshot;
use std::collections::{BTreeMap, HashMap, HashSet};

/// The cards that tie for nearest to one place.
#[derive(Clone)]
pub(super) struct Tie {
    pub nearness: Nearness,
    pub cards: Vec<usize>,
}

impl Tie {
    pub fn is_on_switch(&self) -> bool {
        matches!(self.nearness, Nearness::Bridges(_))
    }
}

/// Returns the tie among `cards` for each of `places`, without comparing each with every card.
pub(super) fn ties(node: &Node, cards: &[usize], places: &[&Location]) -> Vec<Tie> {
    if places.is_empty() {
        return Vec::new();
    }
    let mut by_host_bridge: HashMap<_, Vec<usize>> = HashMap::new();
    for &card in cards {
        if let Some(bridge) = node.cards[card].location.bridges.first() {
            by_host_bridge.entry(bridge).or_default().push(card);
        }
    }
    let among = |cards: &[usize], place: &Location| {
        let to = |card: usize| place.nearness(&node.cards[card].location);
        let cards = nearest(cards.iter().copied(), to);
        let nearness = cards.first().map_or(Nearness::Unreadable, |&card| to(card));
        Tie { nearness, cards }
    };
    // Without a shared bridge only the domain and the CPUs count, and many places have the same.
    let mut searched = HashMap::new();
    let ties = places.iter().map(|&place| {
        if let Some(near) = place
            .bridges
            .first()
            .and_then(|bridge| by_host_bridge.get(bridge))
        {
            return among(near, place);
        }
        let key = (place.address.map(|address| address.domain), &place.regions);
        (searched.entry(key).or_insert_with(|| among(cards, place))).clone()
    });
    ties.collect()
}

/// The GPUs that ranks compute on, each once for all its partitions. One that has left the bus
/// counts, since the card beside it is no less a rail.
pub(super) struct Gpus<'a> {
    pub places: Vec<&'a Location>,
    /// For each socket with GPUs, how many fewer it has than the fullest.
    pub missing: BTreeMap<Option<usize>, usize>,
    /// They fill a board that the catalogue knows, so none can be missing.
    pub fill_board: bool,
}

impl<'a> Gpus<'a> {
    pub fn survey(snapshot: &'a Snapshot) -> Self {
        let (node, display) = (&snapshot.node, snapshot.display_gpus());
        let present = (0..node.gpus.len()).filter(|gpu| !display.contains(gpu));
        let present = present.map(|gpu| &node.gpus[gpu]);
        let absent = snapshot.absent_gpus.iter().map(|gpu| &gpu.location);
        let mut places = Vec::from_iter(present.clone().map(|gpu| &gpu.location).chain(absent));
        places.dedup_by_key(|place| place.address);
        let mut by_socket = BTreeMap::new();
        for place in &places {
            *by_socket.entry(node.package_of(place)).or_insert(0) += 1;
        }
        let would_fill_board = |count| present.clone().all(|gpu| gpu.id.fills_board(count));
        let mut fullest = by_socket.values().copied().max().unwrap_or(0);
        // With no other socket to compare, only a known board shows a gap.
        if by_socket.len() == 1 && would_fill_board(places.len() + 1) {
            fullest += 1;
        }
        let fill_board = would_fill_board(places.len());
        let mut missing = BTreeMap::new();
        if !fill_board {
            missing.extend(
                by_socket
                    .into_iter()
                    .map(|(socket, count)| (socket, fullest - count)),
            );
        }
        Self {
            places,
            missing,
            fill_board,
        }
    }

    pub fn missing_count(&self) -> usize {
        self.missing.values().sum()
    }

    /// Missing GPUs count, so that losing one makes no minority a majority.
    pub fn are_most(&self, count: usize) -> bool {
        count * 2 > self.places.len() + self.missing_count()
    }

    /// Returns how many have one of `cards` on their switch.
    pub fn sharing_switch(&self, node: &Node, cards: &[usize]) -> usize {
        let host_bridge = |&card: &usize| node.cards[card].location.bridges.first();
        let bridges: HashSet<_> = cards.iter().filter_map(host_bridge).collect();
        let own = self.places.iter().filter_map(|gpu| gpu.bridges.first());
        own.filter(|bridge| bridges.contains(bridge)).count()
    }
}
