//! Printing the ranks' reports, as a table with a closing count, as CSV or as JSON.

use crate::Outcome;
use crate::args::Format;
use crate::finding::Severity;
use crate::output::{self, JSON_VERSION, Table, painted};
use crate::verify::analysis::{JobFindings, RankReport};
use nearnic_core::text::{counted, joined};
use nearnic_os::probe::process::say;
use serde_json::json;
use std::collections::BTreeSet;

/// Prints, and tells whether all is well.
pub fn show(
    reports: &[RankReport],
    missing: &[usize],
    job: JobFindings,
    format: Format,
) -> Outcome {
    let is_right = |report: &&RankReport| report.problems.is_empty();
    let right = reports.iter().filter(is_right).count();
    let fine = right == reports.len() && job.problems.is_empty();
    let text = match format {
        Format::Json => {
            let without_node = |report: &RankReport| RankReport {
                node: None,
                ..report.clone()
            };
            output::json(&json!({
                "version": JSON_VERSION,
                "ok": fine,
                "ranks": reports.iter().map(without_node).collect::<Vec<_>>(),
                "missing": missing,
                "problems": job.problems,
                "notes": job.notes,
            }))
        }
        Format::Csv => {
            for finding in job.problems.iter().chain(&job.notes) {
                say(finding);
            }
            table(reports, format).csv()
        }
        Format::Table => {
            let mut text = table(reports, format).aligned();
            for problem in &job.problems {
                text += &format!("{} {problem}\n", painted(Severity::Problem, "problem:"));
            }
            for note in &job.notes {
                text += &format!("{} {note}\n", painted(Severity::Note, "note:"));
            }
            if reports.len() + missing.len() > 1 {
                let hosts: BTreeSet<_> = reports.iter().map(|report| &report.host).collect();
                let all = counted(reports.len() + missing.len(), "rank");
                text += &format!("{right} of {all} ok, on {}\n", counted(hosts.len(), "node"));
            }
            text
        }
    };
    output::print(&text).map(|()| fine)
}

fn table(reports: &[RankReport], format: Format) -> Table {
    let mut table = Table::new(&[
        "rank", "host", "cores", "gpus", "ports", "expected", "result",
    ]);
    for report in reports {
        let (severity, word) = match (report.problems.is_empty(), report.notes.is_empty()) {
            (false, _) => (Severity::Problem, "WRONG"),
            (true, true) => (Severity::Ok, "ok"),
            (true, false) => (Severity::Note, "ok"),
        };
        let result = match joined(report.problems.iter().chain(&report.notes), "; ") {
            details if details.is_empty() => word.into(),
            details => format!("{word}: {details}"),
        };
        let (gpus, separator) = match (format, report.gpus.len()) {
            (Format::Csv, _) => (report.gpus.join(" "), " "),
            (_, 0 | 1) => (report.gpus.concat(), ","),
            (_, count) => (format!("{count} visible"), ","),
        };
        let cells = [
            report.rank.to_string(),
            report.host.clone(),
            report.cores.clone(),
            gpus,
            report.ports.join(separator),
            report.expected_ports.join(separator),
            result,
        ];
        table.row(cells, Some(severity));
    }
    table
}
