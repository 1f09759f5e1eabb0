//! Hardware that works, but worse than it should: slow links, counted errors and mixed firmware.
//!
//! What hurts a rail or a GPU is a problem. The same on any other card is a note, since jobs do not use it.

use super::counters::{
    count_list, counted_since, is_too_many, is_worth_saying, many_retransmits, same_port,
};
use super::missing::go_evenly;
use super::pci::{self, Device, NarrowLink, RESEAT, below_maximum};
use crate::finding::{Finding, finding, gigabits};
use nearnic_core::node::{Nearness, PortId};
use nearnic_core::rails::{Verdict, Verdicts};
use nearnic_core::snapshot::{PciSpeed, Snapshot};
use nearnic_core::text::{joined, printable};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) fn check(
    snapshot: &Snapshot,
    rails: &Verdicts,
    baseline: Option<&Snapshot>,
) -> Vec<Finding> {
    let (node, links) = (&snapshot.node, Links::new(snapshot, rails));
    let earlier = baseline.filter(|then| then.is_same_host(snapshot));
    let mut findings = links.slow_ports();
    let narrow = links.narrow_cards(baseline).into_iter();
    let narrow = narrow.chain(pci::narrow_links(snapshot, rails, baseline));
    findings.extend(narrow.map(|link| link.finding));
    findings.extend(node.port_ids().filter_map(|id| links.errors(id, earlier)));
    findings.extend(pci::errors(snapshot, rails, earlier));
    findings.extend(
        links
            .rails
            .iter()
            .filter_map(|&id| retransmits(snapshot, id)),
    );
    findings.extend(links.mixed_firmware());
    findings
}

pub(super) struct Links<'a> {
    snapshot: &'a Snapshot,
    verdicts: &'a Verdicts,
    /// The rails, live or not, and the ports that would be rails but for their speed.
    rails: BTreeSet<PortId>,
}

impl<'a> Links<'a> {
    pub fn new(snapshot: &'a Snapshot, verdicts: &'a Verdicts) -> Self {
        let mut links = Self {
            snapshot,
            verdicts,
            rails: verdicts.all().into_iter().collect(),
        };
        let slowed = snapshot.node.port_ids().filter(|&id| links.has_slowed(id));
        let slowed: Vec<_> = slowed.collect();
        links.rails.extend(slowed);
        links
    }

    /// A slower port of the rails' own model may be for storage. It is taken for a rail if a GPU beside it has fewer
    /// rails than another GPU, or if it is the only such port and the rails do not go evenly into the GPUs without it.
    fn has_slowed(&self, port: PortId) -> bool {
        let node = &self.snapshot.node;
        let is_suspect = |port: &PortId| {
            self.verdicts.verdicts[port] == Verdict::Slower && self.like(port.card).next().is_some()
        };
        if !is_suspect(&port) {
            return false;
        }
        let (gpus, rails) = (node.gpus.len(), self.rails.len());
        let is_even = gpus > 1 && go_evenly(rails, gpus);
        let is_the_odd_one = !is_even && node.port_ids().filter(is_suspect).count() == 1;
        let rails_within = |gpu: usize, reach: Nearness| {
            let nearness =
                |card: usize| node.gpus[gpu].location.nearness(&node.cards[card].location);
            let rails = self.rails.iter();
            rails.filter(|rail| nearness(rail.card) >= reach).count()
        };
        let mut beside = self.verdicts.gpus_beside(node, port.card).into_iter();
        (gpus == 0 && is_the_odd_one)
            || beside.any(|gpu| {
                let reach = node.gpus[gpu]
                    .location
                    .nearness(&node.cards[port.card].location);
                let own = rails_within(gpu, reach);
                is_the_odd_one || (0..gpus).any(|other| rails_within(other, reach) > own)
            })
    }

    /// The rails that are the same product as `card`.
    fn like(&self, card: usize) -> impl Iterator<Item = PortId> {
        let product = |card: usize| {
            (
                self.snapshot.node.cards[card].id,
                &self.snapshot.card(card).board,
            )
        };
        let rails = self.rails.iter().copied();
        rails.filter(move |rail| product(rail.card) == product(card))
    }

    fn is_rail(&self, card: usize) -> bool {
        let mut ports = self.snapshot.node.ports_of(card);
        ports.any(|port| self.rails.contains(&port))
    }

    pub fn slow_ports(&self) -> Vec<Finding> {
        let ports = self.snapshot.node.port_ids();
        ports.filter_map(|port| self.slow_port(port)).collect()
    }

    pub fn narrow_cards(&self, baseline: Option<&Snapshot>) -> Vec<NarrowLink> {
        let cards = 0..self.snapshot.node.cards.len();
        let rails = cards.clone().filter(|&card| self.is_rail(card));
        let rails: Vec<_> = rails
            .map(|card| Device::card(self.snapshot, card))
            .collect();
        let narrow = cards.filter_map(|card| {
            let (finding, device) = (self.slow_pci(card)?, Device::card(self.snapshot, card));
            (!device.is_as_designed(0, baseline)).then(|| NarrowLink {
                finding,
                is_uniform: device.is_like_the_rest(0, &rails),
            })
        });
        narrow.collect()
    }

