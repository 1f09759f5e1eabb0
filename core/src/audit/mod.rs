//! Judging a node, and the ranks of a running job, against the placement rules.

pub mod health;
pub mod install;
pub mod ranks;

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// Worth knowing, and no reason to fail.
    Note,
    Problem,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub check: &'static str,
    pub message: String,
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

/// The ranks that each card carries, given each rank's ports by name. A rank with n cards counts 1/n on each.
pub fn card_loads<'a>(ranks: impl IntoIterator<Item = &'a [String]>) -> BTreeMap<&'a str, f64> {
    let mut loads = BTreeMap::new();
    for ports in ranks {
        let mut cards: Vec<_> = ports
            .iter()
            .filter_map(|port| port.split(':').next())
            .collect();
        cards.dedup();
        cards
            .iter()
            .for_each(|&card| *loads.entry(card).or_insert(0.0) += 1.0 / cards.len() as f64);
    }
    loads
}
