//! What every diagnosis reports: a finding, with its severity and its fix.

use nearnic_core::text::printable;
use serde::{Deserialize, Deserializer, Serialize};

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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    #[serde(deserialize_with = "read_check")]
    pub check: Check,
    /// One line.
    pub message: String,
    /// May have several lines.
    pub fix: Option<String>,
    /// Only a finding about a running job has one.
    #[serde(flatten)]
    pub subject: Option<Box<Subject>>,
}

/// The name of a check, in one word.
pub type Check = &'static str;

/// The checks of `watch` and `verify`, whose findings travel to the rank that prints.
const JOB_CHECKS: [Check; 8] = [
    "cores",
    "memory",
    "memlock",
    "gpus",
    "cards",
    "network",
    "variables",
    "job",
];

fn read_check<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Check, D::Error> {
    let name = String::deserialize(deserializer)?;
    let known = JOB_CHECKS.into_iter().find(|&check| check == name);
    Ok(known.unwrap_or("job"))
}

/// The ranks that a finding is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub host: String,
    pub job: String,
    pub ranks: Vec<usize>,
}

/// What a diagnosis concludes. "Fine" needs evidence as much as a problem does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Conclusion {
    Fine,
    Problem,
    Unknown,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Ok,
            check,
            message: message.into(),
            fix: None,
            subject: None,
        }
    }

    pub fn note(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            severity: Severity::Note,
            check,
            message: message.into(),
            fix: Some(fix.into()),
            subject: None,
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

    pub fn without_fix(severity: Severity, check: Check, message: impl Into<String>) -> Self {
        Self {
            severity,
            ..Self::ok(check, message)
        }
    }

    pub fn is_problem(&self) -> bool {
        self.severity == Severity::Problem
    }

    /// Says which ranks it is about.
    pub fn about(self, ranks: Vec<usize>) -> Self {
        let subject = Some(Box::new(Subject {
            ranks,
            ..Subject::default()
        }));
        Self { subject, ..self }
    }

    pub fn ranks(&self) -> &[usize] {
        self.subject.as_ref().map_or(&[], |subject| &subject.ranks)
    }
}

pub fn messages(findings: &[Finding], severity: Severity) -> Vec<&str> {
    let chosen = findings
        .iter()
        .filter(|finding| finding.severity == severity);
    chosen.map(|finding| finding.message.as_str()).collect()
}

pub fn finding(is_problem: bool, check: &'static str, message: String, fix: &str) -> Finding {
    if is_problem {
        Finding::problem(check, message, fix)
    } else {
        Finding::note(check, message, fix)
    }
}
