//! The one order in which settings override each other, and parsing what comes out on top.

use super::invalid::Invalid;
use super::{Layer, Setting, Settings, TABLE};
use crate::text::{quoted, trimmed};
use serde::{Deserialize, Serialize};

/// Every place where settings can be given, lowest first. Defaults lie under them all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layers {
    /// The site file: its top level, then its sections for this host.
    pub site: Layer,
    /// PMIx's parameters, or the words of the line in `plugstack.conf`.
    pub launcher: Layer,
    /// The job's `NEARNIC_*` variables.
    pub job: Layer,
    /// The flags of srun or of the command.
    pub flags: Layer,
}

/// A value that cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{origin}={value} is not valid: {cause}")]
pub struct SettingError {
    pub setting: &'static str,
    origin: String,
    value: String,
    cause: Invalid,
}

/// A setting as `nearnic settings` shows it.
#[derive(Debug, PartialEq, Serialize)]
pub struct Shown {
    pub name: &'static str,
    /// The text that counts.
    pub value: String,
    /// Where that text was given, or `default`.
    pub source: String,
}

impl Layers {
    /// Returns the values that come out on top, still as text.
    pub fn folded(&self) -> Layer {
        let mut folded = self.site.clone();
        for above in [&self.launcher, &self.job, &self.flags] {
            folded.overlay(above.clone());
        }
        folded
    }

    /// Parses the values that come out on top.
    pub fn resolve(&self) -> Result<Settings, SettingError> {
        match self.resolve_leniently() {
            (settings, None) => Ok(settings),
            (_, Some(error)) => Err(error),
        }
    }

    /// Parses with defaults in place of unusable values, and also returns the first one's error.
    pub fn resolve_leniently(&self) -> (Settings, Option<SettingError>) {
        let folded = self.folded();
        let mut settings = Settings::default();
        let mut first_error = None;
        for setting in TABLE {
            if let Err(error) = folded.parse_into(setting, &mut settings) {
                first_error.get_or_insert(error);
            }
        }
        settings.assign.by_flag = self.flags.gives("assign");
        settings.notices = folded.notices;
        (settings, first_error)
    }

    /// Tells whether the job itself gives `assign`, and not only its site.
    pub(crate) fn job_gives_assign(&self) -> bool {
        self.job.gives("assign") || self.flags.gives("assign")
    }

    /// Lists every setting with its value and its source.
    pub fn shown(&self) -> Vec<Shown> {
        let folded = self.folded();
        let shown = |setting: &Setting| {
            let (value, source) = match folded.entries.get(setting.name) {
                Some(entry) => (trimmed(&entry.value), entry.origin.as_str()),
                None => (setting.default, "default"),
            };
            Shown {
                name: setting.name,
                value: value.into(),
                source: source.into(),
            }
        };
        TABLE.iter().map(shown).collect()
    }
}

impl Layer {
    /// Parses `setting` into `settings`, if this layer gives it.
    pub(super) fn parse_into(
        &self,
        setting: &Setting,
        settings: &mut Settings,
    ) -> Result<(), SettingError> {
        let Some(entry) = self.entries.get(setting.name) else {
            return Ok(());
        };
        let parsed = setting.parse_into(settings, &entry.value);
        parsed.map_err(|cause| SettingError {
            setting: setting.name,
            origin: entry.origin.clone(),
            value: quoted(&entry.value),
            cause,
        })
    }
}
