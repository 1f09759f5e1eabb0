//! Everything that was read of one node, as one value.
//!
//! `nearnic_os::probe` fills a [`Snapshot`], and everything after it is a pure function of one. The
//! [`Node`] in it has the devices and their places. The other members add the IP network, the
//! libraries' own files, and the devices that no job can use. A snapshot can be saved as JSON, and
//! replaying it reads nothing of the machine that it is replayed on.

mod capture;
mod counterparts;
mod devices;
mod hardware;
mod network;
mod reach;

pub use crate::library::files::Configured;
pub use capture::{MAX_CAPTURE_BYTES, SnapshotError};
pub use counterparts::{Identity, counterparts, go_by_name};
pub use devices::{AbsentGpu, DataDirect, UnboundCard};
pub use hardware::NO_MEMORY;
pub use network::Route;
pub use reach::{JobSubnets, ProvenSubnet, Reach};

use crate::node::products::Role;
use crate::node::{CpuSet, Interface, Location, Node, PciFunction, PciId, Region};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One node at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub host: String,
    /// Whether the hardware came from an hwloc file, and so may be another machine's.
    pub replayed: bool,
    /// Whether it was read at full depth, with counters and firmware.
    pub full_depth: bool,
    pub node: Node,
    /// The GPUs that the topology has and no job can use.
    pub absent_gpus: Vec<AbsentGpu>,
    /// The network functions that have no driver or are lent to a guest. They are read only at full depth.
    pub unbound_cards: Vec<UnboundCard>,
    /// The PCI functions through which cards reach a GPU's memory directly.
    pub data_direct: Vec<DataDirect>,
    /// hwloc's word for each NUMA node that has one, such as `HBM` or `GPUMemory`. One without
    /// usable memory has `None`.
    pub memory_kinds: BTreeMap<usize, String>,
    /// The size of all ordinary memory. It is read only at full depth.
    pub memory_bytes: Option<u64>,
    /// The CPUs of the weaker cores, on a processor that has two kinds.
    pub slow_cpus: Option<CpuSet>,
    /// The IP interfaces, in the order of their names.
    pub interfaces: Vec<Interface>,
    /// It is read only where an interface is to be chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
    /// The kernel's routes through the interfaces of RoCE ports.
    pub routes: Vec<Route>,
    /// What the libraries' own files set, by variable. [`Self::configured`] looks it up.
    pub library_variables: BTreeMap<String, Configured>,
    /// The NCCL topology file that placed the devices, if one did.
    pub layout: Option<Layout>,
    /// The job's variables whose paths a root daemon did not follow, each worth a message.
    pub ignored_paths: Vec<String>,
    /// The sysfs path that shows a peer-memory module, such as `module/nvidia_peermem`. It is read
    /// only at full depth.
    pub peer_memory: Option<String>,
    /// How many bytes the reading process may lock; `None` is no limit. It is read only at full
    /// depth.
    pub locked_memory: Option<u64>,
}

/// An NCCL topology file that was applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub file: String,
    /// Where the cards and then the GPUs were before, so that a job's own file can take its place.
    pub before: Vec<Location>,
}

impl From<Node> for Snapshot {
    fn from(node: Node) -> Self {
        Self {
            node,
            ..Self::default()
        }
    }
}

impl Snapshot {
    /// A function that is on several devices' paths comes once for each.
    pub fn pci_functions(&self) -> impl Iterator<Item = &PciFunction> {
        let of_cards = self
            .node
            .cards
            .iter()
            .flat_map(|card| &card.details.pci_path);
        of_cards.chain(self.node.gpus.iter().flat_map(|gpu| &gpu.details.pci_path))
    }

    pub fn is_same_host(&self, other: &Self) -> bool {
        !self.host.is_empty() && self.host == other.host
    }

    /// Returns a card's PCI id or, for a virtual function, that of the physical one if it is known.
    pub fn product(&self, card: usize) -> Option<PciId> {
        let physical = self.node.cards[card].details.physical_function;
        physical.and_then(|(_, id)| id).or(self.node.cards[card].id)
    }

    /// Returns what a card is for, where its ids or its VPD say so.
    pub fn role(&self, card: usize) -> Option<Role> {
        let details = &self.node.cards[card].details;
        if details.manages_nvlink {
            return Some(Role::NvlinkManagement);
        }
        let product = self.product(card)?;
        product.role(details.board.as_deref(), details.subsystem)
    }

    /// Returns what the library's own files give `variable`, if they set it or may.
    pub fn configured(&self, variable: &str) -> Option<&Configured> {
        self.library_variables.get(variable)
    }

    /// Returns the NUMA nodes that are ordinary memory, by number: no HBM, and no GPU's.
    ///
    /// hwloc gives a node without CPUs those of the package that it hangs on. So each CPU keeps one
    /// node only, which is HBM only where it has nothing else.
    pub fn cpu_memories(&self) -> impl Iterator<Item = &Region> {
        let kind = |region: &Region| self.memory_kinds.get(&region.number).map(String::as_str);
        let mut candidates: Vec<_> = self.node.numa_nodes.iter().collect();
        candidates.retain(|region| {
            !region.cpus.is_empty() && !matches!(kind(region), Some("GPUMemory" | NO_MEMORY))
        });
        candidates.sort_by_cached_key(|region| {
            let is_special = kind(region).is_some_and(|kind| kind != "DRAM");
            (is_special, region.cpus.iter().count(), region.number)
        });
        let mut served = CpuSet::default();
        candidates.retain(|region| {
            let is_first = !served.intersects(&region.cpus);
            if is_first {
                served.add(&region.cpus);
            }
            is_first
        });
        candidates.sort_by_key(|region| region.number);
        candidates.into_iter()
    }
}
