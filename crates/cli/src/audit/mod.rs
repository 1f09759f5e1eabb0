//! The judgements of `doctor`, `compare`, `traffic` and `verify`, as pure functions of snapshots and plans.
//!
//! [`node`] judges the hardware, and [`surroundings`] what a job would meet there. [`Profile`] compares a node with a
//! baseline, and [`Fleet`] with its peers. [`Traffic`] compares two moments. [`ranks`] judges a running job, and
//! [`install`] the launchers.

mod counters;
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
pub mod ranks;
mod site_assign;
mod traffic;
mod unfit;
pub mod usage;
pub(crate) mod variables;

pub use counters::counted_since;
pub use fleet::{Fleet, Group, Odd};
pub use gpus::{GpuPorts, ports_by_gpu};
pub use profile::Profile;
pub use rails::{is_representor, port_severity};
pub use site_assign::site_assign;
pub use traffic::{PortTraffic, Traffic};

pub use {
    gres::gres_conf,
    history::{Action, History},
    unfit::{Baseline, Fitness},
};

use nearnic_core::rails::Rails;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::printable;
use nearnic_core::vars::Vars;
use serde::{Deserialize, Serialize};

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

/// Writes a link's rate, as in `200 Gb/s`.
pub fn gigabits(mbps: u32) -> String {
    format!("{} Gb/s", f64::from(mbps) / 1000.0)
}

/// One line for several messages, as in `mlx5_0:1 is down (and 2 more)`.
pub fn first_and_count(messages: &[impl AsRef<str>]) -> String {
    match messages {
        [] => String::new(),
        [only] => printable(only.as_ref()),
        [first, rest @ ..] => format!("{} (and {} more)", printable(first.as_ref()), rest.len()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// Worth knowing, and no reason to fail.
    Note,
    /// Harms jobs, and makes the exit status 1.
    Problem,
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// One word.
    pub check: &'static str,
    /// One line.
    pub message: String,
    /// May have several lines.
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Ok,
            check,
            message: message.into(),
            fix: None,
        }
    }

    pub fn note(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            severity: Severity::Note,
            check,
            message: message.into(),
            fix: Some(fix.into()),
        }
    }

    pub fn problem(
        check: &'static str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            severity: Severity::Problem,
            ..Self::note(check, message, fix)
        }
    }
}

fn finding(is_problem: bool, check: &'static str, message: String, fix: &str) -> Finding {
    if is_problem {
        Finding::problem(check, message, fix)
    } else {
        Finding::note(check, message, fix)
    }
}
