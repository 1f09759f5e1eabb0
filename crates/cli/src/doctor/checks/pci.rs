//! The PCI links of rails and GPUs and of the switches above them, and the errors that those have counted.
//!
//! A link that the baseline shows just as narrow is so by design, and no fault.

use super::counters::{count_list, is_too_many, rise};
use crate::finding::{Finding, finding};
use nearnic_core::node::PciAddress;
use nearnic_core::rails::{Verdicts, cards_of};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::snapshot::{PciFunction, PciLink, PciSpeed, Snapshot};
use nearnic_core::text::{joined, printable};
use std::collections::{BTreeMap, BTreeSet};

pub(super) const RESEAT: &str = "compare LnkSta with LnkCap in `lspci -vv`; reseat it or use a wider slot, or give a --baseline if it is so by design";

/// What a link is judged by.
pub(super) type Measure = fn(PciSpeed) -> u32;

/// An idle GPU lowers its link's speed, so only its lanes count.
fn lanes(speed: PciSpeed) -> u32 {
    speed.lanes
}

/// A rail's card, or a GPU.
pub(super) struct Device<'a> {
    pub name: String,
    pub is_gpu: bool,
    address: Option<PciAddress>,
    model: Option<(u16, u16)>,
    link: Option<PciLink>,
    pub path: &'a [PciFunction],
}

impl<'a> Device<'a> {
    pub fn card(snapshot: &'a Snapshot, index: usize) -> Self {
        let (card, details) = (&snapshot.node.cards[index], snapshot.card(index));
        Self {
            name: printable(&card.name),
            is_gpu: false,
            address: card.location.address,
            model: card.id.map(|id| (id.vendor, id.device)),
            link: details.pci_link,
            path: &details.pci_path,
        }
    }

    /// The partitions of one GPU share its link, and count once.
    fn gpus(snapshot: &'a Snapshot) -> Vec<Self> {
        let numbered = snapshot.node.gpus.iter().zip(gpu_numbers(&snapshot.node));
        let gpus = numbered.enumerate().map(|(index, (gpu, number))| Self {
            name: format!("GPU {number}"),
            is_gpu: true,
            address: gpu.location.address,
            model: Some((gpu.id.vendor, gpu.id.device)),
            link: snapshot.gpu(index).pci_link,
            path: &snapshot.gpu(index).pci_path,
        });
        let mut gpus: Vec<_> = gpus.collect();
        gpus.dedup_by(|a, b| a.address.is_some() && a.address == b.address);
        gpus
    }

    /// The rails' cards, then the GPUs.
    pub fn in_use(snapshot: &'a Snapshot, rails: &Verdicts) -> Vec<Self> {
        let cards = cards_of(&rails.all()).into_iter();
        let cards = cards.map(|card| Self::card(snapshot, card));
        cards.chain(Self::gpus(snapshot)).collect()
    }

    fn measure(&self) -> Measure {
        if self.is_gpu { lanes } else { PciSpeed::mbps }
    }

    /// Its own link is 0 steps up, and that of the switch above it 2.
    fn link_at(&self, steps_up: usize) -> Option<PciLink> {
        match steps_up {
            0 => self.link,
            _ => self.path.iter().rev().nth(steps_up)?.link,
        }
    }

    /// Whether this device of `baseline`, or the one of its name where addresses differ, had no more on that link.
    pub fn is_as_designed(&self, steps_up: usize, baseline: Option<&Snapshot>) -> bool {
        let Some(baseline) = baseline else {
            return false;
        };
        let cards = (0..baseline.node.cards.len()).map(|card| Device::card(baseline, card));
        let alike = cards.chain(Device::gpus(baseline));
        let alike = alike.filter(|then| then.model == self.model);
        let candidates =
            alike.filter(|then| then.address == self.address || then.name == self.name);
        let then = candidates.max_by_key(|then| then.address == self.address);
        let links = then.and_then(|then| then.link_at(steps_up).zip(self.link_at(steps_up)));
        links.is_some_and(|(then, now)| self.measure()(then.current) <= self.measure()(now.current))
    }

