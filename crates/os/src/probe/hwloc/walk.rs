//! From an hwloc topology, the host's or our own, to [`Hardware`].
//!
//! The walk goes down the CPU side of the tree, and from each object there down its PCI bridges. A
//! device's place is the CPU sets and the bridges that the walk passed on the way to it.

use crate::probe::Hardware;
use hwlocality::cpu::cpuset::CpuSet as HwlocCpuSet;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::{ObjectAttributes, PCIDeviceAttributes};
use hwlocality::object::types::{OSDeviceType, ObjectType};
use nearnic_core::node::catalog::{ETHERNET, INFINIBAND, VGA};
use nearnic_core::node::*;
use nearnic_core::snapshot::NO_MEMORY;
use nearnic_core::text::{number_after, printable};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Reads the tree under `root`, and keeps no reference to it. If the tree may have come from a
/// file, say so with [`Hardware::replayed`].
pub fn hardware(root: &TopologyObject) -> Hardware {
    let allowed_cpus = root.cpuset().map(|set| copy_of(&set));
    let mut hardware = Hardware::from(Node {
        cpus: cpus_of(root),
        allowed_cpus: allowed_cpus.unwrap_or_default(),
        ..Node::default()
    });
    visit_cpu_side(root, &mut hardware);
    let node = &mut hardware.recorded.node;
    if node.cores.is_empty() {
        let alone = |cpu| CpuSet::from_iter([cpu]);
        node.cores = Arc::new(node.cpus.iter().map(alone).collect());
    }
    drop_display_adapters(&mut node.gpus);
    node.sort();
    hardware
}

fn cpus_of(object: &TopologyObject) -> CpuSet {
    let cpus = object.complete_cpuset();
    cpus.map(|set| copy_of(&set)).unwrap_or_default()
}

/// Each CPU costs a call into hwloc, so a set without gaps is copied by its ends. An hwloc set can be infinite.
pub(super) fn copy_of(set: &HwlocCpuSet) -> CpuSet {
    let [first, last] = [set.first_set(), set.last_set()].map(|end| end.map(usize::from));
    match first.zip(last) {
        Some((first, last)) if set.weight() == Some(last - first + 1) => CpuSet::range(first, last),
        _ => set.iter_set().map(usize::from).take(MAX_CPUS).collect(),
    }
}

fn visit_cpu_side(object: &TopologyObject, hardware: &mut Hardware) {
    let node = &mut hardware.recorded.node;
    let region = || Region {
        number: object.os_index().unwrap_or(object.logical_index()),
        cpus: cpus_of(object),
    };
    match object.object_type() {
        ObjectType::Package => node.packages.push(region()),
        ObjectType::NUMANode => {
            let (region, kinds) = (region(), &mut hardware.recorded.memory_kinds);
            kinds.extend(memory_kind(object).map(|kind| (region.number, kind)));
            node.numa_nodes.push(region);
        }
        ObjectType::Core => Arc::make_mut(&mut node.cores).push(cpus_of(object)),
        _ => {}
    }
    if object.io_arity() > 0 {
        let below_root = std::iter::once(object)
            .chain(object.ancestors())
            .filter(|object| object.parent().is_some());
        let mut regions: Vec<_> = below_root.map(cpus_of).collect();
        regions.retain(|cpus| !cpus.is_empty() && *cpus != node.cpus);
        regions.dedup();
        regions.reverse();
        visit_io(
            object,
            &Location {
                regions,
                ..Location::default()
            },
            hardware,
        );
    }
    for child in object.memory_children().chain(object.normal_children()) {
        visit_cpu_side(child, hardware);
    }
}

fn memory_kind(numa_node: &TopologyObject) -> Option<String> {
    // Some files give no node a size.
    let has_sizes = || numa_node.ancestors().any(|above| above.total_memory() > 0);
    if numa_node.total_memory() == 0 && has_sizes() {
        return Some(NO_MEMORY.into());
    }
    Some(printable(&numa_node.subtype()?.to_string_lossy()))
}

fn has_unknown_accelerator(object: &TopologyObject) -> bool {
    match object.attributes() {
        Some(ObjectAttributes::PCIDevice(pci)) => id_of(pci).is_unknown_accelerator(),
        _ => object.io_children().any(has_unknown_accelerator),
    }
}

