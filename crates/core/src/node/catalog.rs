//! The hardware nearnic knows, by PCI identity. A new vendor is one row.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::RangeInclusive;

/// What a PCI function says that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciId {
    pub vendor: u16,
    pub device: u16,
    /// The class and subclass.
    pub class: u16,
}

/// A link layer. They are in order of preference between fabrics that otherwise tie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    InfiniBand,
    Slingshot,
    OmniPath,
    /// AWS's Elastic Fabric Adapter.
    Efa,
    /// RDMA over Converged Ethernet.
    Roce,
    /// RDMA over TCP.
    Iwarp,
    Usnic,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Slingshot => "Slingshot",
            Self::OmniPath => "Omni-Path",
            Self::Efa => "EFA",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
            Self::Usnic => "usNIC",
        })
    }
}

/// One family of cards.
pub struct CardKind {
    /// The vendors of one row count as one maker. Empty matches any, each a maker of its own.
    vendors: &'static [u16],
    classes: &'static [u16],
    devices: RangeInclusive<u16>,
    /// Its link layer, or `None` if each port is InfiniBand or Ethernet as it was configured.
    pub link: Option<Link>,
    /// The device ids of its virtual functions.
    virtual_functions: &'static [u16],
}

/// The PCI class of an Ethernet controller.
pub const ETHERNET: u16 = 0x0200;
/// The PCI class of an InfiniBand controller.
pub const INFINIBAND: u16 = 0x0207;
const FABRIC: u16 = 0x0208;
const OTHER_NETWORK: u16 = 0x0280;
const SERIAL_INFINIBAND: u16 = 0x0c06;
const ANY: RangeInclusive<u16> = 0..=u16::MAX;
pub(super) const MELLANOX: &[u16] = &[0x15b3, 0x10de];
const VERBS_CLASSES: &[u16] = &[ETHERNET, INFINIBAND, OTHER_NETWORK, SERIAL_INFINIBAND];

const fn kind(
    vendors: &'static [u16],
    classes: &'static [u16],
    devices: RangeInclusive<u16>,
    link: Option<Link>,
    virtual_functions: &'static [u16],
) -> CardKind {
    CardKind {
        vendors,
        classes,
        devices,
        link,
        virtual_functions,
    }
}

/// The first row that matches counts.
#[rustfmt::skip]
const CARDS: &[CardKind] = &[
    kind(MELLANOX, VERBS_CLASSES, ANY, None, &[0x1004, 0x1012, 0x1014, 0x1016, 0x1018, 0x101a, 0x101c, 0x101e]),
    kind(&[0x8086, 0x434e], &[FABRIC], ANY, Some(Link::OmniPath), &[]),
    kind(&[0x1d0f], &[ETHERNET], 0xefa0..=0xefff, Some(Link::Efa), &[]),
    kind(&[0x17db], &[ETHERNET], 0x0501..=0x0501, Some(Link::Slingshot), &[]),
    kind(&[0x1590], &[ETHERNET], 0x0371..=0x0371, Some(Link::Slingshot), &[]),
    kind(&[0x8086], &[ETHERNET], 0x37cc..=0x37d9, Some(Link::Iwarp), &[]), // X722
    kind(&[0x1425], &[ETHERNET], ANY, Some(Link::Iwarp), &[]),             // Chelsio
    kind(&[0x1137], &[ETHERNET], ANY, Some(Link::Usnic), &[]),
    kind(&[0x8086], &[ETHERNET], ANY, None, &[0x1889]),
    kind(&[0x14e4], &[ETHERNET], ANY, None, &[0x16c1, 0x16dc, 0x1806, 0x1807, 0x1819]),
    kind(&[0x1dd8], &[ETHERNET], ANY, None, &[0x1003]),
    kind(&[], VERBS_CLASSES, ANY, None, &[]),
];

/// The maker of a GPU, which decides its runtime and its variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuVendor {
    Nvidia,
    Amd,
    Intel,
}

