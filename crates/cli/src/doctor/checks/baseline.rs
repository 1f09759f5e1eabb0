//! A capture of a good node, and what it says of each defect that the node has now.
//!
//! A defect that the baseline has too is the node's design. One that it does not record may be, so it drains nothing
//! either: a baseline of any release finds an unchanged node fit.

use super::Profile;
use super::defect::{Defect, Observation};
use super::pci::{Device, DeviceId};
use super::peer_to_peer::Route;
use crate::finding::Severity;
use nearnic_core::node::{PciId, PortId};
use nearnic_core::rails::{Rails, Verdict, cards_of};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{Identity, Snapshot, counterparts};
use std::collections::BTreeSet;

/// What the baseline says of a defect.
#[derive(Clone, Copy, PartialEq)]
enum Age {
    New,
    /// The baseline has it too, or worse.
    Old,
    /// The baseline does not record the fact.
    Unknown,
}

fn old_if(baseline_has_it: bool) -> Age {
    if baseline_has_it { Age::Old } else { Age::New }
}

/// The age of a figure that is too low.
fn age_of_figure(then: Option<u32>, now: Option<u32>) -> Age {
    match then {
        Some(_) => old_if(then <= now),
        None => Age::Unknown,
    }
}

/// A node beside its baseline.
pub(super) struct Comparison<'a> {
    now: &'a Snapshot,
    rails: &'a Rails,
    then: Snapshot,
    rails_then: Rails,
    pub profile: Profile,
    pub profile_then: Profile,
    /// For each card and GPU that the node has now, its index in the baseline.
    cards: Vec<Option<usize>>,
    gpus: Vec<Option<usize>>,
}

impl<'a> Comparison<'a> {
    pub fn new(
        now: &'a Snapshot,
        rails: &'a Rails,
        baseline: &Snapshot,
        settings: &Settings,
    ) -> Self {
        let cards = counterparts(
            &card_identities(now),
            &card_identities(baseline),
            PartialEq::eq,
        );
        let gpus = counterparts(
            &gpu_identities(now),
            &gpu_identities(baseline),
            PartialEq::eq,
        );
        let mut then = baseline.clone();
        if !records_pci_paths(&then) {
            assume_unchanged(&mut then, now, &cards);
        }
        let rails_then = Rails::find(&then, settings);
        Self {
            profile: Profile::new(now, rails),
            profile_then: Profile::new(&then, &rails_then),
            now,
            rails,
            then,
            rails_then,
            cards,
            gpus,
        }
    }

    /// One image often gives the same baseline to nodes of several kinds.
    pub fn is_same_kind(&self) -> bool {
        self.then.is_same_host(self.now) || self.profile.resembles(&self.profile_then)
    }

    /// Lowers a problem that is not new to a note. A PCI link that was always so narrow is not worth one.
    pub fn review(&self, mut observation: Observation) -> Option<Observation> {
        let Some(defect) = &observation.defect else {
            return Some(observation);
        };
        let fix = match self.age(defect) {
            Age::Old if matches!(defect, Defect::NarrowLink { .. }) => return None,
            Age::Old => "the baseline has this too, so it drains nothing",
            Age::Unknown => "the baseline does not record this; capture a new one from a good node",
            Age::New => return Some(observation),
        };
        let finding = &mut observation.finding;
        if finding.severity == Severity::Problem {
            finding.severity = Severity::Note;
            finding.fix = finding.fix.as_ref().map(|own| format!("{own}\n{fix}"));
        }
        Some(observation)
    }

    fn age(&self, defect: &Defect) -> Age {
        let (now, then) = (self.now, &self.then);
        match *defect {
            Defect::DeadRail(port) => old_if(self.port_then(port).is_some_and(|before| {
                let verdict = self.rails_then.verdicts[&before];
                !then.node.port(before).is_up() || verdict == Verdict::NO_IPV4
            })),
            Defect::SilentGpu(gpu) => old_if(
                self.gpus[gpu].is_some_and(|before| then.node.gpus[before].details.fallen_off_bus),
            ),
            Defect::LostGpu(address) => old_if(
                then.absent_gpus
                    .iter()
                    .any(|gpu| gpu.location.address == address),
            ),
            // Every release records the device file that a driver gives.
            Defect::GpuWithoutDriver(gpu) => old_if(
                self.gpus[gpu]
                    .is_some_and(|before| then.node.gpus[before].details.device_file.is_none()),
            ),
            Defect::CardWithoutDriver(model) => {
                old_if(count_of(then, model) <= count_of(now, model))
            }
            Defect::UnevenCards => {
                let mut rail_cards = cards_of(&self.rails_then.all()).into_iter();
                old_if(rail_cards.all(|card| self.cards.contains(&Some(card))))
            }
            Defect::SlowPort(port) => {
                self.age_on_port(port, |snapshot, port| snapshot.node.port(port).rate_mbps)
            }
            Defect::SmallMtu(port) => {
                self.age_on_port(port, |snapshot, port| snapshot.node.port(port).details.mtu)
            }
            Defect::OddSubnet => match subnet_count(then, &self.rails_then) {
                0 => Age::Unknown,
                count => old_if(count >= subnet_count(now, self.rails)),
            },
            Defect::NarrowLink {
                device, steps_up, ..
            } => self.age_of_link(device, steps_up),
            Defect::Redirected(ref cards) => {
                self.age_on_routes(cards, |route| Some(!route.redirecting.as_ref()?.is_empty()))
            }
            Defect::Translated(ref cards) => {
                self.age_on_routes(cards, |route| Some(route.is_translated))
            }
            Defect::PcieErrors if records_pci_paths(then) => Age::New,
            Defect::PcieErrors => Age::Unknown,
        }
    }

