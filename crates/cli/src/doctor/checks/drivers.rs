//! Devices that are on the bus and dead: they do not answer, or no driver has taken them.

use super::defect::{Defect, Observation};
use crate::finding::{Finding, finding};
use nearnic_core::node::Link;
use nearnic_core::node::catalog::VGA;
use nearnic_core::rails::{Rails, cards_of};
use nearnic_core::snapshot::{Snapshot, UnboundCard};
use std::collections::BTreeSet;

pub(super) fn check(snapshot: &Snapshot, rails: &Rails) -> Vec<Observation> {
    let mut observations = Vec::new();
    let mut seen = BTreeSet::new();
    for (index, gpu) in snapshot.node.gpus.iter().enumerate() {
        // The partitions of one GPU share its address.
        let Some(address) = gpu.location.address.filter(|&address| seen.insert(address)) else {
            continue;
        };
        if gpu.details.fallen_off_bus {
            let message = format!("the GPU at {address} has fallen off the PCI bus");
            let fix = "look for it in `dmesg`; power-cycle the node";
            let finding = Finding::problem("gpus", message, fix);
            observations.push(Observation::new(Defect::SilentGpu(index), finding));
        } else if gpu.details.lacks_driver {
            let message = format!("the GPU at {address} has no driver");
            let fix =
                format!("load its driver; `dmesg | grep {address}` says why it was not taken");
            let finding = finding(needs_driver(snapshot, index), "gpus", message, &fix);
            observations.push(Observation::new(Defect::GpuWithoutDriver(index), finding));
        }
    }
    for card in &snapshot.unbound_cards {
        if !card.is_lent && would_be_rail(snapshot, rails, card) {
            let address = card.address;
            let message = format!("the card at {address} has no driver");
            let fix =
                format!("load its driver; `dmesg | grep {address}` says why it was not taken");
            let finding = Finding::problem("ports", message, fix);
            observations.push(Observation::new(
                Defect::CardWithoutDriver(card.id),
                finding,
            ));
        }
    }
    observations
}

/// A graphics card may be there only for a console, unless another of its model has a driver.
fn needs_driver(snapshot: &Snapshot, gpu: usize) -> bool {
    let gpus = &snapshot.node.gpus;
    let is_working_twin =
        |other: usize| gpus[other].id == gpus[gpu].id && !gpus[other].details.lacks_driver;
    gpus[gpu].id.class != VGA || (0..gpus.len()).any(is_working_twin)
}

/// It is of a rail's model or, on a node that is left without rails, it is made for nothing but a fabric.
pub(super) fn would_be_rail(snapshot: &Snapshot, rails: &Rails, card: &UnboundCard) -> bool {
    let rail_cards = cards_of(&rails.all());
    if snapshot.node.has_fabric() {
        let mut models = rail_cards.iter().map(|&rail| snapshot.node.cards[rail].id);
        return models.any(|model| model == Some(card.id));
    }
    matches!(
        card.id.usual_link(),
        Some(Link::InfiniBand | Link::OmniPath | Link::Slingshot | Link::Efa)
    )
}
