//! What is wrong with a node's cards, or with the variables that a user set for them.

use super::Finding;
use crate::env::dialect::DIALECTS;
use crate::env::{Vars, lists, wrote};
use crate::node::{Node, PortId, PortState};
use crate::place::{Rails, Refusal, Verdict};
use crate::settings::{Setting, Settings};
use crate::text::{counted, joined, printable, quoted};
use std::collections::BTreeSet;

/// Variables of ours that are no settings.
const OTHER_VARIABLES: &[&str] = &["NEARNIC_TOPOLOGY", "NEARNIC_GPU_AWARE_MPI"];

pub fn cards(node: &Node, rails: &Rails, settings: &Settings) -> Vec<Finding> {
    let mut findings = Vec::new();
    match rails.refusal(node, settings) {
        None => findings.push(Finding::ok(
            "rails",
            format!(
                "{}: {}",
                counted(rails.live.len(), "live rail"),
                node.port_list(&rails.live)
            ),
        )),
        Some(refusal @ Refusal::NoFabric) => {
            let fix = "load the card's driver, or try nearnic on the bundled machine with --sample";
            findings.push(Finding::problem("rails", refusal.to_string(), fix));
        }
        Some(refusal @ Refusal::MixedSubnets(_)) => {
            findings.push(Finding::problem(
                "subnets",
                refusal.to_string(),
                "set subnet to a prefix that all nodes have",
            ));
        }
        Some(refusal) => findings.push(Finding::problem(
            "rails",
            refusal.to_string(),
            "`nearnic topo` shows each card",
        )),
    }
    for (&port, &verdict) in &rails.verdicts {
        let name = node.port_name(port);
        findings.extend(match verdict {
            Verdict::Down(state @ (PortState::Init | PortState::Armed)) => Some(Finding::problem(
                "ports",
                format!("{name} has a link but is {state}"),
                "start or check the subnet manager",
            )),
            Verdict::Down(state) => {
                let fix =
                    "check its cable, switch port and driver; if it is unused, leave it out with the devices setting";
                Some(Finding::problem("ports", format!("{name} is {state}, so its ranks share another rail"), fix))
            }
            Verdict::Withheld => {
                let fix = "give users read and write access to /dev/infiniband/uverbs*, in containers and cgroups too";
                Some(Finding::problem("uverbs", format!("{name} is up, but its uverbs device cannot be opened"), fix))
            }
            _ => None,
        });
    }
    findings.extend(mixed_fabrics(node, rails));
    findings.extend(slow_links(node, rails));
    findings
}

fn mixed_fabrics(node: &Node, rails: &Rails) -> Option<Finding> {
    let lesser = rails
        .verdicts
        .iter()
        .filter(|entry| matches!(entry.1, Verdict::LesserFabric(_)) && node.is_live(*entry.0));
    let lesser: Vec<PortId> = lesser.map(|entry| *entry.0).collect();
    let links: BTreeSet<_> = lesser.iter().map(|&port| node.port(port).link).collect();
    let message = format!(
        "mixed fabrics: {} ({}) is up beside the rails",
        node.port_list(&lesser),
        joined(links, ", ")
    );
    (!lesser.is_empty()).then(|| {
        Finding::note(
            "fabrics",
            message,
            "nothing, unless jobs should use it: then name it in devices",
        )
    })
}

/// Cards of one model should train to one speed.
fn slow_links(node: &Node, rails: &Rails) -> Vec<Finding> {
    let rail_cards: Vec<_> = rails
        .all()
        .iter()
        .map(|port| &node.cards[port.card])
        .collect();
    let slow = node.cards.iter().filter_map(|card| {
        let best = rail_cards
            .iter()
            .filter(|rail| rail.id == card.id)
            .filter_map(|rail| rail.pci_mbps)
            .max()?;
        let own = card
            .pci_mbps
            .filter(|&own| f64::from(own) < f64::from(best) * 0.95)?;
        let message = format!(
            "{} has a PCI link of {} Gb/s, slower than its peers' {}",
            printable(&card.name),
            own / 1000,
            best / 1000
        );
        // NVSwitch management functions are the same model on a far narrower link, by design.
        let finding = if own > best / 10 {
            Finding::problem
        } else {
            Finding::note
        };
        Some(finding(
            "pci",
            message,
            "compare LnkSta with LnkCap in `lspci -vv`; reseat the card or use a wider slot",
        ))
    });
    slow.collect()
}

pub fn variables(node: &Node, rails: &Rails, vars: &Vars) -> Vec<Finding> {
    let (vars, _) = wrote::undo(vars);
    let mut findings = Vec::new();
    for dialect in DIALECTS {
        let Some(value) = vars.get(dialect.variable) else {
            continue;
        };
        let reading = lists::read(dialect, node, value);
        let dead: Vec<_> = reading
            .ports
            .iter()
            .copied()
            .filter(|&port| !node.is_live(port))
            .collect();
        let unset = format!("unset {} and let nearnic choose", dialect.variable);
        if !reading.traps.is_empty() {
            findings.extend(
                reading
                    .traps
                    .into_iter()
                    .map(|(trap, fix)| Finding::problem("variables", trap, fix)),
            );
        } else if !dead.is_empty() && !value.starts_with('^') && value != "all" {
            let message = format!(
                "{} names {}, which cannot be used now",
                dialect.variable,
                node.port_list(&dead)
            );
            findings.push(Finding::problem("variables", message, unset));
        } else if !dialect.node_wide && rails.cards.len() > 1 {
            let message = format!(
                "{}={} is kept for every rank, wherever it runs",
                dialect.variable,
                quoted(value)
            );
            findings.push(Finding::note("variables", message, unset));
        }
    }
    let known = |name: &str| {
        Setting::of_variable(name).is_some()
            || wrote::is_bookkeeping(name)
            || OTHER_VARIABLES.contains(&name)
    };
    for (name, _) in vars
        .iter()
        .filter(|(name, _)| name.starts_with("NEARNIC_") && !known(name))
    {
        findings.push(Finding::note(
            "variables",
            format!("{} is no setting", quoted(name)),
            "`nearnic plan --help` lists them",
        ));
    }
    findings
}
