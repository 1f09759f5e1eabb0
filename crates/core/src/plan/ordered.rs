//! The policies that go by a rank's number alone: `card_order`, round-robin and block.
//!
//! They ignore where the rank runs. The first two follow HP-MPI, whose variables sites still set.

use super::spread::share;
use crate::node::{Node, PortId};
use crate::rails::cards_of;
use crate::rails::{Rails, Refusal};
use crate::settings::{CardEntry, CardRef};
use crate::text::joined;

/// Returns the ports that each entry asks for. Numbers count all rails, live or not, so that a dead
/// link shifts nothing.
pub fn resolve(
    node: &Node,
    rails: &Rails,
    order: &[CardEntry],
) -> Result<Vec<Vec<PortId>>, Refusal> {
    let numbered = cards_of(&rails.all());
    let ports = |entry: &CardEntry| -> Option<Vec<PortId>> {
        let (card, wanted) = match &entry.card {
            CardRef::Number(number) => (
                *numbered.get(*number)?,
                entry.port.map(|port| port.saturating_add(1)),
            ),
            CardRef::Name(name) => (node.card_named(name)?, entry.port),
        };
        match (wanted, rails.live_on(card)) {
            (Some(number), _) => Some(vec![node.port_id(card, number)?]),
            (None, []) => Some(node.ports_of(card).collect()),
            // HP-MPI gives a numbered card's first port.
            (None, [first, ..]) if matches!(entry.card, CardRef::Number(_)) => Some(vec![*first]),
            (None, live) => Some(live.to_vec()),
        }
    };
    let absent = |entry: &CardEntry| {
        let card = match &entry.card {
            CardRef::Number(number) => number.to_string(),
            CardRef::Name(name) => name.clone(),
        };
        Refusal::AbsentCard {
            entry: entry
                .port
                .map_or(card.clone(), |port| format!("{card}:{port}")),
            cards: node.card_list(),
            numbered: joined(numbered.iter().map(|&card| &node.cards[card].name), ", "),
        }
    };
    order
        .iter()
        .map(|entry| ports(entry).ok_or_else(|| absent(entry)))
        .collect()
}

/// HP-MPI's rule: the cards in turn, and each time round, their next port. With two-port cards a and b,
/// four ranks get a:1, b:1, a:2 and b:2.
pub fn round_robin(rails: &Rails, local_rank: usize, count: usize) -> Vec<PortId> {
    let cards = rails.cards.len();
    let mut ports = Vec::new();
    for turn in local_rank.. {
        let on_card = rails.live_on(rails.cards[turn % cards]);
        let port = on_card[turn / cards % on_card.len()];
        if !ports.contains(&port) {
            ports.push(port);
        }
        if ports.len() >= count.min(rails.live.len()) {
            break;
        }
    }
    ports
}

/// Neighbouring ranks share a port. With ports a and b, four ranks get a, a, b and b.
pub fn block(rails: &Rails, local_rank: usize, rank_count: usize) -> Vec<PortId> {
    match rails.live.len() {
        ports if rank_count > ports => vec![rails.live[local_rank * ports / rank_count]],
        _ => share(&rails.live, local_rank, rank_count).to_vec(),
    }
}
