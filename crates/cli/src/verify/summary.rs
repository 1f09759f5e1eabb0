//! Printing the ranks' reports, as a table with a closing count, as CSV or as JSON.

use crate::Outcome;
use crate::args::Format;
use crate::finding::{Conclusion, Finding, Severity, messages};
use crate::output::{self, JSON_VERSION, Table, painted};
use crate::verify::analysis::RankReport;
use nearnic_core::text::{counted, joined};
use nearnic_os::probe::process::say;
use serde_json::json;
use std::collections::BTreeSet;

/// Prints, and tells whether all is well.
pub fn show(
    reports: &[RankReport],
    missing: &[usize],
    of_job: &[Finding],
    format: Format,
) -> Outcome {
    let (problems, notes) = (
        messages(of_job, Severity::Problem),
        messages(of_job, Severity::Note),
    );
    let right = reports
        .iter()
        .filter(|report| report.problems().is_empty())
        .count();
    let fine = right == reports.len() && problems.is_empty();
    let text = match format {
        Format::Json => output::json(&json!({
            "version": JSON_VERSION,
            "ok": fine,
            "verdict": conclusion(reports, of_job),
            "ranks": reports.iter().map(rank_json).collect::<Vec<_>>(),
            "missing": missing,
            "problems": problems,
            "notes": notes,
        })),
        Format::Csv => {
            for finding in problems.iter().chain(&notes) {
                say(finding);
            }
            table(reports, format).csv()
        }
        Format::Table => {
            let mut text = table(reports, format).aligned();
            for problem in &problems {
                text += &format!("{} {problem}\n", painted(Severity::Problem, "problem:"));
            }
            for note in &notes {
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

/// The problems of the check `job` are that a rank could not be judged, or did not report.
fn conclusion(reports: &[RankReport], of_job: &[Finding]) -> Conclusion {
    let findings = reports
        .iter()
        .flat_map(|report| &report.findings)
        .chain(of_job);
    let problems: Vec<_> = findings.filter(|finding| finding.is_problem()).collect();
    if problems.is_empty() {
        Conclusion::Fine
    } else if problems.iter().all(|problem| problem.check == "job") {
        Conclusion::Unknown
    } else {
        Conclusion::Problem
    }
}

fn rank_json(report: &RankReport) -> serde_json::Value {
    let mut rank = json!({
        "rank": report.rank,
        "host": report.host,
        "cores": report.cores,
        "gpus": report.gpus,
        "ports": report.ports,
        "expected_ports": report.expected_ports,
        "problems": report.problems(),
        "notes": report.notes(),
        "nccl_ports": report.nccl_ports,
        "memory": report.memory,
        "threads": report.threads,
    });
    if !report.subnets.is_empty() {
        rank["subnets"] = json!(report.subnets);
    }
    rank
}

fn table(reports: &[RankReport], format: Format) -> Table {
    let mut table = Table::new(&[
        "rank", "host", "cores", "gpus", "ports", "expected", "result",
    ]);
    for report in reports {
        let severities = report.findings.iter().map(|finding| finding.severity);
        let severity = severities.max().unwrap_or(Severity::Ok);
        let word = if severity == Severity::Problem {
            "WRONG"
        } else {
            "ok"
        };
        let result = match joined([report.problems(), report.notes()].concat(), "; ") {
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
