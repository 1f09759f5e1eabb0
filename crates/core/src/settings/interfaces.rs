//! The `interfaces` setting: IP interfaces by name, glob or subnet.

use super::invalid::Invalid;
use super::pattern::{self, Pattern};
use crate::node::{Interface, IpNetwork};
use crate::text::printable;

#[derive(Clone, Debug, PartialEq)]
pub struct InterfaceFilter {
    /// The list for messages, with any line breaks spelled out.
    pub text: String,
    /// The list names the interfaces to leave out.
    pub excluding: bool,
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq)]
enum Entry {
    Named(Pattern),
    On(IpNetwork),
}

impl InterfaceFilter {
    /// Returns the place of the first entry that matches `interface`.
    pub fn position(&self, interface: &Interface) -> Option<usize> {
        self.entries.iter().position(|entry| match entry {
            Entry::Named(pattern) => pattern.matches(&interface.name),
            Entry::On(subnet) => {
                let mut addresses = interface.all_addresses();
                addresses.any(|own| subnet.contains(own.address))
            }
        })
    }

    pub fn admits(&self, interface: &Interface) -> bool {
        self.position(interface).is_some() != self.excluding
    }
}

/// `auto` gives `None`, so that a job can take back its site's list.
pub fn filter(text: &str) -> Result<Option<InterfaceFilter>, Invalid> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    let example =
        || Invalid::form("auto, or a list such as ib0,eth[1-2] or 10.1.0.0/16 or ^docker*");
    let negated = text.strip_prefix('^');
    // NCCL users write a leading = for exact names, which ours always are.
    let list = negated.unwrap_or(text).trim_start().trim_start_matches('=');
    let entries: Result<Vec<_>, _> = pattern::split(list).map(entry).collect();
    let entries = entries.map_err(|cause| cause.with_advice(example()))?;
    if entries.is_empty() {
        return Err(example());
    }
    Ok(Some(InterfaceFilter {
        text: printable(text),
        excluding: negated.is_some(),
        entries,
    }))
}

fn entry(text: &str) -> Result<Entry, Invalid> {
    if let Some(subnet) = IpNetwork::parse(text) {
        return Ok(Entry::On(subnet));
    }
    // Such as 10.1.*, which would otherwise pass for a name that no interface has.
    let looks_like_address = text.starts_with(|c: char| c.is_ascii_digit()) && text.contains('.');
    if looks_like_address || text.contains('/') {
        return Err(Invalid::part(text, "subnet"));
    }
    Pattern::parse(text).map(Entry::Named)
}
