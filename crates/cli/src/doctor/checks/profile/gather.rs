//! Making a profile from a snapshot, or from the little that an inventory records.

use super::{Class, Fact, Part, Profile, Value};
use crate::doctor::checks::counters::{counted_since, is_too_many, many_retransmits};
use crate::doctor::checks::is_representor;
use crate::doctor::checks::links::roce_mtu;
use crate::doctor::checks::peer_to_peer::Route;
use crate::finding::gigabits;
use nearnic_core::inventory::{CardRecord, Record};
use nearnic_core::node::{Link, PciAddress, PciFunction, Port, PortId, PortState, Subnet};
use nearnic_core::rails::{Rails, Verdict};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::joined;
use std::collections::BTreeSet;

impl Part {
    fn new(class: Class, name: impl Into<String>, address: Option<PciAddress>) -> Self {
        let (model, name, facts) = (None, name.into(), Vec::new());
        Self {
            class,
            model,
            name,
            address,
            facts,
            rail_ports: Vec::new(),
        }
    }

    fn add_role(&mut self, port: u32, is_rail: bool) {
        self.add(
            Some(port),
            Fact::Role,
            plain(if is_rail { "rail" } else { "other" }),
        );
        if is_rail {
            self.rail_ports.push(port);
        }
    }

    fn add(&mut self, port: Option<u32>, fact: Fact, value: impl Into<Option<Value>>) {
        self.facts
            .extend(value.into().map(|value| ((port, fact), value)));
    }
}

fn plain(value: impl ToString) -> Value {
    Value {
        merit: None,
        text: value.to_string(),
    }
}

fn ranked(merit: impl TryInto<u64>, value: impl ToString) -> Value {
    Value {
        merit: merit.try_into().ok(),
        text: value.to_string(),
    }
}

fn either(is_good: bool, good: &str, bad: &str) -> Value {
    ranked(u64::from(is_good), if is_good { good } else { bad })
}

fn state(state: String) -> Option<Value> {
    let is_active = state == PortState::Active.to_string();
    (state != PortState::Unrecorded.to_string()).then(|| ranked(u64::from(is_active), state))
}

impl Profile {
    /// Takes the profile of a snapshot, whose verdicts `rails` are.
    pub fn new(snapshot: &Snapshot, rails: &Rails) -> Self {
        let node = &snapshot.node;
        let mut parts = vec![whole_node(snapshot)];
        // Virtual functions come and go with the pods that use them.
        let counts = |&card: &usize| {
            let is_spare = |port| rails.verdicts[&port] == Verdict::VirtualFunction;
            !snapshot.node.cards[card].details.gone && !node.ports_of(card).all(is_spare)
        };
        let cards = (0..node.cards.len()).filter(counts);
        parts.extend(cards.map(|index| card(snapshot, rails, index)));
        let mut addresses = BTreeSet::new();
        for (index, number) in gpu_numbers(node).into_iter().enumerate() {
            let address = node.gpus[index].location.address;
            if addresses.insert(address.ok_or(number)) {
                parts.push(gpu(snapshot, index));
            }
        }
        let cores = Some(node.cores.len());
        Self { cores, parts }
    }

    /// Adds whether each port and PCI path has counted too many errors. Between nodes that is a difference, while
    /// `doctor` judges the counters by themselves.
    pub fn with_errors(mut self, snapshot: &Snapshot) -> Self {
        let node = &snapshot.node;
        if !snapshot.full_depth {
            return self;
        }
        for part in &mut self.parts {
            if part.class == Class::Gpu {
                let mut gpus = node.gpus.iter();
                let gpu = gpus.find(|gpu| gpu.location.address == part.address);
                add_pci_errors(part, gpu.map_or(&[], |gpu| &gpu.details.pci_path));
            } else if let Some(card) = node.cards.iter().find(|card| card.name == part.name) {
                add_pci_errors(part, &card.details.pci_path);
                for port in card
                    .ports
                    .iter()
                    .filter(|port| port.known_details().is_some())
                {
                    add_port_errors(part, port);
                }
            }
        }
        self
    }

    /// Takes the profile of a node in an inventory file.
    pub fn from_record(record: &Record) -> Self {
        let gpus = record.cards.iter().flat_map(|card| &card.nearest_gpus);
        let gpus: BTreeSet<_> = gpus.filter_map(|gpu| PciAddress::parse(gpu)).collect();
        let mut parts = vec![Part::new(Class::Node, NODE, None)];
        parts.extend(record.cards.iter().map(recorded_card));
        parts.extend(gpus.into_iter().map(|address| gpu_at(Some(address))));
        Self { cores: None, parts }
    }
}

