//! Hardware that works, but worse than it should: slow links, counted errors and mixed firmware.
//!
//! What hurts a rail or a GPU is a problem. The same on any other card is a note, since jobs do not use it.

use super::counters::{count_list, counted_since, is_too_many, is_worth_saying, same_port};
use super::missing::go_evenly;
use super::{Finding, Severity, gigabits};
use crate::node::{Nearness, PortId};
use crate::rails::{Verdict, Verdicts};
use crate::request::visible::gpu_numbers;
use crate::snapshot::{PciLink, PciSpeed, Snapshot};
use crate::text::{joined, printable};
use std::collections::{BTreeMap, BTreeSet};

const RESEAT: &str = "compare LnkSta with LnkCap in `lspci -vv`; reseat it or use a wider slot";

pub(crate) fn check(
    snapshot: &Snapshot,
    rails: &Verdicts,
    baseline: Option<&Snapshot>,
) -> Vec<Finding> {
    let links = Links::new(snapshot, rails);
    let (node, mut findings) = (&snapshot.node, Vec::new());
    findings.extend(node.port_ids().filter_map(|port| links.slow_port(port)));
    findings.extend((0..node.cards.len()).filter_map(|card| links.slow_pci(card)));
    findings.extend(narrow_gpus(snapshot));
    findings.extend(node.port_ids().filter_map(|id| links.errors(id, baseline)));
    findings.extend(links.mixed_firmware());
    findings
}

struct Links<'a> {
    snapshot: &'a Snapshot,
    verdicts: &'a Verdicts,
    /// The rails, live or not, and the ports that would be rails but for their speed.
    rails: BTreeSet<PortId>,
}

impl<'a> Links<'a> {
    fn new(snapshot: &'a Snapshot, verdicts: &'a Verdicts) -> Self {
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

    fn errors(&self, port: PortId, baseline: Option<&Snapshot>) -> Option<Finding> {
        let snapshot = self.snapshot;
        let same_host = |then: &&Snapshot| !then.host.is_empty() && then.host == snapshot.host;
        let before = baseline.filter(same_host);
        let before = before.and_then(|then| same_port(then, &snapshot.node, port));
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

/// An idle GPU lowers its link's speed, so only its lanes are judged.
fn narrow_gpus(snapshot: &Snapshot) -> Vec<Finding> {
    let (mut seen, numbers) = (BTreeSet::new(), gpu_numbers(&snapshot.node));
    let judge = |(gpu, number): (usize, usize)| {
        let link = snapshot.gpu(gpu).pci_link?;
        // The partitions of one GPU share its link.
        seen.insert(snapshot.node.gpus[gpu].location.address)
            .then_some(())?;
        let (message, is_fault) = below_maximum(&format!("GPU {number}"), link, |link| link.lanes)?;
        Some(finding(is_fault, "pci", message, RESEAT))
    };
    numbers.into_iter().enumerate().filter_map(judge).collect()
}

/// Says that a link is below its device's maximum by `measure`, and whether its slot allows more.
fn below_maximum(
    name: &str,
    link: PciLink,
    measure: fn(PciSpeed) -> u32,
) -> Option<(String, bool)> {
    let (current, maximum) = (link.current, link.maximum?);
    let slot = link.slot_maximum.unwrap_or(maximum);
    let possible = PciSpeed {
        megatransfers: slot.megatransfers.min(maximum.megatransfers),
        lanes: slot.lanes.min(maximum.lanes),
    };
    let is_fault = measure(current) < measure(possible);
    let cause = if is_fault {
        ""
    } else {
        "; its slot allows no more"
    };
    let message =
        format!("{name} has a PCI link of {current}, below its own maximum of {maximum}{cause}");
    (measure(current) < measure(maximum)).then_some((message, is_fault))
}

/// Equal links report speeds that differ in their last digits.
fn is_short_of(own: u32, best: u32) -> bool {
    u64::from(own) * 100 < u64::from(best) * 95
}

fn finding(is_problem: bool, check: &'static str, message: String, fix: &str) -> Finding {
    let severity = if is_problem {
        Severity::Problem
    } else {
        Severity::Note
    };
    Finding {
        severity,
        ..Finding::note(check, message, fix)
    }
}
