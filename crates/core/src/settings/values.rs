//! The syntax of the simpler values: words, switches, numbers and globs.

use super::invalid::Invalid;
use crate::library::{DIALECTS, Dialect, SOCKET_DIALECTS, SocketDialect};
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

/// Drops what does not matter in a keyword: `Round_Robin` becomes `roundrobin`.
pub fn letters_only(word: &str) -> String {
    word.to_ascii_lowercase().replace(['-', '_', ' '], "")
}

/// Returns the value of the keyword that `text` is. The error lists the keywords.
pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let typed = letters_only(text);
    for &(keyword, value) in choices {
        if letters_only(keyword) == typed {
            return Ok(value);
        }
    }
    let keywords = joined(choices.iter().map(|(keyword, _)| keyword), ", ");
    Err(Invalid::form(format!("one of {keywords}")))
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
    match text.parse() {
        Ok(count @ 1..=MAX_PORTS_PER_RANK) => Ok(Some(count)),
        _ => Err(Invalid::form(format!(
            "a number from 1 to {MAX_PORTS_PER_RANK}"
        ))),
    }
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
    /// `auto`: those that are written by default.
    by_fabric: bool,
    named: Vec<&'static str>,
}

impl Libraries {
    /// Tells whether this library's variable is to be written.
    pub fn wants(&self, dialect: &Dialect) -> bool {
        (self.by_fabric && dialect.by_default) || self.named.contains(&dialect.library)
    }

    /// Tells whether this library's list of IP interfaces is to be written.
    pub fn wants_sockets(&self, dialect: &SocketDialect) -> bool {
        self.by_fabric || self.named.contains(&dialect.library)
    }
}

/// Each once, though UCX and NCCL have a row for cards and one for interfaces.
fn library_names() -> Vec<&'static str> {
    let mut names: Vec<_> = DIALECTS.iter().map(|dialect| dialect.library).collect();
    for dialect in SOCKET_DIALECTS {
        if !names.contains(&dialect.library) {
            names.push(dialect.library);
        }
    }
    names
}

pub fn libraries(text: &str) -> Result<Libraries, Invalid> {
    let mut libraries = Libraries::default();
    for entry in entries(&text.to_ascii_lowercase()) {
        let name = if entry == "rccl" { "nccl" } else { entry };
        match library_names().into_iter().find(|known| *known == name) {
            Some(known) => libraries.named.push(known),
            None if name == "auto" => libraries.by_fabric = true,
            None if name == "none" => {}
            None => {
                let known = joined(library_names(), ", ");
                return Err(Invalid::form(format!("auto, none, or any of {known}")));
            }
        }
    }
    Ok(libraries)
}
