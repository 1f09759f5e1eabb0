//! Hardware that works, but worse than it should: slow links, counted errors and mixed firmware.
//!
//! What hurts a rail or a GPU is a problem. The same on any other card is a note, since jobs do not use it.

use super::counters::{
    count_list, counted_since, is_too_many, is_worth_saying, many_retransmits, same_port,
};
use super::defect::{Defect, Observation};
use super::install::shell_word;
use super::missing::go_evenly;
use super::pci::{self, DeviceId, RESEAT, below_maximum};
use crate::finding::{Finding, finding, gigabits};
use nearnic_core::node::{Link, Nearness, PciSpeed, PortId};
use nearnic_core::rails::{Rails, Verdict};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::{joined, printable};
use std::collections::{BTreeMap, BTreeSet};

/// Errors are counted from `earlier`, a capture of the same host.
pub(super) fn check(
    snapshot: &Snapshot,
    rails: &Rails,
    earlier: Option<&Snapshot>,
) -> Vec<Observation> {
    let (node, links) = (&snapshot.node, Links::new(snapshot, rails));
    let mut observations = Vec::from_iter(node.port_ids().filter_map(|port| links.slow_port(port)));
    observations.extend(links.rails.iter().filter_map(|&port| links.small_mtu(port)));
    observations.extend((0..node.cards.len()).filter_map(|card| links.slow_pci(card)));
    observations.extend(pci::narrow_links(snapshot, rails));
    let errors = node
        .port_ids()
        .filter_map(|port| links.errors(port, earlier));
    observations.extend(errors.map(Observation::from));
    observations.extend(pci::errors(snapshot, rails, earlier));
    let retransmits = links
        .rails
        .iter()
        .filter_map(|&port| retransmits(snapshot, port));
    observations.extend(retransmits.map(Observation::from));
    observations.extend(links.mixed_firmware().into_iter().map(Observation::from));
    observations
}

struct Links<'a> {
    snapshot: &'a Snapshot,
    verdicts: &'a Rails,
    /// The rails, live or not, and the ports that would be rails but for their speed.
    rails: BTreeSet<PortId>,
}

