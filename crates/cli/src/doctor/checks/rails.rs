//! Whether a node's rails are all there, all up, and known for certain.

use super::defect::{Defect, Observation};
use super::missing::{self, FIND_DEVICE};
use crate::finding::{Finding, Severity};
use nearnic_core::node::{Link, Node, PortId, PortState, Subnet};
use nearnic_core::rails::{Rails, Refusal, Verdict};
use nearnic_core::settings::{SITE_FILE, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::{counted, joined, printable, quoted};
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn check(snapshot: &Snapshot, settings: &Settings, rails: &Rails) -> Vec<Observation> {
    let node = &snapshot.node;
    let refusal = rails.refusal(node, settings);
    let has_mixed_subnets = matches!(refusal, Some(Refusal::MixedSubnets(_)));
    let mut observations = vec![summary(node, rails, refusal).into()];
    for (&port, &verdict) in &rails.verdicts {
        if rails.is_spare(port) {
            observations.push(spare(node, port).into());
        } else if let Some(finding) = dead_rail(node, rails, port) {
            // Whether a card may be opened depends on who asks.
            let defect = (verdict != Verdict::Withheld).then_some(Defect::DeadRail(port));
            observations.push(Observation { finding, defect });
        }
    }
    observations.extend(without_addresses(snapshot, rails).map(Observation::from));
    let mut odd_subnets = Vec::from_iter(unreachable_subnets(snapshot, rails));
    if has_mixed_subnets {
        odd_subnets.extend(stray_prefix(node, rails));
    }
    for finding in odd_subnets {
        observations.push(Observation::new(Defect::OddSubnet, finding));
    }
    observations.extend(missing::check(snapshot, settings, rails));
    observations.extend(mixed_fabrics(node, rails).map(Observation::from));
    observations.extend(unmatched_devices(node, settings).map(Observation::from));
    for doubt in rails.doubts(snapshot, settings) {
        let fix = format!("settle it in {SITE_FILE}:\n{}", doubt.lines.join("\n"));
        observations.push(Finding::note("uncertain", &doubt.text, fix).into());
    }
    observations
}

/// One InfiniBand rail whose prefix is not that of all the others. Several on a second prefix may be a second fabric.
fn stray_prefix(node: &Node, rails: &Rails) -> Option<Finding> {
    let mut subnets = BTreeMap::<Subnet, Vec<PortId>>::new();
    for &id in &rails.live {
        let port = node.port(id);
        if let (Link::InfiniBand, Some(subnet)) = (port.link, port.subnet()) {
            subnets.entry(subnet).or_default().push(id);
        }
    }
    let mut subnets: Vec<_> = subnets.into_iter().collect();
    subnets.sort_by_key(|(_, ports)| ports.len());
    let [(odd, stray), (usual, rest)] = &subnets[..] else {
        return None;
    };
    if stray.len() != 1 || rest.len() < 2 {
        return None;
    }
    let name = node.port_list(stray);
    let message = format!("{name} is on subnet {odd}, and the other rails on {usual}");
    Some(Finding::problem(
        "subnets",
        message,
        "check which switch its cable goes to",
    ))
}

pub(crate) fn summary(node: &Node, rails: &Rails, refusal: Option<Refusal>) -> Finding {
    let Some(refusal) = refusal else {
        let count = counted(rails.live.len(), "live rail");
        return Finding::ok("rails", format!("{count}: {}", node.port_list(&rails.live)));
    };
    let (check, fix) = match refusal {
        Refusal::NoFabric => (
            "rails",
            "load the card's driver, or try nearnic on the bundled machine with --sample",
        ),
        Refusal::MixedSubnets(_) => (
            "subnets",
            "choose one fabric that all nodes have, with the subnet or the devices setting",
        ),
        _ => ("rails", "`nearnic topo` shows each card"),
    };
    Finding::problem(check, refusal.to_string(), fix)
}

fn spare(node: &Node, port: PortId) -> Finding {
    let name = node.port_name(port);
    Finding::note(
        "ports",
        format!("{name} looks like a spare port that was never cabled"),
        "nothing, unless it should be up; --baseline tells a spare from a lost link",
    )
}

pub(crate) fn dead_rail(node: &Node, rails: &Rails, port: PortId) -> Option<Finding> {
    let name = node.port_name(port);
    let (check, message, fix) = match rails.verdicts[&port] {
        Verdict::GONE => ("ports", format!("{name} has left the PCI bus"), FIND_DEVICE),
        Verdict::Down(state @ (PortState::Init | PortState::Armed)) => (
            "ports",
            format!("{name} has a link but is {state}"),
            "start or check the subnet manager",
        ),
        Verdict::Down(state) => (
            "ports",
            format!("{name} is {state}, so its ranks share another rail"),
            "check its cable, switch port and driver; if it is unused, leave it out with the devices setting",
        ),
        Verdict::Withheld => (
            "uverbs",
            format!("{name} is up, but its uverbs device cannot be opened"),
            "give users read and write access to /dev/infiniband/uverbs*, in containers and cgroups too",
        ),
        Verdict::NO_IPV4 => (
            "address",
            format!("{name} is active but has no IPv4 address, unlike the other rails"),
            "give its interface an address (`rdma link` names the interface)",
        ),
        _ => return None,
    };
    Some(Finding::problem(check, message, fix))
}

/// Rails of which none has an address are all alike, so they stay rails.
fn without_addresses(snapshot: &Snapshot, rails: &Rails) -> Option<Finding> {
    let mut ports = rails.live.clone();
    ports.retain(|&port| {
        snapshot.node.port(port).link == Link::Roce
            && snapshot.node.port(port).details.interface.is_some()
            && snapshot.subnet(port) == Some(Subnet::LINK_LOCAL)
    });
    let list = snapshot.node.port_list(&ports);
    (!ports.is_empty()).then(|| {
        Finding::note(
            "address",
            format!("{list}: active, but with no address that is not link-local"),
            "give each interface an address, unless no router lies between the nodes",
        )
    })
}

fn unreachable_subnets(snapshot: &Snapshot, rails: &Rails) -> Option<Finding> {
    if rails.reach_each_other() {
        return None;
    }
    let mut subnets = BTreeMap::<Subnet, Vec<PortId>>::new();
    for &port in &rails.live {
        if let Some(subnet) = snapshot.subnet(port) {
            subnets.entry(subnet).or_default().push(port);
        }
    }
    let places = subnets
        .iter()
        .map(|(subnet, ports)| format!("{} on {subnet}", snapshot.node.port_list(ports)));
    let message = format!(
        "the rails do not reach each other ({}), so UCX is left all of them",
        joined(places, "; ")
    );
    // A subnet for each rail is a design. One for most of them is a slip.
    let most_agree = |ports: &Vec<PortId>| ports.len() * 2 > rails.live.len();
    Some(if subnets.values().any(most_agree) {
        let fix = "correct the odd address, or name the rails with the subnet setting";
        Finding::problem("subnets", message, fix)
    } else {
        let fix = "if the switches can route, give each rail a route to each other subnet; else jobs need UCX_IB_ROCE_LOCAL_SUBNET=y";
        Finding::note("subnets", message, fix)
    })
}

pub(crate) fn mixed_fabrics(node: &Node, rails: &Rails) -> Option<Finding> {
    let is_lesser = |port: &PortId| {
        matches!(rails.verdicts[port], Verdict::LesserFabric(_)) && node.is_live(*port)
    };
    let lesser: Vec<_> = node.port_ids().filter(is_lesser).collect();
    let links: BTreeSet<_> = lesser.iter().map(|&port| node.port(port).link).collect();
    let message = format!(
        "mixed fabrics: {} ({}) is up beside the rails",
        node.port_list(&lesser),
        joined(links, ", ")
    );
    let fix = "nothing, unless jobs should use it: then name it in devices";
    (!lesser.is_empty()).then(|| Finding::note("fabrics", message, fix))
}

fn unmatched_devices(node: &Node, settings: &Settings) -> Option<Finding> {
    let filter = settings.devices.as_ref()?;
    let names = joined(filter.unmatched(node).into_iter().map(quoted), ", ");
    let message = format!("devices names {names}, which no card here matches");
    let fix = format!(
        "correct it, or find the card; those here are {}",
        printable(&node.card_list())
    );
    (!names.is_empty()).then(|| Finding::note("settings", message, fix))
}

/// Tells whether a port only stands for a virtual function on a card in switchdev mode: it is a later port of its
/// card, and has no GID.
pub fn is_representor(snapshot: &Snapshot, port: PortId) -> bool {
    snapshot.node.port(port).number > 1 && snapshot.node.port(port).details.lacks_address
}

/// Judges a port in one word: a live rail is well, a dead one a problem, and any other port worth a note.
pub fn port_severity(rails: &Rails, port: PortId) -> Severity {
    match rails.verdicts[&port] {
        Verdict::Rail => Severity::Ok,
        Verdict::Down(_) if rails.is_spare(port) => Severity::Note,
        verdict if verdict.is_rail() => Severity::Problem,
        _ => Severity::Note,
    }
}
