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
    let settings = layers.resolve();
    let outer_writes: Vec<_> = wrote::unchanged(&vars).collect();
    let is_wanted = |name: &str| {
        if name.is_empty() || wrote::is_bookkeeping(name) || outer_writes.contains(&name) {
            return false;
        }
        if let Some(setting) = Setting::of_variable(name) {
            return setting.kind != Kind::Path;
        }
        match &settings {
            Ok(settings) if !settings.observe => {
                settings.include_envars.matches(name) && !settings.exclude_envars.matches(name)
            }
            // Only the settings travel, so that every node leaves the job untouched.
            _ => false,
        }
    };
    environment
        .iter()
        .filter(|entry| is_wanted(&String::from_utf8_lossy(split_entry(entry).0)))
        .cloned()
        .collect()
}
