//! Findings on who reaches whom: dead uplinks, swapped cables, and what the wiring hides.

use super::{examples, grouped, hosts_of};
use crate::finding::Finding;
use crate::links::analysis::ports::Ports;
use crate::links::analysis::wiring::{Place, Wiring};
use nearnic_core::text::{counted, joined};

pub(super) fn findings(ports: &Ports, wiring: &Wiring) -> Vec<Finding> {
    let mut findings = Vec::from_iter(between_rails(ports, wiring));
    findings.extend(stranded(ports, wiring));
    findings.extend(miswired(ports, wiring));
    if !wiring.holes.is_empty() {
        let holes = wiring.holes.iter();
        let holes = holes.map(|&[a, b]| format!("{} and {}", ports.name(a), ports.name(b)));
        findings.push(Finding::problem(
            "reach",
            format!(
                "no connection on {} between ports that reach others: {}",
                counted(holes.len(), "path"),
                examples(holes)
            ),
            "check the routes between their switches, and whether a link went down during the test",
        ));
    }
    findings
}

fn rail_list(ports: &Ports, rails: &[usize]) -> String {
    joined(rails.iter().map(|&rail| &ports.rails[rail]), ",")
}

fn between_rails(ports: &Ports, wiring: &Wiring) -> Option<Finding> {
    let (groups, cut_off) = (wiring.groups(), wiring.cut_off_rails(ports));
    let listed = joined(groups.iter().map(|rails| rail_list(ports, rails)), " | ");
    Some(match &groups[..] {
        [] => return None,
        [rails] if rails.len() == 1 => return None,
        [_] => Finding::ok(
            "reach",
            "the rails reach each other, so cables swapped between them cannot be seen",
        ),
        _ if cut_off.is_empty() => Finding::ok(
            "reach",
            format!("the rails are separate networks, as their addresses say: {listed}"),
        ),
        _ if wiring.spine.is_some() => Finding::problem(
            "reach",
            format!(
                "{} is active but cut off from the other rails, on every node",
                rail_list(ports, &cut_off)
            ),
            "check the uplinks of that rail's switch; until then, jobs need the line from `nearnic links --format env`",
        ),
        _ => Finding::problem(
            "reach",
            format!("the rails are separate networks, though their addresses say one: {listed}"),
            "check the switches' uplinks; if this is by design, give each network a subnet of its own",
        ),
    })
}

/// The ports that reach nothing, or only some of their rail.
fn stranded(ports: &Ports, wiring: &Wiring) -> Vec<Finding> {
    let stranded = ports.ids().filter_map(|port| match wiring.places[port] {
        Place::Alone => Some(((ports[port].rail, None), port)),
        Place::Apart => Some(((ports[port].rail, Some(wiring.networks[port])), port)),
        _ => None,
    });
    let findings = grouped(stranded).into_iter().map(|((rail, network), ids)| {
        let (hosts, name) = (hosts_of(ports, &ids), &ports.described(ids[0]).name);
        let port_fix = "check the switch port's VLAN or partition; where each rail has its own subnet, swapped cables look like this too";
        let (message, fix) = match network {
            None if wiring.homes[rail].is_none() && ids.len() > 1 => (
                "active but no node reaches another; which end is at fault cannot be told",
                port_fix,
            ),
            None => ("active but reaches no other port", port_fix),
            Some(_) => (
                "reach each other but not the rest of their rail",
                "check the uplinks between their switch and the others",
            ),
        };
        Finding::problem("reach", format!("{hosts} {name}: {message}"), fix)
    });
    findings.collect()
}

fn miswired(ports: &Ports, wiring: &Wiring) -> Vec<Finding> {
    let moves = ports.ids().filter_map(|port| {
        let Place::OnRail(found) = wiring.places[port] else {
            return None;
        };
        let (rail, mut own) = (ports[port].rail, ports.on(ports[port].node));
        let is_swap = own
            .any(|other| ports[other].rail == found && wiring.places[other] == Place::OnRail(rail));
        (!is_swap || rail < found).then_some(((rail, found, is_swap), port))
    });
    let findings = grouped(moves).into_iter().map(|(key, ids)| {
        let (rail, found, is_swap) = key;
        let mut hosts = hosts_of(ports, &ids);
        let mut fix =
            "move the cables, so that each rail is on the same switch on every node".to_owned();
        if wiring.is_tied[rail] {
            let mut others: Vec<_> = ports.ids().collect();
            others
                .retain(|&other| ports[other].rail == rail && wiring.places[other] == Place::Home);
            hosts = format!("either {} or {hosts}", hosts_of(ports, &others));
            fix += "\na test with one more node tells which is wrong";
        }
        let (name, other) = (&ports.rails[rail], &ports.rails[found]);
        let message = if is_swap {
            format!("{hosts}: the cables of {name} and {other} are swapped")
        } else {
            format!("{hosts}: {name} is cabled to the network of {other}")
        };
        Finding::problem("cabling", message, fix)
    });
    findings.collect()
}
