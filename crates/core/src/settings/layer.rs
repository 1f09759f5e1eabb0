//! One place's settings, as text, each with where it was given.

use super::{Kind, PARAMETER_PREFIX, Setting, TABLE};
use crate::text::{quoted, trimmed};
use crate::vars::Vars;
use crate::wrote;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

/// The settings that one place gives. They are not parsed until all places are folded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layer(pub(super) BTreeMap<&'static str, Arc<Entry>>);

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
    /// Gives a setting. An empty value counts as not given, except that an empty list of globs is one.
    pub fn set(&mut self, setting: &Setting, origin: &str, value: &str) {
        if !trimmed(value).is_empty() || setting.kind == Kind::Globs {
            let (origin, value) = (origin.into(), value.into());
            let entry = Arc::new(Entry { origin, value });
            self.0.insert(setting.name, entry);
        }
    }

    pub fn get(&self, setting: &Setting) -> Option<&str> {
        self.0.get(setting.name).map(|entry| entry.value.as_str())
    }

    /// Reads a job's `NEARNIC_*` variables. What an outer launch handed down from its site file is
    /// passed over, since that launch may have been on another kind of node.
    pub fn from_vars(vars: &Vars, with_paths: bool) -> Self {
        Self::from_variables(vars, |setting, variable| {
            (with_paths || setting.kind != Kind::Path) && !wrote::is_unchanged(vars, variable)
        })
    }

    /// Reads all of this process's own `NEARNIC_*` variables, those handed down to it too.
    pub fn from_own_vars(vars: &Vars) -> Self {
        Self::from_variables(vars, |_, _| true)
    }

    fn from_variables(vars: &Vars, takes: impl Fn(&Setting, &str) -> bool) -> Self {
        let mut layer = Self::default();
        for setting in TABLE {
            for variable in setting.variables() {
                if let Some(value) = vars.get(variable).filter(|_| takes(setting, variable)) {
                    layer.set(setting, variable, value);
                }
            }
        }
        layer
    }

    /// Reads the `pnet_nearnic_NAME = VALUE` lines of one of PMIx's parameter files, as PMIx
    /// does: names are exact, and a trailing comment is part of the value.
    pub fn from_parameter_file(path: &Path, text: &str) -> Self {
        let mut layer = Self::default();
        for (line, number) in text.lines().zip(1..) {
            let Some((parameter, value)) = line.split_once('=') else {
                continue;
            };
            let name = parameter.trim().strip_prefix(PARAMETER_PREFIX);
            if let Some(setting) = TABLE.iter().find(|it| Some(it.name) == name) {
                let origin = format!("{}:{number}: {}", path.display(), parameter.trim());
                layer.set(setting, &origin, value);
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
        for word in words {
            let word = word.as_ref();
            let (name, value) = word.split_once('=').unwrap_or((word, "1"));
            let setting = Setting::named(name).ok_or_else(|| UnknownSetting {
                name: quoted(name),
                place: place.into(),
                nearest: Setting::nearest(name).name,
            })?;
            layer.set(setting, &format!("{place}'s {}", setting.name), value);
        }
        Ok(layer)
    }

    /// Lays `above` over this layer. Its values replace these, except that `env` adds variables.
    pub fn overlay(&mut self, mut above: Self) {
        // `card_order` beats any policy, so a site's order would make a job's policy do nothing.
        if above.0.contains_key("policy") {
            self.0.remove("card_order");
        }
        if let (Some(lower), Some(upper)) = (self.0.get("env"), above.0.get_mut("env")) {
            let (lower, value) = (trimmed(&lower.value), trimmed(&upper.value));
            // A task is handed both lists as one, and finds the lower one again.
            if !value.starts_with(lower) {
                let (origin, value) = (upper.origin.clone(), format!("{lower};{value}"));
                *upper = Arc::new(Entry { origin, value });
            }
        }
        self.0.extend(above.0);
    }
}

/// A layer is read in a child process where reading may hang.
impl Serialize for Layer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Layer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = BTreeMap::<String, Arc<Entry>>::deserialize(deserializer)?;
        let known = |(name, entry): (String, _)| Some((Setting::named(&name)?.name, entry));
        Ok(Self(entries.into_iter().filter_map(known).collect()))
    }
}
