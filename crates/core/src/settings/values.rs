//! The syntax of the simpler values: words, switches, numbers and globs.

use super::invalid::Invalid;
use crate::library::{DIALECTS, Dialect};
use crate::text::{entries, joined};
use wildmatch::WildMatch;

const MAX_PORTS_PER_RANK: usize = 1024;

/// How ranks get cards.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Policy {
    /// The best evidence decides: the launcher's choice, the rank's GPUs, or its cores.
    #[default]
    Auto,
    /// Local ranks take the visible GPUs' cards in turn.
    Gpu,
    /// A rank gets the cards nearest its cores.
    Cpu,
    /// Local ranks take the cards in turn.
    RoundRobin,
    /// Neighbouring ranks share a port.
    Block,
    /// Nothing is read or written.
    Off,
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let letters = |text: &str| text.to_ascii_lowercase().replace(['-', '_', ' '], "");
    let found = choices
        .iter()
        .find(|(name, _)| letters(name) == letters(text));
    found.map(|&(_, value)| value).ok_or_else(|| {
        Invalid::form(format!(
            "one of {}",
            joined(choices.iter().map(|c| c.0), ", ")
        ))
    })
}

pub fn policy(text: &str) -> Result<Policy, Invalid> {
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
            ("none", Off),
        ],
    )
}

pub fn switch(text: &str) -> Result<bool, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" | "y" | "t" | "enabled" => Ok(true),
        "0" | "false" | "no" | "off" | "n" | "f" | "disabled" => Ok(false),
        _ => Err(Invalid::form("0 or 1")),
    }
}

pub fn ports_per_rank(text: &str) -> Result<Option<usize>, Invalid> {
    let count = text
        .parse()
        .ok()
        .filter(|count| (1..=MAX_PORTS_PER_RANK).contains(count));
    count
        .map(Some)
        .ok_or_else(|| Invalid::form(format!("a number from 1 to {MAX_PORTS_PER_RANK}")))
}

/// Patterns with `*` and `?` for the names of variables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn new(list: &str) -> Self {
        Self(entries(list).map(WildMatch::new).collect())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(name))
    }
}

/// The `libraries` setting.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Libraries {
    by_fabric: bool,
    named: Vec<&'static str>,
}

impl Libraries {
    /// Tells whether this library's variable is to be written.
    pub fn wants(&self, dialect: &Dialect) -> bool {
        (self.by_fabric && dialect.by_default) || self.named.contains(&dialect.library)
    }
}

pub fn libraries(text: &str) -> Result<Libraries, Invalid> {
    let mut libraries = Libraries::default();
    for entry in entries(&text.to_ascii_lowercase()) {
        let name = if entry == "rccl" { "nccl" } else { entry };
        match DIALECTS.iter().find(|dialect| dialect.library == name) {
            Some(dialect) => libraries.named.push(dialect.library),
            None if name == "auto" => libraries.by_fabric = true,
            None if name == "none" => {}
            None => {
                return Err(Invalid::form(format!(
                    "auto, none, or any of {}",
                    joined(DIALECTS.iter().map(|d| d.library), ", ")
                )));
            }
        }
    }
    Ok(libraries)
}