    fn port_then(&self, port: PortId) -> Option<PortId> {
        let number = self.now.node.port(port).number;
        self.then.node.port_id(self.cards[port.card]?, number)
    }

    fn age_on_port(&self, port: PortId, figure: fn(&Snapshot, PortId) -> Option<u32>) -> Age {
        match self.port_then(port) {
            Some(before) if self.then.node.port(before).is_up() => {
                age_of_figure(figure(&self.then, before), figure(self.now, port))
            }
            _ => Age::New,
        }
    }

    fn age_of_link(&self, device: DeviceId, steps_up: usize) -> Age {
        let before = match device {
            DeviceId::Card(card) => self.cards[card].map(DeviceId::Card),
            DeviceId::Gpu(gpu) => self.gpus[gpu].map(DeviceId::Gpu),
        };
        let Some(before) = before else {
            return Age::New;
        };
        let (then, now) = (
            Device::new(&self.then, before),
            Device::new(self.now, device),
        );
        age_of_figure(then.capacity_at(steps_up), now.capacity_at(steps_up))
    }

    /// It is new if it is so for any of `cards`.
    fn age_on_routes(&self, cards: &[usize], has_it: fn(&Route) -> Option<bool>) -> Age {
        let had_it = |&card: &usize| has_it(&Route::find(&self.then, self.cards[card]?)?);
        let answers: Vec<_> = cards.iter().map(had_it).collect();
        if answers.contains(&Some(false)) {
            Age::New
        } else if answers.contains(&None) {
            Age::Unknown
        } else {
            Age::Old
        }
    }
}

fn card_identities(snapshot: &Snapshot) -> Vec<Identity<'_, Option<PciId>>> {
    let identities = snapshot.node.cards.iter().map(|card| Identity {
        name: &card.name,
        address: card.location.address,
        port: 0,
        model: card.id,
    });
    identities.collect()
}

/// A GPU has no name that stays when another is lost, so it goes by its address.
fn gpu_identities(snapshot: &Snapshot) -> Vec<Identity<'_, PciId>> {
    let identities = snapshot.node.gpus.iter().map(|gpu| Identity {
        name: "",
        address: gpu.location.address,
        port: 0,
        model: gpu.id,
    });
    identities.collect()
}

fn count_of(snapshot: &Snapshot, model: PciId) -> usize {
    let cards = snapshot.node.cards.iter();
    cards.filter(|card| card.id == Some(model)).count()
}

fn subnet_count(snapshot: &Snapshot, rails: &Rails) -> usize {
    let subnets = rails.live.iter().filter_map(|&port| snapshot.subnet(port));
    BTreeSet::from_iter(subnets).len()
}

/// The first captures have no PCI paths, nor any of the facts that came with them.
fn records_pci_paths(snapshot: &Snapshot) -> bool {
    snapshot.pci_functions().next().is_some()
}

/// Gives such a capture today's value of each fact whose absence would read as "no". Some of them decide which ports
/// are rails.
fn assume_unchanged(then: &mut Snapshot, now: &Snapshot, cards: &[Option<usize>]) {
    for (&number, kind) in &now.memory_kinds {
        then.memory_kinds
            .entry(number)
            .or_insert_with(|| kind.clone());
    }
    for (card, before) in cards.iter().enumerate() {
        let Some(before) = *before else { continue };
        let (card, today) = (&mut then.node.cards[before], &now.node.cards[card]);
        card.details.beside_accelerator |= today.details.beside_accelerator;
        for port in &mut card.ports {
            let today = today.port_numbered(port.number);
            port.details.has_default_route |=
                today.is_some_and(|port| port.details.has_default_route);
        }
    }
}
