//! The facts that a profile holds, and how two values of one compare.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::doctor::checks) enum Fact {
    CpuCount,
    NumaNodeCount,
    EmptyNumaNodes,
    Memory,
    PeerMemory,
    Model,
    NumaNode,
    Board,
    Firmware,
    Driver,
    PartitionCount,
    PciLink,
    PciRate,
    PciWidth,
    PathWidths,
    Acs,
    Iommu,
    PcieErrors,
    State,
    LinkLayer,
    Rate,
    Mtu,
    Subnet,
    Role,
    Address,
    LinkErrors,
    Retransmits,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::doctor::checks) struct Value {
    /// Greater is better. It is `None` where values are merely different.
    pub(super) merit: Option<u64>,
    pub(super) text: String,
}

/// How a value departs from the one that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::doctor::checks) enum Change {
    Gain,
    /// It is another value, and as good: an MTU of 4200 for one of 9000.
    AsGood,
    Loss,
}

/// A kernel keeps a varying part of memory for itself. One module of 32 is 3%.
const MEMORY_SLACK_PERCENT: u64 = 2;
const MEMORY_SLACK_GIB: u64 = 2;

impl Fact {
    /// Whether a loss in it slows jobs.
    pub(super) fn is_vital(self) -> bool {
        use Fact::*;
        matches!(
            self,
            EmptyNumaNodes
                | Memory
                | Driver
                | PciLink
                | PciRate
                | PciWidth
                | PathWidths
                | Acs
                | Iommu
                | State
                | LinkLayer
                | Rate
                | Mtu
                | Subnet
                | Address
        )
    }

    /// `None` if the two are the same.
    pub(super) fn change(self, expected: &Value, found: &Value) -> Option<Change> {
        if expected.text == found.text {
            return None;
        }
        let (Some(expected), Some(found)) = (expected.merit, found.merit) else {
            return Some(Change::Loss);
        };
        let memory_slack = MEMORY_SLACK_GIB.max(expected / (100 / MEMORY_SLACK_PERCENT));
        if self == Self::Memory && expected.abs_diff(found) <= memory_slack {
            return None;
        }
        Some(match found.cmp(&expected) {
            std::cmp::Ordering::Greater => Change::Gain,
            std::cmp::Ordering::Equal => Change::AsGood,
            std::cmp::Ordering::Less => Change::Loss,
        })
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::CpuCount => "count of CPUs",
            Self::NumaNodeCount => "count of NUMA nodes",
            Self::EmptyNumaNodes => "count of NUMA nodes without memory",
            Self::Memory => "memory",
            Self::PeerMemory => "peer-memory module",
            Self::Model => "model",
            Self::NumaNode => "NUMA node",
            Self::Board => "board",
            Self::Firmware => "firmware",
            Self::Driver => "driver",
            Self::PartitionCount => "count of partitions",
            Self::PciLink => "PCI link",
            Self::PciRate => "PCI link's rate",
            Self::PciWidth => "PCI link's width",
            Self::PathWidths => "width of the PCI links above it",
            Self::Acs => "ACS on the way to its GPU",
            Self::Iommu => "IOMMU",
            Self::PcieErrors => "count of PCIe errors",
            Self::State => "state",
            Self::LinkLayer => "link layer",
            Self::Rate => "rate",
            Self::Mtu => "MTU",
            Self::Subnet => "subnet",
            Self::Role => "role",
            Self::Address => "IP address",
            Self::LinkErrors => "count of link errors",
            Self::Retransmits => "count of retransmits",
        })
    }
}
