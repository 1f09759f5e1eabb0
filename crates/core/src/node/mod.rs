//! One machine: its cards, GPUs and cores, and where they sit.
//!
//! These are plain values that know nothing of settings or jobs. A [`Location`] is a device's place,
//! and [`catalog`] says what a PCI id is.

mod address;
pub mod catalog;
mod cpuset;
mod details;
mod distance;
mod interface;
pub mod nccl_layout;
pub mod products;
mod stored;

pub use address::{Gid, IpNetwork, PciAddress, RoceVersion, Subnet};
pub use catalog::{GpuVendor, Link, PciId};
pub use cpuset::{CpuListError, CpuSet, MAX_CPUS};
pub(crate) use details::is_default;
pub use details::{
    Acs, CardDetails, Counters, GpuDetails, PciFunction, PciLink, PciSpeed, PortDetails,
};
pub use distance::{Location, Nearness, nearest};
pub use interface::{Device, Interface, Routes};

use crate::text::{is_plain_name, joined, printable};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// The devices and CPUs of one machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// The RDMA devices, in PCI address order.
    pub cards: Vec<Card>,
    /// The GPUs, in PCI address order.
    pub gpus: Vec<Gpu>,
    pub cpus: CpuSet,
    /// The CPUs that are online and not reserved for the system.
    pub allowed_cpus: CpuSet,
    /// Each core's CPUs, in hwloc's order, which keeps neighbours together. They are shared, since
    /// each job copies the node.
    pub cores: Arc<Vec<CpuSet>>,
    pub packages: Vec<Region>,
    /// The NUMA nodes, including those of HBM and of GPUs.
    pub numa_nodes: Vec<Region>,
}

/// A socket or a NUMA node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    /// The operating system's number for it.
    pub number: usize,
    /// The CPUs that are local to it.
    pub cpus: CpuSet,
}

/// One RDMA device, which is what libraries call a card: a two-function adapter is two, a bond is one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// The kernel's name, such as `mlx5_0`.
    pub name: String,
    /// What else a launcher may call it: its network interfaces and its GUID.
    pub aliases: Vec<String>,
    /// The id of its PCI function, which soft-RoCE lacks.
    pub id: Option<PciId>,
    pub location: Location,
    /// What its PCI link can carry, in Mb/s.
    pub pci_mbps: Option<u32>,
    /// In order of their numbers.
    pub ports: Vec<Port>,
    /// Whether it shares the link of a physical function.
    pub virtual_function: bool,
    /// False only if this process is known to be unable to open the card.
    pub openable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub details: CardDetails,
}

/// One link of a card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// From 1.
    pub number: u32,
    pub state: PortState,
    pub link: Link,
    /// Means nothing while the port is down.
    pub rate_mbps: Option<u32>,
    pub gids: Vec<Gid>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub details: PortDetails,
}

/// The state of a port, as verbs names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PortState {
    /// Nothing recorded a state, so it counts as active.
    Unrecorded,
    Active,
    Down,
    /// Has a link, and waits for a subnet manager.
    Init,
    /// A subnet manager has set it up, but not yet activated it.
    Armed,
    /// sysfs has the card but gives no sensible state, or the card has left its PCI function.
    Unreadable,
}

/// One device as its runtime counts them: a partitioned GPU is several at one address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// Whose runtime drives it.
    pub vendor: GpuVendor,
    pub id: PciId,
    pub location: Location,
    /// hwloc's names for it, such as `cuda0`, `rsmi2` or `renderD128`.
    pub names: Vec<String>,
    /// The UUID by which a list of GPUs can name it.
    pub uuid: Option<String>,
    /// Its place in the runtime's own order, where that is recorded.
    pub runtime_index: Option<u32>,
    /// Whether this process can open it, where that can be known.
    pub openable: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub details: GpuDetails,
}

/// The indices of one port. They sort by PCI address, then by port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId {
    /// The index into [`Node::cards`].
    pub card: usize,
    /// The index into [`Card::ports`].
    pub port: usize,
}

impl Node {
    /// Puts devices in PCI address order, so that no answer depends on the order in which they were found.
    pub fn sort(&mut self) {
        let order = |card: &Card| (card.location.address.is_none(), card.location.address);
        self.cards
            .sort_by(|a, b| order(a).cmp(&order(b)).then_with(|| a.name.cmp(&b.name)));
        for card in &mut self.cards {
            card.ports.sort_by_key(|port| port.number);
        }
        self.gpus.sort_by_key(Gpu::order);
    }

