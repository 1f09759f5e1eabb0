//! The PCI links of rails and GPUs and of the switches above them, and the errors that those have counted.

use super::counters::{count_list, is_too_many, rise};
use super::defect::{Defect, Observation};
use crate::finding::{Finding, finding};
use nearnic_core::node::{PciAddress, PciFunction, PciId, PciLink, PciSpeed};
use nearnic_core::rails::{Rails, cards_of};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::{joined, printable};
use std::collections::BTreeMap;

pub(super) const RESEAT: &str = "compare LnkSta with LnkCap in `lspci -vv`; reseat it or use a wider slot, or give a --baseline if it is so by design";
/// A Radeon has a switch of its own, whose upstream port holds the link to the slot.
const STEPS_TO_OWN_SWITCH: usize = 2;

/// What a link is judged by.
pub(super) type Measure = fn(PciSpeed) -> u32;

/// An idle GPU lowers its link's speed, so only its lanes count.
fn lanes(speed: PciSpeed) -> u32 {
    speed.lanes
}

/// An index into a node's cards or its GPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DeviceId {
    Card(usize),
    Gpu(usize),
}

/// A rail's card, or a GPU.
pub(super) struct Device<'a> {
    pub id: DeviceId,
    pub name: String,
    model: Option<PciId>,
    link: Option<PciLink>,
    /// What hwloc says of a card's link, which is all that a replayed file has.
    recorded_mbps: Option<u32>,
    is_saving_lanes: bool,
    pub path: &'a [PciFunction],
}

impl<'a> Device<'a> {
    pub fn new(snapshot: &'a Snapshot, id: DeviceId) -> Self {
        match id {
            DeviceId::Card(index) => {
                let card = &snapshot.node.cards[index];
                let details = &card.details;
                Self {
                    id,
                    name: printable(&card.name),
                    model: card.id,
                    link: details.pci_link,
                    recorded_mbps: card.pci_mbps,
                    is_saving_lanes: false,
                    path: &details.pci_path,
                }
            }
            DeviceId::Gpu(index) => {
                let details = &snapshot.node.gpus[index].details;
                Self {
                    id,
                    name: format!("GPU {}", gpu_numbers(&snapshot.node)[index]),
                    model: Some(snapshot.node.gpus[index].id),
                    link: details.pci_link,
                    recorded_mbps: None,
                    is_saving_lanes: details.is_saving_lanes,
                    path: &details.pci_path,
                }
            }
        }
    }

    /// The rails' cards, then the GPUs. The partitions of one GPU share its link, and count once.
    pub fn in_use(snapshot: &'a Snapshot, rails: &Rails) -> Vec<Self> {
        let address = |gpu: usize| snapshot.node.gpus[gpu].location.address;
        let mut gpus: Vec<_> = (0..snapshot.node.gpus.len()).collect();
        gpus.dedup_by(|a, b| address(*a).is_some() && address(*a) == address(*b));
        let cards = cards_of(&rails.all()).into_iter().map(DeviceId::Card);
        let ids = cards.chain(gpus.into_iter().map(DeviceId::Gpu));
        ids.map(|id| Self::new(snapshot, id)).collect()
    }

    fn measure(&self) -> Measure {
        match self.id {
            DeviceId::Card(_) => PciSpeed::mbps,
            DeviceId::Gpu(_) => lanes,
        }
    }

    /// Its own link is 0 steps up, and that of the switch above it 2. One that is narrowed to save power is unknown.
    fn link_at(&self, steps_up: usize) -> Option<PciLink> {
        if self.is_saving_lanes && steps_up <= STEPS_TO_OWN_SWITCH {
            return None;
        }
        match steps_up {
            0 => self.link,
            _ => self.path.iter().rev().nth(steps_up)?.link,
        }
    }

    /// That link's lanes for a GPU, and its whole Gb/s for a card, since hwloc's last digits differ from ours.
    pub fn capacity_at(&self, steps_up: usize) -> Option<u32> {
        let speed = self.link_at(steps_up).map(|link| link.current);
        match self.id {
            DeviceId::Gpu(_) => speed.map(lanes),
            DeviceId::Card(_) if steps_up > 0 => Some(speed?.mbps() / 1000),
            DeviceId::Card(_) => Some(speed.map(PciSpeed::mbps).or(self.recorded_mbps)? / 1000),
        }
    }

    fn others_of_model<'b>(
        &self,
        devices: &'b [Device<'b>],
    ) -> impl Iterator<Item = &'b Device<'b>> {
        let (id, model) = (self.id, self.model);
        devices
            .iter()
            .filter(move |other| other.model == model && other.id != id)
    }

    /// Whether another device of its model has more on that link.
    fn is_odd_one_out(&self, steps_up: usize, devices: &[Device]) -> bool {
        let own = self.capacity_at(steps_up);
        self.others_of_model(devices)
            .any(|other| other.capacity_at(steps_up) > own)
    }

    fn narrow_link(&self, steps_up: usize, devices: &[Device], finding: Finding) -> Observation {
        let defect = Defect::NarrowLink {
            device: self.id,
            steps_up,
            is_odd_one_out: self.is_odd_one_out(steps_up, devices),
        };
        Observation::new(defect, finding)
    }
}