/// The PCI class of a display adapter.
pub const VGA: u16 = 0x0300;
const THREE_D: u16 = 0x0302;
const OTHER_DISPLAY: u16 = 0x0380;
const COPROCESSOR: u16 = 0x0b40;
const ACCELERATOR: u16 = 0x1200;
/// Each vendor's classes. Intel's accelerators are FPGAs and NPUs.
#[rustfmt::skip]
const GPUS: &[(u16, &[u16], GpuVendor)] = &[
    (0x10de, &[VGA, THREE_D, OTHER_DISPLAY, ACCELERATOR], GpuVendor::Nvidia),
    (0x1002, &[VGA, THREE_D, OTHER_DISPLAY, ACCELERATOR], GpuVendor::Amd),
    (0x8086, &[VGA, THREE_D, OTHER_DISPLAY], GpuVendor::Intel),
];
/// ATI's Rage XL and ES1000, the consoles of older servers.
const CONSOLES: &[(u16, u16)] = &[(0x1002, 0x4752), (0x1002, 0x515e)];

/// The GPUs in AMD's Ryzen and EPYC 4004 processors, from Raven Ridge to Strix Halo.
#[rustfmt::skip]
const AMD_INTEGRATED: &[u16] = &[
    0x1114, 0x13c0, 0x1506, 0x150e, 0x1586, 0x15bf, 0x15c8, 0x15d8, 0x15dd, 0x15e7, 0x1636, 0x1638,
    0x164c, 0x164e, 0x1681, 0x1900, 0x1901,
];

/// Intel's Data Center GPU Max 1350, 1450 and 1550, which have two tiles behind one PCI function.
const TWO_TILES: &[u16] = &[0x0b69, 0x0bd1, 0x0bd4, 0x0bd5, 0x0bd6, 0x0bd7, 0x0bd8];

impl fmt::Display for GpuVendor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Nvidia => "NVIDIA",
            Self::Amd => "AMD",
            Self::Intel => "Intel",
        })
    }
}

impl PciId {
    /// Returns its row, if it is a card.
    pub fn card_kind(self) -> Option<&'static CardKind> {
        CARDS.iter().find(|kind| {
            (kind.vendors.is_empty() || kind.vendors.contains(&self.vendor))
                && kind.classes.contains(&self.class)
                && kind.devices.contains(&self.device)
        })
    }

    /// Returns its link layer, if the product has only one.
    pub fn fixed_link(self) -> Option<Link> {
        self.card_kind()?.link
    }

    /// Returns the link layer that the PCI class suggests, for a port that does not say.
    pub fn usual_link(self) -> Option<Link> {
        self.fixed_link().or(match self.class {
            ETHERNET => Some(Link::Roce),
            INFINIBAND => Some(Link::InfiniBand),
            _ => None,
        })
    }

    /// Returns one vendor number for all those of its maker.
    pub fn maker(self) -> u16 {
        self.card_kind()
            .and_then(|kind| kind.vendors.first().copied())
            .unwrap_or(self.vendor)
    }

    /// Tells whether the id is that of a card's virtual functions.
    pub fn is_virtual_function(self) -> bool {
        self.card_kind()
            .is_some_and(|kind| kind.virtual_functions.contains(&self.device))
    }

    /// Tells whether upstream's `pnet/nvd` claims it.
    pub fn is_nvd_card(self) -> bool {
        MELLANOX.contains(&self.vendor) && self.class == INFINIBAND
    }

    /// Returns how many tiles a GPU has, which is 1 for most.
    pub fn tiles(self) -> usize {
        if self.vendor == 0x8086 && TWO_TILES.contains(&self.device) {
            2
        } else {
            1
        }
    }

    pub fn is_integrated(self) -> bool {
        self.vendor == 0x1002 && AMD_INTEGRATED.contains(&self.device)
    }

    /// Tells whether it is an accelerator of a vendor whose GPUs nearnic does not know.
    pub fn is_unknown_accelerator(self) -> bool {
        [THREE_D, OTHER_DISPLAY, COPROCESSOR, ACCELERATOR].contains(&self.class)
            && GPUS.iter().all(|&(vendor, ..)| vendor != self.vendor)
    }

    /// Returns whose GPU this is, if it is one.
    pub fn gpu_vendor(self) -> Option<GpuVendor> {
        let &(_, classes, vendor) = GPUS.iter().find(|&&(vendor, ..)| vendor == self.vendor)?;
        let is_console = CONSOLES.contains(&(self.vendor, self.device));
        (classes.contains(&self.class) && !is_console).then_some(vendor)
    }
}
