//! The devices that a snapshot lists beside its node's cards and GPUs.

use crate::node::{Location, PciAddress, PciId};
use serde::{Deserialize, Serialize};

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
