//! Dividing tied cards among those who want them, so that the busiest card carries as little as it can.
//!
//! Takers with the same cards form a group. A group that has its cards to itself deals them in turn,
//! and only groups whose cards overlap need a search.

use std::collections::{BTreeMap, VecDeque};

/// Returns the part of `items` for the `index`th of `count` takers. Three takers of `a b` get a, b and a,
/// in turn. Two takers of `a b c d e` get the runs `a b` and `c d e`.
pub fn share<T>(items: &[T], index: usize, count: usize) -> &[T] {
    match items.len() {
        0 => items,
        length if count >= length => std::slice::from_ref(&items[index % length]),
        length => &items[index * length / count..(index + 1) * length / count],
    }
}

/// Gives each taker cards out of its sorted, non-empty `wants`. Each gets one, with the least possible number of
/// takers on the busiest card; cards that would stay idle then go to takers who want them.
///
/// For wants of `0 1`, `0` and `2 3`, the second taker can only have card 0, so the first gets 1. The third is alone in
/// wanting its cards, and gets both.
pub fn spread(wants: &[&[usize]]) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<&[usize], Vec<usize>> = BTreeMap::new();
    for (taker, cards) in wants.iter().enumerate() {
        groups.entry(cards).or_default().push(taker);
    }
    let card_count = groups
        .keys()
        .filter_map(|cards| cards.last())
        .max()
        .map_or(0, |last| last + 1);
    let mut wanted_by = vec![0; card_count];
    for &card in groups.keys().copied().flatten() {
        wanted_by[card] += 1;
    }

    // Most groups have their cards to themselves, and need no search.
    let (alone, contested): (Vec<_>, Vec<_>) = groups
        .into_iter()
        .partition(|(cards, _)| cards.iter().all(|&card| wanted_by[card] == 1));
    let holdings = Matching::solve(&contested, card_count);

    let mut given = vec![Vec::new(); wants.len()];
    let mut deal = |cards: &[usize], takers: &[usize]| {
        for (index, &taker) in takers.iter().enumerate() {
            given[taker] = share(cards, index, takers.len()).to_vec();
        }
    };
    for (cards, takers) in &alone {
        deal(cards, takers);
    }
    for (cards, (_, takers)) in holdings.iter().zip(&contested) {
        deal(cards, takers);
    }
    given
}

/// An optimal semi-matching between groups of like takers and cards, grown along alternating paths.
struct Matching<'a> {
    wants: Vec<&'a [usize]>,
    /// For each card, how many takers each group has on it.
    held: Vec<BTreeMap<usize, usize>>,
    load: Vec<usize>,
}

impl<'a> Matching<'a> {
    /// For each group, its cards in the order to deal them, each as often as the group holds it.
    fn solve(groups: &[(&'a [usize], Vec<usize>)], card_count: usize) -> Vec<Vec<usize>> {
        let wants = groups.iter().map(|group| group.0).collect();
        let mut matching = Self {
            wants,
            held: vec![BTreeMap::new(); card_count],
            load: vec![0; card_count],
        };
        let mut order: Vec<_> = (0..groups.len()).collect();
        order.sort_by_key(|&group| groups[group].0.len());
        // First each taker gets one card, the groups with the least choice first.
        for &group in &order {
            for _ in &groups[group].1 {
                matching.add(group, usize::MAX);
            }
        }
        // Then the groups take idle cards, one for each taker in a round, until they can reach no more.
        while !order.is_empty() {
            order.retain(|&group| groups[group].1.iter().all(|_| matching.add(group, 0)));
        }
        let mut turns = vec![Vec::new(); groups.len()];
        for (card, holders) in matching.held.iter().enumerate() {
            for (&group, &count) in holders {
                turns[group].extend((0..count).map(|turn| (turn, card)));
            }
        }
        turns.iter_mut().for_each(|turns| turns.sort_unstable());
        turns
            .into_iter()
            .map(|turns| turns.into_iter().map(|(_, card)| card).collect())
            .collect()
    }

    /// Puts one more of `group` on the least loaded card that it can reach, if need be by moving others aside.
    /// Does nothing if that card already carries more than `most`.
    ///
    /// Group A wants only card 0, which B holds, and B could also use the idle card 1. The search goes from A to card 0,
    /// to its holder B and to card 1. It is then unwound: B moves to card 1, and A takes card 0.
    fn add(&mut self, group: usize, most: usize) -> bool {
        // For a card, the group that would move onto it; for a group, the card that it would leave.
        let mut mover = vec![None; self.load.len()];
        let mut leaves = BTreeMap::from([(group, None)]);
        let mut queue = VecDeque::from([group]);
        let mut best: Option<usize> = None;
        while let Some(moving) = queue.pop_front() {
            for &card in self.wants[moving] {
                if mover[card].is_some() {
                    continue;
                }
                mover[card] = Some(moving);
                if best.is_none_or(|best| self.load[card] < self.load[best]) {
                    best = Some(card);
                }
                for &holder in self.held[card].keys() {
                    leaves.entry(holder).or_insert_with(|| {
                        queue.push_back(holder);
                        Some(card)
                    });
                }
            }
        }
        let Some(mut card) = best.filter(|&card| self.load[card] <= most) else {
            return false;
        };
        self.load[card] += 1;
        while let Some(moving) = mover[card] {
            *self.held[card].entry(moving).or_insert(0) += 1;
            let Some(left) = leaves[&moving] else { break };
            self.held[left]
                .entry(moving)
                .and_modify(|count| *count -= 1);
            self.held[left].retain(|_, count| *count > 0);
            card = left;
        }
        true
    }
}