/// The GPUs' own links, and those of the switches above rails and GPUs.
pub(super) fn narrow_links(snapshot: &Snapshot, rails: &Rails) -> Vec<Observation> {
    let devices = Device::in_use(snapshot, rails);
    let mut observations = Vec::new();
    for gpu in &devices {
        let (DeviceId::Gpu(_), Some(link)) = (gpu.id, gpu.link_at(0)) else {
            continue;
        };
        if let Some(narrow) = below_maximum(&gpu.name, link, lanes) {
            // A node's only GPU is often so by design: a DGX Spark's shows one lane of 16, and carries no data on it.
            let is_alone = gpu.others_of_model(&devices).next().is_none();
            let finding = finding(
                narrow.slot_allows_more && !is_alone,
                "pci",
                narrow.message,
                RESEAT,
            );
            observations.push(gpu.narrow_link(0, &devices, finding));
        }
    }
    for shared in functions(&devices).into_values() {
        // Rails come first, so a link that one is behind is judged by its speed too.
        let first = shared.below[0];
        let Some(link) = first.link_at(shared.steps_up) else {
            continue;
        };
        match below_maximum(&shared.name(), link, first.measure()) {
            Some(narrow) if shared.steps_up > 0 && narrow.slot_allows_more => {
                let finding = Finding::problem("pci", narrow.message, RESEAT);
                observations.push(first.narrow_link(shared.steps_up, &devices, finding));
            }
            _ => {}
        }
    }
    observations
}

/// A PCI function, with the devices whose paths have it.
pub(super) struct Shared<'a> {
    pub function: &'a PciFunction,
    below: Vec<&'a Device<'a>>,
    /// From the first of those.
    steps_up: usize,
}

impl Shared<'_> {
    pub fn name(&self) -> String {
        let names = joined(self.below.iter().map(|device| &device.name), ", ");
        match self.steps_up {
            0 => names,
            _ => format!("bridge {} above {names}", self.function.address),
        }
    }
}

pub(super) fn functions<'a>(devices: &'a [Device<'a>]) -> BTreeMap<PciAddress, Shared<'a>> {
    let mut functions = BTreeMap::new();
    for device in devices {
        for (steps_up, function) in device.path.iter().rev().enumerate() {
            let shared = functions.entry(function.address).or_insert(Shared {
                function,
                below: Vec::new(),
                steps_up,
            });
            shared.below.push(device);
        }
    }
    functions
}

/// The errors on the paths of rails and GPUs, less those that `earlier`, a capture of the same host, already had.
pub(super) fn errors(
    snapshot: &Snapshot,
    rails: &Rails,
    earlier: Option<&Snapshot>,
) -> Vec<Observation> {
    let devices = Device::in_use(snapshot, rails);
    let paths = earlier.into_iter().flat_map(Snapshot::pci_functions);
    let before: BTreeMap<_, _> = paths.map(|then| (then.address, &then.errors)).collect();
    let mut observations = Vec::new();
    for (address, shared) in functions(&devices) {
        let before = before.get(&address);
        let counts = shared.function.errors.iter().map(|(name, &count)| {
            let then = before.and_then(|errors| errors.get(name));
            (name.as_str(), rise(then.copied(), count))
        });
        let counts: Vec<_> = counts.filter(|&(_, count)| count > 0).collect();
        if counts.is_empty() {
            continue;
        }
        let since = before.map_or("", |_| " since the baseline");
        let message = format!(
            "{} has counted {}{since}",
            shared.name(),
            count_list(&counts)
        );
        let fix =
            "look for AER in `dmesg`; if they grow, reseat the device, its riser or its cable";
        let finding = finding(counts.iter().any(is_too_many), "counters", message, fix);
        observations.push(Observation::new(Defect::PcieErrors, finding));
    }
    observations
}

/// A link that is below its device's maximum.
pub(super) struct BelowMaximum {
    pub message: String,
    pub slot_allows_more: bool,
}

pub(super) fn below_maximum(name: &str, link: PciLink, measure: Measure) -> Option<BelowMaximum> {
    let (current, maximum) = (link.current, link.maximum?);
    if measure(current) >= measure(maximum) {
        return None;
    }
    let slot = link.slot_maximum.unwrap_or(maximum);
    let possible = PciSpeed {
        megatransfers: slot.megatransfers.min(maximum.megatransfers),
        lanes: slot.lanes.min(maximum.lanes),
    };
    let slot_allows_more = measure(current) < measure(possible);
    let mut message =
        format!("{name} has a PCI link of {current}, below its own maximum of {maximum}");
    if !slot_allows_more {
        message += "; its slot allows no more";
    }
    Some(BelowMaximum {
        message,
        slot_allows_more,
    })
}
