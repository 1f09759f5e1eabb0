//! The judgements of `doctor` and `compare`, as pure functions of snapshots.
//!
//! [`node`] judges the hardware, and [`surroundings`] what a job would meet there. [`Profile`] compares a node with a
//! baseline, and [`Fleet`] with its peers. [`install`] judges the launchers.

mod baseline;
pub mod counters;
mod defect;
mod drivers;
mod fleet;
mod gpus;
mod gres;
mod history;
pub mod install;
mod links;
mod missing;
mod pci;
mod peer_to_peer;
mod profile;
pub(crate) mod rails;
mod site_assign;
mod unfit;

pub use counters::counted_since;
pub use fleet::{Fleet, Group, Odd};
pub use gpus::{GpuPorts, ports_by_gpu};
pub use profile::Profile;
pub use rails::{is_representor, port_severity};
pub use site_assign::site_assign;

pub use {
    gres::{SlurmNode, gres_conf},
    history::{Action, History},
    unfit::{Baseline, Fitness},
};

use crate::finding::Finding;
use crate::variables;
use baseline::Comparison;
use defect::Observation;
use nearnic_core::rails::Rails;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;

/// Judges a node's hardware by itself, and against a snapshot from when it, or one like it, was good.
pub fn node(
    snapshot: &Snapshot,
    settings: &Settings,
    rails: &Rails,
    baseline: Option<&Snapshot>,
) -> Vec<Finding> {
    let comparison = baseline.map(|good| Comparison::new(snapshot, rails, good, settings));
    let own_past = baseline.filter(|good| good.is_same_host(snapshot));
    let of_same_kind = comparison
        .as_ref()
        .filter(|comparison| comparison.is_same_kind());
    let observations = observe(snapshot, settings, rails, own_past, of_same_kind);
    let mut findings: Vec<_> = observations
        .into_iter()
        .map(|observation| observation.finding)
        .collect();
    if let Some(comparison) = comparison {
        findings.extend(
            comparison
                .profile
                .against_baseline(&comparison.profile_then),
        );
    }
    findings
}

/// Runs every check of the hardware. Errors are counted from `own_past`, an earlier capture of this very host.
fn observe(
    snapshot: &Snapshot,
    settings: &Settings,
    rails: &Rails,
    own_past: Option<&Snapshot>,
    baseline: Option<&Comparison>,
) -> Vec<Observation> {
    let mut observations = rails::check(snapshot, settings, rails);
    observations.extend(drivers::check(snapshot, rails));
    observations.extend(links::check(snapshot, rails, own_past));
    observations.extend(peer_to_peer::check(snapshot, rails));
    let Some(baseline) = baseline else {
        return observations;
    };
    let reviewed = observations.into_iter();
    reviewed
        .filter_map(|observation| baseline.review(observation))
        .collect()
}

/// Judges what a job started with `vars` would meet: its variables, the libraries' files and the limits.
pub fn surroundings(snapshot: &Snapshot, rails: &Rails, vars: &Vars) -> Vec<Finding> {
    let mut findings = variables::check(snapshot, rails, vars);
    if snapshot.node.has_fabric() && snapshot.full_depth {
        findings.push(variables::locked_memory(snapshot));
        findings.extend(variables::gpudirect(snapshot));
    }
    findings
}
