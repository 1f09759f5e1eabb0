//! What follows from a snapshot about its hardware: adapters, display GPUs, kinds of cores and memory.

use super::Snapshot;
use crate::node::catalog::VGA;
use crate::node::{CpuSet, PciAddress, Region};

/// In [`Snapshot::memory_kinds`], a NUMA node that has no memory or allows us none.
pub const NO_MEMORY: &str = "None";

impl Snapshot {
    /// Returns one address for all the functions of a card's adapter, virtual ones included.
    pub(crate) fn adapter(&self, card: usize) -> Option<PciAddress> {
        let physical = self.node.cards[card].details.physical_function;
        let own = self.node.cards[card].location.address;
        physical
            .map(|(address, _)| address)
            .or(own)
            .map(PciAddress::slot)
    }

    /// Tells whether a card shares its switch with an accelerator whose runtime nearnic does not know.
    pub(crate) fn has_unknown_accelerators(&self) -> bool {
        let mut cards = self.node.cards.iter();
        cards.any(|card| card.details.beside_accelerator)
    }

    /// Returns the GPUs that are there for a monitor. Their runtime counts them, but they would slow a job.
    ///
    /// They are those in the processor, and graphics cards beside at least as many GPUs that have no
    /// display output. A node's only GPUs are never among them.
    pub fn display_gpus(&self) -> Vec<usize> {
        let gpus = &self.node.gpus;
        let (mut display, discrete): (Vec<_>, Vec<_>) =
            (0..gpus.len()).partition(|&gpu| self.is_integrated(gpu));
        if discrete.is_empty() {
            return Vec::new();
        }
        let (graphics, headless): (Vec<_>, Vec<_>) =
            (discrete.into_iter()).partition(|&gpu| gpus[gpu].id.class == VGA);
        // Some models can be switched between the two classes.
        let has_headless_twin = |gpu: usize| {
            let model = gpus[gpu].id.device;
            headless.iter().any(|&other| gpus[other].id.device == model)
        };
        if graphics.len() <= headless.len() {
            display.extend(graphics.into_iter().filter(|&gpu| !has_headless_twin(gpu)));
        }
        display
    }

    /// A processor that the catalogue lacks shows by its size: under a quarter of another model's.
    fn is_integrated(&self, gpu: usize) -> bool {
        let gpus = &self.node.gpus;
        let is_dwarfed = |simds: u32| {
            let mut others = (0..gpus.len()).filter(|&other| gpus[other].id != gpus[gpu].id);
            others.any(|other| gpus[other].details.simds > Some(simds.saturating_mul(4)))
        };
        gpus[gpu].id.is_integrated() || gpus[gpu].details.simds.is_some_and(is_dwarfed)
    }

    /// Returns the CPUs of the weaker cores, on a processor that has two kinds.
    pub fn slow_cpus(&self) -> Option<&CpuSet> {
        self.slow_cpus.as_ref()
    }

    pub fn set_slow_cpus(&mut self, cpus: CpuSet) {
        if !cpus.is_empty() {
            self.slow_cpus = Some(cpus);
        }
    }

    /// Returns how many NUMA nodes have CPUs, and no memory for them.
    pub fn empty_numa_nodes(&self) -> usize {
        let memories: Vec<_> = self.cpu_memories().collect();
        let is_empty = |region: &&Region| {
            self.memory_kinds.get(&region.number).map(String::as_str) == Some(NO_MEMORY)
                && !region.cpus.is_empty()
                && !memories
                    .iter()
                    .any(|memory| memory.cpus.intersects(&region.cpus))
        };
        self.node.numa_nodes.iter().filter(is_empty).count()
    }

    /// Returns the NUMA nodes with the ordinary memory of `cpus`. A die without any has its socket's.
    pub(crate) fn memory_beside(&self, cpus: &CpuSet) -> CpuSet {
        let memories: Vec<_> = self.cpu_memories().collect();
        let is_bare = |&cpu: &usize| !memories.iter().any(|memory| memory.cpus.contains(cpu));
        let bare: CpuSet = cpus.iter().filter(is_bare).collect();
        let mut reach = cpus.clone();
        for package in &self.node.packages {
            if package.cpus.intersects(&bare) {
                reach.add(&package.cpus);
            }
        }
        let beside = memories
            .iter()
            .filter(|memory| memory.cpus.intersects(&reach));
        beside.map(|memory| memory.number).collect()
    }
}
