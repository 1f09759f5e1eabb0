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
                    instance: Some(process.gpu_instance).filter(|&it| it != u32::MAX),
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
            let node = gpu.runtime_index.filter(|_| gpu.vendor == GpuVendor::Amd)?;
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
        for &pid in pids.iter().filter(|_| !left.is_empty()) {
            let descriptors = procfs::descriptors(pid).into_iter();
            for (descriptor, _) in descriptors.filter(|it| it.1.starts_with("/dev/dri/")) {
                let text = std::fs::read_to_string(format!("/proc/{pid}/fdinfo/{descriptor}"));
                let Some((address, bytes)) = drm_client(&text.unwrap_or_default()) else {
                    continue;
                };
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

fn number(path: &Path) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The GPU of an open DRM file and, if one of its engines has worked for that file, the file's memory.
fn drm_client(fdinfo: &str) -> Option<(PciAddress, Option<u64>)> {
    let (mut address, mut has_worked, mut bytes) = (None, false, 0u64);
    for (key, value) in fdinfo.lines().filter_map(|line| line.split_once(':')) {
        let mut words = value.split_ascii_whitespace();
        let count: u64 = words.next().and_then(|it| it.parse().ok()).unwrap_or(0);
        match key.split('-').collect::<Vec<_>>()[..] {
            ["drm", "pdev"] => address = PciAddress::parse(value),
            ["drm", "engine", "capacity", ..] => {}
            ["drm", "engine" | "cycles", ..] => has_worked |= count > 0,
            ["drm", "resident" | "memory", ..] => {
                let unit = match words.next() {
                    Some("KiB") => 1 << 10,
                    Some("MiB") => 1 << 20,
                    _ => 1,
                };
                bytes = bytes.max(count.saturating_mul(unit));
            }
            _ => {}
        }
    }
    Some((address?, has_worked.then_some(bytes)))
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
            drm-engine-capacity-ccs:\t4\ndrm-total-cycles-ccs:\t900\ndrm-cycles-ccs:\t0\n";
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