const NODE: &str = "the node";

fn whole_node(snapshot: &Snapshot) -> Part {
    let (node, mut part) = (&snapshot.node, Part::new(Class::Node, NODE, None));
    let cpus = node.cpus.iter().count();
    part.add(None, Fact::CpuCount, plain(cpus));
    part.add(None, Fact::NumaNodeCount, plain(node.numa_nodes.len()));
    let empty = snapshot.empty_numa_nodes();
    part.add(
        None,
        Fact::EmptyNumaNodes,
        ranked(usize::MAX - empty, empty),
    );
    let gibibytes = snapshot.memory_bytes.map(|bytes| bytes >> 30);
    part.add(
        None,
        Fact::Memory,
        gibibytes.map(|size| ranked(size, format!("{size} GiB"))),
    );
    if snapshot.full_depth && !node.gpus.is_empty() {
        let module = either(snapshot.peer_memory.is_some(), "loaded", "absent");
        part.add(None, Fact::PeerMemory, module);
    }
    part
}

fn card(snapshot: &Snapshot, rails: &Rails, index: usize) -> Part {
    let card = &snapshot.node.cards[index];
    let details = &card.details;
    let class = Class::Card(card.ports.first().map(|port| port.link));
    let mut part = Part::new(class, &card.name, card.location.address);
    part.model = card.id.map(|id| (id.vendor, id.device));
    add_model_and_place(&mut part, snapshot.node.numa_node_of(&card.location));
    part.add(None, Fact::Board, details.board.as_ref().map(plain));
    part.add(None, Fact::Firmware, details.firmware.as_ref().map(plain));
    match details.pci_link.map(|link| link.current) {
        Some(link) => part.add(None, Fact::PciLink, ranked(link.mbps(), link)),
        None => {
            // hwloc's last digits differ between its releases.
            let rate = |mbps: u32| ranked(mbps / 1000, format!("{} Gb/s", mbps / 1000));
            part.add(None, Fact::PciRate, card.pci_mbps.map(rate));
        }
    }
    part.add(None, Fact::PathWidths, path_widths(&details.pci_path));
    if let Some(route) = Route::find(snapshot, index) {
        // A card with ATS passes the IOMMU, and only root can read that, as with ACS.
        let is_known = !route.is_translated || route.redirecting.is_some();
        let iommu = either(!route.is_translated, "out of the way", "translating");
        let acs = route
            .redirecting
            .map(|ports| either(ports.is_empty(), "direct", "redirecting"));
        part.add(None, Fact::Acs, acs);
        part.add(None, Fact::Iommu, is_known.then_some(iommu));
    }
    for port in snapshot.node.ports_of(index) {
        add_port(&mut part, snapshot, rails, port);
    }
    part
}

/// From the processor down, as in `x16,x8`.
fn path_widths(path: &[PciFunction]) -> Option<Value> {
    let lanes = path
        .iter()
        .filter_map(|bridge| Some(bridge.link?.current.lanes));
    let text = joined(lanes.clone().map(|lanes| format!("x{lanes}")), ",");
    (!text.is_empty()).then(|| ranked(lanes.map(u64::from).sum::<u64>(), text))
}

fn add_pci_errors(part: &mut Part, path: &[PciFunction]) {
    let mut errors = path.iter().flat_map(|function| &function.errors);
    let is_low = !errors.any(|(name, &count)| is_too_many(&(name, count)));
    let value = (!path.is_empty()).then(|| either(is_low, "low", "high"));
    part.add(None, Fact::PcieErrors, value);
}

fn add_port_errors(part: &mut Part, port: &Port) {
    let is_low = !counted_since(None, &port.details.counters)
        .iter()
        .any(is_too_many);
    part.add(
        Some(port.number),
        Fact::LinkErrors,
        either(is_low, "low", "high"),
    );
    if port.link == Link::Roce {
        let is_low = many_retransmits(port).is_none();
        part.add(
            Some(port.number),
            Fact::Retransmits,
            either(is_low, "low", "high"),
        );
    }
}

