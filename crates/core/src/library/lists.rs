//! Reading a device list as its library would, to judge values that others wrote.

use super::Dialect;
use crate::node::{Node, PortId};
use crate::text::quoted;

/// What a library makes of a list.
#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    /// Dead ones too.
    pub ports: Vec<PortId>,
    /// Likely mistakes, each with its fix.
    pub traps: Vec<(String, String)>,
}

/// How a library reads its list.
pub(super) struct Syntax {
    pub separator: char,
    /// A name admits every card that starts with it, unless the list starts with `=`.
    pub matches_prefixes: bool,
    /// An entry is `NAME:PORT:RAIL:PLANE`, in which an empty port is any port.
    pub has_rail_and_plane: bool,
    /// The value names no cards.
    pub is_table_of_ranks: bool,
    /// The entry that admits every device.
    pub everything: Option<&'static str>,
    /// An entry that names another kind of device, and so need not match a card.
    pub is_no_card: fn(&str) -> bool,
    /// What only this library gets wrong. It is told whether the entry is a card's bare name.
    pub mistake: fn(&str, bool) -> Option<Mistake>,
}

impl Syntax {
    pub const EXACT_NAMES: Self = Self {
        separator: ',',
        matches_prefixes: false,
        has_rail_and_plane: false,
        is_table_of_ranks: false,
        everything: None,
        is_no_card: |_| false,
        mistake: |_, _| None,
    };

    fn split<'a>(&self, list: &'a str) -> std::str::Split<'a, char> {
        match list
            .strip_prefix("@(")
            .and_then(|rest| rest.strip_suffix(')'))
        {
            Some(alternatives) => alternatives.split('|'),
            None => list.split(self.separator),
        }
    }
}

pub(super) struct Mistake {
    problem: String,
    fix: String,
}

impl Mistake {
    pub fn new(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        let (problem, fix) = (problem.into(), fix.into());
        Self { problem, fix }
    }

    fn trap(self, variable: &str, entry: &str) -> (String, String) {
        let message = format!("{variable}: {} {}", quoted(entry), self.problem);
        (message, self.fix)
    }
}

/// Reads the value of a library's variable.
pub fn read(dialect: &Dialect, node: &Node, value: &str) -> Reading {
    let (variable, syntax) = (dialect.variable, &dialect.syntax);
    let mut reading = Reading::default();
    if value.is_empty() {
        let empty = Mistake::new("is empty", format!("unset {variable}"));
        reading.traps.push(empty.trap(variable, value));
        return reading;
    }
    let driven = node.port_ids().filter(|&port| dialect.drives(node, port));
    reading.ports.extend(driven);
    if syntax.is_table_of_ranks {
        return reading;
    }
    let (excluding, list) = (value.starts_with('^'), value.trim_start_matches('^'));
    let exact = if syntax.matches_prefixes {
        list.strip_prefix('=')
    } else {
        None
    };
    let by_prefix = syntax.matches_prefixes && exact.is_none();
    let mut named = Vec::new();
    for entry in syntax.split(exact.unwrap_or(list)) {
        let mut matched = reading.ports.clone();
        matched.retain(|&port| names(dialect, node, entry, port, by_prefix));
        let mistake = mistake(syntax, node, entry, &matched, excluding);
        (reading.traps).extend(mistake.map(|mistake| mistake.trap(variable, entry)));
        named.extend(matched);
    }
    (reading.ports).retain(|port| named.contains(port) != excluding);
    reading
}

impl Dialect {
    /// Whether a value is the library's word for "every device".
    pub fn admits_everything(&self, value: &str) -> bool {
        self.syntax.everything == Some(value)
    }
}

fn names(dialect: &Dialect, node: &Node, entry: &str, port: PortId, by_prefix: bool) -> bool {
    let mut fields = entry.split(':');
    let (name, number) = (fields.next().unwrap_or_default(), fields.next());
    let number = number.filter(|digits| !(digits.is_empty() && dialect.syntax.has_rail_and_plane));
    let card = &node.cards[port.card].name;
    let is_card = card == name
        || (by_prefix && !name.is_empty() && card.starts_with(name))
        || dialect.value(node, &[port]).as_deref() == Some(name);
    let is_port = number.is_none_or(|number| number.parse() == Ok(node.port(port).number));
    dialect.admits_everything(entry) || (is_card && is_port)
}

/// What is wrong with an entry that selects `matched`.
fn mistake(
    syntax: &Syntax,
    node: &Node,
    entry: &str,
    matched: &[PortId],
    excluding: bool,
) -> Option<Mistake> {
    let name = entry.split(':').next().unwrap_or_default();
    let meant = node.cards.iter().position(|card| card.name == name);
    let mut others = matched.to_vec();
    others.retain(|port| meant.is_some_and(|card| card != port.card));
    // The library skips the empty entry that a stray separator makes.
    let names_a_card = !entry.is_empty() && !(syntax.is_no_card)(entry);
    if let Some(mistake) = (syntax.mistake)(entry, meant.is_some() && name == entry) {
        Some(mistake)
    } else if !others.is_empty() {
        let problem = format!("is a prefix that also admits {}", node.port_list(&others));
        let fix = "put one = before the list to make its names exact";
        Some(Mistake::new(problem, fix))
    } else if matched.is_empty() && !excluding && names_a_card {
        let fix = format!("its cards are {}", node.card_list());
        Some(Mistake::new("is not on this node", fix))
    } else {
        None
    }
}
