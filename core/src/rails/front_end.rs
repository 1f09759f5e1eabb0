//! Telling a BlueField that serves the front end from one that is a rail.
//!
//! A DPU's ports are often as fast as the rails, or faster, so speed cannot tell. Its board does,
//! and for a board that the catalogue lacks, whether most GPUs have such a card on their switch.

use super::doubts::Guess;
use super::steps::Choice;
use super::{Verdict, cards_of, nearest, speed};
use crate::node::products::Role;
use crate::node::{Link, PortId};

pub(super) fn drop_bluefields(choice: &mut Choice) {
    let (snapshot, node) = (choice.snapshot, choice.node);
    let mut roles = vec![None; node.cards.len()];
    for card in choice.cards() {
        roles[card] = snapshot.role(card);
    }
    if roles.iter().all(Option::is_none) {
        return;
    }
    let mut candidates = choice.cards();
    candidates.retain(|&card| matches!(roles[card], Some(Role::SuperNic | Role::DpuOrSuperNic)));
    let ties = nearest::ties(node, &candidates, choice.gpu_places());
    let served = ties.iter().filter(|tie| tie.is_on_switch()).count();
    let is_dpu = |port: &PortId| match roles[port.card] {
        Some(Role::Dpu) => true,
        Some(Role::DpuOrSuperNic) => served == 0 || served * 2 < ties.len(),
        _ => false,
    };
    let (dpus, others): (Vec<PortId>, Vec<_>) = choice.left.iter().copied().partition(is_dpu);

    // A DPU is the best card of a node whose others are only for management.
    let by_rate = speed::all_have_rates(node, [&dpus, &others]);
    let top = |ports: &[PortId]| speed::speeds(node, ports, by_rate).into_values().max();
    let are_far_slower = top(&others).is_none_or(|own| Some(own * 200 / 95) < top(&dpus));
    let is_native = |port: &PortId| node.port(*port).link != Link::Roce;
    let alone_native = dpus.iter().any(is_native) && !others.iter().any(is_native);
    if are_far_slower || (alone_native && node.gpus.is_empty()) {
        return;
    }
    let mut unknown = cards_of(&dpus);
    unknown.retain(|&card| roles[card] == Some(Role::DpuOrSuperNic));
    choice.guesses.push(Guess::BlueFields(unknown));
    choice.keep(Verdict::FRONT_END, |port| !is_dpu(&port));
}