    /// Returns the places of the cards and then the GPUs.
    pub fn locations(&mut self) -> impl Iterator<Item = &mut Location> {
        let cards = self.cards.iter_mut().map(|card| &mut card.location);
        cards.chain(self.gpus.iter_mut().map(|gpu| &mut gpu.location))
    }

    pub fn ports_of(&self, card: usize) -> impl Iterator<Item = PortId> + use<> {
        (0..self.cards[card].ports.len()).map(move |port| PortId { card, port })
    }

    pub fn port_id(&self, card: usize, number: u32) -> Option<PortId> {
        self.ports_of(card)
            .find(|&port| self.port(port).number == number)
    }

    /// Returns every port, in order.
    pub fn port_ids(&self) -> impl Iterator<Item = PortId> + '_ {
        (0..self.cards.len()).flat_map(|card| self.ports_of(card))
    }

    pub fn port(&self, id: PortId) -> &Port {
        &self.cards[id.card].ports[id.port]
    }

    /// Returns a name such as `mlx5_0:1`.
    pub fn port_name(&self, id: PortId) -> String {
        self.port_list(&[id])
    }

    /// Returns a list such as `mlx5_0:1,mlx5_1:1`. Every fork makes some of these, so the common case
    /// avoids the formatter.
    pub fn port_list(&self, ports: &[PortId]) -> String {
        let mut list = String::with_capacity(12 * ports.len() + 8);
        for &id in ports {
            let (card, number) = (&self.cards[id.card], self.port(id).number);
            match char::from_digit(number, 10) {
                Some(digit) if card.has_plain_name() => {
                    list.push_str(&card.name);
                    list.push(':');
                    list.push(digit);
                    list.push(',');
                }
                _ => list += &format!("{}:{number},", printable(&card.name)),
            }
        }
        list.pop();
        list
    }

    /// Lists the cards for a message.
    pub fn card_list(&self) -> String {
        match self.cards.as_slice() {
            [] => "none".into(),
            cards => joined(cards.iter().map(|card| printable(&card.name)), ", "),
        }
    }

    /// Finds a card by its name, an alias or its PCI address.
    pub fn card_named(&self, name: &str) -> Option<usize> {
        // A card's own name beats another card's alias.
        if let Some(index) = self.cards.iter().position(|card| card.name == name) {
            return Some(index);
        }
        let address = PciAddress::parse(name);
        self.cards.iter().position(|card| {
            let has_name = card
                .all_names()
                .any(|known| known.eq_ignore_ascii_case(name));
            has_name || (address.is_some() && card.location.address == address)
        })
    }

    /// Tells whether a rank can use the port now.
    pub fn is_live(&self, id: PortId) -> bool {
        self.port(id).is_up() && self.cards[id.card].openable
    }

    /// Returns the NUMA node of a place, if it has only one.
    pub fn numa_node_of(&self, location: &Location) -> Option<usize> {
        region_of(&self.numa_nodes, location.cpus().unwrap_or(&self.cpus))
    }

    /// Returns the socket of a place, if it has only one.
    pub fn package_of(&self, location: &Location) -> Option<usize> {
        region_of(&self.packages, location.cpus().unwrap_or(&self.cpus))
    }

    /// Returns the [`Location::regions`] of a device that is local to `cpus`.
    pub fn regions_around(&self, cpus: CpuSet) -> Vec<CpuSet> {
        let enclosing = self
            .packages
            .iter()
            .chain(&self.numa_nodes)
            .filter(|region| region.cpus.includes(&cpus));
        let mut regions: Vec<_> = enclosing.map(|region| region.cpus.clone()).collect();
        regions.push(cpus);
        regions.dedup();
        regions.retain(|region| *region != self.cpus);
        regions
    }

    /// Returns a rank's CPUs, or without those the allowed ones, if they are only a part of this machine.
    pub fn binding<'a>(&'a self, cpus: Option<&'a CpuSet>) -> Option<&'a CpuSet> {
        let cpus = cpus.unwrap_or(&self.allowed_cpus);
        let is_part = cpus.intersects(&self.cpus) && !cpus.includes(&self.cpus);
        is_part.then_some(cpus)
    }

    /// Tells whether any port here could be a rail.
    pub fn has_fabric(&self) -> bool {
        self.port_ids()
            .any(|id| self.cards[id.card].unfit(self.port(id)).is_none())
    }
}

