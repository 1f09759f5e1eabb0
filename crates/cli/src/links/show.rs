//! Printing a report: as a verdict, as JSON, as a heat map, or as a line for the job's environment.

use super::{Args, Format, heat_map};
use crate::finding::{Finding, Severity};
use crate::links::analysis::{Flow, Report, State, rate_text};
use crate::output::{self, JSON_VERSION, Table};
use crate::{Failure, Outcome};
use nearnic_core::text::{counted, printable, quoted};
use nearnic_os::probe::process::say;
use std::collections::HashSet;

const MAX_FINDINGS: usize = 20;

fn problems(report: &Report) -> impl Iterator<Item = &Finding> {
    let findings = report.findings.iter();
    findings.filter(|finding| finding.severity == Severity::Problem)
}

pub fn show(report: &Report, args: &Args) -> Outcome {
    let text = match args.format {
        Format::Table => verdict(report),
        Format::Json => json(report),
        Format::Svg => heat_map::draw(report, &summary(report)),
        Format::Env => devices_line(report)?,
    };
    match &args.output {
        None => output::print(&text)?,
        Some(path) => {
            // First, so that a wrong path does not cost the whole test.
            output::print(&verdict(report))?;
            let plain = anstream::adapter::strip_str(&text).to_string();
            let name = quoted(&path.to_string_lossy());
            std::fs::write(path, plain).map_err(|error| format!("cannot write {name}: {error}"))?;
        }
    }
    // The line is the cure, so a script should go on.
    Ok(args.format == Format::Env || problems(report).next().is_none())
}

fn json(report: &Report) -> String {
    output::json(&serde_json::json!({
        "version": JSON_VERSION,
        "ok": problems(report).next().is_none(),
        "rounds": report.rounds,
        "rails": report.rails,
        "nodes": report.nodes,
        "findings": report.findings,
    }))
}

fn devices_line(report: &Report) -> Result<String, Failure> {
    for problem in problems(report).take(MAX_FINDINGS) {
        say(&printable(&problem.message));
    }
    let line = report.devices_line.clone();
    let line = line.map_err(|cause| format!("there is no NEARNIC_DEVICES line: {cause}"))?;
    Ok(line + "\n")
}

fn summary(report: &Report) -> String {
    let ports = report.nodes.iter().flat_map(|node| &node.ports);
    let nodes = counted(report.nodes.len(), "node");
    let (good, all) = ports.fold((0, 0), |(good, all), port| {
        let is_good = match report.rounds {
            0 => port.send.state != State::Down,
            _ => [port.send.state, port.receive.state] == [State::Ok; 2],
        };
        (good + usize::from(is_good), all + 1)
    });
    let summary = match report.rounds {
        0 => format!("{good} of {all} links up on {nodes}; no traffic was sent"),
        rounds => format!(
            "{good} of {all} links ok on {nodes}, after {}",
            counted(rounds, "round")
        ),
    };
    match problems(report).count() {
        0 => summary,
        count => format!("{}: {summary}", counted(count, "problem")),
    }
}

fn verdict(report: &Report) -> String {
    let mut shown: Vec<_> = report.findings.iter().take(MAX_FINDINGS).cloned().collect();
    let mut fixes = HashSet::new();
    for finding in &mut shown {
        finding.fix = finding.fix.take().filter(|fix| fixes.insert(fix.clone()));
    }
    let mut text = match report.rounds {
        0 => String::new(),
        _ => rail_table(report).aligned() + "\n",
    };
    text += &output::findings(&shown);
    if let more @ 1.. = report.findings.len() - shown.len() {
        text += &format!("and {more} more, which --format json has\n");
    }
    text + &summary(report) + "\n"
}

fn rail_table(report: &Report) -> Table {
    let mut table = Table::new(&["rail", "median", "slowest", "all_at_once"]);
    for (index, rail) in report.rails.iter().enumerate() {
        let ports = report.nodes.iter().flat_map(|node| &node.ports);
        let ports = ports.filter(|port| port.rail == index);
        let flows: Vec<_> = ports.flat_map(|port| [&port.send, &port.receive]).collect();
        let alone = sorted(&flows, |flow| flow.mbps);
        let at_once = sorted(&flows, |flow| flow.at_once_mbps);
        let figures = [
            alone.get(alone.len() / 2),
            alone.first(),
            at_once.get(at_once.len() / 2),
        ];
        let figures = figures.map(|mbps| output::or_empty(mbps.copied().map(rate_text)));
        table.row([rail.name.clone()].into_iter().chain(figures), None);
    }
    table
}

fn sorted(flows: &[&Flow], figure: fn(&Flow) -> Option<f64>) -> Vec<f64> {
    let mut figures: Vec<_> = flows.iter().copied().filter_map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures
}