    fn slow_port(&self, port: PortId) -> Option<Finding> {
        let node = &self.snapshot.node;
        let rate = |id: PortId| {
            let state = node.port(id);
            state
                .rate_mbps
                .filter(|_| state.is_up() && state.link == node.port(port).link)
        };
        let is_rail = self.rails.contains(&port);
        let is_candidate = is_rail || self.verdicts.verdicts[&port] == Verdict::Slower;
        let best = self.like(port.card).filter_map(rate).max()?;
        let own = rate(port).filter(|&own| is_candidate && is_short_of(own, best))?;
        let (name, own, best) = (node.port_name(port), gigabits(own), gigabits(best));
        let message = format!("{name} runs at {own}, slower than the {best} of rails like it");
        let fix = "check its cable and switch port; if it is no rail, name the rails with the devices setting";
        Some(finding(is_rail, "speed", message, fix))
    }

    fn slow_pci(&self, card: usize) -> Option<Finding> {
        let cards = &self.snapshot.node.cards;
        let name = printable(&cards[card].name);
        let link = self.snapshot.card(card).pci_link;
        let own_limit = link.and_then(|link| below_maximum(&name, link, PciSpeed::mbps));
        let best = self
            .like(card)
            .filter_map(|rail| cards[rail.card].pci_mbps)
            .max();
        let peers = cards[card].pci_mbps.zip(best);
        let peers = peers.filter(|&(own, best)| is_short_of(own, best));
        let (message, is_fault) = match (own_limit, peers) {
            // A slot that is slower than the other rails' is a fault too.
            (Some((message, is_fault)), _) => (message, is_fault || peers.is_some()),
            (None, Some((own, best))) => {
                let (own, best) = (own / 1000, best / 1000);
                let peers = format!("slower than its peers' {best}");
                (
                    format!("{name} has a PCI link of {own} Gb/s, {peers}"),
                    true,
                )
            }
            (None, None) => return None,
        };
        // Management functions and the like are narrow by design.
        let is_fit = |port| !matches!(self.verdicts.verdicts[&port], Verdict::Unfit(_));
        let matters = self.is_rail(card) || self.snapshot.node.ports_of(card).any(is_fit);
        matters.then(|| finding(is_fault && self.is_rail(card), "pci", message, RESEAT))
    }

    fn errors(&self, port: PortId, earlier: Option<&Snapshot>) -> Option<Finding> {
        let snapshot = self.snapshot;
        let before = earlier.and_then(|then| same_port(then, &snapshot.node, port));
        let now = &snapshot.port(port).counters;
        let counts = counted_since(before.map(|port| &port.counters), now);
        let counts: Vec<_> = counts.into_iter().filter(is_worth_saying).collect();
        let is_fault = self.rails.contains(&port) && counts.iter().any(is_too_many);
        let message = format!(
            "{} has counted {}{}",
            snapshot.node.port_name(port),
            count_list(&counts),
            before.map_or("", |_| " since the baseline")
        );
        let fix = "if they grow, check its cable and switch port; then reset them (`perfquery -R`) or capture a new baseline";
        (!counts.is_empty()).then(|| finding(is_fault, "counters", message, fix))
    }

    /// Each board has firmware of its own, so only cards of one product are compared.
    fn mixed_firmware(&self) -> Vec<Finding> {
        let mut products = BTreeMap::<_, BTreeMap<&str, Vec<usize>>>::new();
        for (index, card) in self.snapshot.node.cards.iter().enumerate() {
            let details = self.snapshot.card(index);
            if let Some(version) = &details.firmware {
                let product = (card.id.map(|id| (id.vendor, id.device)), &details.board);
                let versions = products.entry(product).or_default();
                versions.entry(version).or_default().push(index);
            }
        }
        let name = |&card: &usize| &self.snapshot.node.cards[card].name;
        let mixed = products.into_values().filter(|versions| versions.len() > 1);
        let report = |versions: BTreeMap<&str, Vec<usize>>| {
            let mut versions: Vec<_> = versions.into_iter().collect();
            versions.sort_by_key(|(_, cards)| cards.len());
            let on_rails = versions
                .iter()
                .filter(|(_, cards)| cards.iter().any(|&card| self.is_rail(card)));
            let parts = versions.iter().map(|(version, cards)| {
                format!("{version} on {}", joined(cards.iter().map(name), ","))
            });
            let message = printable(&format!("mixed firmware: {}", joined(parts, "; ")));
            let fix = "give cards of one model the same firmware";
            finding(on_rails.count() > 1, "firmware", message, fix)
        };
        mixed.map(report).collect()
    }
}

fn retransmits(snapshot: &Snapshot, port: PortId) -> Option<Finding> {
    let counts = count_list(&many_retransmits(snapshot, port)?);
    let message = format!(
        "{} often sends packets again: {counts}",
        snapshot.node.port_name(port)
    );
    let fix =
        "if its peers do too, check PFC and ECN on the cards and switches; else check its cable";
    Some(Finding::note("retransmits", message, fix))
}

/// Equal links report speeds that differ in their last digits.
fn is_short_of(own: u32, best: u32) -> bool {
    u64::from(own) * 100 < u64::from(best) * 95
}
