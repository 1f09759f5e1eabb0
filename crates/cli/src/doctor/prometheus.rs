//! `doctor`'s results in Prometheus's text format, for node_exporter's text files.
//!
//! The labels of ports are those of node_exporter's own InfiniBand metrics, so that the two can be joined.

use crate::doctor::checks::{Fitness, counted_since, port_severity};
use crate::finding::{Finding, Severity};
use nearnic_core::node::PortId;
use nearnic_core::rails::Rails;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::{joined, printable};
use std::collections::BTreeMap;

type Labels = Vec<(&'static str, String)>;

/// `judged` is `None` where the node could not be read.
pub fn text(findings: &[Finding], fitness: &Fitness, judged: Option<(&Snapshot, Rails)>) -> String {
    let problems = || {
        findings
            .iter()
            .filter(|one| one.severity == Severity::Problem)
    };
    let notes = findings.iter().filter(|one| one.severity == Severity::Note);
    let named = problems().map(|problem| {
        let (check, message) = (problem.check.into(), problem.message.clone());
        (vec![("check", check), ("message", message)], 1)
    });
    [
        count(
            "problems",
            "Problems that nearnic doctor found.",
            problems().count(),
        ),
        count(
            "notes",
            "Findings that are worth knowing, and no problem.",
            notes.count(),
        ),
        count(
            "unfit",
            "Reasons why this node would slow a job now.",
            fitness.unfit.len(),
        ),
        family("problem_info", "One for each problem.", named),
        judged
            .map(|(snapshot, rails)| node(snapshot, &rails))
            .unwrap_or_default(),
    ]
    .concat()
}

fn node(snapshot: &Snapshot, rails: &Rails) -> String {
    let node = &snapshot.node;
    let labels = |port: PortId| {
        let (device, number) = (&node.cards[port.card].name, node.port(port).number);
        vec![("device", device.clone()), ("port", number.to_string())]
    };
    let is_rail = |port: &PortId| port_severity(rails, *port) != Severity::Note;
    let all: Vec<_> = node.port_ids().filter(is_rail).collect();
    let up = all
        .iter()
        .map(|port| (labels(*port), rails.live.contains(port).into()));
    let rates = rails.live.iter().filter_map(|&port| {
        let mbps = u64::from(node.port(port).rate_mbps?);
        Some((labels(port), mbps * 125_000))
    });
    let errors = all.iter().flat_map(|&port| {
        let counts = counted_since(None, &snapshot.node.port(port).details.counters).into_iter();
        counts.map(move |(name, count)| {
            (
                [labels(port), vec![("counter", name.into())]].concat(),
                count,
            )
        })
    });
    [
        count(
            "gpus",
            "GPUs, as their runtime counts them.",
            node.gpus.len(),
        ),
        count(
            "rails",
            "Ports that jobs should use, live or not.",
            all.len(),
        ),
        count(
            "rails_live",
            "Rails that jobs can use now.",
            rails.live.len(),
        ),
        family("rail_up", "Whether jobs can use the rail now.", up),
        family(
            "rail_rate_bytes_per_second",
            "The rate of a live rail's link.",
            rates,
        ),
        family(
            "rail_errors_total",
            "A rail's counters of errors that are not zero.",
            errors,
        ),
    ]
    .concat()
}

fn count(name: &str, help: &str, count: usize) -> String {
    family(name, help, [(Vec::new(), count as u64)])
}

fn family(name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, u64)>) -> String {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    let mut text = format!("# HELP nearnic_{name} {help}\n# TYPE nearnic_{name} {kind}\n");
    // node_exporter refuses a file that has one series twice.
    let samples: BTreeMap<_, _> = samples.into_iter().collect();
    for (labels, value) in samples {
        let pairs = labels.iter().map(|(label, text)| {
            let text = printable(text).replace('\\', "\\\\").replace('"', "\\\"");
            format!("{label}=\"{text}\"")
        });
        text += &match joined(pairs, ",") {
            none if none.is_empty() => format!("nearnic_{name} {value}\n"),
            pairs => format!("nearnic_{name}{{{pairs}}} {value}\n"),
        };
    }
    text
}
