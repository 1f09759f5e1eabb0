//! Reading a device list as its library would, to judge values that others wrote.

use super::{Dialect, NCCL, UCX};
use crate::node::{Node, PortId};
use crate::text::quoted;

#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    /// The ports that the library will consider, dead ones too.
    pub ports: Vec<PortId>,
    /// What is likely not as the writer meant, each with its fix.
    pub traps: Vec<(String, String)>,
}

impl Reading {
    fn trap(&mut self, variable: &str, entry: &str, problem: &str, fix: String) {
        self.traps
            .push((format!("{variable}: {} {problem}", quoted(entry)), fix));
    }
}

pub fn read(dialect: &Dialect, node: &Node, value: &str) -> Reading {
    let variable = dialect.variable;
    let driven = || node.port_ids().filter(|&port| dialect.drives(node, port));
    let mut reading = Reading::default();
    if value.is_empty() {
        reading.trap(variable, value, "is empty", format!("unset {variable}"));
        return reading;
    }
    let (excluding, list) = value
        .strip_prefix('^')
        .map_or((false, value), |list| (true, list));
    let (by_prefix, list) = match list.strip_prefix('=') {
        Some(list) if variable == NCCL => (false, list),
        _ => (variable == NCCL, list),
    };
    let alternatives = list
        .strip_prefix("@(")
        .and_then(|list| list.strip_suffix(')'));
    for entry in alternatives
        .unwrap_or(list)
        .split(if alternatives.is_some() { '|' } else { ',' })
    {
        let mut fields = entry.split(':');
        let (name, number) = (fields.next().unwrap_or_default(), fields.next());
        let on_port = |port: &PortId| {
            number.is_none_or(|number| number.parse() == Ok(node.port(*port).number))
        };
        let named = |port: &PortId| {
            let card = &node.cards[port.card].name;
            card == name
                || (by_prefix && card.starts_with(name))
                || dialect.value(node, &[*port]).as_deref() == Some(name)
        };
        let everything = variable == UCX && entry == "all";
        let matched: Vec<_> = driven()
            .filter(|port| everything || (named(port) && on_port(port)))
            .collect();
        let exact = node.cards.iter().position(|card| card.name == name);
        let others: Vec<_> = matched
            .iter()
            .copied()
            .filter(|port| exact.is_some_and(|card| card != port.card))
            .collect();
        if variable == UCX && entry.contains(['*', '?']) {
            let fix = "name each port exactly, as in mlx5_0:1".into();
            reading.trap(
                variable,
                entry,
                "matches nothing, since UCX does not expand patterns",
                fix,
            );
        } else if !others.is_empty() {
            let problem = format!("is a prefix that also admits {}", node.port_list(&others));
            reading.trap(
                variable,
                entry,
                &problem,
                "put one = before the list to make its names exact".into(),
            );
        } else if variable == UCX && exact.is_some() && number.is_none() {
            reading.trap(
                variable,
                entry,
                "has no port, which only UCX 1.21 and later accept",
                format!("write {name}:1"),
            );
        } else if matched.is_empty() && !excluding && !is_interface(variable, entry) {
            reading.trap(
                variable,
                entry,
                "is not on this node",
                format!("its cards are {}", node.card_list()),
            );
        }
        reading.ports.extend(matched);
    }
    reading.ports = driven()
        .filter(|port| reading.ports.contains(port) != excluding)
        .collect();
    reading
}

/// UCX also takes TCP interfaces, which have no port.
fn is_interface(variable: &str, entry: &str) -> bool {
    variable == UCX && !entry.contains(':') && !entry.starts_with("mlx")
}
