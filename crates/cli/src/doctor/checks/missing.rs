//! Cards and GPUs that a node seems to have lost, told without a baseline from how uneven the rest are.

use super::defect::{Defect, Observation};
use super::drivers::would_be_rail;
use crate::finding::Finding;
use nearnic_core::node::{Node, PciAddress, nearest};
use nearnic_core::rails::{Rails, Verdict, cards_of};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{Snapshot, UnboundCard};
use std::collections::BTreeSet;

pub(super) const FIND_DEVICE: &str =
    "look for it in `lspci` and `dmesg`; reseat it, or reload its driver";

/// The share of one card. Any number of GPUs up to 16 divides it.
const WHOLE_CARD: usize = 720_720;

pub(super) fn check(snapshot: &Snapshot, settings: &Settings, rails: &Rails) -> Vec<Observation> {
    let mut observations = Vec::new();
    let is_lent_rail = |card: &UnboundCard| card.is_lent && would_be_rail(snapshot, rails, card);
    if !snapshot.unbound_cards.iter().any(is_lent_rail) {
        for message in uneven_cards(snapshot, settings, rails) {
            let finding = Finding::problem("gpus", message, FIND_DEVICE);
            observations.push(Observation::new(Defect::UnevenCards, finding));
        }
    }
    for gpu in &snapshot.absent_gpus {
        let at = at(gpu.location.address);
        if gpu.excluded {
            let fix = "nothing, if NVreg_ExcludedGpus is meant to name it";
            let finding = Finding::note("gpus", format!("its driver excludes the GPU{at}"), fix);
            observations.push(finding.into());
        } else {
            let message = format!("the GPU{at} has left the PCI bus");
            let finding = Finding::problem("gpus", message, FIND_DEVICE);
            observations.push(Observation::new(
                Defect::LostGpu(gpu.location.address),
                finding,
            ));
        }
    }
    observations
}

fn uneven_cards(snapshot: &Snapshot, settings: &Settings, rails: &Rails) -> Vec<String> {
    let (node, numbers) = (&snapshot.node, gpu_numbers(&snapshot.node));
    let display = snapshot.display_gpus();
    let gpus = Vec::from_iter((0..node.gpus.len()).filter(|gpu| !display.contains(gpu)));
    let mut cards = present_cards(node, rails);
    // Small nodes are often uneven by design, and cards that a setting leaves out would be taken for lost.
    if cards.len() < 3 || gpus.len() < 4 || settings.devices.is_some() || settings.subnet.is_some()
    {
        cards.clear();
    }
    let mut short = short_of_cards(node, &gpus, &cards);
    short.extend(rails.gpus_without_card());
    let mut messages = Vec::from_iter(short.into_iter().map(|gpu| {
        let (number, at) = (numbers[gpu], at(node.gpus[gpu].location.address));
        format!("GPU {number}{at} has fewer cards beside it than other GPUs: one seems missing")
    }));
    let (count, gpus) = (cards.len(), gpus.len());
    if messages.is_empty() && count > 0 && !go_evenly(count, gpus) && go_evenly(count + 1, gpus) {
        messages.push(format!(
            "{gpus} GPUs have {count} cards between them: one seems missing"
        ));
    }
    messages
}

fn at(address: Option<PciAddress>) -> String {
    address.map_or(String::new(), |address| format!(" at {address}"))
}

/// Whether each GPU can have as many rails as any other, or each rail as many GPUs.
pub(super) fn go_evenly(rails: usize, gpus: usize) -> bool {
    rails.max(gpus).checked_rem(rails.min(gpus)) == Some(0)
}

/// The rails' cards, whatever their state, and those of their model beside a GPU that only their speed keeps out.
fn present_cards(node: &Node, rails: &Rails) -> Vec<usize> {
    let mut cards = cards_of(&rails.all());
    let has_slowed = |&card: &usize| {
        node.ports_of(card)
            .all(|port| rails.verdicts[&port] == Verdict::Slower)
            && cards
                .iter()
                .any(|&rail| node.cards[rail].id == node.cards[card].id)
            && !rails.gpus_beside(node, card).is_empty()
    };
    let slowed: Vec<_> = (0..node.cards.len()).filter(has_slowed).collect();
    cards.extend(slowed);
    cards
}

/// The GPUs whose share of `cards` is less than most GPUs have, or than all would have with one more card.
///
/// A card is shared by the GPUs that are nearest to it. That finds a lost card where two GPUs had two, so that neither
/// is left without. For example, with four such pairs and seven cards, six GPUs have a whole card and two have half.
fn short_of_cards(node: &Node, gpus: &[usize], cards: &[usize]) -> BTreeSet<usize> {
    let mut shares = vec![0; gpus.len()];
    for &card in cards {
        let place = &node.cards[card].location;
        let sharers = nearest(0..gpus.len(), |index| {
            place.nearness(&node.gpus[gpus[index]].location)
        });
        for &sharer in &sharers {
            shares[sharer] += WHOLE_CARD / sharers.len();
        }
    }
    let is_right = |&share: &usize| {
        let holders = shares.iter().filter(|&&other| other == share).count();
        holders * 2 > shares.len() || share * shares.len() == (cards.len() + 1) * WHOLE_CARD
    };
    let right = shares.iter().copied().find(is_right).unwrap_or(0);
    let short = gpus.iter().zip(shares).filter(|(_, share)| *share < right);
    short.map(|(&gpu, _)| gpu).collect()
}
