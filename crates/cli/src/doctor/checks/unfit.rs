//! Whether a node may be drained.
//!
//! A wrong answer here takes a cluster out of service, so there is one rule. A node is unfit only for a device that is
//! dead, or for a change against its baseline, its own past or others of its model on the same node. What a product does
//! by design or when idle is no fault. The node's own past is judged in `history`.

use super::baseline::Comparison;
use super::defect::{Defect, Observation};
use super::observe;
use nearnic_core::rails::{Rails, Refusal};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;

/// What is known of how the node should be.
#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    None,
    Given(&'a Snapshot),
    /// One was named, and cannot be read.
    Unusable,
}

/// Why a node would slow a job now.
#[derive(Debug, Default, PartialEq)]
pub struct Fitness {
    /// The reasons in words, dead devices first.
    pub unfit: Vec<String>,
    /// False if nearnic's own trouble kept it from judging everything. Having no reason then does not make the node fit.
    pub is_judged: bool,
}

impl Fitness {
    pub fn judge(
        snapshot: &Snapshot,
        settings: &Settings,
        rails: &Rails,
        baseline: Baseline,
    ) -> Self {
        let comparison = match baseline {
            Baseline::Given(good) => Some(Comparison::new(snapshot, rails, good, settings)),
            Baseline::None | Baseline::Unusable => None,
        };
        let comparison = comparison.filter(Comparison::is_same_kind);
        let observations = observe(snapshot, settings, rails, None, comparison.as_ref());
        let (dead, degraded): (Vec<_>, Vec<_>) = observations
            .into_iter()
            .filter(Observation::makes_unfit)
            .partition(|fault| fault.defect.as_ref().is_some_and(Defect::is_beyond_doubt));
        let message = |fault: Observation| fault.finding.message;
        let mut unfit: Vec<_> = dead.into_iter().map(message).collect();
        if matches!(baseline, Baseline::Unusable) {
            // It may have shown that all the rest is by design.
            return Self {
                unfit,
                is_judged: false,
            };
        }
        unfit.extend(degraded.into_iter().map(message));
        if let Some(comparison) = comparison {
            unfit.extend(comparison.profile.losses_since(&comparison.profile_then));
        }
        let refusal = rails.refusal(&snapshot.node, settings);
        Self {
            unfit,
            is_judged: !matches!(refusal, Some(Refusal::NothingLeft { .. })),
        }
    }
}