fn id_of(pci: &PCIDeviceAttributes) -> PciId {
    PciId {
        vendor: pci.vendor_id(),
        device: pci.device_id(),
        class: pci.class_id(),
    }
}

fn visit_io(parent: &TopologyObject, above: &Location, hardware: &mut Hardware) {
    for object in parent.io_children() {
        match object.attributes() {
            Some(ObjectAttributes::PCIDevice(pci)) => read_function(object, pci, above, hardware),
            Some(ObjectAttributes::Bridge(_)) => {
                let mut below = above.clone();
                below.bridges.push(object.global_persistent_index());
                let earlier = hardware.recorded.node.cards.len();
                visit_io(object, &below, hardware);
                let own = &mut hardware.recorded.node.cards[earlier..];
                if above.bridges.is_empty() && !own.is_empty() && has_unknown_accelerator(object) {
                    for card in own {
                        card.details.beside_accelerator = true;
                    }
                }
            }
            _ if is_a(object, OSDeviceType::OpenFabrics) => {
                let card = card(object, None, Location::default());
                hardware.recorded.node.cards.push(card);
            }
            _ => {}
        }
    }
}

fn read_function(
    function: &TopologyObject,
    pci: &PCIDeviceAttributes,
    above: &Location,
    hardware: &mut Hardware,
) {
    let node = &mut hardware.recorded.node;
    let id = id_of(pci);
    let (bus, device) = (pci.bus_id(), pci.bus_device());
    let address = PciAddress {
        domain: pci.domain().into(),
        bus,
        device,
        function: pci.function(),
    };
    let location = || Location {
        address: Some(address),
        ..above.clone()
    };
    if let Some(vendor) = id.gpu_vendor() {
        node.gpus
            .extend(gpus(function, Gpu::new(vendor, id, location())));
    } else if let Some(kind) = id.card_kind() {
        hardware.functions.insert(address, (id, location()));
        let interfaces = || {
            function
                .io_children()
                .filter(|child| is_a(child, OSDeviceType::Network))
        };
        // Slingshot has no verbs device.
        let devices: Vec<_> = match kind.link {
            Some(Link::Slingshot) => interfaces().take(1).collect(),
            _ => function
                .io_children()
                .filter(|child| is_a(child, OSDeviceType::OpenFabrics))
                .collect(),
        };
        for device in devices {
            let mut card = card(device, Some(id), location());
            card.aliases.extend(interfaces().map(name_of));
            card.pci_mbps = Some((pci.link_speed() * 8000.0) as u32).filter(|&speed| speed > 0);
            card.details.subsystem = Some((pci.subvendor_id(), pci.subdevice_id()));
            for port in &mut card.ports {
                port.details.lacks_address = lacks_address(port);
            }
            node.cards.push(card);
        }
    }
}

/// hwloc records a port's GIDs together with its state, and leaves out the empty entries.
fn lacks_address(port: &Port) -> bool {
    port.link == Link::Roce && port.state != PortState::Unrecorded && port.gids.is_empty()
}

