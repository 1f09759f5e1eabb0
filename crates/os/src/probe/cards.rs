//! Bringing the recorded cards up to date with sysfs.
//!
//! Each recorded card is matched to a device by its name and address, or by its address alone if it
//! was renamed. A match shows that sysfs is about this node. Only then are unmatched cards taken
//! for gone, and unmatched devices for new cards. A card that is gone stays in the snapshot with
//! dead ports, so that no other takes its number or its role.

use super::devices::{self, Device, Parent};
use super::sysfs::{Sysfs, address_in};
use super::{Depth, Hardware, health, ports};
use nearnic_core::node::{
    Card, CpuSet, Link, Location, Node, PciAddress, PciId, PciSpeed, Port, PortState,
};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::printable;
use std::collections::{HashMap, HashSet};
use std::path::Path;

/// One look at the cards.
pub(super) struct Reader<'a> {
    pub sysfs: &'a Sysfs,
    pub settings: &'a Settings,
    pub depth: Depth,
    hardware: &'a Hardware,
    /// Each card's `uverbsN`.
    uverbs: HashMap<String, String>,
}

pub(super) fn refresh(
    snapshot: &mut Snapshot,
    hardware: &Hardware,
    sysfs: &Sysfs,
    settings: &Settings,
    depth: Depth,
) {
    if depth == Depth::Full && (!sysfs.replayed || sysfs.is_chosen()) {
        snapshot.unbound_cards = health::unbound_cards(hardware, sysfs);
    }
    let node = &mut snapshot.node;
    let mut devices: Vec<_> = devices::list(sysfs).into_iter().map(Some).collect();
    let is_emptied = devices.is_empty()
        && !node.cards.is_empty()
        && sysfs.is_chosen()
        && sysfs.exists(&sysfs.path("class/infiniband"));
    let matches = match_devices(node, &mut devices, sysfs);
    let is_confirmed =
        |(card, device): (&Card, &Option<_>)| device.is_some() && card.location.address.is_some();
    let is_this_node = !sysfs.replayed
        || is_emptied
        || node.cards.iter().zip(&matches).any(is_confirmed)
        || has_most_functions(hardware, sysfs);
    let reader = Reader::new(hardware, sysfs, settings, depth);

    for (card, device) in node.cards.iter_mut().zip(matches) {
        match device {
            Some(device) => reader.update(card, &device),
            None => reader.miss(card, is_this_node),
        }
    }
    // hwloc misses cards that came later, soft-RoCE, and PCI domains wider than 16 bits.
    if is_this_node || (node.cards.is_empty() && sysfs.is_chosen()) {
        let devices = devices.iter().flatten();
        let added: Vec<_> = devices.filter_map(|new| reader.add(node, new)).collect();
        // A name is one card's: one that is gone gives way to the card that took it.
        let names: HashSet<_> = added.iter().map(|card| &card.name).collect();
        node.cards.retain(|card| !names.contains(&card.name));
        node.cards.extend(added);
    }
}

/// Tells whether the recorded network functions are really there. It serves where no card can be
/// matched, as on a node that has only soft-RoCE. A few of them are proof enough.
fn has_most_functions(hardware: &Hardware, sysfs: &Sysfs) -> bool {
    let sample = || hardware.functions.iter().take(8);
    let there =
        sample().filter(|&(&address, &(id, _))| sysfs.has_function(Some(address), Some(id)));
    there.count() * 2 > sample().count()
}

/// Takes each recorded card's device out of `devices`.
fn match_devices(
    node: &Node,
    devices: &mut [Option<Device>],
    sysfs: &Sysfs,
) -> Vec<Option<Device>> {
    let names = devices.iter().flatten().map(|device| device.name.clone());
    let by_name: HashMap<_, _> = names.zip(0..).collect();
    let named = node.cards.iter().map(|card| {
        devices[*by_name.get(&card.name)?].take_if(|device| match device.address() {
            None => card.location.address.is_none() || sysfs.is_chosen(),
            address => address == card.location.address,
        })
    });
    let mut matches: Vec<_> = named.collect();

    let mut by_address: HashMap<PciAddress, Vec<usize>> = HashMap::new();
    for (index, device) in devices.iter().enumerate().rev() {
        if let Some(address) = device.as_ref().and_then(Device::address) {
            by_address.entry(address).or_default().push(index);
        }
    }
    for (card, device) in node.cards.iter().zip(&mut matches) {
        let (None, Some(address)) = (&device, card.location.address) else {
            continue;
        };
        let renamed = by_address.get_mut(&address).and_then(Vec::pop);
        if let Some(index) = renamed {
            if sysfs.has_function(Some(address), card.id) {
                *device = devices[index].take();
            }
        }
    }
    matches
}

impl<'a> Reader<'a> {
    fn new(hardware: &'a Hardware, sysfs: &'a Sysfs, settings: &'a Settings, depth: Depth) -> Self {
        let class = sysfs.path("class/infiniband_verbs");
        let names = sysfs.list(&class).into_iter();
        let uverbs = names.filter_map(|name| {
            let card = sysfs.read(&class.join(&name).join("ibdev"))?;
            Some((card, name))
        });
        Self {
            sysfs,
            settings,
            depth,
            hardware,
            uverbs: uverbs.collect(),
        }
    }

    /// Marks a recorded card for which the kernel has no device.
    fn miss(&self, card: &mut Card, is_this_node: bool) {
        let Some(address) = card.location.address else {
            return;
        };
        card.details.gone = is_this_node && self.sysfs.has_lost(address);
        // If the function is there and its device is not, the driver has let go of it.
        let has_verbs = card.ports.iter().all(|port| port.link != Link::Slingshot);
        if card.details.gone || (has_verbs && self.sysfs.has_function(Some(address), card.id)) {
            mark_unreadable(card);
        }
    }

