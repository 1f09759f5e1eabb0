//! Settings: where they are given, and what they are once read.
//!
//! [`TABLE`] defines every setting. Each place where settings can be given is read into a
//! [`Layer`] of text. [`Layers`] folds those in the one order that all front ends share, and
//! parses the result into [`Settings`].

mod assign;
mod devices;
mod invalid;
mod layer;
mod pattern;
mod resolve;
mod site;
mod table;
mod template;
mod values;

pub use assign::Assign;
pub use devices::{CardEntry, CardRef, DeviceFilter};
pub use layer::{Layer, UnknownSetting};
pub use resolve::{Layers, SettingError, Shown};
pub use site::{CONFIG, SITE_FILE, SiteFileError};
pub use table::{Kind, Setting, TABLE};
pub use template::{Field, Templates};
pub use values::{Globs, Libraries, Policy};

#[doc(hidden)]
pub use Layer as Given;

use crate::node::Subnet;
use std::path::PathBuf;

/// PMIx's parameter for a setting is this and the setting's name.
pub const PARAMETER_PREFIX: &str = "pnet_nearnic_";
/// A longer value is refused.
pub const MAX_VALUE_BYTES: usize = 64 << 10;

/// Every setting, parsed. [`TABLE`] says what each means.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// These variables are forwarded from the launch node.
    pub include_envars: Globs,
    /// These variables are never forwarded.
    pub exclude_envars: Globs,
    /// The component opens even without a fabric card.
    pub always_open: bool,
    /// This is the component's priority among PMIx's.
    pub priority: i32,
    /// Cards are chosen and written as upstream's `pnet/nvd` does.
    pub compat_nvd: bool,
    /// This says how ranks get cards.
    pub policy: Policy,
    /// Local ranks take these cards in turn, whatever the policy.
    pub card_order: Vec<CardEntry>,
    /// A rank gets at most this many ports.
    pub ports_per_rank: Option<usize>,
    /// Only these cards may be rails.
    pub devices: Option<DeviceFilter>,
    /// Only ports on this subnet may be rails.
    pub subnet: Option<Subnet>,
    /// Variables that the user set are replaced.
    pub overwrite: bool,
    /// NCCL gets the rank's ports instead of the node's rails.
    pub nccl_per_rank: bool,
    /// These libraries' variables are written.
    pub libraries: Libraries,
    /// This is what a rank gets besides its cards.
    pub assign: Assign,
    #[doc(hidden)]
    pub assign_gpus: bool,
    /// These further variables are written.
    pub env: Templates,
    /// Nothing is changed, and what would have been is logged.
    pub observe: bool,
    /// This file gives a flat virtual machine its PCI layout.
    pub nccl_topo_file: Option<PathBuf>,
    /// Live state is read under this folder.
    pub sysfs_root: PathBuf,
    /// The head writes all nodes' inventory here.
    pub inventory_file: Option<PathBuf>,
    /// Each rank's choice and reason are printed.
    pub report: bool,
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
