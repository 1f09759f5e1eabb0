//! Reading a device list as its library would, to judge values that others wrote.

use super::{CRAY_MAP, Dialect, MVAPICH, NCCL, UCX};
use crate::node::{Node, PortId};
use crate::text::quoted;

/// What a library makes of a list.
#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    /// The library will consider these ports, dead ones too.
    pub ports: Vec<PortId>,
    /// These are likely not as the writer meant, each with its fix.
    pub traps: Vec<(String, String)>,
}

/// Reads the value of a library's variable.
pub fn read(dialect: &Dialect, node: &Node, value: &str) -> Reading {
    let variable = dialect.variable;
    let driven = || node.port_ids().filter(|&port| dialect.drives(node, port));
    let trap = |entry: &str, (problem, fix): (String, String)| {
        (format!("{variable}: {} {problem}", quoted(entry)), fix)
    };
    let mut reading = Reading::default();
    if value.is_empty() {
        let empty = ("is empty".into(), format!("unset {variable}"));
        reading.traps.push(trap(value, empty));
        return reading;
    }
    if variable == CRAY_MAP {
        reading.ports.extend(driven());
        return reading;
    }
    let (excluding, list) = (value.starts_with('^'), value.trim_start_matches('^'));
    let exact = list.strip_prefix('=').filter(|_| variable == NCCL);
    let by_prefix = variable == NCCL && exact.is_none();
    for entry in split(variable, exact.unwrap_or(list)) {
        let mut fields = entry.split(':');
        let (name, number) = (fields.next().unwrap_or_default(), fields.next());
        let is_named = |&port: &PortId| {
            let card = &node.cards[port.card].name;
            let is_card = card == name
                || (by_prefix && card.starts_with(name))
                || dialect.value(node, &[port]).as_deref() == Some(name);
            let is_port = number.is_none_or(|number| number.parse() == Ok(node.port(port).number));
            (variable == UCX && entry == "all") || (is_card && is_port)
        };
        let matched: Vec<_> = driven().filter(is_named).collect();
        let mistake = mistake(node, variable, entry, &matched, excluding);
        reading.traps.extend(mistake.map(|it| trap(entry, it)));
        reading.ports.extend(matched);
    }
    let is_considered = |port: &PortId| reading.ports.contains(port) != excluding;
    reading.ports = driven().filter(is_considered).collect();
    reading
}

fn split<'a>(variable: &str, list: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
    match list.strip_prefix("@(").and_then(|it| it.strip_suffix(')')) {
        Some(alternatives) => alternatives.split('|'),
        None if variable == MVAPICH => list.split(':'),
        None => list.split(','),
    }
}

/// What is wrong with an entry that selects `matched`, and the fix.
fn mistake(
    node: &Node,
    variable: &str,
    entry: &str,
    matched: &[PortId],
    excluding: bool,
) -> Option<(String, String)> {
    let name = entry.split(':').next().unwrap_or_default();
    let meant = node.cards.iter().position(|card| card.name == name);
    let mut others = matched.to_vec();
    others.retain(|port| meant.is_some_and(|card| card != port.card));
    let is_ucx = variable == UCX;
    if is_ucx && entry.contains(['*', '?']) {
        let problem = "matches nothing, since UCX does not expand patterns";
        let fix = "name each port exactly, as in mlx5_0:1";
        Some((problem.into(), fix.into()))
    } else if !others.is_empty() {
        let problem = format!("is a prefix that also admits {}", node.port_list(&others));
        let fix = "put one = before the list to make its names exact";
        Some((problem, fix.into()))
    } else if is_ucx && meant.is_some() && name == entry {
        let problem = "has no port, which only UCX 1.21 and later accept";
        Some((problem.into(), format!("write {name}:1")))
    } else if matched.is_empty() && !excluding && !(is_ucx && is_other_transports(entry)) {
        let fix = format!("its cards are {}", node.card_list());
        Some(("is not on this node".into(), fix))
    } else {
        None
    }
}

/// UCX also takes TCP interfaces, which have no port, and GPU-initiated devices.
fn is_other_transports(entry: &str) -> bool {
    (!entry.contains(':') && !entry.starts_with("mlx")) || entry.starts_with("cuda")
}
