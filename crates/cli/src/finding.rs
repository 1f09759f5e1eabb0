//! What every diagnosis reports: a finding, with its severity and its fix.

use nearnic_core::text::printable;
use serde::{Deserialize, Serialize};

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

pub fn finding(is_problem: bool, check: &'static str, message: String, fix: &str) -> Finding {
    if is_problem {
        Finding::problem(check, message, fix)
    } else {
        Finding::note(check, message, fix)
    }
}
