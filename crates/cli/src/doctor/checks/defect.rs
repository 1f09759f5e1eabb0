//! What a check has found wrong with the hardware, as a value that the baseline and the health check can reason about.

use super::pci::DeviceId;
use crate::finding::{Finding, Severity};
use nearnic_core::node::{PciAddress, PciId, PortId};

/// Cards and GPUs go by their indices in the node that is being judged.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Defect {
    /// A rail is down, has no address, or has left the bus.
    DeadRail(PortId),
    /// The kernel lists the GPU, and it does not answer.
    SilentGpu(usize),
    LostGpu(Option<PciAddress>),
    GpuWithoutDriver(usize),
    CardWithoutDriver(PciId),
    /// The cards are shared so unevenly among the GPUs that one must be missing.
    UnevenCards,
    SlowPort(PortId),
    SmallMtu(PortId),
    /// A few rails are on another subnet than the rest.
    OddSubnet,
    /// A PCI link is below what its ends can do. The device's own is 0 steps up, and that of the switch above it 2.
    NarrowLink {
        device: DeviceId,
        steps_up: usize,
        /// Whether another device of the model shows that this is no design.
        is_odd_one_out: bool,
    },
    /// ACS redirects the GPUDirect traffic of these cards.
    Redirected(Vec<usize>),
    /// The IOMMU translates the DMA of these cards.
    Translated(Vec<usize>),
    PcieErrors,
}

impl Defect {
    /// Whether it drains a node even if the baseline cannot be read.
    pub fn is_beyond_doubt(&self) -> bool {
        matches!(self, Self::DeadRail(_) | Self::SilentGpu(_))
    }

    /// Whether the node alone shows that it is a fault: a device is dead, or worse than others of its model.
    fn needs_no_baseline(&self) -> bool {
        match self {
            Self::NarrowLink { is_odd_one_out, .. } => *is_odd_one_out,
            Self::Redirected(_) | Self::Translated(_) | Self::PcieErrors => false,
            _ => true,
        }
    }
}

/// A finding, with the defect that it reports if it reports one.
pub(super) struct Observation {
    pub finding: Finding,
    pub defect: Option<Defect>,
}

impl Observation {
    pub fn new(defect: Defect, finding: Finding) -> Self {
        Self {
            finding,
            defect: Some(defect),
        }
    }

    pub fn makes_unfit(&self) -> bool {
        self.finding.severity == Severity::Problem
            && self.defect.as_ref().is_some_and(Defect::needs_no_baseline)
    }
}

impl From<Finding> for Observation {
    fn from(finding: Finding) -> Self {
        Self {
            finding,
            defect: None,
        }
    }
}
