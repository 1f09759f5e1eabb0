//! What keeps a card from reaching the memory of a GPU on its own PCI switch: ACS, and an IOMMU that translates.
//!
//! Both send the traffic up through the processor. Where a GPU and its card share no switch it goes that way in any
//! case, and a machine such as Grace needs both, so nothing is said.

use super::defect::{Defect, Observation};
use crate::finding::Finding;
use nearnic_core::node::{Acs, Nearness, PciAddress};
use nearnic_core::rails::{Rails, cards_of};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::{joined, printable};
use std::collections::BTreeSet;

/// The host bridge, and one more.
const SHARED_SWITCH: Nearness = Nearness::Bridges(2);

/// The state of the way between one card and the GPUs on its switch.
pub(super) struct Route {
    /// The ports that redirect, or `None` where only root could tell.
    pub redirecting: Option<BTreeSet<PciAddress>>,
    pub is_translated: bool,
}

impl Route {
    /// `None` for a card that shares a switch with no GPU, or that reaches its GPU through Data Direct.
    pub fn find(snapshot: &Snapshot, card: usize) -> Option<Self> {
        let (node, details) = (&snapshot.node, &snapshot.node.cards[card].details);
        let nearness = |gpu: usize| node.gpus[gpu].location.nearness(&node.cards[card].location);
        let gpus: Vec<_> = (0..node.gpus.len())
            .filter(|&gpu| nearness(gpu) >= SHARED_SWITCH)
            .collect();
        let (_, own) = details.pci_path.split_last()?;
        if gpus.is_empty() || details.data_direct.is_some() {
            return None;
        }
        let mut ports = Vec::new();
        for (_, theirs) in gpus
            .iter()
            .filter_map(|&gpu| snapshot.node.gpus[gpu].details.pci_path.split_last())
        {
            let shared = own
                .iter()
                .zip(theirs)
                .take_while(|(a, b)| a.address == b.address);
            // The traffic turns round at the last bridge that both are behind.
            if let Some(turn) = shared.count().checked_sub(1) {
                ports.extend(own[turn..].iter().chain(&theirs[turn..]));
            }
        }
        // With ATS a card translates addresses itself, and a port may let those pass.
        let redirects =
            |acs| acs == Acs::Redirects || (acs == Acs::RedirectsUntranslated && !details.uses_ats);
        let redirecting = ports.iter().filter(|port| port.acs.is_some_and(redirects));
        let is_known = ports.iter().all(|port| port.acs.is_some());
        let translates = details
            .iommu
            .as_deref()
            .is_some_and(|domain| domain.starts_with("DMA"));
        Some(Self {
            redirecting: is_known.then(|| redirecting.map(|port| port.address).collect()),
            is_translated: translates && !details.uses_ats,
        })
    }
}

pub(super) fn check(snapshot: &Snapshot, rails: &Rails) -> Vec<Observation> {
    let (mut ports, mut redirected, mut translated) = (BTreeSet::new(), Vec::new(), Vec::new());
    let mut is_unknown = false;
    for card in cards_of(&rails.all()) {
        let Some(route) = Route::find(snapshot, card) else {
            continue;
        };
        is_unknown |= route.redirecting.is_none();
        if let Some(own) = route.redirecting.filter(|own| !own.is_empty()) {
            ports.extend(own);
            redirected.push(card);
        }
        if route.is_translated {
            translated.push(card);
        }
    }
    let names = |cards: &[usize]| {
        joined(
            cards
                .iter()
                .map(|&card| printable(&snapshot.node.cards[card].name)),
            ",",
        )
    };
    let mut observations = Vec::new();
    if !redirected.is_empty() {
        let message = format!(
            "ACS sends the GPUDirect traffic of {} through the processor, at {}",
            names(&redirected),
            joined(&ports, ",")
        );
        let fix = format!(
            "switch ACS off in the firmware, or boot with `pci=disable_acs_redir={}` (GRUB needs a backslash before each semicolon); \
            a virtual machine needs ATS on the card instead",
            joined(&ports, ";")
        );
        let finding = Finding::problem("acs", message, fix);
        observations.push(Observation::new(Defect::Redirected(redirected), finding));
    }
    if is_unknown {
        let message = "only root can read whether ACS redirects GPUDirect traffic";
        observations.push(Finding::note("acs", message, "run doctor as root").into());
    }
    if !translated.is_empty() {
        let cards = names(&translated);
        let message = format!("the IOMMU translates the DMA of {cards}, which defeats GPUDirect");
        let fix = "boot with `iommu=pt`, or on Arm with `iommu.passthrough=1`";
        let finding = Finding::problem("iommu", message, fix);
        observations.push(Observation::new(Defect::Translated(translated), finding));
    }
    observations
}
