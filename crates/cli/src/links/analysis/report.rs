//! The result of a survey, as the command prints it.

use super::ports::Ports;
use super::rates::{RECEIVE, SEND, Verdict};
use super::wiring::Place;
use super::{Evidence, findings};
use crate::finding::Finding;
use nearnic_core::inventory::{self, Agreement, NodeRails, agree};
use serde::Serialize;

/// Under this share of what similar ports carry, a rail does a job more harm than leaving it out and sharing a neighbour would.
const USELESS: f64 = 1.0 / 3.0;

#[derive(Debug, Serialize)]
pub struct Report {
    pub rounds: usize,
    pub rails: Vec<RailReport>,
    pub nodes: Vec<NodeReport>,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// The shell's line that keeps a job to the rails that work on all nodes, or why there is none.
    #[serde(skip)]
    pub devices_line: Result<String, String>,
}

/// One rail of the job.
#[derive(Debug, Serialize)]
pub struct RailReport {
    pub name: String,
    /// The rails that it reaches on other nodes.
    pub reaches: Vec<String>,
    /// Whether it should reach the others, and does not.
    pub cut_off: bool,
}

#[derive(Debug, Serialize)]
pub struct NodeReport {
    pub name: String,
    /// Why it was not tested.
    pub untested: Option<String>,
    pub ports: Vec<PortReport>,
}

#[derive(Debug, Serialize)]
pub struct PortReport {
    pub name: String,
    /// An index into [`Report::rails`].
    pub rail: usize,
    /// Whether jobs should use it, as far as is known.
    pub works: bool,
    pub rated_mbps: Option<f64>,
    pub like_mbps: Option<f64>,
    pub send: Flow,
    pub receive: Flow,
}

/// One direction of a port, at its best.
#[derive(Debug, Serialize)]
pub struct Flow {
    pub state: State,
    pub mbps: Option<f64>,
    pub at_once_mbps: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Ok,
    /// It was not measured, or not with a peer that could judge it.
    Unknown,
    /// The fault is here or on a peer.
    Suspect,
    /// Slow only while the node's other rails are busy.
    Shared,
    /// Slow, or losing packets.
    Slow,
    Miswired,
    CutOff,
    Down,
}

