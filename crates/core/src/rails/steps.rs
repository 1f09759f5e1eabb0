//! The steps that narrow a node's ports down to its rails, and their order.
//!
//! [`choose`] applies what the user said and what is certain, then [`GUESSES`] unless `devices`
//! names the cards, and last the state of each link. A guess counts a dead port like a live one, so
//! that losing a rail lets no other port in.

use super::doubts::Guess;
use super::gpus::Gpus;
use super::{Verdict, cards_of, front_end, is_in_devices, names_cards, speed, storage};
use crate::node::products::Role;
use crate::node::{Card, Gid, Link, Node, PciAddress, PortId};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// The steps that a list in `devices` replaces.
const GUESSES: [fn(&mut Choice); 10] = [
    drop_unfit,
    drop_plane_devices,
    drop_nvlink_management,
    drop_virtual_functions,
    storage::keep_data_direct_cards,
    front_end::drop_bluefields,
    front_end::drop_default_route,
    speed::keep_best_fabric,
    speed::drop_slower,
    storage::drop_storage,
];

const BAD_NAME: Verdict = Verdict::Unfit("its name cannot stand in a device list");
const NO_ADDRESS: Verdict =
    Verdict::Unfit("it has no GID (a representor, or not this container's)");
const PLANES: Verdict = Verdict::Unfit("it only manages the planes of another card");
const NVLINK: Verdict = Verdict::Unfit("it only manages the NVLink switches");

/// The ports, as they are narrowed down.
pub(super) struct Choice<'a> {
    pub snapshot: &'a Snapshot,
    pub node: &'a Node,
    pub gpus: Gpus<'a>,
    /// The ports that may still be rails, in order.
    pub left: Vec<PortId>,
    pub verdicts: BTreeMap<PortId, Verdict>,
    pub guesses: Vec<Guess>,
    pub gpus_without_card: BTreeSet<Option<PciAddress>>,
}

pub(super) fn choose<'a>(snapshot: &'a Snapshot, settings: &Settings) -> Choice<'a> {
    let filter = settings.devices.as_ref();
    let node = &snapshot.node;
    let is_admitted = |port| is_in_devices(node, settings, port);
    let narrowed = |filter_first: bool| {
        let mut choice = Choice {
            snapshot,
            node,
            gpus: Gpus::survey(snapshot),
            left: node.port_ids().collect(),
            verdicts: BTreeMap::new(),
            guesses: Vec::new(),
            gpus_without_card: BTreeSet::new(),
        };
        choice.keep(BAD_NAME, |port| node.cards[port.card].has_plain_name());
        choice.keep(Verdict::NotInDevices, |port| {
            !filter_first || is_admitted(port)
        });
        choice.keep(NO_ADDRESS, |port| {
            !snapshot.node.port(port).details.lacks_address
        });
        if let Some(subnet) = settings.subnet {
            choice.keep(Verdict::OtherSubnet, |port| snapshot.is_on(port, subnet));
        }
        if !names_cards(settings) {
            for step in GUESSES {
                step(&mut choice);
            }
        }
        choice.keep(Verdict::NotInDevices, is_admitted);
        choice
    };
    // Leaving a rail out must not let a storage card in, unless no rail is left.
    let mut choice = narrowed(names_cards(settings));
    if choice.left.is_empty() && filter.is_some_and(|filter| filter.excluding) {
        choice = narrowed(true);
    }
    drop_dead(&mut choice);
    drop_without_ipv4(&mut choice);
    let rails = choice.left.iter().map(|&port| (port, Verdict::Rail));
    choice.verdicts.extend(rails);
    choice
}

impl Choice<'_> {
    /// Returns the cards that have a port left.
    pub fn cards(&self) -> Vec<usize> {
        cards_of(&self.left)
    }

    /// Notes that a step kept or dropped `cards` without proof.
    pub fn guess(&mut self, cards: impl IntoIterator<Item = usize>, why: &'static str) {
        self.guesses.push((cards.into_iter().collect(), why));
    }

    /// Drops the ports that `keep` refuses, with the verdict `otherwise`.
    pub fn keep(&mut self, otherwise: Verdict, keep: impl Fn(PortId) -> bool) {
        self.judge(|port| (!keep(port)).then_some(otherwise));
    }

    /// Drops each port for which `against` has a verdict.
    fn judge(&mut self, against: impl Fn(PortId) -> Option<Verdict>) {
        self.left.retain(|&port| match against(port) {
            Some(verdict) => {
                self.verdicts.insert(port, verdict);
                false
            }
            None => true,
        });
    }
}

fn drop_unfit(choice: &mut Choice) {
    let node = choice.node;
    choice.judge(|port| {
        node.cards[port.card]
            .unfit(node.port(port))
            .map(Verdict::Unfit)
    });
}

