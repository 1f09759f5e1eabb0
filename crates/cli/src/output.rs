//! Tables, CSV and JSON on standard output.

use crate::Failure;
use crate::finding::{Finding, Severity};
use nearnic_core::text::printable;
use std::io::{ErrorKind, Write};

pub const JSON_VERSION: u32 = 1;

/// Colours reach only a terminal. A closed pipe is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}

pub fn json(value: &serde_json::Value) -> String {
    format!("{value:#}\n")
}

pub fn painted(severity: Severity, text: &str) -> String {
    let colour = match severity {
        Severity::Ok => 32,
        Severity::Note => 33,
        Severity::Problem => 31,
    };
    format!("\x1b[{colour}m{text}\x1b[0m")
}

pub fn word(severity: Severity) -> &'static str {
    match severity {
        Severity::Ok => "ok",
        Severity::Note => "note",
        Severity::Problem => "problem",
    }
}

/// A line for each finding, and under it the lines of its fix.
pub fn findings(findings: &[Finding]) -> String {
    let mut text = String::new();
    for finding in findings {
        let label = painted(finding.severity, &format!("{:7}", word(finding.severity)));
        text += &format!(
            "{label}  {:9}  {}\n",
            finding.check,
            printable(&finding.message)
        );
        for (index, line) in finding.fix.iter().flat_map(|fix| fix.lines()).enumerate() {
            let lead = if index == 0 { "fix:" } else { "" };
            text += &format!("{lead:>24} {}\n", printable(line));
        }
    }
    text
}

pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub struct Table {
    header: &'static [&'static str],
    rows: Vec<(Vec<String>, Option<Severity>)>,
}

impl Table {
    pub fn new(header: &'static [&'static str]) -> Self {
        Self {
            header,
            rows: Vec::new(),
        }
    }

    /// `severity` colours the last cell.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>, severity: Option<Severity>) {
        self.rows.push((
            cells.into_iter().map(|cell| printable(&cell)).collect(),
            severity,
        ));
    }

    /// Columns that are empty throughout are left out.
    pub fn aligned(&self) -> String {
        let used: Vec<_> = (0..self.header.len())
            .filter(|&column| self.rows.iter().any(|(cells, _)| !cells[column].is_empty()))
            .collect();
        let header: Vec<_> = used
            .iter()
            .map(|&column| self.header[column].to_uppercase().replace('_', " "))
            .collect();
        let mut text = format!("\x1b[1m{}\x1b[0m\n", header.join("\t"));
        for (cells, severity) in &self.rows {
            let shown = used
                .iter()
                .map(|&column| match (cells[column].as_str(), severity) {
                    ("", _) => "-".into(),
                    (cell, Some(severity)) if column + 1 == cells.len() => painted(*severity, cell),
                    (cell, _) => cell.into(),
                });
            text += &(shown.collect::<Vec<_>>().join("\t") + "\n");
        }
        let mut writer = tabwriter::TabWriter::new(Vec::new()).ansi(true);
        // Writing to a Vec cannot fail.
        let _ = writer.write_all(text.as_bytes());
        String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
    }

    pub fn csv(&self) -> String {
        // A spreadsheet would run a cell that starts like a formula.
        let as_text = |cell: &String| {
            if cell.starts_with(['=', '+', '-', '@']) {
                format!("'{cell}")
            } else {
                cell.clone()
            }
        };
        let mut writer = csv::Writer::from_writer(Vec::new());
        let _ = writer.write_record(self.header);
        for (cells, _) in &self.rows {
            let _ = writer.write_record(cells.iter().map(as_text));
        }
        String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
    }
}