/// Three digits, as in `1.97 Mb/s` and `388 Gb/s`.
pub fn rate_text(mbps: f64) -> String {
    let (value, unit) = match mbps {
        999.5.. => (mbps / 1000.0, "Gb/s"),
        _ => (mbps, "Mb/s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

impl Report {
    pub(super) fn new(ports: &Ports, evidence: &Evidence, rounds: usize) -> Self {
        let (groups, cut_off) = (
            evidence.wiring.groups(),
            evidence.wiring.cut_off_rails(ports),
        );
        let rails = ports.rails.iter().enumerate().map(|(rail, name)| {
            let group = groups.iter().filter(|group| group.contains(&rail));
            RailReport {
                name: name.clone(),
                reaches: group
                    .flatten()
                    .map(|&other| ports.rails[other].clone())
                    .collect(),
                cut_off: cut_off.contains(&rail),
            }
        });
        let nodes = ports.hosts.iter().enumerate().map(|(node, host)| {
            let own = ports.on(node);
            let own = own.map(|port| PortReport::new(ports, evidence, &cut_off, port));
            NodeReport {
                name: host.name.clone(),
                untested: host.trouble.clone(),
                ports: own.collect(),
            }
        });
        let nodes: Vec<_> = nodes.collect();
        Self {
            rounds,
            rails: rails.collect(),
            devices_line: devices_line(ports, &nodes, cut_off.len()),
            nodes,
            findings: findings::all(ports, evidence, rounds),
        }
    }
}

fn devices_line(ports: &Ports, nodes: &[NodeReport], cut_off: usize) -> Result<String, String> {
    let rails = ports.rails.len();
    if nodes.iter().any(|node| node.untested.is_some()) {
        return Err("not every node could be tested".into());
    }
    // All nodes agree on these, and yet a job that stays within each rail would lose too much.
    if cut_off > (rails / 4).max(1) {
        return Err(format!(
            "{cut_off} of the {rails} rails would go, on every node"
        ));
    }
    let line = agreement(ports, nodes).shell_line();
    line.map_err(|hosts| format!("none suits all nodes; leave these out: --exclude={hosts}"))
}

fn agreement(ports: &Ports, nodes: &[NodeReport]) -> Agreement {
    let nodes = ports.hosts.iter().zip(nodes).map(|(host, report)| {
        let rails = host.rails.iter().zip(&report.ports);
        let (mut working, mut dead) = (Vec::new(), Vec::new());
        for (rail, report) in rails {
            let pci = rail.address;
            let named = rail.card_and_port();
            let list = if report.works {
                &mut working
            } else {
                &mut dead
            };
            list.extend(named.map(|(card, port)| inventory::Rail { card, port, pci }));
        }
        NodeRails {
            host: &host.name,
            working,
            dead,
        }
    });
    agree(&nodes.collect::<Vec<_>>())
}

impl PortReport {
    fn new(ports: &Ports, evidence: &Evidence, cut_off: &[usize], port: usize) -> Self {
        let wiring = wiring_state(ports, evidence, cut_off, port);
        let [send, receive] = [SEND, RECEIVE].map(|direction| Flow {
            state: wiring.unwrap_or_else(|| rate_state(evidence, port, direction)),
            mbps: evidence.alone.best[port][direction],
            at_once_mbps: evidence.at_once.best[port][direction],
        });
        let like = evidence.alone.like[port];
        let is_useless = [&send, &receive].into_iter().any(|flow| {
            flow.state != State::Unknown && flow.mbps.is_some_and(|mbps| mbps <= USELESS * like)
        });
        Self {
            name: ports.described(port).name.clone(),
            rail: ports[port].rail,
            works: wiring.is_none() && !is_useless && !cut_off.contains(&ports[port].rail),
            rated_mbps: ports[port].rated_mbps,
            like_mbps: (like > 0.0).then_some(like),
            send,
            receive,
        }
    }
}

fn wiring_state(
    ports: &Ports,
    evidence: &Evidence,
    cut_off: &[usize],
    port: usize,
) -> Option<State> {
    let (wiring, rail) = (&evidence.wiring, ports[port].rail);
    match wiring.places[port] {
        _ if ports.described(port).is_out() => Some(State::Down),
        Place::Untried => None,
        Place::Alone if wiring.homes[rail].is_none() => Some(State::Suspect),
        Place::Alone => Some(State::CutOff),
        _ if wiring.is_tied[rail] => Some(State::Suspect),
        Place::Apart => Some(State::CutOff),
        Place::OnRail(_) => Some(State::Miswired),
        // Without a spine, no rail is more cut off than another.
        Place::Home if wiring.spine.is_some() && cut_off.contains(&rail) => Some(State::CutOff),
        Place::Home => None,
    }
}

fn rate_state(evidence: &Evidence, port: usize, direction: usize) -> State {
    let loads = [&evidence.alone, &evidence.at_once];
    if evidence.loss.is_blamed(port, direction) {
        return State::Slow;
    }
    let may_lose_packets = !evidence.loss.fellow_suspects(port, direction).is_empty();
    match loads.map(|rates| rates.verdicts[port][direction]) {
        [Verdict::Unmeasured | Verdict::Unproven, _] => State::Unknown,
        [Verdict::Slow, _] => State::Slow,
        [Verdict::SlowWith(_), _] | [_, Verdict::SlowWith(_)] => State::Suspect,
        [_, Verdict::Slow] => State::Shared,
        _ if may_lose_packets => State::Suspect,
        _ => State::Ok,
    }
}
