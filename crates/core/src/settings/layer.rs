//! The settings that one place gives, as text, each with where it was given.

use super::removed::{Removed, merged_assign};
use super::{Kind, PARAMETER_PREFIX, Parameter, Setting, TABLE, values};
use crate::text::{quoted, trimmed};
use crate::vars::Vars;
use crate::wrote;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The settings that one place gives. They are not parsed until all places are folded.
///
/// It can be serialised because the site file is read in a child process, in case reading hangs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// By the setting's name.
    pub(super) entries: BTreeMap<String, Arc<Entry>>,
    /// A message for each removed setting that this place gives in vain.
    pub(super) notices: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// What a message puts before the `=`, such as `NEARNIC_POLICY` or `--policy`.
    pub origin: String,
    pub value: String,
}

/// A name that is no setting.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{name} in {place} is no setting; the nearest is {nearest}")]
pub struct UnknownSetting {
    name: String,
    place: String,
    nearest: &'static str,
}

impl Layer {
    /// Gives a setting. An empty value counts as not given, except for a list of globs.
    pub fn set(&mut self, setting: &Setting, origin: &str, value: &str) {
        if !trimmed(value).is_empty() || setting.kind == Kind::Globs {
            self.insert(setting.name, origin.into(), value.into());
        }
    }

    fn insert(&mut self, name: &str, origin: String, value: String) {
        self.entries
            .insert(name.into(), Arc::new(Entry { origin, value }));
    }

    pub fn get(&self, setting: &Setting) -> Option<&str> {
        let entry = self.entries.get(setting.name)?;
        Some(&entry.value)
    }

    pub(super) fn gives(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// Reads a job's `NEARNIC_*` variables. Those that an outer launch took from its site file are
    /// skipped, since that launch may have been on another kind of node.
    pub fn from_vars(vars: &Vars, with_paths: bool) -> Self {
        Self::from_variables(vars, |setting, variable| {
            (with_paths || setting.kind != Kind::Path) && !wrote::is_unchanged(vars, variable)
        })
    }

    /// Reads all of this process's own `NEARNIC_*` variables, also those that its launch wrote.
    pub fn from_own_vars(vars: &Vars) -> Self {
        Self::from_variables(vars, |_, _| true)
    }

    fn from_variables(vars: &Vars, is_wanted: impl Fn(&Setting, &str) -> bool) -> Self {
        let mut layer = Self::default();
        for setting in TABLE {
            for variable in setting.variables() {
                let Some(value) = vars.get(variable) else {
                    continue;
                };
                if is_wanted(setting, variable) {
                    layer.set(setting, variable, value);
                }
            }
        }
        layer
    }

    /// Takes the `pnet_nearnic_NAME` ones of PMIx's parameters, as PMIx hands them to the
    /// component: names are exact, the last value of a name counts, and an empty one unsets it.
    pub fn from_parameters(parameters: &[Parameter]) -> Self {
        let mut last_of_each = BTreeMap::new();
        for parameter in parameters {
            if let Some(name) = parameter.name.strip_prefix(PARAMETER_PREFIX) {
                last_of_each.insert(name, parameter);
            }
        }
        let mut layer = Self::default();
        for (name, parameter) in last_of_each {
            if parameter.value.is_empty() {
                continue;
            }
            let origin = if parameter.place.is_empty() {
                format!("PMIX_MCA_{}", parameter.name)
            } else {
                format!("{}: {}", parameter.place, parameter.name)
            };
            if let Some(setting) = TABLE.iter().find(|setting| setting.name == name) {
                layer.set(setting, &origin, &parameter.value);
            } else if let Some(removed) = Removed::named(name) {
                layer.notices.push(removed.notice(&origin));
            }
        }
        layer
    }

    /// Reads `NAME=VALUE` words, such as those of a line in `place`. A bare name is a switch that is on.
    pub fn from_words(
        place: &str,
        words: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, UnknownSetting> {
        let mut layer = Self::default();
        let mut removed_settings = Vec::new();
        for word in words {
            let word = word.as_ref();
            let (name, value) = word.split_once('=').unwrap_or((word, "1"));
            if let Some(setting) = Setting::named(name) {
                layer.set(setting, &format!("{place}'s {}", setting.name), value);
            } else if let Some(removed) = Removed::named(name) {
                removed_settings.retain(|(earlier, _, _)| *earlier != removed);
                removed_settings.push((removed, format!("{place}'s {name}"), value.to_owned()));
            } else {
                return Err(UnknownSetting {
                    name: quoted(name),
                    place: place.into(),
                    nearest: Setting::nearest(name).name,
                });
            }
        }
        for (removed, origin, value) in removed_settings {
            layer.migrate(removed, origin, &value);
        }
        Ok(layer)
    }

    /// Takes in a removed setting from a stored file. The place's other settings must be set already.
    pub(super) fn migrate(&mut self, removed: Removed, origin: String, value: &str) {
        let value = trimmed(value);
        if value.is_empty() {
            return;
        }
        match (removed, values::switch(value)) {
            (Removed::AssignGpus, Ok(is_on)) => {
                let assign = self.entries.get("assign");
                let merged = merged_assign(is_on, assign.map(|entry| trimmed(&entry.value)));
                let origin = assign.map_or(origin, |entry| entry.origin.clone());
                self.insert("assign", origin, merged);
            }
            _ => self.notices.push(removed.notice(&origin)),
        }
    }

    /// Lays `above` over this layer. Its values replace these, except that `env` adds variables.
    pub fn overlay(&mut self, mut above: Self) {
        // `card_order` beats any policy, so a site's order would make a job's policy do nothing.
        if above.gives("policy") {
            self.entries.remove("card_order");
        }
        if let (Some(lower), Some(upper)) = (self.entries.get("env"), above.entries.get("env")) {
            let (lower_list, upper_list) = (trimmed(&lower.value), trimmed(&upper.value));
            // A task's NEARNIC_ENV already starts with the site's list, which must not come twice.
            if !upper_list.starts_with(lower_list) {
                let both = format!("{lower_list};{upper_list}");
                above.insert("env", upper.origin.clone(), both);
            }
        }
        self.entries.extend(above.entries);
        self.notices.extend(above.notices);
    }
}
