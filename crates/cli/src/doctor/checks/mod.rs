//! The judgements of `doctor` and `compare`, as pure functions of snapshots.
//!
//! [`node`] judges the hardware, and [`surroundings`] what a job would meet there. [`Profile`] compares a node with a
//! baseline, and [`Fleet`] with its peers. [`install`] judges the launchers.

pub mod counters;
mod fleet;
mod gpus;
mod gres;
mod history;
pub mod install;
pub(crate) mod links;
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
    gres::gres_conf,
    history::{Action, History},
    unfit::{Baseline, Fitness},
};

use crate::finding::Finding;
use crate::variables;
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
    let mut findings = rails::check(snapshot, settings, rails);
    findings.extend(pci::fallen_gpus(snapshot));
    findings.extend(links::check(snapshot, rails, baseline));
    findings.extend(peer_to_peer::check(snapshot, rails));
    if let Some(baseline) = baseline {
        let good = Profile::of(baseline, &Rails::of(baseline, settings));
        findings.extend(Profile::of(snapshot, rails).against_baseline(&good));
    }
    findings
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