fn card(device: &TopologyObject, id: Option<PciId>, location: Location) -> Card {
    let mut facts: BTreeMap<u32, PortFacts> = BTreeMap::new();
    for info in device.infos() {
        let (key, value) = (
            info.name().to_string_lossy(),
            info.value().to_string_lossy(),
        );
        let Some(key) = key.strip_prefix("Port") else {
            continue;
        };
        let (number, fact) = key.split_at(key.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
        let Ok(number) = number.parse() else { continue };
        let port = facts.entry(number).or_default();
        match fact {
            "State" => port.state = Some(PortState::parse(&value)),
            "LID" => port.has_lid = Some(!matches!(value.trim(), "0x0" | "0")),
            _ => port
                .gids
                .extend(number_after("GID", fact).and_then(|index| Gid::parse(index, &value))),
        }
    }
    if facts.is_empty() {
        facts.insert(1, PortFacts::default());
    }
    let ports = facts.into_iter().map(|(number, facts)| Port {
        number,
        state: facts.state.unwrap_or(PortState::Unrecorded),
        link: id
            .and_then(PciId::fixed_link)
            .unwrap_or_else(|| facts.link(id)),
        rate_mbps: None,
        gids: facts.gids,
        details: PortDetails::default(),
    });
    Card {
        aliases: info(device, "NodeGUID").into_iter().collect(),
        id,
        location,
        ports: ports.collect(),
        virtual_function: id.is_some_and(PciId::is_virtual_function),
        ..Card::named(name_of(device))
    }
}

#[derive(Default)]
struct PortFacts {
    state: Option<PortState>,
    has_lid: Option<bool>,
    gids: Vec<Gid>,
}

impl PortFacts {
    /// hwloc records no link layer. An active InfiniBand port always has a LID and a RoCE port has none;
    /// iWARP drivers invent one, but have no proper GID.
    fn link(&self, id: Option<PciId>) -> Link {
        let from_mac = self.gids.first().is_some_and(Gid::is_from_mac);
        let up_without_lid = self.state == Some(PortState::Active) && self.has_lid == Some(false);
        match id.map(|id| id.class) {
            Some(ETHERNET) | None if self.has_lid == Some(true) && self.gids.is_empty() => {
                Link::Iwarp
            }
            Some(ETHERNET) => Link::Roce,
            Some(INFINIBAND) if up_without_lid && from_mac => Link::Roce,
            Some(INFINIBAND) => Link::InfiniBand,
            _ if up_without_lid || (from_mac && self.has_lid != Some(true)) => Link::Roce,
            _ => Link::InfiniBand,
        }
    }
}

/// One entry for each partition that hwloc's AMD back end found, or else one for the function.
fn gpus(function: &TopologyObject, mut gpu: Gpu) -> Vec<Gpu> {
    let devices = || function.io_children();
    gpu.names = devices()
        .map(name_of)
        .filter(|name| !name.starts_with("rsmi"))
        .collect();
    gpu.uuid = devices().find_map(|device| info(device, "NVIDIAUUID"));
    gpu.runtime_index = gpu.names.iter().find_map(|name| match gpu.vendor {
        GpuVendor::Nvidia => number_after("cuda", name),
        // Render nodes are numbered in the order of probing, as the runtime's devices are.
        GpuVendor::Amd => number_after("renderD", name),
        GpuVendor::Intel => number_after("ze", name),
    });
    let partitions = devices().filter_map(|device| {
        let name = name_of(device);
        let runtime_index = Some(number_after("rsmi", &name)?);
        let uuid = info(device, "AMDUUID").map(|uuid| format!("GPU-{uuid}"));
        Some(Gpu {
            names: [&[name][..], &gpu.names].concat(),
            uuid,
            runtime_index,
            ..gpu.clone()
        })
    });
    let partitions: Vec<_> = partitions.collect();
    if partitions.is_empty() {
        vec![gpu]
    } else {
        partitions
    }
}

/// Forgets the GPUs of a vendor that has only display adapters here, since no rank uses its runtime.
/// Beside NVIDIA's discrete GPUs, a Ryzen's integrated one goes. Beside a discrete Radeon it stays, since
/// AMD's runtime counts it.
fn drop_display_adapters(gpus: &mut Vec<Gpu>) {
    let is_intels_integrated = |gpu: &Gpu| {
        let at = gpu.location.address;
        gpu.vendor == GpuVendor::Intel
            && at.is_some_and(|at| (at.domain, at.bus, at.device) == (0, 0, 2))
    };
    gpus.retain(|gpu| !is_intels_integrated(gpu));
    let suitability = |gpu: &Gpu| (!gpu.id.is_integrated(), gpu.id.class != VGA);
    let best = gpus.iter().map(suitability).max();
    let computing = gpus.iter().filter(|gpu| Some(suitability(gpu)) == best);
    let computing: Vec<_> = computing.map(|gpu| gpu.vendor).collect();
    gpus.retain(|gpu| computing.contains(&gpu.vendor));
}

fn is_a(object: &TopologyObject, kind: OSDeviceType) -> bool {
    matches!(object.attributes(), Some(ObjectAttributes::OSDevice(device)) if device.device_type() == kind)
}

fn name_of(object: &TopologyObject) -> String {
    object
        .name()
        .map(|name| name.to_string_lossy().into_owned())
        .unwrap_or_default()
}

fn info(object: &TopologyObject, key: &str) -> Option<String> {
    object
        .info(key)
        .map(|value| printable(&value.to_string_lossy()))
}