impl<'a> Links<'a> {
    fn new(snapshot: &'a Snapshot, verdicts: &'a Rails) -> Self {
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
            self.verdicts.verdicts[port] == Verdict::Slower
                && self.similar_rails(port.card).next().is_some()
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
    fn similar_rails(&self, card: usize) -> impl Iterator<Item = PortId> {
        let cards = &self.snapshot.node.cards;
        let product = |card: usize| (cards[card].id, &cards[card].details.board);
        let rails = self.rails.iter().copied();
        rails.filter(move |rail| product(rail.card) == product(card))
    }

    fn is_rail(&self, card: usize) -> bool {
        let mut ports = self.snapshot.node.ports_of(card);
        ports.any(|port| self.rails.contains(&port))
    }

    fn slow_port(&self, port: PortId) -> Option<Observation> {
        let node = &self.snapshot.node;
        let is_rail = self.rails.contains(&port);
        if !is_rail && self.verdicts.verdicts[&port] != Verdict::Slower {
            return None;
        }
        let rate = |id: PortId| {
            let other = node.port(id);
            let is_comparable = other.is_up() && other.link == node.port(port).link;
            if is_comparable { other.rate_mbps } else { None }
        };
        let best = self.similar_rails(port.card).filter_map(rate).max()?;
        let own = rate(port).filter(|&own| is_short_of(own, best))?;
        let (name, own, best) = (node.port_name(port), gigabits(own), gigabits(best));
        let message = format!("{name} runs at {own}, slower than the {best} of rails like it");
        let fix = "check its cable and switch port; if it is no rail, name the rails with the devices setting";
        let finding = finding(is_rail, "speed", message, fix);
        Some(Observation::new(Defect::SlowPort(port), finding))
    }

    /// A rail whose packets are smaller than those of most rails of its model.
    fn small_mtu(&self, port: PortId) -> Option<Observation> {
        let mtu = |port: PortId| self.snapshot.node.port(port).details.mtu;
        let own = mtu(port)?;
        let all: Vec<_> = self.similar_rails(port.card).filter_map(mtu).collect();
        let larger: Vec<_> = all
            .iter()
            .filter(|&&other| roce_mtu(other) > roce_mtu(own))
            .collect();
        if larger.len() * 2 < all.len() {
            return None;
        }
        let (usual, name) = (
            larger.into_iter().min()?,
            self.snapshot.node.port_name(port),
        );
        let interface = self.snapshot.node.port(port).details.interface.as_deref()?;
        let message =
            format!("{name} has an MTU of {own}, smaller than the {usual} of rails like it");
        let fix = format!(
            "run `ip link set {} mtu {usual}`, and make that lasting in the network's configuration",
            shell_word(interface)
        );
        let finding = Finding::problem("mtu", message, fix);
        Some(Observation::new(Defect::SmallMtu(port), finding))
    }

    fn slow_pci(&self, card: usize) -> Option<Observation> {
        let cards = &self.snapshot.node.cards;
        // Management functions and the like are narrow by design.
        let is_usable = |port| !matches!(self.verdicts.verdicts[&port], Verdict::Unfit(_));
        if !self.is_rail(card) && !self.snapshot.node.ports_of(card).any(is_usable) {
            return None;
        }
        let name = printable(&cards[card].name);
        let peers = self
            .similar_rails(card)
            .filter_map(|rail| cards[rail.card].pci_mbps);
        let behind_peers = cards[card].pci_mbps.zip(peers.max());
        let behind_peers = behind_peers.filter(|&(own, best)| is_short_of(own, best));
        let link = cards[card].details.pci_link;
        let narrow = link.and_then(|link| below_maximum(&name, link, PciSpeed::mbps));
        let (message, is_problem, is_odd_one_out) = match (narrow, behind_peers) {
            // A slot that is slower than the other rails' is worth changing, but it is the board's design.
            (Some(narrow), _) => (
                narrow.message,
                narrow.slot_allows_more || behind_peers.is_some(),
                narrow.slot_allows_more && behind_peers.is_some(),
            ),
            (None, Some((own, best))) => {
                let (own, best) = (own / 1000, best / 1000);
                let message =
                    format!("{name} has a PCI link of {own} Gb/s, slower than its peers' {best}");
                (message, true, true)
            }
            (None, None) => return None,
        };
        let defect = Defect::NarrowLink {
            device: DeviceId::Card(card),
            steps_up: 0,
            is_odd_one_out,
        };
        let finding = finding(is_problem && self.is_rail(card), "pci", message, RESEAT);
        Some(Observation::new(defect, finding))
    }

    fn errors(&self, port: PortId, earlier: Option<&Snapshot>) -> Option<Finding> {
        let snapshot = self.snapshot;
        let before = earlier.and_then(|then| same_port(then, &snapshot.node, port));
        let now = &snapshot.node.port(port).details.counters;
        let counts = counted_since(before.map(|port| &port.counters), now);
        let counts: Vec<_> = counts.into_iter().filter(is_worth_saying).collect();
        let is_fault = self.rails.contains(&port) && counts.iter().any(is_too_many);
        let message = format!(
            "{} has counted {}{}",
            snapshot.node.port_name(port),
            count_list(&counts),
            before.map_or("", |_| " since the baseline")
        );
        let mut fix =
            "if they grow, check its cable and switch port; then capture a new baseline".to_owned();
        if snapshot.node.port(port).link == Link::InfiniBand {
            let card = shell_word(&printable(&snapshot.node.cards[port.card].name));
            let number = snapshot.node.port(port).number;
            fix += &format!(", or reset them with `perfquery -R -C {card} -P {number}`");
        }
        (!counts.is_empty()).then(|| finding(is_fault, "counters", message, &fix))
    }

    /// Each board has firmware of its own, so only cards of one product are compared.
    fn mixed_firmware(&self) -> Vec<Finding> {
        let mut products = BTreeMap::<_, BTreeMap<&str, Vec<usize>>>::new();
        for (index, card) in self.snapshot.node.cards.iter().enumerate() {
            let details = &self.snapshot.node.cards[index].details;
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
    let counts = count_list(&many_retransmits(snapshot.node.port(port))?);
    let message = format!(
        "{} often sends packets again: {counts}",
        snapshot.node.port_name(port)
    );
    let fix =
        "if its peers do too, check PFC and ECN on the cards and switches; else check its cable";
    Some(Finding::note("retransmits", message, fix))
}

/// The most data in a RoCE packet on an interface with this MTU: a power of two up to 4,096, after 96 bytes of headers.
/// So 1500 gives 1,024, and 4200 gives as much as 9000.
pub(super) fn roce_mtu(interface_mtu: u32) -> u32 {
    1 << interface_mtu.saturating_sub(96).clamp(1, 4096).ilog2()
}

/// Equal links report speeds that differ in their last digits.
fn is_short_of(own: u32, best: u32) -> bool {
    u64::from(own) * 100 < u64::from(best) * 95
}
