//! The evidence in words. Here is what the nodes say of themselves; the modules have what was measured.

mod packets;
mod reach;
mod speed;

use super::Evidence;
use super::ports::Ports;
use crate::finding::Finding;
use nearnic_core::inventory::hostlist;
use nearnic_core::text::{counted, joined};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// How many cases a finding names before it only counts.
const EXAMPLES: usize = 3;

pub(super) fn all(ports: &Ports, evidence: &Evidence, rounds: usize) -> Vec<Finding> {
    let mut findings = untested(ports);
    findings.extend(down(ports));
    findings.extend(card_errors(ports));
    findings.extend(unlike(ports));
    findings.extend(packets::small_mtus(ports));
    if rounds > 0 {
        findings.extend(reach::findings(ports, &evidence.wiring));
        findings.extend(packets::lossy_links(ports, &evidence.loss));
        findings.extend(speed::findings(ports, evidence));
    }
    findings.sort_by_key(|finding| Reverse(finding.severity));
    findings
}

fn grouped<K: Ord, V>(entries: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    for (key, value) in entries {
        groups.entry(key).or_default().push(value);
    }
    groups
}

fn examples(cases: impl ExactSizeIterator<Item = String>) -> String {
    let more = cases.len().saturating_sub(EXAMPLES);
    let named = joined(cases.take(EXAMPLES), "; ");
    match more {
        0 => named,
        _ => format!("{named}; and {more} more"),
    }
}

fn hosts_of(ports: &Ports, ids: &[usize]) -> String {
    let mut names: Vec<_> = ids.iter().map(|&port| ports.host_name(port)).collect();
    names.dedup();
    hostlist(names)
}

fn untested(ports: &Ports) -> Vec<Finding> {
    let causes = ports.hosts.iter().filter_map(|host| {
        let no_rail = host.rails.is_empty().then_some("it has no rail");
        Some((host.trouble.as_deref().or(no_rail)?, host.name.as_str()))
    });
    let findings = grouped(causes).into_iter().map(|(cause, hosts)| Finding {
        fix: None,
        ..Finding::problem(
            "untested",
            format!("{} cannot be tested: {cause}", hostlist(hosts)),
            "",
        )
    });
    findings.collect()
}

fn down(ports: &Ports) -> Vec<Finding> {
    let faults = ports.ids().filter_map(|port| {
        let rail = ports.described(port);
        Some(((&rail.name, rail.fault.as_ref()?), port))
    });
    let findings = grouped(faults).into_iter().map(|((name, fault), ids)| {
        Finding::problem(
            "down",
            format!("{} {name}: {fault}", hosts_of(ports, &ids)),
            "check the cable and the switch port; `nearnic doctor` on the node says more",
        )
    });
    findings.collect()
}

fn card_errors(ports: &Ports) -> Vec<Finding> {
    let errors = ports.ids().filter_map(|port| {
        let rail = ports.described(port);
        Some(((&rail.name, rail.error.as_ref()?), port))
    });
    let findings = grouped(errors).into_iter().map(|((name, error), ids)| {
        Finding::problem(
            "card",
            format!("{} {name}: {error}", hosts_of(ports, &ids)),
            "this is the card or its driver, not the switch: look in `dmesg` on the node",
        )
    });
    findings.collect()
}

/// A node with most of the usual rails and no others has lost a card. Any other difference is taken for its design.
fn unlike(ports: &Ports) -> Vec<Finding> {
    let nodes = (0..ports.hosts.len()).filter(|&node| {
        ports.kinds[node] != ports.kinds[ports.usual] && !ports.hosts[node].rails.is_empty()
    });
    let mut findings = Vec::new();
    let mut others = Vec::new();
    for (kind, nodes) in grouped(nodes.map(|node| (ports.kinds[node], node))) {
        let (own, usual) = (&ports.hosts[kind].rails, &ports.hosts[ports.usual].rails);
        let mut lacking: Vec<_> = ports.on(ports.usual).map(|port| ports[port].rail).collect();
        lacking.retain(|&rail| ports.on(kind).all(|port| ports[port].rail != rail));
        let names = nodes.iter().map(|&node| ports.hosts[node].name.as_str());
        if (1..own.len()).contains(&lacking.len()) && own.len() + lacking.len() == usual.len() {
            let lacking = joined(lacking.iter().map(|&rail| &ports.rails[rail]), ",");
            findings.push(Finding::problem(
                "down",
                format!(
                    "{}: no rail where the other nodes have {lacking}",
                    hostlist(names)
                ),
                "`nearnic topo` on the node shows whether the card is there, and why it is no rail",
            ));
        } else if nodes
            .iter()
            .any(|&node| ports.tested_on(node).next().is_some())
        {
            others.extend(names);
        }
    }
    if !others.is_empty() {
        let usual = &ports.hosts[ports.usual];
        findings.push(Finding::note(
            "unlike",
            format!(
                "{}: other rails or rates than the {} of {}; each kind of node is compared only with its own kind",
                hostlist(others),
                counted(usual.rails.len(), "rail"),
                usual.name
            ),
            "if the nodes should be alike, `nearnic compare` shows how they differ",
        ));
    }
    findings
}
