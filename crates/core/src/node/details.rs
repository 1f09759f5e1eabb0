//! What is known of devices beyond their names, places and states.
//!
//! Members that say "at full depth" are read for `doctor` and captures, and never for a launch. The
//! choice of rails uses none of them, so a capture and a launch agree.

use super::{PciAddress, PciId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Defines a struct whose members are left out of JSON until they are set.
macro_rules! sparse {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$about])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }
    };
}

sparse! {
    /// More about one card.
    CardDetails {
        /// The PCI subsystem's vendor and device.
        subsystem: Option<(u16, u16)>,
        /// The board's id. A launch reads it only where the catalogue tells boards apart.
        board: Option<String>,
        /// For a virtual function, the physical one and its id, which is `None` once it has left.
        physical_function: Option<(PciAddress, Option<PciId>)>,
        /// The file under `/dev` that a rank opens to use the card.
        device_file: Option<String>,
        /// Whether the kernel lists verbs devices, and none for this card.
        lacks_verbs: bool,
        /// Whether the card was in the topology and has since left the bus.
        gone: bool,
        /// Whether its VPD marks it as managing NVLink switches.
        manages_nvlink: bool,
        /// The Data Direct function that its VPD pairs it with.
        data_direct: Option<PciAddress>,
        /// Whether it shares a switch with an accelerator that is no known GPU.
        beside_accelerator: bool,
        /// The firmware's version, at full depth.
        firmware: Option<String>,
        /// Its PCI link, at full depth.
        pci_link: Option<PciLink>,
        /// From its root port down to itself, at full depth.
        pci_path: Vec<PciFunction>,
        /// The kernel's word for its IOMMU domain, such as `DMA-FQ` or `identity`, at full depth.
        iommu: Option<String>,
        /// Whether Address Translation Services are on, at full depth and as root.
        uses_ats: bool,
    }
}

sparse! {
    /// More about one port.
    PortDetails {
        /// Whether it is an Ethernet port whose GID table is known to be empty.
        lacks_address: bool,
        /// Whether its interface has the main table's default route, and none in a table of its own.
        has_default_route: bool,
        /// An active InfiniBand port's LID, as sysfs gave it.
        lid: Option<u16>,
        /// An Ethernet port's network interface, at full depth.
        interface: Option<String>,
        /// The MTU of that interface, at full depth.
        mtu: Option<u32>,
        /// The physical state, such as `Polling` or `Disabled`, at full depth.
        physical_state: Option<String>,
        /// Its counters, at full depth.
        counters: Counters,
    }
}

sparse! {
    /// What a port has counted since it was reset, for all users of the node.
    Counters {
        /// The bytes sent, whatever unit the kernel counts them in.
        sent_bytes: Option<u64>,
        received_bytes: Option<u64>,
        link_downs: Option<u64>,
        /// The counters of errors that are not zero, by the kernel's names.
        errors: BTreeMap<String, u64>,
    }
}

sparse! {
    /// More about one GPU.
    GpuDetails {
        /// The file under `/dev` that a rank opens to use the GPU.
        device_file: Option<String>,
        /// How many SIMD units AMD's driver counts.
        simds: Option<u32>,
        /// Its PCI link, at full depth. Any idle GPU lowers its speed.
        pci_link: Option<PciLink>,
        /// From its root port down to itself, at full depth.
        pci_path: Vec<PciFunction>,
        /// Whether the kernel still lists it, but it does not answer, at full depth.
        fallen_off_bus: bool,
        /// Whether no driver has taken it, at full depth.
        lacks_driver: bool,
        /// Whether it has given up PCI lanes to save power, at full depth.
        is_saving_lanes: bool,
    }
}

/// A device, or one of the bridges above it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PciFunction {
    pub address: PciAddress,
    /// For a switch's upstream port, its link.
    #[serde(default, skip_serializing_if = "is_default")]
    pub link: Option<PciLink>,
    /// Only of a bridge, and only root can read it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub acs: Option<Acs>,
    /// The kernel's AER counts that are not zero.
    #[serde(default, skip_serializing_if = "is_default")]
    pub errors: BTreeMap<String, u64>,
}

/// What a port's Access Control Services do with traffic between two devices below its switch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Acs {
    Direct,
    RedirectsUntranslated,
    Redirects,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PciLink {
    /// What the link trained to.
    pub current: PciSpeed,
    /// The most that the device can do.
    pub maximum: Option<PciSpeed>,
    /// The most that the port above it can do.
    pub slot_maximum: Option<PciSpeed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PciSpeed {
    /// Millions of transfers a second on each lane.
    pub megatransfers: u32,
    pub lanes: u32,
}

impl PciSpeed {
    /// Returns what the link can carry, in Mb/s.
    pub fn mbps(self) -> u32 {
        let encoding = if self.megatransfers < 8000 {
            8.0 / 10.0
        } else {
            128.0 / 130.0
        };
        (f64::from(self.megatransfers) * f64::from(self.lanes) * encoding) as u32
    }
}

/// Writes `16 GT/s x8`.
impl fmt::Display for PciSpeed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let gigatransfers = f64::from(self.megatransfers) / 1000.0;
        write!(f, "{gigatransfers} GT/s x{}", self.lanes)
    }
}
