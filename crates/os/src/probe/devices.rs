//! Listing the RDMA devices that the kernel has now, and the PCI function behind each.

use super::sysfs::{Sysfs, address_in};
use nearnic_core::node::PciAddress;
use std::path::PathBuf;

/// A device under `class/infiniband` or `class/cxi`.
pub(super) struct Device {
    pub name: String,
    pub folder: PathBuf,
    pub slingshot: bool,
    pub parent: Parent,
}

/// What a device hangs on.
pub(super) enum Parent {
    /// A PCI function, whose folder this is.
    Function(PciAddress, PathBuf),
    /// A sub-function, which shares a PCI function with other devices.
    SubFunction(PciAddress, PathBuf),
    /// A network interface, as soft-RoCE does, and the PCI function behind that.
    Interface(String, Option<PciAddress>),
    Unknown,
}

impl Device {
    /// Returns the address and the folder of its own PCI function.
    pub fn function(&self) -> Option<(PciAddress, &PathBuf)> {
        match &self.parent {
            Parent::Function(address, folder) | Parent::SubFunction(address, folder) => {
                Some((*address, folder))
            }
            Parent::Interface(..) | Parent::Unknown => None,
        }
    }

    pub fn address(&self) -> Option<PciAddress> {
        self.function().map(|(address, _)| address)
    }
}

pub(super) fn list(sysfs: &Sysfs) -> Vec<Device> {
    let mut devices = Vec::new();
    for (class, slingshot) in [("class/infiniband", false), ("class/cxi", true)] {
        let class = sysfs.path(class);
        for name in sysfs.list(&class) {
            let folder = class.join(&name);
            let parent = on_pci(sysfs, folder.join("device")).or_else(|| {
                let interface = sysfs.read_optional(&folder.join("parent"))?;
                let behind = sysfs.path(&format!("class/net/{interface}/device"));
                let address = match on_pci(sysfs, behind) {
                    Some(Parent::Function(address, _) | Parent::SubFunction(address, _)) => {
                        Some(address)
                    }
                    _ => None,
                };
                Some(Parent::Interface(interface, address))
            });
            devices.push(Device {
                name,
                folder,
                slingshot,
                parent: parent.unwrap_or(Parent::Unknown),
            });
        }
    }
    devices
}

/// Follows a `device` link. An auxiliary or virtio device may stand between it and the function.
fn on_pci(sysfs: &Sysfs, link: PathBuf) -> Option<Parent> {
    // The kernel's own links end in the name, which saves resolving every part of the path.
    let target = sysfs.checked(&link, link.read_link())?;
    if let Some(address) = address_in(&target) {
        return Some(Parent::Function(address, link));
    }
    let between = sysfs.checked(&link, link.canonicalize())?;
    if let Some(address) = address_in(&between) {
        return Some(Parent::Function(address, between));
    }
    let folder = between.parent()?;
    let is_sub_function = between.file_name()?.to_string_lossy().contains(".sf.");
    let parent = if is_sub_function {
        Parent::SubFunction
    } else {
        Parent::Function
    };
    Some(parent(address_in(folder)?, folder.into()))
}
