//! Small reads under a sysfs root, and under the `dev` and `proc` beside it.
//!
//! Every read gives `None` or nothing when it does not succeed, so that its callers need only one
//! path. One that failed, as against finding nothing, is remembered, and [`Sysfs::outcome`] then
//! fails the whole reading.

use super::{ProbeError, files};
use nearnic_core::node::{PciAddress, PciId, PciSpeed};
use nearnic_core::text::printable;
use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::Errno;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const MAX_ENTRIES: usize = 65_536;
/// The kernel's attributes fit in a page, and come whole from one read.
const MAX_ATTRIBUTE_BYTES: usize = 4096;

/// A sysfs tree, for one reading of the node.
pub struct Sysfs {
    root: PathBuf,
    /// The node came from a file, so sysfs may describe another machine.
    pub(super) replayed: bool,
    has_dev: OnceLock<bool>,
    /// The names under `bus/pci/devices`, once a function has been missed.
    functions: OnceLock<Vec<String>>,
    failure: OnceLock<ProbeError>,
}

impl Sysfs {
    pub fn new(root: &Path, replayed: bool) -> Self {
        Self {
            root: root.into(),
            replayed,
            has_dev: OnceLock::new(),
            functions: OnceLock::new(),
            failure: OnceLock::new(),
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// Returns the first read that failed.
    pub(super) fn outcome(self) -> Result<(), ProbeError> {
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    /// Someone chose this tree for the node, so it needs less proof that it belongs.
    pub(super) fn is_chosen(&self) -> bool {
        self.root != Path::new("/sys")
    }

    pub(super) fn beside(&self, relative: &str) -> PathBuf {
        self.root.parent().unwrap_or(&self.root).join(relative)
    }

    /// Takes the value of a system call on `path`, and remembers a failure.
    pub(super) fn checked<T>(&self, path: &Path, result: io::Result<T>) -> Option<T> {
        let failure = result
            .as_ref()
            .err()
            .filter(|error| !files::is_absence(error));
        if let Some(error) = failure {
            let _ = self.failure.set(ProbeError::unreadable(path, error));
        }
        result.ok()
    }

    /// Like [`Self::checked`], for a fact that can be done without. A device's own error is then
    /// as good as an absence, and only this process's lack of descriptors or memory is a failure.
    pub(super) fn tolerated<T>(&self, path: &Path, result: io::Result<T>) -> Option<T> {
        match result.as_ref().err().and_then(Errno::from_io_error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => self.checked(path, result),
            _ => result.ok(),
        }
    }

    /// Reads an attribute on which the choice of cards depends.
    pub(super) fn read(&self, path: &Path) -> Option<String> {
        self.checked(path, attribute(path))
    }

    /// Reads an attribute that can be done without, as text that is safe to show.
    pub(super) fn read_optional(&self, path: &Path) -> Option<String> {
        let text = self.read_optional_lines(path)?;
        Some(printable(&text)).filter(|text| !text.is_empty())
    }

    pub(super) fn read_optional_lines(&self, path: &Path) -> Option<String> {
        self.tolerated(path, attribute(path))
    }

    /// Reads the positive number that starts an attribute such as `200 Gb/sec (4X HDR)`.
    pub(super) fn measure(&self, path: &Path) -> Option<f64> {
        let number = self.read_optional(path)?.split(' ').next()?.parse().ok();
        number.filter(|number| (1.0..1e7).contains(number))
    }

    /// Returns the sorted names in a folder.
    pub(super) fn list(&self, folder: &Path) -> Vec<String> {
        let names = folder.read_dir().and_then(|entries| {
            let name = |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
            let names = entries.take(MAX_ENTRIES).map(|entry| entry.map(name));
            names.collect::<io::Result<Vec<_>>>()
        });
        let mut names = self.checked(folder, names).unwrap_or_default();
        names.sort_unstable();
        names
    }

    pub(super) fn exists(&self, path: &Path) -> bool {
        self.checked(path, path.metadata()).is_some()
    }

    pub(super) fn pci_function(&self, address: PciAddress) -> PathBuf {
        self.root.join(format!("bus/pci/devices/{address}"))
    }

    /// Tells whether the tree lists PCI functions, and none at `address`.
    pub(super) fn has_lost(&self, address: PciAddress) -> bool {
        !self.exists(&self.pci_function(address)) && self.exists(&self.path("bus/pci/devices"))
    }

    /// Tells whether this very product is at `address`.
    pub(super) fn has_function(&self, address: Option<PciAddress>, id: Option<PciId>) -> bool {
        let Some((address, id)) = address.zip(id) else {
            return false;
        };
        let is_unlisted = |names: &Vec<String>| names.binary_search(&address.to_string()).is_err();
        if self.functions.get().is_some_and(is_unlisted) {
            return false;
        }
        let is_there = self.is_product(&self.pci_function(address), (id.vendor, id.device));
        // Of another machine's functions most are missing, and one listing costs less than asking for each.
        if !is_there {
            (self.functions).get_or_init(|| self.list(&self.path("bus/pci/devices")));
        }
        is_there
    }

    pub(super) fn is_product(&self, function: &Path, (vendor, device): (u16, u16)) -> bool {
        self.hex(&function.join("device")) == Some(device.into())
            && self.hex(&function.join("vendor")) == Some(vendor.into())
    }

    pub(super) fn hex(&self, path: &Path) -> Option<u32> {
        u32::from_str_radix(self.read(path)?.trim_start_matches("0x"), 16).ok()
    }

    pub(super) fn pci_id(&self, function: &Path) -> Option<PciId> {
        Some(PciId {
            vendor: self.hex(&function.join("vendor"))? as u16,
            device: self.hex(&function.join("device"))? as u16,
            class: (self.hex(&function.join("class"))? >> 8) as u16,
        })
    }

    /// Reads a function's `current` or `max` link.
    pub(super) fn pci_speed(&self, function: &Path, which: &str) -> Option<PciSpeed> {
        let measure = |what| self.measure(&function.join(format!("{which}_link_{what}")));
        Some(PciSpeed {
            megatransfers: (measure("speed")? * 1000.0) as u32,
            lanes: measure("width")? as u32,
        })
    }

    /// Asks the kernel, device cgroup included, without opening the device. It is `None` for a tree
    /// that has no `dev`.
    pub(super) fn can_open(&self, device: &str) -> Option<bool> {
        let dev = self.beside("dev");
        if !self.has_dev.get_or_init(|| self.exists(&dev)) {
            return None;
        }
        let (path, access) = (dev.join(device), Access::READ_OK | Access::WRITE_OK);
        let allowed = rustix::fs::accessat(CWD, &path, access, AtFlags::empty());
        Some(self.tolerated(&path, allowed.map_err(Into::into)).is_some())
    }
}

/// Costs three system calls, which matters since every job's start makes hundreds.
fn attribute(path: &Path) -> io::Result<String> {
    let mut page = [0; MAX_ATTRIBUTE_BYTES];
    let length = files::open(path)?.read(&mut page)?;
    Ok(String::from_utf8_lossy(&page[..length]).trim().to_owned())
}

/// Returns the PCI address that a path ends in.
pub(super) fn address_in(path: &Path) -> Option<PciAddress> {
    PciAddress::parse(path.file_name()?.to_str()?)
}

/// Returns the value of `name` among lines such as `name: value` or `name value`.
pub(super) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix([':', ' '])?.trim()))
}
