//! Dividing tied cards among those who want them, so that the busiest card carries as little as it can.
//!
//! Takers with the same cards form a group. A group that has its cards to itself deals them in turn,
//! and only groups whose cards overlap need a search.

use std::collections::{BTreeMap, VecDeque};

/// The part of `items` for the `index`th of `count` takers: one item, dealt in turn, or if there are more items than
/// takers, a run of them.
pub fn share<T>(items: &[T], index: usize, count: usize) -> &[T] {
    match items.len() {
        0 => items,
        length if count >= length => std::slice::from_ref(&items[index % length]),
        length => &items[index * length / count..(index + 1) * length / count],
    }
}

/// Gives each taker cards out of its sorted, non-empty `wants`. Each gets one, with the least possible number of
/// takers on the busiest card; cards that would stay idle then go to takers who want them.
pub fn spread(wants: &[&[usize]]) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<&[usize], Vec<usize>> = BTreeMap::new();
    wants
        .iter()
        .enumerate()
        .for_each(|(taker, cards)| groups.entry(cards).or_default().push(taker));
    let card_count = groups
        .keys()
        .filter_map(|cards| cards.last())
        .max()
        .map_or(0, |last| last + 1);
    let mut wanted_by = vec![0; card_count];
    groups
        .keys()
        .flat_map(|cards| cards.iter())
        .for_each(|&card| wanted_by[card] += 1);

    // Most groups have their cards to themselves, and need no search.
    let (alone, contested): (Vec<_>, Vec<_>) = groups
        .into_iter()
        .partition(|(cards, _)| cards.iter().all(|&card| wanted_by[card] == 1));
    let holdings = Matching::solve(&contested, card_count);

    let mut given = vec![Vec::new(); wants.len()];
    let contested = holdings
        .iter()
        .map(Vec::as_slice)
        .zip(contested.iter().map(|group| &group.1));
    for (cards, takers) in alone
        .iter()
        .map(|(cards, takers)| (*cards, takers))
        .chain(contested)
    {
        for (index, &taker) in takers.iter().enumerate() {
            given[taker] = share(cards, index, takers.len()).to_vec();
        }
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
        for &group in &order {
            for _ in &groups[group].1 {
                matching.add(group, usize::MAX);
            }
        }
        while !order.is_empty() {
            order.retain(|&group| groups[group].1.iter().all(|_| matching.add(group, 0)));
        }
        let mut turns = vec![Vec::new(); groups.len()];
        for (card, holders) in matching.held.iter().enumerate() {
            holders.iter().for_each(|(&group, &count)| {
                turns[group].extend((0..count).map(|turn| (turn, card)))
            });
        }
        turns.iter_mut().for_each(|turns| turns.sort_unstable());
        turns
            .into_iter()
            .map(|turns| turns.into_iter().map(|(_, card)| card).collect())
            .collect()
    }

    /// Puts one more of `group` on the least loaded card that it can reach, if need be by moving others aside.
    /// Does nothing if that card already carries more than `most`.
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
                best = best
                    .filter(|&best| self.load[best] <= self.load[card])
                    .or(Some(card));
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
