//! Telling the front end's cards from the rails, which are often no faster.

use super::steps::Choice;
use super::{Verdict, cards_of, speed};
use crate::node::products::Role;
use crate::node::{Link, PortId};
use std::cmp::Ordering;

/// A BlueField's board tells a DPU from a SuperNIC. For a board that the catalogue lacks, it is a
/// SuperNIC if most GPUs have such a card on their switch.
pub(super) fn drop_bluefields(choice: &mut Choice) {
    let (snapshot, node, gpus) = (choice.snapshot, choice.node, &choice.gpus);
    let is_unknown = |card: &usize| snapshot.role(*card) == Some(Role::DpuOrSuperNic);
    let mut candidates = choice.cards();
    candidates.retain(|card| is_unknown(card) || snapshot.role(*card) == Some(Role::SuperNic));
    let are_supernics = gpus.are_most(gpus.sharing_switch(node, &candidates));
    let is_dpu = |port: &PortId| {
        snapshot.role(port.card) == Some(Role::Dpu) || (!are_supernics && is_unknown(&port.card))
    };
    let (dpus, others): (Vec<PortId>, Vec<_>) = choice.left.iter().copied().partition(is_dpu);
    if dpus.is_empty() {
        return;
    }
    // A DPU is the best card of a node whose others are only for management.
    let by_rate = speed::all_have_rates(node, [&dpus, &others]);
    let top = |ports| speed::speeds(node, ports, by_rate).into_values().max();
    let has_rival = match (top(&others), top(&dpus)) {
        (Some(other), Some(dpu)) => speed::reaches(2 * other, dpu),
        _ => false,
    };
    let is_native = |port: &PortId| node.port(*port).link != Link::Roce;
    let is_only_native = dpus.iter().any(is_native) && !others.iter().any(is_native);
    if has_rival && !(is_only_native && node.gpus.is_empty()) {
        let why = "a BlueField on an unknown board may be a SuperNIC";
        choice.guess(cards_of(&dpus).into_iter().filter(is_unknown), why);
        choice.keep(Verdict::FRONT_END, |port| !is_dpu(&port));
    }
}

/// A port with the default route leads to the outside. It is no rail if the other ports with an
/// address are unlike it, and one on another subnet is at least as fast.
pub(super) fn drop_default_route(choice: &mut Choice) {
    let (snapshot, node) = (choice.snapshot, choice.node);
    let has_address = |port: &PortId| node.port(*port).is_routable();
    let mut ports = choice.left.clone();
    ports.retain(|port| node.port(*port).link == Link::Roce && has_address(port));
    let (mut front, others): (Vec<PortId>, Vec<_>) =
        (ports.iter()).partition(|&&port| snapshot.node.port(port).details.has_default_route);
    // A dead port is given the benefit of the doubt, so that losing it promotes nothing.
    let rate = |id: PortId| {
        let port = node.port(id);
        if port.is_up() { port.rate_mbps } else { None }
    };
    let product = |port: PortId| snapshot.product(port.card);
    front.retain(|&own| {
        let compared = |other| {
            rate(other)
                .zip(rate(own))
                .map(|(other, own)| other.cmp(&own))
        };
        let is_alike = |&other: &PortId| {
            product(other) == product(own) && compared(other).is_none_or(Ordering::is_eq)
        };
        let is_rival = |&other: &PortId| {
            snapshot.subnet(other) != snapshot.subnet(own)
                && compared(other).is_none_or(Ordering::is_ge)
        };
        !others.iter().any(is_alike) && others.iter().any(is_rival)
    });
    let why = "it has the default route, but a rail may have that too";
    choice.guess(cards_of(&front), why);
    choice.keep(Verdict::DEFAULT_ROUTE, |port| {
        let is_on_adapter =
            |own: &PortId| snapshot.adapter(own.card) == snapshot.adapter(port.card);
        let is_uncabled_twin = front.iter().any(is_on_adapter) && !has_address(&port);
        !front.contains(&port) && !is_uncabled_twin
    });
}
