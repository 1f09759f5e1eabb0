//! Steering UCX among the cards of its list, by the value of `UCX_IB_PCI_BW`.
//!
//! UCX rates a port at the lower of its wire's speed and its card's PCI speed, which this variable
//! replaces. It stripes over the best-rated cards, in proportion to their ratings, and from 1.22 on
//! it sends small messages by the best. A rating above the wire's speed would steer nothing, and
//! one far below it would make UCX change protocols at the wrong sizes. So each card is rated just
//! under UCX's own figure, and a little lower than the card before it.

use crate::node::{Card, Link, Node, PortId};
use std::fmt::Write;

/// UCX takes off 64b/66b coding even at NDR, and the headers of packets of 2 KiB or more.
const INFINIBAND_PAYLOAD: f64 = 0.94;
/// An Ethernet MTU of 1,500 leaves RoCE with packets of 1 KiB.
const ROCE_PAYLOAD: f64 = 0.88;
/// UCX counts 1,024 bytes of payload in every 1,144.
const PCI_PAYLOAD: f64 = 0.89;
/// Far more than UCX takes for a tie, and too little to make the stripes uneven.
const STEP: f64 = 0.995;
/// A lower figure is no measurement, and its steps would be lost in rounding.
const SLOWEST_MBPS: u32 = 1000;
/// UCX's M is 2 to the 20th.
const UCX_MBPS_PER_MBPS: f64 = 1e6 / (1 << 20) as f64;

/// Rates the cards of `best_first`, unless there is only one or a rating could mislead UCX.
pub fn ratings(node: &Node, best_first: &[PortId]) -> Option<String> {
    let mut cards = Vec::with_capacity(best_first.len());
    for port in best_first {
        if !cards.contains(&port.card) {
            cards.push(port.card);
        }
    }
    let (mut ratings, mut scale) = (String::with_capacity(24 * cards.len()), UCX_MBPS_PER_MBPS);
    for card in cards.iter().map(|&card| &node.cards[card]) {
        let mbps = (payload_mbps(card)? * scale) as u32;
        write!(ratings, "{}:{mbps}Mbps,", card.name).ok()?;
        scale *= STEP;
    }
    ratings.pop();
    (cards.len() > 1).then_some(ratings)
}

/// A little less than UCX makes of the card's fastest port.
fn payload_mbps(card: &Card) -> Option<f64> {
    let ports = card.ports.iter().filter(|port| port.is_up());
    let wires = ports.filter_map(|port| match port.link {
        Link::InfiniBand => scaled(port.rate_mbps, INFINIBAND_PAYLOAD),
        _ => scaled(port.rate_mbps, ROCE_PAYLOAD),
    });
    let (wire, pci) = (wires.reduce(f64::max), scaled(card.pci_mbps, PCI_PAYLOAD));
    // UCX would not start if it could not parse the value.
    if !card.has_plain_name() {
        return None;
    }
    // UCX would put both stripes on the best bond's two members, which this slot cannot feed.
    if pci.is_some() && pci < wire && card.all_names().any(|name| name.contains("bond")) {
        return None;
    }
    wire.into_iter().chain(pci).reduce(f64::min)
}

fn scaled(mbps: Option<u32>, payload: f64) -> Option<f64> {
    mbps.filter(|&mbps| mbps >= SLOWEST_MBPS)
        .map(|mbps| f64::from(mbps) * payload)
}
