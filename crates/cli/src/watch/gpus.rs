//! Which processes have work on which GPU: from NVML, from KFD's sysfs, or else from DRM's fdinfo.

use super::nvml::Nvml;
use super::procfs;
use crate::watch::analysis::GpuUse;
use nearnic_core::node::{Gpu, GpuVendor, Node, PciAddress};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// One process on one GPU.
pub struct Client {
    pub pid: u32,
    pub gpu: GpuUse,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Clients {
    pub all: Vec<Client>,
    /// The GPUs whose driver answered.
    pub known: BTreeSet<usize>,
}

pub struct Drivers<'a> {
    gpus: &'a [Gpu],
    nvml: Option<Nvml>,
    kfd: PathBuf,
    pci_devices: PathBuf,
    /// Why the NVIDIA GPUs cannot be asked.
    pub trouble: Option<String>,
}

impl<'a> Drivers<'a> {
    pub fn open(node: &'a Node, sysfs: &Path) -> Self {
        let has_nvidia = node.gpus.iter().any(|gpu| gpu.vendor == GpuVendor::Nvidia);
        let nvml = has_nvidia.then(Nvml::load).transpose();
        Self {
            gpus: &node.gpus,
            trouble: nvml.as_ref().err().map(ToString::to_string),
            nvml: nvml.ok().flatten(),
            kfd: sysfs.join("class/kfd/kfd"),
            pci_devices: sysfs.join("bus/pci/devices"),
        }
    }

    /// NVML and KFD list every user's processes. DRM is asked only about `pids`.
    pub fn clients(&self, pids: &[u32]) -> Clients {
        let mut clients = Clients::default();
        self.ask_nvml(&mut clients);
        self.ask_kfd(&mut clients);
        self.ask_drm(&mut clients, pids);
        clients
    }

    /// The present speed of a GPU's PCI link, in millions of transfers a second.
    pub fn link_speed(&self, gpu: usize) -> Option<u32> {
        let folder = self
            .pci_devices
            .join(self.gpus[gpu].location.address?.to_string());
        let text = std::fs::read_to_string(folder.join("current_link_speed")).ok()?;
        let gigatransfers: f64 = text.split(' ').next()?.parse().ok()?;
        Some((gigatransfers * 1000.0) as u32)
    }

    fn at(&self, address: PciAddress) -> Option<usize> {
        let is_there = |gpu: &Gpu| gpu.location.address == Some(address);
        self.gpus.iter().position(is_there)
    }

    fn ask_nvml(&self, clients: &mut Clients) {
        for (address, processes) in self.nvml.iter().flat_map(Nvml::processes) {
            let Some(gpu) = self.at(address) else {
                continue;
            };
            clients.known.insert(gpu);
            clients.all.extend(processes.iter().map(|process| Client {
                pid: process.pid,
                gpu: GpuUse {
                    gpu,
                    instance: Some(process.gpu_instance).filter(|&instance| instance != u32::MAX),
                },
                bytes: if process.memory == u64::MAX {
                    0
                } else {
                    process.memory
                },
            }));
        }
    }

    /// ROCr opens every GPU, but makes queues only where it has work.
    fn ask_kfd(&self, clients: &mut Clients) -> Option<()> {
        let processes = self.kfd.join("proc").read_dir().ok()?;
        let kfd_id = |(index, gpu): (usize, &Gpu)| {
            if gpu.vendor != GpuVendor::Amd {
                return None;
            }
            let node = gpu.runtime_index?;
            Some((
                number(&self.kfd.join(format!("topology/nodes/{node}/gpu_id")))?,
                index,
            ))
        };
        let by_id: BTreeMap<_, _> = self.gpus.iter().enumerate().filter_map(kfd_id).collect();
        clients.known.extend(by_id.values());
        for folder in processes.flatten() {
            let pid = folder
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok());
            let queues = folder
                .path()
                .join("queues")
                .read_dir()
                .into_iter()
                .flatten()
                .flatten();
            let ids: BTreeSet<_> = queues
                .filter_map(|queue| number(&queue.path().join("gpuid")))
                .collect();
            clients.all.extend(ids.iter().filter_map(|id| {
                Some(Client {
                    pid: pid?,
                    gpu: GpuUse {
                        gpu: *by_id.get(id)?,
                        instance: None,
                    },
                    bytes: number(&folder.path().join(format!("vram_{id}"))).unwrap_or(0),
                })
            }));
        }
        Some(())
    }

    /// A runtime opens every GPU that its process may use, so those are the ones that are known.
    fn ask_drm(&self, clients: &mut Clients, pids: &[u32]) {
        let is_left = |&gpu: &usize| {
            self.gpus[gpu].vendor != GpuVendor::Nvidia && !clients.known.contains(&gpu)
        };
        let left: Vec<_> = (0..self.gpus.len()).filter(is_left).collect();
        if left.is_empty() {
            return;
        }
        for &pid in pids {
            let descriptors = procfs::descriptors(pid).into_iter();
            let mut seen = BTreeSet::new();
            for (descriptor, _) in descriptors.filter(|(_, file)| file.starts_with("/dev/dri/")) {
                let text = std::fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}"));
                let text = text.unwrap_or_default();
                let Some((address, bytes)) = drm_client(&text) else {
                    continue;
                };
                // A duplicated descriptor is the same client.
                let id = text.lines().find(|line| line.starts_with("drm-client-id"));
                if id.is_some_and(|id| !seen.insert((address, id.to_owned()))) {
                    continue;
                }
                let Some(gpu) = self.at(address).filter(|gpu| left.contains(gpu)) else {
                    continue;
                };
                clients.known.insert(gpu);
                let gpu = GpuUse {
                    gpu,
                    instance: None,
                };
                clients
                    .all
                    .extend(bytes.map(|bytes| Client { pid, gpu, bytes }));
            }
        }
    }
}