    /// Makes a card of a device that hwloc did not list, if the catalogue takes it for one.
    fn add(&self, node: &Node, device: &Device) -> Option<Card> {
        let mut card = Card::named(device.name.clone());
        if let Some((address, function)) = device.function() {
            card.id = self.sysfs.pci_id(function);
            card.id?.card_kind()?;
            card.location = self.locate(node, address, function);
            let half = |file| Some(self.sysfs.hex(&function.join(file))? as u16);
            card.details.subsystem = half("subsystem_vendor").zip(half("subsystem_device"));
        } else if let Parent::Interface(interface, address) = &device.parent {
            card.aliases.push(interface.clone());
            if let Some(address) = *address {
                card.location = self.locate(node, address, &self.sysfs.pci_function(address));
            }
        }
        self.update(&mut card, device);
        if card.ports.is_empty() && !self.is_wanted(&card) {
            // It is listed, so that a message can name it, with a port that stands for its own.
            let link = card.id.and_then(PciId::usual_link).unwrap_or(Link::Roce);
            card.ports.push(Port::unread(1, link));
        }
        (!card.ports.is_empty()).then_some(card)
    }

    fn locate(&self, node: &Node, address: PciAddress, function: &Path) -> Location {
        let known = |address| Some(self.hardware.functions.get(&address)?.1.clone());
        let by_cpus = || {
            let list = self.sysfs.read(&function.join("local_cpulist"))?;
            let regions = node.regions_around(list.parse::<CpuSet>().ok()?);
            Some(Location {
                regions,
                ..Location::default()
            })
        };
        let beside = known(address)
            .or_else(|| known(self.physical_function(function)??))
            .or_else(by_cpus);
        Location {
            address: Some(address),
            ..beside.unwrap_or_default()
        }
    }

    /// Returns, for a virtual function only, the physical one's address if that can be told.
    fn physical_function(&self, function: &Path) -> Option<Option<PciAddress>> {
        let link = function.join("physfn");
        self.sysfs.checked(&link, link.symlink_metadata())?;
        let target = self.sysfs.checked(&link, link.read_link());
        Some(target.and_then(|target| address_in(&target)))
    }

    /// Returns the id of a function that is still there, or `otherwise` if it cannot be read.
    fn product_at(&self, address: PciAddress, otherwise: Option<PciId>) -> Option<PciId> {
        let function = Some(self.sysfs.pci_function(address));
        let function = function.filter(|function| self.sysfs.exists(function))?;
        let recorded = self.hardware.functions.get(&address).map(|(id, _)| *id);
        recorded
            .or_else(|| self.sysfs.pci_id(&function))
            .or(otherwise)
    }

    fn is_wanted(&self, card: &Card) -> bool {
        is_wanted(card, self.settings, self.depth)
    }

    fn update(&self, card: &mut Card, device: &Device) {
        if card.name != device.name {
            let old = std::mem::replace(&mut card.name, device.name.clone());
            card.aliases.push(old);
        }
        if !self.is_wanted(card) {
            return;
        }
        if let Some((address, function)) = device.function() {
            let physical = match device.parent {
                Parent::SubFunction(..) => Some(Some(address)),
                _ => self.physical_function(function),
            };
            card.virtual_function |= physical.is_some();
            let with_id = |address| (address, self.product_at(address, card.id));
            card.details.physical_function = physical.flatten().map(with_id);
            let trained = || self.sysfs.pci_speed(function, "current");
            card.pci_mbps = card.pci_mbps.or_else(|| trained().map(PciSpeed::mbps));
        }
        let product = card.details.physical_function.map_or(card.id, |(_, id)| id);
        if self.depth == Depth::Full || product.is_some_and(PciId::has_known_boards) {
            let board = self.sysfs.read(&device.folder.join("board_id"));
            card.details.board = board.as_deref().map(printable);
        }
        card.details.device_file = self.device_file(device);
        card.details.lacks_verbs = card.details.device_file.is_none() && !self.uverbs.is_empty();
        ask_access(card, self.sysfs);
        ports::read(self, card, device);
        if self.depth == Depth::Full {
            health::read_card(self.sysfs, card, device);
        }
    }

    fn device_file(&self, device: &Device) -> Option<String> {
        if device.slingshot {
            return Some(device.name.clone());
        }
        let beside = || {
            let folder = device.folder.join("device/infiniband_verbs");
            self.sysfs.list(&folder).into_iter().find(|name| {
                let owner = self.sysfs.read(&folder.join(name).join("ibdev"));
                owner.is_none_or(|owner| owner == device.name)
            })
        };
        let uverbs = self.uverbs.get(&device.name).cloned().or_else(beside)?;
        Some(format!("infiniband/{uverbs}"))
    }
}

/// Tells whether a card is to be read: a launch has no use for one that `devices` leaves out.
pub(super) fn is_wanted(card: &Card, settings: &Settings, depth: Depth) -> bool {
    let filter = settings.devices.as_ref();
    depth == Depth::Full || filter.is_none_or(|filter| filter.may_admit(card))
}

/// Notes whether this process may open the card.
pub(super) fn ask_access(card: &mut Card, sysfs: &Sysfs) {
    let file = card.details.device_file.as_deref();
    card.openable = file.and_then(|file| sysfs.can_open(file)) != Some(false);
}

pub(super) fn mark_unreadable(card: &mut Card) {
    for port in &mut card.ports {
        port.state = PortState::Unreadable;
    }
}
