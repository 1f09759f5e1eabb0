//! What `topo` and `doctor` say of the node's IP interfaces.

use crate::finding::{Finding, Severity, first_and_count, gigabits};
use crate::output::{Table, or_empty};
use nearnic_core::interfaces::{DeadEnd, Interfaces, Verdict};
use nearnic_core::library::{SOCKET_DIALECTS, Sources};
use nearnic_core::node::Interface;
use nearnic_core::settings::SITE_FILE;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::{counted, joined, printable};
use nearnic_core::vars::Vars;
use serde::Serialize;
use std::collections::BTreeMap;

pub const CHECK: &str = "network";

#[derive(Serialize)]
pub struct Row {
    name: String,
    addresses: Vec<String>,
    speed_mbps: Option<u32>,
    used: bool,
    reason: String,
    /// A container host has hundreds that have no address of their own.
    #[serde(skip)]
    is_worth_showing: bool,
}

/// The best comes first.
pub fn rows(interfaces: &Interfaces) -> Vec<Row> {
    let others = (interfaces.judged.iter()).filter(|(interface, _)| !interface.is_loopback());
    let row = |(interface, verdict): &(Interface, Verdict)| Row {
        name: interface.name.clone(),
        addresses: interface
            .main_addresses()
            .iter()
            .map(ToString::to_string)
            .collect(),
        speed_mbps: interface.speed_mbps,
        used: verdict.is_usable(),
        reason: verdict.to_string(),
        is_worth_showing: interface.is_configured(),
    };
    others.map(row).collect()
}

pub fn table(interfaces: &Interfaces) -> Option<String> {
    let (shown, hidden): (Vec<_>, Vec<_>) = rows(interfaces)
        .into_iter()
        .partition(|row| row.is_worth_showing);
    if shown.is_empty() {
        return None;
    }
    let mut table = Table::new(&["interface", "address", "speed", "use"]);
    for row in shown {
        let (word, severity) = if row.used {
            ("used", Severity::Ok)
        } else {
            ("left out", Severity::Note)
        };
        let speed = or_empty(row.speed_mbps.map(gigabits));
        let usage = format!("{word}: {}", row.reason);
        table.row(
            [row.name, row.addresses.join(","), speed, usage],
            Some(severity),
        );
    }
    let mut text = table.aligned();
    if !hidden.is_empty() {
        let count = counted(hidden.len(), "more interface");
        text += &format!("Not shown: {count} with only an fe80:: address.\n");
    }
    if let Some((message, line)) = faster_network(interfaces) {
        let message = printable(&message);
        text += &format!(
            "\n{message}.\nIf all nodes are on it, put this in {SITE_FILE}:\n    {line}\n"
        );
    }
    Some(text)
}

/// Returns a message and the line to set, if Gloo would take an interface that is much slower than another.
fn faster_network(interfaces: &Interfaces) -> Option<(String, String)> {
    let slow = interfaces.gloo_default()?;
    let (fast, subnet) = interfaces.faster_than(slow)?;
    let message = format!(
        "PyTorch's Gloo takes {}, though {} is faster",
        with_speed(slow),
        with_speed(fast)
    );
    Some((message, format!("interfaces = \"{subnet}\"")))
}

/// As in `eth0 (1 Gb/s)`.
pub fn with_speed(interface: &Interface) -> String {
    format!(
        "{} ({})",
        interface.name,
        or_empty(interface.speed_mbps.map(gigabits))
    )
}

/// The libraries that would take a dead end, and the line that keeps each one away.
#[derive(Default)]
struct Trapped {
    libraries: Vec<&'static str>,
    lines: Vec<String>,
}

/// Judges what a job on several nodes would meet, if it were started with `vars`.
pub fn check(snapshot: &Snapshot, interfaces: &Interfaces, vars: &Vars) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(complaint) = &interfaces.complaint {
        findings.push(Finding::problem(
            CHECK,
            complaint,
            "correct or unset it; `nearnic topo` lists the interfaces",
        ));
    }
    if !interfaces.apply() {
        return findings;
    }
    let sources = Sources {
        vars: Some(vars),
        files: &snapshot.library_variables,
    };
    // By the reason and the interfaces' names.
    let mut traps: BTreeMap<(DeadEnd, String), Trapped> = BTreeMap::new();
    for dialect in SOCKET_DIALECTS {
        let users_choice = interfaces.chosen_by(dialect, |name| sources.value(name));
        let (None, Some(list)) = (users_choice, interfaces.list_for(dialect)) else {
            continue;
        };
        let mut by_reason: BTreeMap<DeadEnd, Vec<&Interface>> = BTreeMap::new();
        for (interface, why) in interfaces.traps(dialect) {
            by_reason.entry(why).or_default().push(interface);
        }
        for (why, dead_ends) in by_reason {
            let Trapped { libraries, lines } =
                traps.entry((why, first_and_more(&dead_ends))).or_default();
            libraries.push(dialect.title);
            lines.push(format!(
                "export {}='{}'",
                dialect.variable,
                dialect.value(&list)
            ));
        }
    }
    for ((why, names), Trapped { libraries, lines }) in traps {
        let cause = match why {
            DeadEnd::Loopback => "this host's name leads to no other address".into(),
            why => why.to_string(),
        };
        let message = format!(
            "{names} can hang a job on several nodes, under {}: {cause}",
            joined(libraries, ", ")
        );
        let fix = format!(
            "none, for jobs that nearnic places; for others:\n{}",
            lines.join("\n")
        );
        findings.push(Finding::note(CHECK, message, fix));
    }
    if let Some((message, line)) = faster_network(interfaces) {
        findings.push(Finding::note(
            CHECK,
            message,
            format!("if all nodes are on it, put this in {SITE_FILE}:\n{line}"),
        ));
    }
    if findings.is_empty() {
        let names = interfaces.names().join(", ");
        findings.push(Finding::ok(
            CHECK,
            format!("jobs on several nodes may use {names} for IP"),
        ));
    }
    findings
}

/// As in `veth1 (and 40 more)`.
fn first_and_more(interfaces: &[&Interface]) -> String {
    let names: Vec<_> = interfaces.iter().map(|interface| &interface.name).collect();
    first_and_count(&names)
}