/// A multi-plane card has a second device on its PCI function, with a port for each plane and no
/// verbs device. An hwloc file shows only that it has more ports than the card.
fn drop_plane_devices(choice: &mut Choice) {
    let (snapshot, node) = (choice.snapshot, choice.node);
    choice.keep(PLANES, |port| {
        let card = &node.cards[port.card];
        let has_planes = card.ports.len() > 1 && node.port(port).link == Link::InfiniBand;
        if !has_planes || card.location.address.is_none() {
            return true;
        }
        let details = &snapshot.node.cards[port.card].details;
        let mut twins =
            (node.cards.iter()).filter(|other| other.location.address == card.location.address);
        let is_second = twins.any(|twin| twin.ports.len() < card.ports.len());
        let is_planes = is_second || (details.lacks_verbs && card.ports.len() > 2);
        !is_planes || details.device_file.is_some()
    });
}

/// One marked function speaks for its whole adapter. So does the shape of a B200's: several
/// InfiniBand functions behind a PCI link that could not feed one of them.
fn drop_nvlink_management(choice: &mut Choice) {
    const TWO_LANES_MBPS: u32 = 32_000;
    let (snapshot, node) = (choice.snapshot, choice.node);
    let adapter = |card: usize| node.cards[card].location.address.map(PciAddress::slot);
    let (mut marked, mut starved) = (HashSet::new(), HashMap::new());
    for (index, card) in node.cards.iter().enumerate() {
        if !card.id.is_some_and(|id| id.may_manage_nvlink()) {
            continue;
        }
        let is_starved = card.pci_mbps.is_some_and(|mbps| mbps <= TWO_LANES_MBPS)
            && card.ports.iter().all(|port| port.link == Link::InfiniBand);
        let functions = starved.entry(adapter(index)).or_insert(0);
        *functions += usize::from(is_starved && !node.gpus.is_empty());
        if *functions > 2 || snapshot.role(index) == Some(Role::NvlinkManagement) {
            marked.extend(adapter(index));
        }
    }
    choice.keep(NVLINK, |port| {
        adapter(port.card).is_none_or(|adapter| !marked.contains(&adapter))
    });
}

/// A virtual function adds no bandwidth to its card. It stands in only where the card itself is
/// withheld, has no GID, or lacks the routable address that the function has.
fn drop_virtual_functions(choice: &mut Choice) {
    let (snapshot, node) = (choice.snapshot, choice.node);
    let is_routable = |card: &Card| card.ports.iter().any(|port| port.is_routable());
    // Without sysfs, a function is known only by sharing its bridges and its make with the card.
    let likeness = |card: &'_ Card| {
        let bridge = card.location.bridges.last().copied();
        bridge.zip(card.id.map(|id| (id.vendor, id.class)))
    };
    let (mut by_address, mut by_likeness) = (HashMap::new(), HashMap::new());
    for card in choice.cards().into_iter().map(|card| &node.cards[card]) {
        if !card.virtual_function && card.openable {
            by_address.insert(card.location.address, card);
            by_likeness.extend(likeness(card).map(|likeness| (likeness, card)));
        }
    }
    choice.keep(Verdict::VirtualFunction, |port| {
        let card = &node.cards[port.card];
        if !card.virtual_function {
            return true;
        }
        let physical = match snapshot.node.cards[port.card].details.physical_function {
            // The card has left the bus, and its functions will follow.
            Some((address, None)) if !by_address.contains_key(&Some(address)) => {
                return by_address.is_empty();
            }
            Some((address, _)) => by_address.get(&Some(address)),
            None => likeness(card).and_then(|likeness| by_likeness.get(&likeness)),
        };
        let is_ethernet = node.port(port).link == Link::Roce;
        physical.is_none_or(|physical| is_ethernet && is_routable(card) && !is_routable(physical))
    });
}

fn drop_dead(choice: &mut Choice) {
    let (snapshot, node) = (choice.snapshot, choice.node);
    choice.judge(|id| match node.port(id) {
        port if port.is_up() => (!node.cards[id.card].openable).then_some(Verdict::Withheld),
        _ if snapshot.node.cards[id.card].details.gone => Some(Verdict::GONE),
        port => Some(Verdict::Down(port.state)),
    });
}

/// Libraries prefer a port's IPv4 GID, and cannot connect it to a port that has none. Where most
/// rails are routed by IPv6 alone, that is the fabric's way and no fault.
fn drop_without_ipv4(choice: &mut Choice) {
    let node = choice.node;
    let ethernet = |port: PortId| Some(node.port(port)).filter(|port| port.link == Link::Roce);
    let ports = choice.left.iter().filter_map(|&port| ethernet(port));
    let routable = ports.filter(|port| port.is_routable());
    let (with, without): (Vec<_>, Vec<_>) =
        routable.partition(|port| port.gids.iter().any(Gid::is_ipv4));
    if with.is_empty() || with.len() < without.len() {
        return;
    }
    choice.keep(Verdict::NO_IPV4, |port| {
        ethernet(port).is_none_or(|port| port.gids.is_empty() || port.gids.iter().any(Gid::is_ipv4))
    });
}
