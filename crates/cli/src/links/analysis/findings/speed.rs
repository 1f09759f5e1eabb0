//! Findings on rates: slow ports, shared uplinks, slow paths, and a whole kind of link under its rating.

use super::{examples, grouped, hosts_of};
use crate::finding::Finding;
use crate::links::analysis::ports::Ports;
use crate::links::analysis::rates::{RECEIVE, Rates, SEND, Verdict, upper_quartile};
use crate::links::analysis::wiring::Place;
use crate::links::analysis::{Evidence, rate_text};
use nearnic_core::text::{counted, joined};
use std::collections::BTreeSet;

/// Similar ports that carry less than this share of their rating are all slow.
const UNDER_RATING: f64 = 0.75;
const TOO_NOISY: &str = "so many other results were slow that this may be chance: test again when the nodes and switches are idle";
const ONE_MORE_NODE: &str = "a test with one more node tells which end it is";

pub(super) fn findings(ports: &Ports, evidence: &Evidence) -> Vec<Finding> {
    let Evidence { alone, at_once, .. } = evidence;
    let mut findings = under_rating(ports, alone);
    findings.extend(ports.ids().filter_map(|port| slow_port(ports, alone, port)));
    findings.extend(slow_pairs(ports, alone, "rate", ""));
    let nodes = 0..ports.hosts.len();
    findings.extend(nodes.filter_map(|node| shared_uplink(ports, at_once, node)));
    findings.extend(slow_pairs(ports, at_once, "pci", " with all rails busy"));
    findings.extend(shared_by_design(ports, evidence));
    findings.extend(slow_paths(ports, alone));
    findings.extend(unproven(ports, evidence));
    findings
}

/// As in `sends 98.1 Gb/s and receives 97.5 Gb/s`, for the directions in which a port is blamed.
fn slow_flows(rates: &Rates, port: usize) -> Option<String> {
    let flows = [(SEND, "sends"), (RECEIVE, "receives")].into_iter();
    let flows = flows.filter(|&(direction, _)| rates.verdicts[port][direction] == Verdict::Slow);
    let flows = flows.filter_map(|(direction, verb)| {
        Some(format!(
            "{verb} {}",
            rate_text(rates.best[port][direction]?)
        ))
    });
    Some(joined(flows, " and ")).filter(|text| !text.is_empty())
}

fn slow_port(ports: &Ports, rates: &Rates, port: usize) -> Option<Finding> {
    let (flows, like) = (slow_flows(rates, port)?, rates.like[port]);
    let rail = ports.described(port);
    let fix = match rail.rated_mbps().filter(|&rated| f64::from(rated) < like) {
        Some(rated) if Some(rated) == rail.link_mbps => format!(
            "its link came up at only {}: reseat or replace the cable",
            rate_text(rated.into())
        ),
        Some(_) => {
            "a PCI link above it is too slow or narrow: `nearnic doctor` on the node names it"
                .into()
        }
        None if rates.is_unsure(port) => TOO_NOISY.into(),
        None => "look for errors with `nearnic doctor` on the node; then try another cable".into(),
    };
    let (name, like) = (ports.name(port), rate_text(like));
    let message = format!("{name} {flows}; similar ports carry {like}");
    Some(Finding::problem("rate", message, fix))
}

fn slow_pairs(ports: &Ports, rates: &Rates, check: &'static str, when: &str) -> Vec<Finding> {
    let findings = ports.ids().filter_map(|from| {
        let Verdict::SlowWith(to) = rates.verdicts[from][SEND] else {
            return None;
        };
        let message = format!(
            "either {} sends or {} receives only {}{when}; similar ports carry {}",
            ports.name(from),
            ports.name(to),
            rate_text(rates.best[from][SEND]?),
            rate_text(rates.like[from])
        );
        Some(Finding::problem(check, message, ONE_MORE_NODE))
    });
    findings.collect()
}

fn have_one_uplink(ports: &Ports, ids: &[usize]) -> bool {
    ids.iter().all(|&port| {
        let uplink = ports.described(port).root_port;
        let own = ports.on(ports[port].node);
        uplink.is_some()
            && own
                .filter(|&other| ports.described(other).root_port == uplink)
                .count()
                > 1
    })
}

