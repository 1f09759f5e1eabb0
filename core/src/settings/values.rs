//! The syntax of each kind of value. An error says what would be valid.

use crate::env::dialect::{DIALECTS, Dialect};
use crate::node::{Card, Port};
use crate::text::{entries, is_plain_name, joined, printable, quoted};
use wildmatch::WildMatch;

const MAX_PORTS_PER_RANK: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Policy {
    #[default]
    Auto,
    Gpu,
    Cpu,
    RoundRobin,
    Block,
    Off,
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let letters = |text: &str| text.to_ascii_lowercase().replace(['-', '_', ' '], "");
    let found = choices
        .iter()
        .find(|(name, _)| letters(name) == letters(text));
    found
        .map(|&(_, value)| value)
        .ok_or_else(|| format!("use one of {}", joined(choices.iter().map(|c| c.0), ", ")))
}

pub fn policy(text: &str) -> Result<Policy, String> {
    use Policy::*;
    choice(
        text,
        &[
            ("auto", Auto),
            ("gpu", Gpu),
            ("cpu", Cpu),
            ("round-robin", RoundRobin),
            ("block", Block),
            ("off", Off),
        ],
    )
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" | "y" | "t" | "enabled" => Ok(true),
        "0" | "false" | "no" | "off" | "n" | "f" | "disabled" => Ok(false),
        _ => Err("use 0 or 1".into()),
    }
}

pub fn ports_per_rank(text: &str) -> Result<Option<usize>, String> {
    let count = text
        .parse()
        .ok()
        .filter(|count| (1..=MAX_PORTS_PER_RANK).contains(count));
    count
        .map(Some)
        .ok_or(format!("use a number from 1 to {MAX_PORTS_PER_RANK}"))
}

/// Patterns with `*` and `?` for the names of variables.
#[derive(Clone, Debug, Default)]
pub struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn new(list: &str) -> Self {
        Self(entries(list).map(WildMatch::new).collect())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(name))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CardEntry {
    pub card: CardRef,
    /// Counts from 0 after a number, as HP-MPI does, and is the port's own number after a name.
    pub port: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CardRef {
    Number(usize),
    Name(String),
}

/// The `CARD[:PORT]` entries of a list, which may have spaces around its colons.
fn cards_and_ports(list: &str) -> Result<Vec<(String, Option<u32>)>, String> {
    let list = joined(list.split(':').map(str::trim), ":");
    let parsed = entries(&list).map(|entry| match entry.split_once(':') {
        None => Ok((entry.into(), None)),
        Some((card, "*")) => Ok((card.into(), None)),
        Some((card, port)) => Ok((
            card.into(),
            Some(
                port.parse()
                    .map_err(|_| format!("{} is no port", quoted(port)))?,
            ),
        )),
    });
    let parsed: Vec<_> = parsed.collect::<Result<_, String>>()?;
    if parsed.is_empty() {
        Err("it names no card".into())
    } else {
        Ok(parsed)
    }
}

pub fn card_order(text: &str) -> Result<Vec<CardEntry>, String> {
    let entry = |(card, port): (String, _)| match card.parse() {
        Ok(number) => Ok(CardEntry {
            card: CardRef::Number(number),
            port,
        }),
        Err(_) if is_plain_name(&card) && !card.starts_with('-') => Ok(CardEntry {
            card: CardRef::Name(card),
            port,
        }),
        Err(_) => Err(format!("{} is no card", quoted(&card))),
    };
    let order = cards_and_ports(text).and_then(|list| list.into_iter().map(entry).collect());
    order.map_err(|cause| format!("{cause}; use a list such as 0,1:1 or mlx5_0,mlx5_1:1"))
}

#[derive(Clone, Debug)]
pub struct DeviceFilter {
    /// For messages. A valid list may hold line breaks, which are spelled out here.
    pub text: String,
    pub excluding: bool,
    patterns: Vec<(WildMatch, Option<u32>)>,
}

impl DeviceFilter {
    pub fn admits(&self, card: &Card, port: &Port) -> bool {
        let listed = self.patterns.iter().any(|(glob, number)| {
            number.is_none_or(|number| number == port.number)
                && card.all_names().any(|name| glob.matches(name))
        });
        listed != self.excluding
    }
}

pub fn devices(text: &str) -> Result<DeviceFilter, String> {
    let list = text.strip_prefix('^');
    // NCCL users write a leading = for exact names, which ours always are.
    let names = list.unwrap_or(text).trim_start().trim_start_matches('=');
    let pattern = |(name, port): (String, _)| match is_plain_name(&name.replace(['*', '?'], "_")) {
        true => Ok((WildMatch::new_case_insensitive(&name), port)),
        false => Err(format!("{} is no name or glob", quoted(&name))),
    };
    let patterns = cards_and_ports(names).and_then(|list| list.into_iter().map(pattern).collect());
    let patterns = patterns
        .map_err(|cause| format!("{cause}; use a list such as mlx5_0,mlx5_1:1 or ^mlx5_bond_*"))?;
    Ok(DeviceFilter {
        text: printable(text),
        excluding: list.is_some(),
        patterns,
    })
}

#[derive(Clone, Debug, Default)]
pub struct Libraries {
    by_fabric: bool,
    named: Vec<&'static str>,
}

impl Libraries {
    pub fn wants(&self, dialect: &Dialect) -> bool {
        (self.by_fabric && dialect.by_default) || self.named.contains(&dialect.library)
    }
}

pub fn libraries(text: &str) -> Result<Libraries, String> {
    let mut libraries = Libraries::default();
    for entry in entries(&text.to_ascii_lowercase()) {
        let name = if entry == "rccl" { "nccl" } else { entry };
        match DIALECTS.iter().find(|dialect| dialect.library == name) {
            Some(dialect) => libraries.named.push(dialect.library),
            None if name == "auto" => libraries.by_fabric = true,
            None if name == "none" => {}
            None => {
                return Err(format!(
                    "use auto, none, or any of {}",
                    joined(DIALECTS.iter().map(|d| d.library), ", ")
                ));
            }
        }
    }
    Ok(libraries)
}
