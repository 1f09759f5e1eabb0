//! Choosing the variables to forward.

use super::Entry;
use crate::env::{Vars, split_entry, wrote};
use crate::settings::{Given, Kind, Setting};

/// The entries of `environment` that a job launched from it should get on every node.
pub fn harvest(environment: &[Entry], server: &Given) -> Vec<Entry> {
    let vars = Vars::from_entries(environment);
    let mut given = server.clone();
    given.set_from(&vars, false);
    // An unusable setting still travels, alone, so that every node leaves the job untouched.
    let settings = given.parse().ok();
    let outer_writes = wrote::outer_writes(&vars);
    let wanted = |name: &str| match Setting::of_variable(name) {
        Some(setting) => setting.kind != Kind::Path,
        None if name.is_empty() || wrote::is_bookkeeping(name) || outer_writes.contains(&name) => {
            false
        }
        None => settings
            .as_ref()
            .is_some_and(|s| s.include_envars.matches(name) && !s.exclude_envars.matches(name)),
    };
    environment
        .iter()
        .filter(|entry| wanted(&String::from_utf8_lossy(split_entry(entry).0)))
        .cloned()
        .collect()
}
