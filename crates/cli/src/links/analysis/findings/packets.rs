//! Findings on packets: links that lose them, and ports that take only small ones.

use super::{examples, grouped, hosts_of};
use crate::finding::Finding;
use crate::links::analysis::loss::Loss;
use crate::links::analysis::ports::Ports;
use crate::links::analysis::rates::{RECEIVE, SEND};
use std::collections::BTreeSet;

pub(super) fn lossy_links(ports: &Ports, loss: &Loss) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut undecided = BTreeSet::new();
    for port in ports.ids() {
        for peer in loss.fellow_suspects(port, SEND) {
            undecided.insert([port.min(peer), port.max(peer)]);
        }
        let when = match [SEND, RECEIVE].map(|direction| loss.is_blamed(port, direction)) {
            [true, true] => "in both directions",
            [true, false] => "when it sends",
            [false, true] => "when it receives",
            [false, false] => continue,
        };
        findings.push(Finding::problem(
            "loss",
            format!("{} loses packets {when}", ports.name(port)),
            "clean or replace its cable, and read the error counters of its switch port",
        ));
    }
    if !undecided.is_empty() {
        let pairs = undecided.iter();
        let pairs = pairs.map(|&[a, b]| format!("{} and {}", ports.name(a), ports.name(b)));
        findings.push(Finding::problem(
            "loss",
            format!("packets are lost between {}", examples(pairs)),
            "a test with one more node tells which end it is; if all links lose packets, check PFC and ECN",
        ));
    }
    findings
}

/// A connection uses the smaller MTU of its two ends, so only a port below most others of its model does harm.
pub(super) fn small_mtus(ports: &Ports) -> Vec<Finding> {
    let with_mtu = ports.ids().filter_map(|port| {
        let rail = ports.described(port);
        Some((rail.product, (rail.mtu?, port)))
    });
    let mut findings = Vec::new();
    for of_one_model in grouped(with_mtu).into_values() {
        let by_mtu = grouped(of_one_model);
        // The larger wins a tie.
        let Some((&usual, _)) = by_mtu.iter().max_by_key(|(_, ids)| ids.len()) else {
            continue;
        };
        for (mtu, ids) in by_mtu.range(..usual) {
            let by_name = ids.iter().map(|&port| (&ports.described(port).name, port));
            for (name, ids) in grouped(by_name) {
                let hosts = hosts_of(ports, &ids);
                findings.push(Finding::problem(
                    "mtu",
                    format!("{hosts} {name} has an RDMA MTU of {mtu}; similar ports have {usual}"),
                    "give its interface and its switch port the MTU of the others; RoCE needs 4200 for an RDMA MTU of 4096",
                ));
            }
        }
    }
    findings
}
