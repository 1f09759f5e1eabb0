//! Choosing the variables to forward.

use super::Entry;
use crate::settings::{Kind, Layer, Layers, Setting};
use crate::vars::{Vars, split_entry};
use crate::wrote;

/// Returns the entries of `environment` that a job launched from it should get on every node.
/// `server` has the settings that lie under the job's.
pub fn harvest(environment: &[Entry], server: &Layer) -> Vec<Entry> {
    let vars = Vars::from_entries(environment);
    let layers = Layers {
        launcher: server.clone(),
        job: Layer::from_vars(&vars, false),
        ..Layers::default()
    };
    // With `observe` or an unusable value, the settings travel alone, so that every node leaves the job untouched.
    let settings = layers.resolve().ok().filter(|settings| !settings.observe);
    let outer_writes: Vec<_> = wrote::unchanged(&vars).collect();
    let wanted = |name: &str| match Setting::of_variable(name) {
        _ if name.is_empty() || wrote::is_bookkeeping(name) || outer_writes.contains(&name) => {
            false
        }
        Some(setting) => setting.kind != Kind::Path,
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