fn shared_uplink(ports: &Ports, rates: &Rates, node: usize) -> Option<Finding> {
    let slow = ports.on(node);
    let slow = slow.filter_map(|port| Some((port, slow_flows(rates, port)?)));
    let (ids, flows): (Vec<_>, Vec<_>) = slow.unzip();
    let like = rate_text(rates.like[*ids.first()?]);
    let named = ids.iter().zip(flows);
    let named = named.map(|(&port, flows)| format!("{} {flows}", ports.described(port).name));
    let fix = if ids.iter().all(|&port| rates.is_unsure(port)) {
        TOO_NOISY
    } else if have_one_uplink(ports, &ids) {
        "they share a PCI uplink: check its width and speed with `nearnic doctor` on the node"
    } else {
        "they share no PCI uplink: check the node's memory channels and its other load"
    };
    let (host, named) = (&ports.hosts[node].name, joined(named, ", "));
    let message = format!("{host}, with all rails busy: {named}; similar ports carry {like}");
    Some(Finding::problem("pci", message, fix))
}

/// The rails that are slower at once than alone on all nodes of a kind.
fn shared_by_design(ports: &Ports, evidence: &Evidence) -> Vec<Finding> {
    let Evidence { alone, at_once, .. } = evidence;
    let kinds: BTreeSet<_> = ports.kinds.iter().copied().collect();
    let findings = kinds.into_iter().filter_map(|node| {
        let mut ids: Vec<_> = ports.on(node).collect();
        ids.retain(|&port| at_once.is_slower_than(alone, port));
        let message = format!(
            "{} carry {} each with all rails busy and {} alone, between all nodes like {}",
            joined(ids.iter().map(|&port| &ports.described(port).name), ","),
            rate_text(at_once.like[*ids.first()?]),
            rate_text(alone.like[ids[0]]),
            ports.hosts[node].name
        );
        let cause = if have_one_uplink(ports, &ids) {
            "they share a PCI uplink; only another slot would change that"
        } else {
            "they share no PCI uplink, so the limit is memory, a CPU or the switches"
        };
        Some(Finding::note("pci", message, cause))
    });
    findings.collect()
}

/// Comparing ports with each other cannot show that they are all slow.
fn under_rating(ports: &Ports, rates: &Rates) -> Vec<Finding> {
    // A port cannot be faster than its fastest peer.
    let mut ceilings = vec![0.0_f64; ports.ids().len()];
    for (ends, _) in &rates.samples {
        if let [Some(a), Some(b)] = ends.map(|port| ports[port].rated_mbps) {
            for &port in ends {
                ceilings[port] = ceilings[port].max(a.min(b));
            }
        }
    }
    let rated = ports.ids().filter(|&port| ceilings[port] > 0.0);
    let likes = grouped(rated.map(|port| (ports[port].like, port)));
    let findings = likes.into_values().filter_map(|ids| {
        let rating = upper_quartile(ids.iter().map(|&port| ceilings[port]).collect())?;
        let carried = Some(rates.like[ids[0]]).filter(|&mbps| mbps < UNDER_RATING * rating)?;
        let message = format!(
            "most of {} on {} carry {} or less, of the {} that they should",
            counted(ids.len(), "similar port"),
            hosts_of(ports, &ids),
            rate_text(carried),
            rate_text(rating)
        );
        let fix = "check for other traffic, rate limits, the MTU and flow control; if this is by design, give --rate";
        Some(Finding::problem("rate", message, fix))
    });
    findings.collect()
}

fn slow_paths(ports: &Ports, rates: &Rates) -> Option<Finding> {
    let mut paths = Vec::from_iter(rates.slow_paths());
    paths.sort_by(|a, b| a.1.total_cmp(&b.1));
    let named = paths.iter().map(|&([from, to], mbps)| {
        let (from, to) = (ports.name(from), ports.name(to));
        format!("{from} to {to}, {}", rate_text(mbps))
    });
    let message = format!(
        "between good ports, {} of {} results were slow: {}",
        paths.len(),
        rates.samples.len(),
        examples(named)
    );
    let cause = "the cause is other traffic, too few uplinks or a bad link between switches; if a second run names the same paths, it is a bad link";
    (!paths.is_empty()).then(|| Finding::note("path", message, cause))
}

fn unproven(ports: &Ports, evidence: &Evidence) -> Option<Finding> {
    let mut ids: Vec<_> = ports.ids().filter(|&port| ports.is_tested(port)).collect();
    ids.retain(|&port| {
        let mut verdicts = evidence.alone.verdicts[port].iter();
        evidence.wiring.places[port] != Place::Alone
            && verdicts.any(|verdict| matches!(verdict, Verdict::Unproven | Verdict::Unmeasured))
    });
    let named = examples(ids.iter().map(|&port| ports.name(port)));
    let message = format!("there was no good peer to test these against: {named}");
    (!ids.is_empty()).then(|| Finding::note("untested", message, "add a node of the same kind"))
}