fn add_model_and_place(part: &mut Part, numa_node: Option<usize>) {
    let model = |(vendor, device)| plain(format!("{vendor:04x}:{device:04x}"));
    part.add(None, Fact::Model, part.model.map(model));
    part.add(None, Fact::NumaNode, numa_node.map(plain));
}

fn add_port(part: &mut Part, snapshot: &Snapshot, rails: &Rails, id: PortId) {
    let (port, verdict) = (snapshot.node.port(id), rails.verdicts[&id]);
    if is_representor(snapshot, id) {
        return;
    }
    let number = Some(port.number);
    part.add(number, Fact::State, state(port.state.to_string()));
    part.add(number, Fact::LinkLayer, plain(port.link));
    // A port that is down reports a token rate and the default prefix.
    if !port.is_up() {
        return;
    }
    let rate = port.rate_mbps.map(|mbps| ranked(mbps, gigabits(mbps)));
    part.add(number, Fact::Rate, rate);
    part.add(
        number,
        Fact::Mtu,
        snapshot
            .node
            .port(id)
            .details
            .mtu
            .map(|mtu| ranked(roce_mtu(mtu), mtu)),
    );
    part.add(number, Fact::Subnet, shared_subnet(snapshot, id).map(plain));
    // Whether it may be opened depends on who looks.
    let is_rail = matches!(verdict, Verdict::Rail | Verdict::Withheld);
    part.add_role(port.number, is_rail);
    if port.link == Link::Roce {
        let has_address = port.subnet().is_some_and(|own| own != Subnet::LINK_LOCAL);
        part.add(number, Fact::Address, either(has_address, "set", "missing"));
    }
}

/// The subnet that the port's peers must be on too. Behind a router each rack, or each port, has one of its own.
fn shared_subnet(snapshot: &Snapshot, port: PortId) -> Option<Subnet> {
    if snapshot.node.port(port).link != Link::Roce {
        return snapshot.subnet(port);
    }
    let (interface, network) = snapshot.ip_network(port)?;
    let mut routes = snapshot.routes.iter();
    let is_routed = routes.any(|route| {
        route.interface == interface.name
            && route.destination.address.is_ipv4()
            && !network.includes(route.destination)
    });
    let has_neighbours = network.address.is_ipv4() && network.prefix < 30;
    if is_routed || !has_neighbours {
        return None;
    }
    snapshot.subnet(port)
}

/// A GPU's number shifts when another is lost, so it goes by its address.
fn gpu_at(address: Option<PciAddress>) -> Part {
    let name = address.map_or("GPU".into(), |address| format!("GPU {address}"));
    Part::new(Class::Gpu, name, address)
}

fn gpu(snapshot: &Snapshot, index: usize) -> Part {
    let (node, gpu) = (&snapshot.node, &snapshot.node.gpus[index]);
    let mut part = gpu_at(gpu.location.address);
    part.model = Some((gpu.id.vendor, gpu.id.device));
    add_model_and_place(&mut part, node.numa_node_of(&gpu.location));
    let partitions = node
        .gpus
        .iter()
        .filter(|other| other.location == gpu.location);
    part.add(None, Fact::PartitionCount, plain(partitions.count()));
    let details = &snapshot.node.gpus[index].details;
    // A container hides the device file of a GPU that has its driver.
    if details.lacks_driver || details.device_file.is_some() {
        part.add(
            None,
            Fact::Driver,
            either(!details.lacks_driver, "loaded", "missing"),
        );
    }
    if !details.is_saving_lanes {
        let lanes = details.pci_link.map(|link| link.current.lanes);
        let width = lanes.map(|lanes| ranked(lanes, format!("x{lanes}")));
        part.add(None, Fact::PciWidth, width);
        part.add(None, Fact::PathWidths, path_widths(&details.pci_path));
    }
    part
}

fn recorded_card(card: &CardRecord) -> Part {
    let class = Class::Card(card.ports.first().map(|port| port.link_layer));
    let address = card.pci.as_deref().and_then(PciAddress::parse);
    let mut part = Part::new(class, &card.name, address);
    for port in &card.ports {
        let number = Some(port.number);
        part.add(number, Fact::State, state(port.state.clone()));
        part.add(number, Fact::LinkLayer, plain(port.link_layer));
        if port.state == PortState::Active.to_string() {
            if port.link_layer != Link::Roce {
                part.add(number, Fact::Subnet, port.subnet_prefix.as_ref().map(plain));
            }
            part.add_role(port.number, port.rail);
        }
    }
    part
}