/// Whether a process has opened a GPU, which can be seen even where the driver tells nothing.
pub fn has_gpu_open(pid: u32) -> bool {
    let is_gpu = |file: &str| {
        ["/dev/nvidia", "/dev/kfd", "/dev/dri/"]
            .iter()
            .any(|start| file.starts_with(start))
    };
    procfs::descriptors(pid)
        .iter()
        .any(|(_, file)| is_gpu(file))
}

fn number(path: &Path) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The GPU of an open DRM file and, if one of its engines has worked for that file, the file's memory.
fn drm_client(fdinfo: &str) -> Option<(PciAddress, Option<u64>)> {
    let (mut address, mut has_worked) = (None, false);
    let (mut on_gpu, mut on_host) = (None, 0);
    for (key, value) in fdinfo.lines().filter_map(|line| line.split_once(':')) {
        let mut words = value.split_ascii_whitespace();
        let count: u64 = words.next().and_then(|word| word.parse().ok()).unwrap_or(0);
        match key.split('-').collect::<Vec<_>>()[..] {
            ["drm", "pdev"] => address = PciAddress::parse(value),
            ["drm", "engine", "capacity", ..] => {}
            ["drm", "engine" | "cycles", ..] => has_worked |= count > 0,
            ["drm", "resident" | "memory", region, ..] => {
                let unit = match words.next() {
                    Some("KiB") => 1 << 10,
                    Some("MiB") => 1 << 20,
                    _ => 1,
                };
                let bytes = count.saturating_mul(unit);
                if region.starts_with("vram") || region.starts_with("local") {
                    on_gpu = on_gpu.max(Some(bytes));
                } else {
                    on_host = bytes.max(on_host);
                }
            }
            _ => {}
        }
    }
    // An integrated GPU has only the host's memory.
    Some((address?, has_worked.then_some(on_gpu.unwrap_or(on_host))))
}

/// The GPUs on which a rank has work. Programs often leave a small context on GPU 0 besides.
pub fn working_on<'a>(clients: impl Iterator<Item = &'a Client>) -> Vec<GpuUse> {
    let mut bytes = BTreeMap::<GpuUse, u64>::new();
    for client in clients {
        let sum = bytes.entry(client.gpu).or_default();
        *sum = sum.saturating_add(client.bytes);
    }
    let most = bytes.values().copied().max().unwrap_or(0);
    bytes.retain(|_, bytes| *bytes >= most / 4);
    bytes.into_keys().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drm_file_has_work_once_an_engine_has_run_for_it() {
        let opened = "pos:\t0\ndrm-driver:\txe\ndrm-pdev:\t0000:3a:00.0\ndrm-resident-vram0:\t3 MiB\n\
            drm-resident-gtt:\t9 MiB\ndrm-engine-capacity-ccs:\t4\ndrm-total-cycles-ccs:\t900\ndrm-cycles-ccs:\t0\n";
        let address = PciAddress::parse("0000:3a:00.0").unwrap();
        assert_eq!(drm_client(opened), Some((address, None)));
        for engine in ["drm-cycles-ccs:\t7", "drm-engine-compute:\t7 ns"] {
            assert_eq!(
                drm_client(&format!("{opened}{engine}\n")),
                Some((address, Some(3 << 20)))
            );
        }
        assert_eq!(drm_client("pos:\t0\n"), None);
    }
}
