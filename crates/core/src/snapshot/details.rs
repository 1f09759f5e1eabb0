//! What a snapshot knows of devices beyond their names, places and states.
//!
//! Members that say "at full depth" are read for `doctor` and captures, and never for a launch. The
//! choice of rails uses none of them, so a capture and a launch agree.

use crate::node::{CpuSet, Location, PciAddress, PciId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Defines a struct whose members are left out of JSON, and known as `UNKNOWN`, until they are set.
macro_rules! sparse {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty = $unknown:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$about])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }

        impl $name {
            pub(super) const UNKNOWN: Self = Self { $($field: $unknown,)* };
        }
    };
}

sparse! {
    /// More about one card.
    CardDetails {
        /// The PCI subsystem's vendor and device.
        subsystem: Option<(u16, u16)> = None,
        /// The board's id. A launch reads it only where the catalogue tells boards apart.
        board: Option<String> = None,
        /// For a virtual function, the physical one and its id, which is `None` once it has left.
        physical_function: Option<(PciAddress, Option<PciId>)> = None,
        /// The file under `/dev` that a rank opens to use the card.
        device_file: Option<String> = None,
        /// Whether the kernel lists verbs devices, and none for this card.
        lacks_verbs: bool = false,
        /// Whether the card was in the topology and has since left the bus.
        gone: bool = false,
        /// Whether its VPD marks it as managing NVLink switches.
        manages_nvlink: bool = false,
        /// The Data Direct function that its VPD pairs it with.
        data_direct: Option<PciAddress> = None,
        /// Whether it shares a switch with an accelerator that is no known GPU.
        beside_accelerator: bool = false,
        /// Where earlier files have [`Snapshot::slow_cpus`](super::Snapshot::slow_cpus). Loading moves it there.
        slow_cpus: Option<CpuSet> = None,
        /// More about each port, by its number.
        ports: BTreeMap<u32, PortDetails> = BTreeMap::new(),
        /// The firmware's version, at full depth.
        firmware: Option<String> = None,
        /// Its PCI link, at full depth.
        pci_link: Option<PciLink> = None,
        /// From its root port down to itself, at full depth.
        pci_path: Vec<PciFunction> = Vec::new(),
        /// The kernel's word for its IOMMU domain, such as `DMA-FQ` or `identity`, at full depth.
        iommu: Option<String> = None,
        /// Whether Address Translation Services are on, at full depth and as root.
        uses_ats: bool = false,
    }
}

sparse! {
    /// More about one port.
    PortDetails {
        /// Whether it is an Ethernet port whose GID table is known to be empty.
        lacks_address: bool = false,
        /// Whether its interface has the main table's default route, and none in a table of its own.
        has_default_route: bool = false,
        /// An active InfiniBand port's LID, as sysfs gave it.
        lid: Option<u16> = None,
        /// An Ethernet port's network interface, at full depth.
        interface: Option<String> = None,
        /// The MTU of that interface, at full depth.
        mtu: Option<u32> = None,
        /// The physical state, such as `Polling` or `Disabled`, at full depth.
        physical_state: Option<String> = None,
        /// Its counters, at full depth.
        counters: Counters = Counters::UNKNOWN,
    }
}

sparse! {
    /// What a port has counted since it was reset, for all users of the node.
    Counters {
        /// The bytes sent, whatever unit the kernel counts them in.
        sent_bytes: Option<u64> = None,
        received_bytes: Option<u64> = None,
        link_downs: Option<u64> = None,
        /// The counters of errors that are not zero, by the kernel's names.
        errors: BTreeMap<String, u64> = BTreeMap::new(),
    }
}

sparse! {
    /// More about one GPU.
    GpuDetails {
        /// The file under `/dev` that a rank opens to use the GPU.
        device_file: Option<String> = None,
        /// How many SIMD units AMD's driver counts.
        simds: Option<u32> = None,
        /// Its PCI link, at full depth. Any idle GPU lowers its speed.
        pci_link: Option<PciLink> = None,
        /// From its root port down to itself, at full depth.
        pci_path: Vec<PciFunction> = Vec::new(),
        /// Whether the kernel still lists it, but it does not answer, at full depth.
        fallen_off_bus: bool = false,
        /// Whether no driver has taken it, at full depth.
        lacks_driver: bool = false,
        /// Whether it has given up PCI lanes to save power, at full depth.
        is_saving_lanes: bool = false,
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

/// A GPU that no runtime counts, though the topology has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AbsentGpu {
    pub location: Location,
    /// Whether its driver was told to leave it out. Otherwise it has left the bus.
    pub excluded: bool,
}

/// A network function that is on the bus, and that no network driver has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnboundCard {
    pub address: PciAddress,
    pub id: PciId,
    /// Whether it is lent to a guest. Otherwise it has no driver at all.
    pub is_lent: bool,
}

/// A card's second PCI function, which sits on a GPU's switch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataDirect {
    pub address: PciAddress,
    /// The address of the GPU beside it.
    pub gpu: PciAddress,
}
