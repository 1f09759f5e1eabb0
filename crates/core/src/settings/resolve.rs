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
        let (mut settings, mut first_error) = (Settings::default(), None);
        for setting in TABLE {
            match folded.read(setting, &mut settings) {
                Some(Ok(())) => continue,
                Some(Err(error)) => _ = first_error.get_or_insert(error),
                None => {}
            }
            if !setting.default.is_empty() {
                // A test holds every default valid.
                let _ = setting.read(&mut settings, setting.default);
            }
        }
        settings.assign.by_flag = self.flags.0.contains_key("assign");
        (settings, first_error)
    }

    /// Whether the job itself gives `assign`, and not only its site.
    pub(crate) fn job_gives_assign(&self) -> bool {
        self.job.0.contains_key("assign") || self.flags.0.contains_key("assign")
    }

    /// Lists every setting with its value and its source.
    pub fn shown(&self) -> Vec<Shown> {
        let folded = self.folded();
        let shown = |setting: &Setting| {
            let (value, source) = match folded.0.get(setting.name) {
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
    pub(super) fn read(
        &self,
        setting: &Setting,
        settings: &mut Settings,
    ) -> Option<Result<(), SettingError>> {
        let entry = self.0.get(setting.name)?;
        let read = setting.read(settings, &entry.value);
        Some(read.map_err(|cause| SettingError {
            setting: setting.name,
            origin: entry.origin.clone(),
            value: quoted(&entry.value),
            cause,
        }))
    }
}
