//! How evenly a placement loads the cards.

use std::collections::BTreeMap;

/// Returns how many ranks each card carries, given each rank's ports by name. A rank with n cards counts 1/n on each.
pub fn card_loads<'a>(ranks: impl IntoIterator<Item = &'a [String]>) -> BTreeMap<&'a str, f64> {
    let mut loads = BTreeMap::new();
    for ports in ranks {
        let mut cards: Vec<_> = ports
            .iter()
            .filter_map(|port| port.split(':').next())
            .collect();
        cards.dedup();
        cards
            .iter()
            .for_each(|&card| *loads.entry(card).or_insert(0.0) += 1.0 / cards.len() as f64);
    }
    loads
}
