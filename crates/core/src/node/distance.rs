//! Where a device sits, and how near that is to another device or to some cores.

use super::{CpuSet, PciAddress};
use serde::{Deserialize, Serialize};

/// Where a device sits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// Without one, the device's place is unknown.
    pub address: Option<PciAddress>,
    /// The bridges above the device, host bridge first. The numbers mean nothing outside one node.
    pub bridges: Vec<u64>,
    /// The CPUs of each CPU-side object above the device, widest first, without the whole machine.
    /// Empty when the device's cores are unknown.
    pub regions: Vec<CpuSet>,
}

/// How near two things are. Greater is nearer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nearness {
    /// The place of one is unknown.
    Unreadable,
    /// This many CPU-side objects are shared; none is the machine.
    Regions(usize),
    /// They are in one PCI domain, and not known to be beside different cores.
    Domain,
    /// This many PCI bridges are above both.
    Bridges(usize),
}

impl Location {
    /// Returns the CPUs that are nearest, unless they are all or unknown.
    pub fn cpus(&self) -> Option<&CpuSet> {
        self.regions.last()
    }

    /// Compares what lies above two devices. A card and a GPU under one PCIe switch share the host
    /// bridge, the root port and the switch: `Bridges(3)`. Under two host bridges of one socket they
    /// have `Domain`, and on two sockets `Regions(0)`.
    pub fn nearness(&self, other: &Self) -> Nearness {
        let (Some(here), Some(there)) = (self.address, other.address) else {
            return Nearness::Unreadable;
        };
        let bridges = common_prefix_length(&self.bridges, &other.bridges);
        let known_apart =
            matches!((self.cpus(), other.cpus()), (Some(a), Some(b)) if !a.intersects(b));
        if bridges > 0 {
            Nearness::Bridges(bridges)
        } else if here.domain == there.domain && !known_apart {
            Nearness::Domain
        } else {
            Nearness::Regions(common_prefix_length(&self.regions, &other.regions))
        }
    }

    /// Returns how near the nearest of `cpus` is.
    pub fn nearness_to_cpus(&self, cpus: &CpuSet) -> Nearness {
        if self.address.is_none() {
            return Nearness::Unreadable;
        }
        let shared = self
            .regions
            .iter()
            .take_while(|region| region.intersects(cpus));
        Nearness::Regions(shared.count())
    }
}

fn common_prefix_length<T: PartialEq>(a: &[T], b: &[T]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Returns all of `items` that tie for nearest, in their own order.
pub fn nearest<T: Copy>(
    items: impl IntoIterator<Item = T>,
    nearness: impl Fn(T) -> Nearness,
) -> Vec<T> {
    let mut best = Nearness::Unreadable;
    let mut ties = Vec::new();
    for item in items {
        let near = nearness(item);
        if near > best {
            best = near;
            ties.clear();
        }
        if near == best {
            ties.push(item);
        }
    }
    ties
}