    /// Whether there are others of its model among `devices`, and none has more on that link.
    pub fn is_like_the_rest(&self, steps_up: usize, devices: &[Device]) -> bool {
        let width = |device: &Device| Some(self.measure()(device.link_at(steps_up)?.current));
        let alike = devices.iter().filter(|other| other.model == self.model);
        let widths: Vec<_> = alike.filter_map(width).collect();
        widths.len() > 1 && widths.into_iter().max() == width(self)
    }
}

/// A link that is below what both its ends can do, or below its device's maximum.
pub(super) struct NarrowLink {
    pub finding: Finding,
    /// All devices of the model have it, which speaks for a design.
    pub is_uniform: bool,
}

/// The GPUs' own links, and those of the switches above rails and GPUs.
pub(super) fn narrow_links(
    snapshot: &Snapshot,
    rails: &Verdicts,
    baseline: Option<&Snapshot>,
) -> Vec<NarrowLink> {
    let devices = Device::in_use(snapshot, rails);
    let gpus = devices.iter().filter(|device| device.is_gpu);
    let gpus = gpus.filter_map(|gpu| {
        let (message, is_fault) = below_maximum(&gpu.name, gpu.link?, lanes)?;
        (!gpu.is_as_designed(0, baseline)).then(|| NarrowLink {
            finding: finding(is_fault, "pci", message, RESEAT),
            is_uniform: gpu.is_like_the_rest(0, &devices),
        })
    });
    let switches = functions(&devices).into_values().filter_map(|shared| {
        // Rails come first, so a link that one is behind is judged by its speed too.
        let (first, steps_up) = (shared.below[0], shared.steps_up);
        let (message, is_fault) =
            below_maximum(&shared.name(), shared.function.link?, first.measure())?;
        (is_fault && !first.is_as_designed(steps_up, baseline)).then(|| NarrowLink {
            finding: Finding::problem("pci", message, RESEAT),
            is_uniform: first.is_like_the_rest(steps_up, &devices),
        })
    });
    gpus.chain(switches).collect()
}

pub(super) fn fallen_gpus(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let gpus = snapshot.node.gpus.iter().zip(&snapshot.gpus);
    let fallen = gpus.filter(|(_, details)| details.fallen_off_bus);
    let addresses: BTreeSet<_> = fallen.filter_map(|(gpu, _)| gpu.location.address).collect();
    addresses.into_iter().map(|address| {
        let message = format!("the GPU at {address} has fallen off the PCI bus");
        Finding::problem(
            "gpus",
            message,
            "look for it in `dmesg`; power-cycle the node",
        )
    })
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
    rails: &Verdicts,
    earlier: Option<&Snapshot>,
) -> Vec<Finding> {
    let devices = Device::in_use(snapshot, rails);
    let paths = earlier.into_iter().flat_map(Snapshot::pci_functions);
    let before: BTreeMap<_, _> = paths.map(|then| (then.address, &then.errors)).collect();
    let findings = functions(&devices)
        .into_iter()
        .filter_map(|(address, shared)| {
            let counts = shared.function.errors.iter().map(|(name, &count)| {
                let then = before.get(&address).and_then(|then| then.get(name));
                (name.as_str(), rise(then.copied(), count))
            });
            let counts: Vec<_> = counts.filter(|count| count.1 > 0).collect();
            let since = earlier.map_or("", |_| " since the baseline");
            let message = format!(
                "{} has counted {}{since}",
                shared.name(),
                count_list(&counts)
            );
            let fix =
                "look for AER in `dmesg`; if they grow, reseat the device, its riser or its cable";
            (!counts.is_empty())
                .then(|| finding(counts.iter().any(is_too_many), "counters", message, fix))
        });
    findings.collect()
}

/// Says that a link is below its device's maximum by `measure`, and whether its slot allows more.
pub(super) fn below_maximum(name: &str, link: PciLink, measure: Measure) -> Option<(String, bool)> {
    let (current, maximum) = (link.current, link.maximum?);
    let slot = link.slot_maximum.unwrap_or(maximum);
    let possible = PciSpeed {
        megatransfers: slot.megatransfers.min(maximum.megatransfers),
        lanes: slot.lanes.min(maximum.lanes),
    };
    let is_fault = measure(current) < measure(possible);
    let cause = if is_fault {
        ""
    } else {
        "; its slot allows no more"
    };
    let message =
        format!("{name} has a PCI link of {current}, below its own maximum of {maximum}{cause}");
    (measure(current) < measure(maximum)).then_some((message, is_fault))
}
