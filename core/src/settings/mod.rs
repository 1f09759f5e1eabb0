//! Settings: where they are given, and what they are once read. [`TABLE`] defines them all.

mod table;
mod values;

pub use table::{Kind, Setting, TABLE};
pub use values::{CardEntry, CardRef, DeviceFilter, Globs, Libraries, Policy, switch};

use crate::env::Vars;
use crate::node::Subnet;
use crate::text::{quoted, trimmed};
use std::collections::BTreeMap;
use std::path::PathBuf;

pub const PARAMETER_PREFIX: &str = "pnet_nearnic_";
pub const MAX_VALUE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub include_envars: Globs,
    pub exclude_envars: Globs,
    pub always_open: bool,
    pub priority: i32,
    pub compat_nvd: bool,
    pub policy: Policy,
    pub card_order: Vec<CardEntry>,
    pub ports_per_rank: Option<usize>,
    pub devices: Option<DeviceFilter>,
    pub subnet: Option<Subnet>,
    pub overwrite: bool,
    pub nccl_per_rank: bool,
    pub libraries: Libraries,
    pub assign_gpus: bool,
    pub nccl_topo_file: Option<PathBuf>,
    pub sysfs_root: PathBuf,
    pub inventory_file: Option<PathBuf>,
    pub report: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{origin}={value} is not valid: {cause}")]
pub struct SettingError {
    pub setting: &'static str,
    origin: String,
    value: String,
    cause: String,
}

/// Settings as text, each with the name it was given under. A later one replaces an earlier one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Given(BTreeMap<&'static str, (String, String)>);

impl Given {
    /// An empty value counts as not given, except that an empty list of globs is one.
    pub fn set(&mut self, setting: &Setting, origin: &str, value: &str) {
        if !trimmed(value).is_empty() || setting.kind == Kind::Globs {
            self.0.insert(setting.name, (origin.into(), value.into()));
        }
    }

    /// Lays the `NEARNIC_*` variables over what is given.
    pub fn set_from(&mut self, vars: &Vars, with_paths: bool) {
        let mut above = Self::default();
        for setting in TABLE
            .iter()
            .filter(|setting| with_paths || setting.kind != Kind::Path)
        {
            for variable in setting.alias.into_iter().chain([setting.variable]) {
                if let Some(value) = vars.get(variable) {
                    above.set(setting, variable, value);
                }
            }
        }
        self.overlay(above);
    }

    pub fn overlay(&mut self, above: Self) {
        // `card_order` beats any policy, so a site's order would make a job's policy do nothing.
        if above.0.contains_key("policy") {
            self.0.remove("card_order");
        }
        self.0.extend(above.0);
    }

    /// The given settings as a job's variables, paths aside.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let shared = TABLE.iter().filter(|setting| setting.kind != Kind::Path);
        shared.filter_map(|setting| Some((setting.variable, self.0.get(setting.name)?.1.as_str())))
    }

    /// Takes the `pnet_nearnic_NAME = VALUE` lines of one of PMIx's parameter files.
    pub fn set_from_parameter_file(&mut self, text: &str) {
        for (parameter, value) in text.lines().filter_map(|line| line.split_once('=')) {
            if let Some(setting) = parameter
                .trim()
                .strip_prefix(PARAMETER_PREFIX)
                .and_then(Setting::named)
            {
                self.set(
                    setting,
                    parameter.trim(),
                    value.split('#').next().unwrap_or_default(),
                );
            }
        }
    }

    pub fn parse(&self) -> Result<Settings, SettingError> {
        match self.parse_leniently() {
            (settings, None) => Ok(settings),
            (_, Some(error)) => Err(error),
        }
    }

    /// With defaults in place of unusable values, and the first such value's error.
    pub fn parse_leniently(&self) -> (Settings, Option<SettingError>) {
        let mut settings = Settings::default();
        let mut first_error = None;
        for setting in TABLE {
            if let Some((origin, value)) = self.0.get(setting.name) {
                match setting.read(&mut settings, value) {
                    Ok(()) => continue,
                    Err(cause) => first_error.get_or_insert(SettingError {
                        setting: setting.name,
                        origin: origin.clone(),
                        value: quoted(value),
                        cause,
                    }),
                };
            }
            if !setting.default.is_empty() {
                // A test holds every default valid.
                let _ = setting.read(&mut settings, setting.default);
            }
        }
        (settings, first_error)
    }
}
