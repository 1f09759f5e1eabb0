//! Settings: where they are given, and what they are once read.
//!
//! [`TABLE`] defines every setting. Each place where settings can be given is read into a
//! [`Layer`] of text. [`Layers`] folds those in the one order that all front ends share, and
//! parses the result into [`Settings`].

mod assign;
mod devices;
mod interfaces;
mod invalid;
mod layer;
mod parameter_file;
mod pattern;
mod removed;
mod resolve;
mod site;
mod table;
mod template;
mod values;
mod variables;

pub use assign::Assign;
pub use devices::{CardEntry, CardRef, DeviceFilter};
pub use interfaces::InterfaceFilter;
pub use layer::{Layer, UnknownSetting};
pub use parameter_file::Parameter;
pub use pattern::{first_and_last_host, lists_host};
pub use resolve::{Layers, SettingError, Shown};
pub use site::{CONFIG, SITE_FILE, SiteFileError};
pub use table::{Kind, Setting, TABLE};
pub use template::{Field, Templates};
pub use values::{Globs, Libraries, Policy};
pub use variables::unknown_variables;

use crate::node::Subnet;
use std::path::PathBuf;

/// A setting's name as a PMIx parameter starts with this.
pub const PARAMETER_PREFIX: &str = "pnet_nearnic_";
/// A longer value is refused.
pub const MAX_VALUE_BYTES: usize = 64 << 10;

/// Every setting, parsed. [`TABLE`] says what each means, and has the defaults.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub include_envars: Globs,
    pub exclude_envars: Globs,
    pub always_open: bool,
    pub priority: i32,
    /// `compat` is `nvd`.
    pub compat_nvd: bool,
    pub policy: Policy,
    pub card_order: Vec<CardEntry>,
    pub ports_per_rank: Option<usize>,
    pub devices: Option<DeviceFilter>,
    pub subnet: Option<Subnet>,
    pub interfaces: Option<InterfaceFilter>,
    pub overwrite: bool,
    pub libraries: Libraries,
    pub assign: Assign,
    pub env: Templates,
    pub observe: bool,
    pub nccl_topo_file: Option<PathBuf>,
    pub sysfs_root: PathBuf,
    pub inventory_file: Option<PathBuf>,
    pub report: bool,
    /// A message for each removed setting that a file still gives, and that has no effect.
    pub notices: Vec<String>,
}

/// Reads `1`, `yes`, `off` and the like. The error says what would be valid.
pub fn switch(text: &str) -> Result<bool, String> {
    values::switch(text).map_err(|invalid| invalid.to_string())
}

impl Settings {
    /// Tells whether nearnic is to read nothing and to place no rank.
    pub fn is_off(&self) -> bool {
        self.policy == Policy::Off
    }
}