fn region_of(regions: &[Region], cpus: &CpuSet) -> Option<usize> {
    regions
        .iter()
        .find(|region| region.cpus.includes(cpus))
        .map(|region| region.number)
}

impl Card {
    /// Returns a card of which only the name is known yet.
    pub fn named(name: String) -> Self {
        Self {
            name,
            aliases: Vec::new(),
            id: None,
            location: Location::default(),
            pci_mbps: None,
            ports: Vec::new(),
            virtual_function: false,
            openable: true,
            details: CardDetails::default(),
        }
    }

    pub fn all_names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.name)
            .chain(&self.aliases)
            .map(String::as_str)
    }

    pub fn port_numbered(&self, number: u32) -> Option<&Port> {
        self.ports.iter().find(|port| port.number == number)
    }

    /// Tells whether its name can stand in a library's list.
    pub fn has_plain_name(&self) -> bool {
        is_plain_name(&self.name)
    }

    /// Says why `port` is no fabric port, if it is none.
    pub fn unfit(&self, port: &Port) -> Option<&'static str> {
        match port.link {
            Link::Iwarp => Some("iWARP is no candidate"),
            Link::Usnic => Some("usNIC is no candidate"),
            Link::Roce if self.location.address.is_none() => {
                Some("Ethernet with no PCI device behind it")
            }
            Link::Roce if self.id.is_none() => Some("soft-RoCE serves only if devices names it"),
            _ => None,
        }
    }
}

impl Gpu {
    /// Returns the key by which a node's GPUs are sorted.
    pub fn order(&self) -> (Option<PciAddress>, Option<u32>) {
        (self.location.address, self.runtime_index)
    }

    /// Returns a GPU that is known by PCI alone.
    pub fn new(vendor: GpuVendor, id: PciId, location: Location) -> Self {
        Self {
            vendor,
            id,
            location,
            names: Vec::new(),
            uuid: None,
            runtime_index: None,
            openable: None,
            details: GpuDetails::default(),
        }
    }
}

impl Port {
    /// Returns a port whose state, rate and addresses are not known yet.
    pub fn unread(number: u32, link: Link) -> Self {
        Self {
            number,
            state: PortState::Unrecorded,
            link,
            rate_mbps: None,
            gids: Vec::new(),
            details: PortDetails::default(),
        }
    }

    /// Returns its details, unless the port was not read.
    pub fn known_details(&self) -> Option<&PortDetails> {
        if is_default(&self.details) {
            None
        } else {
            Some(&self.details)
        }
    }

    /// Tells whether the link is active, as far as is known.
    pub fn is_up(&self) -> bool {
        matches!(self.state, PortState::Active | PortState::Unrecorded)
    }

    /// Returns the GID that RoCE traffic should use: version 2 before 1, then IPv4, then any routable
    /// one.
    pub fn best_gid(&self) -> Option<&Gid> {
        self.gids.iter().min_by_key(|gid| {
            let link_local = gid.subnet() == Subnet::LINK_LOCAL;
            (
                gid.version == Some(RoceVersion::V1),
                !gid.is_ipv4(),
                link_local,
                gid.index,
            )
        })
    }

    /// Tells whether an Ethernet port has an address that is more than link-local.
    pub fn is_routable(&self) -> bool {
        self.gids
            .iter()
            .any(|gid| gid.subnet() != Subnet::LINK_LOCAL)
    }

    /// Returns the prefix of its GID. That is zero for IPv4, whose subnet only a snapshot knows.
    pub fn subnet(&self) -> Option<Subnet> {
        let gid = if self.link == Link::Roce {
            self.best_gid()
        } else {
            self.gids.first()
        };
        gid.map(Gid::subnet)
    }
}

impl PortState {
    /// Reads the number that verbs gives a state, as in sysfs's `4: ACTIVE`.
    pub fn parse(text: &str) -> Self {
        match text.split(':').next().map(str::trim) {
            Some("0" | "1") => Self::Down,
            Some("2") => Self::Init,
            Some("3") => Self::Armed,
            Some("4" | "5") => Self::Active,
            _ => Self::Unreadable,
        }
    }
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Unrecorded => "unknown",
            Self::Active => "active",
            Self::Down => "down",
            Self::Init => "init",
            Self::Armed => "armed",
            Self::Unreadable => "unreadable",
        })
    }
}
