//! Small, forgiving reads under a sysfs root, and under the `dev` and `proc` beside it.

use super::files::read_text;
use crate::node::{PciAddress, PciId};
use rustix::fs::{Access, AtFlags, CWD};
use std::path::{Path, PathBuf};

const MAX_ENTRIES: usize = 4096;

pub struct Sysfs {
    root: PathBuf,
    /// The node came from a file, so sysfs may describe another machine.
    pub(super) replayed: bool,
}

impl Sysfs {
    pub fn new(root: &Path, replayed: bool) -> Self {
        Self {
            root: root.into(),
            replayed,
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// Someone chose this tree for the node, so it needs less proof that it belongs.
    pub(super) fn is_chosen(&self) -> bool {
        self.root != Path::new("/sys")
    }

    pub(super) fn beside(&self, relative: &str) -> PathBuf {
        self.root.parent().unwrap_or(&self.root).join(relative)
    }

    pub(super) fn pci_function(&self, address: PciAddress) -> PathBuf {
        self.root.join(format!("bus/pci/devices/{address}"))
    }

    /// Whether this very device is at `address`.
    pub(super) fn has_function(&self, address: Option<PciAddress>, id: Option<PciId>) -> bool {
        let found = address.and_then(|address| pci_id(&self.pci_function(address)));
        found
            .zip(id)
            .is_some_and(|(found, id)| (found.vendor, found.device) == (id.vendor, id.device))
    }

    /// Asks the kernel, device cgroup included, without opening the device. `None` for a tree that has no `dev`.
    pub(super) fn can_open(&self, device: &str) -> Option<bool> {
        let dev = self.beside("dev");
        let access = || {
            rustix::fs::accessat(
                CWD,
                dev.join(device),
                Access::READ_OK | Access::WRITE_OK,
                AtFlags::empty(),
            )
        };
        dev.is_dir().then(|| access().is_ok())
    }
}

pub(super) fn read(path: &Path) -> Option<String> {
    Some(read_text(path, 1 << 20).ok()?.trim().to_owned())
}

/// The sorted names in a folder; none if it cannot be read.
pub(super) fn list(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_ENTRIES);
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

pub(super) fn pci_id(function: &Path) -> Option<PciId> {
    let hex =
        |file| u32::from_str_radix(read(&function.join(file))?.trim_start_matches("0x"), 16).ok();
    let (vendor, device) = (hex("vendor")? as u16, hex("device")? as u16);
    Some(PciId {
        vendor,
        device,
        class: (hex("class").unwrap_or(0) >> 8) as u16,
    })
}

/// The value of `name` among lines such as `name: value` or `name value`.
pub(super) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix([':', ' '])?.trim()))
}
