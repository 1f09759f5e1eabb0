//! What the drivers say of GPUs: their order, their UUIDs, and whether this process may open them.

use super::sysfs::{Sysfs, field, list, read};
use crate::node::{Gpu, GpuVendor, Node, PciAddress};
use crate::text::printable;

pub fn refresh(node: &mut Node, sysfs: &Sysfs) {
    if !node
        .gpus
        .iter()
        .all(|gpu| sysfs.has_function(gpu.location.address, Some(gpu.id)))
    {
        return;
    }
    if node.gpus.iter().any(|gpu| gpu.vendor == GpuVendor::Amd) {
        follow_kfd(&mut node.gpus, sysfs);
    }
    for gpu in &mut node.gpus {
        let Some(address) = gpu.location.address else {
            continue;
        };
        if gpu.vendor == GpuVendor::Nvidia {
            ask_nvidia(gpu, address, sysfs);
        } else if gpu.openable.is_none() {
            let nodes = list(&sysfs.pci_function(address).join("drm"));
            let render = nodes.iter().find(|name| name.starts_with("renderD"));
            gpu.openable = render.and_then(|name| sysfs.can_open(&format!("dri/{name}")));
        }
    }
    // NVIDIA's device files may not be made until a program first uses a GPU.
    let nvidia = |gpu: &Gpu| gpu.vendor == GpuVendor::Nvidia;
    if !node
        .gpus
        .iter()
        .any(|gpu| nvidia(gpu) && gpu.openable == Some(true))
        && !sysfs.beside("dev/nvidiactl").exists()
    {
        node.gpus
            .iter_mut()
            .filter(|gpu| nvidia(gpu))
            .for_each(|gpu| gpu.openable = None);
    }
}

fn ask_nvidia(gpu: &mut Gpu, address: PciAddress, sysfs: &Sysfs) {
    let driver = sysfs.beside("proc/driver/nvidia/gpus");
    let Some(information) = read(&driver.join(format!("{address}/information"))) else {
        // A container sees only its own GPUs here.
        gpu.openable = driver.is_dir().then_some(false);
        return;
    };
    if let Some(uuid) = field(&information, "GPU UUID").filter(|uuid| !uuid.contains('?')) {
        gpu.uuid = Some(printable(uuid));
    }
    let minor = field(&information, "Device Minor").and_then(|minor| minor.parse::<u32>().ok());
    gpu.openable = minor.and_then(|minor| sysfs.can_open(&format!("nvidia{minor}")));
}

/// ROCr counts KFD's nodes, one for each partition. A node that the cgroup withholds cannot be read.
fn follow_kfd(gpus: &mut Vec<Gpu>, sysfs: &Sysfs) {
    let folder = sysfs.path("class/kfd/kfd/topology/nodes");
    let mut partitions: Vec<Gpu> = Vec::new();
    for name in list(&folder) {
        let properties = read(&folder.join(&name).join("properties")).unwrap_or_default();
        let number = |name| field(&properties, name)?.parse::<u64>().ok();
        let Some(location) = number("location_id").filter(|_| number("simd_count") > Some(0))
        else {
            continue;
        };
        // The low three bits hold the function, or the partition's number.
        let slot = (
            number("domain").unwrap_or(0) as u32,
            (location >> 8) as u8,
            (location >> 3) as u8 & 0x1f,
        );
        let in_slot = |gpu: &&Gpu| {
            gpu.location
                .address
                .is_some_and(|at| (at.domain, at.bus, at.device) == slot)
        };
        let Some(gpu) = gpus.iter().find(in_slot) else {
            continue;
        };
        partitions.push(Gpu {
            runtime_index: name.parse().ok(),
            uuid: number("unique_id")
                .filter(|&id| id != 0)
                .map(|id| format!("GPU-{id:016x}")),
            openable: number("drm_render_minor")
                .and_then(|minor| sysfs.can_open(&format!("dri/renderD{minor}"))),
            ..gpu.clone()
        });
    }
    if !partitions.is_empty() {
        gpus.retain(|gpu| {
            partitions
                .iter()
                .all(|partition| partition.location.address != gpu.location.address)
        });
        for withheld in gpus.iter_mut().filter(|gpu| gpu.vendor == GpuVendor::Amd) {
            (withheld.openable, withheld.runtime_index) = (Some(false), Some(u32::MAX));
        }
        gpus.extend(partitions);
    }
}
