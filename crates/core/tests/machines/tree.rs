//! A model machine's `sys`, `dev` and `proc`, as the kernel and the drivers lay them out.

use crate::model::{CORES, Function, IB, Machine};
use std::fmt::Display;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

pub struct Tree(tempfile::TempDir);

impl Tree {
    pub fn empty() -> Self {
        // A tree is thousands of small files, which a disk makes slowly.
        let in_memory = tempfile::tempdir_in("/dev/shm");
        Self(in_memory.or_else(|_| tempfile::tempdir()).unwrap())
    }

    pub fn of(machine: &Machine) -> Self {
        let tree = Self::empty();
        tree.put("dev/nvidiactl", "");
        let roots = machine.roots.iter();
        let placed = roots.flat_map(|(socket, all)| all.iter().map(move |one| (*socket, one)));
        for (minor, (socket, function)) in placed.enumerate() {
            tree.function(function, socket);
            for device in function.devices() {
                tree.device(&device, minor);
            }
            if function.is_gpu() {
                let file = format!("proc/driver/nvidia/gpus/{}/information", function.address());
                tree.put(
                    &file,
                    format!("GPU Excluded:\t No\nDevice Minor:\t {minor}"),
                );
                tree.put(&format!("dev/nvidia{minor}"), "");
            } else if !function.name.is_empty() {
                let verbs = format!("infiniband_verbs/uverbs{minor}/ibdev");
                tree.put(&format!("sys/class/{verbs}"), &function.name);
                tree.put(
                    &format!("sys/devices/{}/{verbs}", function.address()),
                    &function.name,
                );
                tree.put(&format!("dev/infiniband/uverbs{minor}"), "");
            }
        }
        tree
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    /// Returns a path whose folder exists.
    pub fn new_path(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn put(&self, path: &str, text: impl Display) -> &Self {
        std::fs::write(self.new_path(path), format!("{text}\n")).unwrap();
        self
    }

    /// Writes a file of a card's first port.
    pub fn port(&self, card: &str, file: &str, text: impl Display) -> &Self {
        self.put(&port_file(card, file), text)
    }

    pub fn link(&self, path: &str, target: &str) -> &Self {
        symlink(self.path(target), self.new_path(path)).unwrap();
        self
    }

    pub fn remove(&self, path: &str) -> &Self {
        std::fs::remove_file(self.path(path)).unwrap();
        self
    }

    fn function(&self, function: &Function, socket: usize) {
        let folder = format!("sys/devices/{}", function.address());
        let put = |file: &str, text: String| _ = self.put(&format!("{folder}/{file}"), text);
        put("class", format!("{:#06x}00", function.class));
        for (prefix, (vendor, device)) in [("", function.id), ("subsystem_", function.subsystem)] {
            put(&format!("{prefix}vendor"), format!("{vendor:#06x}"));
            put(&format!("{prefix}device"), format!("{device:#06x}"));
        }
        put(
            "current_link_speed",
            format!("{}.0 GT/s PCIe", function.pci.0),
        );
        put("current_link_width", function.pci.1.to_string());
        put(
            "local_cpulist",
            format!("{}-{}", socket * CORES, (socket + 1) * CORES - 1),
        );
        self.link(
            &format!("sys/bus/pci/devices/{}", function.address()),
            &folder,
        );
        if let Some(physical) = &function.physical {
            self.link(
                &format!("{folder}/physfn"),
                &format!("sys/devices/{physical}"),
            );
        }
        if !function.vpd.is_empty() {
            let mut words = Vec::new();
            for (key, value) in &function.vpd {
                words.extend([key.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
            }
            let length = (words.len() as u16).to_le_bytes();
            let vpd = [&b"\x82\x05\x00model\x90"[..], &length, &words, b"\x78"].concat();
            std::fs::write(self.path(&format!("{folder}/vpd")), vpd).unwrap();
        }
    }

    fn device(&self, device: &Function, minor: usize) {
        let between = if device.auxiliary { "/rdma.0" } else { "" };
        let parent = format!("sys/devices/{}{between}", device.address());
        let folder = format!("{parent}/infiniband/{}", device.name);
        let put = |file: &str, text: &str| _ = self.put(&format!("{folder}/{file}"), text);
        put("node_type", "1: CA");
        put("board_id", device.board);
        // The kernel's link names its target, but that of a copied tree need not.
        let target = if minor % 2 == 0 {
            self.path(&parent)
        } else {
            "../..".into()
        };
        symlink(target, self.path(&format!("{folder}/device"))).unwrap();
        self.link(&format!("sys/class/infiniband/{}", device.name), &folder);
        for (index, &is_active) in device.ports.iter().enumerate() {
            let put = |file: &str, text: &str| put(&format!("ports/{}/{file}", index + 1), text);
            put("state", if is_active { "4: ACTIVE" } else { "1: DOWN" });
            put(
                "rate",
                &format!("{} Gb/sec", if is_active { device.rate } else { 10 }),
            );
            put("lid", &format!("{:#x}", device.port_lid(index)));
            put(
                "link_layer",
                if device.class == IB {
                    "InfiniBand"
                } else {
                    "Ethernet"
                },
            );
            for index in 0..device.first_gid.max(1) {
                put(&format!("gids/{index}"), &["0000"; 8].join(":"));
            }
            for (index, gid, kind) in device.gid_table() {
                put(&format!("gids/{index}"), &gid);
                put(&format!("gid_attrs/types/{index}"), kind);
                put(&format!("gid_attrs/ndevs/{index}"), &format!("eth{minor}"));
            }
        }
    }
}

pub fn port_file(card: &str, file: &str) -> String {
    format!("sys/class/infiniband/{card}/ports/1/{file}")
}
