//! What the drivers say of GPUs: which are there, their order and UUIDs, and who may open them.
//!
//! A GPU that has left the bus, or that its driver excludes, is taken out of the node, since the
//! runtime's ordinals pass over it. Its place is kept, because the card beside it is still a rail.

use super::sysfs::{Sysfs, field};
use super::{Depth, health};
use nearnic_core::node::{Gpu, GpuVendor, PciAddress};
use nearnic_core::snapshot::{AbsentGpu, Snapshot};
use nearnic_core::text::printable;
use std::collections::{HashMap, HashSet};

pub(super) fn refresh(snapshot: &mut Snapshot, sysfs: &Sysfs, depth: Depth) {
    if !is_this_node(&snapshot.node.gpus, sysfs) {
        return;
    }
    let mut found = Vec::new();
    for mut gpu in std::mem::take(&mut snapshot.node.gpus) {
        let Some(address) = gpu.location.address else {
            found.push(gpu);
            continue;
        };
        let is_gone = sysfs.has_lost(address);
        let is_nvidia = gpu.vendor == GpuVendor::Nvidia;
        let excluded = !is_gone && is_nvidia && ask_nvidia(&mut gpu, address, sysfs);
        if is_gone || excluded {
            let location = gpu.location;
            snapshot.absent_gpus.push(AbsentGpu { location, excluded });
            continue;
        }
        let function = sysfs.pci_function(address);
        if !is_nvidia {
            let mut nodes = sysfs.list(&function.join("drm")).into_iter();
            let render = nodes.find(|name| name.starts_with("renderD"));
            gpu.details.device_file = render.map(|name| format!("dri/{name}"));
        }
        if depth == Depth::Full {
            health::read_gpu(sysfs, &function, &mut gpu.details);
        }
        found.push(gpu);
    }
    snapshot.absent_gpus.dedup();
    if found.iter().any(|gpu| gpu.vendor == GpuVendor::Amd) {
        follow_kfd(&mut found, sysfs);
    }
    found.sort_by_key(Gpu::order);
    snapshot.node.gpus = found;
    ask_access(snapshot, sysfs);
}

/// A replayed machine's GPUs are those of sysfs only if one of them is really at its address.
fn is_this_node(gpus: &[Gpu], sysfs: &Sysfs) -> bool {
    let is_there = |gpu: &Gpu| sysfs.has_function(gpu.location.address, Some(gpu.id));
    (!sysfs.replayed && !sysfs.is_chosen()) || gpus.iter().any(is_there)
}

/// Notes which GPUs this process may open.
pub(super) fn ask_access(snapshot: &mut Snapshot, sysfs: &Sysfs) {
    let gpus = &mut snapshot.node.gpus;
    for gpu in gpus.iter_mut() {
        if let Some(file) = &gpu.details.device_file {
            gpu.openable = sysfs.can_open(file);
        }
    }
    // NVIDIA's device files may not be made until a program first uses a GPU.
    let mut nvidia: Vec<_> = gpus.iter_mut().collect();
    nvidia.retain(|gpu| gpu.vendor == GpuVendor::Nvidia && gpu.openable.is_some());
    let all_closed = !nvidia.is_empty() && nvidia.iter().all(|gpu| gpu.openable == Some(false));
    if all_closed && !sysfs.exists(&sysfs.beside("dev/nvidiactl")) {
        nvidia.into_iter().for_each(|gpu| gpu.openable = None);
    }
}

/// Reads a GPU's UUID and device file, and returns whether the driver excludes it.
fn ask_nvidia(gpu: &mut Gpu, address: PciAddress, sysfs: &Sysfs) -> bool {
    let driver = sysfs.beside("proc/driver/nvidia/gpus");
    let Some(information) = sysfs.read(&driver.join(format!("{address}/information"))) else {
        // A container sees only its own GPUs here.
        gpu.openable = sysfs.exists(&driver).then_some(false);
        return false;
    };
    if let Some(uuid) = field(&information, "GPU UUID").filter(|uuid| !uuid.contains('?')) {
        gpu.uuid = Some(printable(uuid));
    }
    let minor = field(&information, "Device Minor").and_then(|minor| minor.parse::<u32>().ok());
    gpu.details.device_file = minor.map(|minor| format!("nvidia{minor}"));
    // Older drivers use the second word.
    let mut marks = ["GPU Excluded", "Blacklisted"].into_iter();
    marks.any(|mark| field(&information, mark) == Some("Yes"))
}

/// ROCr counts KFD's nodes, one for each partition. A node that the cgroup withholds cannot be read.
fn follow_kfd(found: &mut Vec<Gpu>, sysfs: &Sysfs) {
    let slot = |gpu: &Gpu| gpu.location.address.map(PciAddress::slot);
    let by_slot: HashMap<_, _> = found.iter().rev().map(|gpu| (slot(gpu), gpu)).collect();
    let folder = sysfs.path("class/kfd/kfd/topology/nodes");
    let mut partitions: Vec<Gpu> = Vec::new();
    for name in sysfs.list(&folder) {
        let properties = sysfs.read(&folder.join(&name).join("properties"));
        let number = |name| field(properties.as_ref()?, name)?.parse::<u64>().ok();
        // A node without SIMD units is a processor's.
        let (Some(location), Some(1..)) = (number("location_id"), number("simd_count")) else {
            continue;
        };
        // The low three bits hold the function, or the partition's number.
        let own_slot = PciAddress {
            domain: number("domain").unwrap_or(0) as u32,
            bus: (location >> 8) as u8,
            device: (location >> 3) as u8 & 0x1f,
            function: 0,
        };
        let Some(&whole) = by_slot.get(&Some(own_slot)) else {
            continue;
        };
        let mut gpu = whole.clone();
        gpu.runtime_index = name.parse().ok();
        let id = number("unique_id").filter(|&id| id != 0);
        gpu.uuid = id.map(|id| format!("GPU-{id:016x}"));
        gpu.details.simds = number("simd_count").and_then(|count| count.try_into().ok());
        let minor = number("drm_render_minor");
        gpu.details.device_file = minor.map(|minor| format!("dri/renderD{minor}"));
        partitions.push(gpu);
    }
    if partitions.is_empty() {
        return;
    }
    let listed: HashSet<_> = partitions.iter().map(|gpu| gpu.location.address).collect();
    found.retain(|gpu| !listed.contains(&gpu.location.address));
    for gpu in found.iter_mut() {
        if gpu.vendor == GpuVendor::Amd {
            (gpu.openable, gpu.runtime_index) = (Some(false), Some(u32::MAX));
            gpu.details.device_file = None;
        }
    }
    found.extend(partitions);
}
