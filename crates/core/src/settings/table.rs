//! The one table of settings. MCA parameters, variables, flags and the manual all come from it.

use super::invalid::Invalid;
use super::values::{self, Globs};
use super::{MAX_VALUE_BYTES, Settings, assign, devices, interfaces, template};
use crate::node::Subnet;
use crate::text::{nearest_word, trimmed};

/// What sort of value a setting takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// On or off.
    Switch,
    /// Has a syntax of its own.
    Text,
    /// A list of patterns, which may be empty.
    Globs,
    /// Never forwarded, and never taken from a job by a process that runs as root.
    Path,
}

/// One row of the table.
pub struct Setting {
    /// Its key in the site file, and with dashes its flag.
    pub name: &'static str,
    /// A job gives it in this variable.
    pub variable: &'static str,
    /// HP-MPI's variable for the same thing.
    pub alias: Option<&'static str>,
    pub kind: Kind,
    pub default: &'static str,
    pub help: &'static str,
    apply: fn(&mut Settings, &str) -> Result<(), Invalid>,
}

/// Spells a name as the table does: `Card-Order` becomes `card_order`.
pub(super) fn canonical_name(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('-', "_")
}

impl Setting {
    /// Finds a setting by its name. Dashes and case do not matter.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = canonical_name(name);
        TABLE.iter().find(|setting| setting.name == name)
    }

    /// Finds the setting whose name is most like `name`.
    pub fn nearest(name: &str) -> &'static Self {
        let nearest = nearest_word(name, TABLE.iter().map(|setting| setting.name));
        nearest.and_then(Self::named).unwrap_or(&TABLE[0])
    }

    /// Returns the name of its parameter in PMIx.
    pub fn parameter(&self) -> String {
        format!("{}{}", super::PARAMETER_PREFIX, self.name)
    }

    /// Lists the variables that give it; the last one wins.
    pub fn variables(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.alias.into_iter().chain([self.variable])
    }

    /// Finds the setting that a variable gives.
    pub fn of_variable(variable: &str) -> Option<&'static Self> {
        TABLE
            .iter()
            .find(|setting| setting.variable == variable || setting.alias == Some(variable))
    }

    /// Checks a value. The error says what would be valid.
    pub fn check(&self, value: &str) -> Result<(), String> {
        let parsed = self.parse_into(&mut Settings::default(), value);
        parsed.map_err(|invalid| invalid.to_string())
    }

    pub(super) fn parse_into(&self, settings: &mut Settings, value: &str) -> Result<(), Invalid> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(Invalid::TooLong);
        }
        // Bytes that are not UTF-8 have become this character by now.
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(Invalid::NotUtf8);
        }
        (self.apply)(settings, trimmed(value))
    }
}

/// Defines [`TABLE`] and the default [`Settings`]. A row has the form
/// `name variable [or alias], kind = default, help, field: parser;`.
macro_rules! settings {
    ($($name:literal $variable:literal $(or $alias:literal)?, $kind:ident = $default:literal, $help:literal,
       $field:ident: $parse:expr;)*) => {
        /// Every setting, in the order of the manual.
        pub const TABLE: &[Setting] = &[$(Setting {
            name: $name,
            variable: $variable,
            alias: settings!(@alias $($alias)?),
            kind: Kind::$kind,
            default: $default,
            help: $help,
            apply: |settings, text| {
                let parse: fn(&str) -> Result<_, Invalid> = $parse;
                settings.$field = parse(text)?;
                Ok(())
            },
        }),*];

        impl Default for Settings {
            fn default() -> Self {
                let mut settings = Self { $($field: Default::default(),)* notices: Vec::new() };
                for setting in TABLE.iter().filter(|setting| !setting.default.is_empty()) {
                    // A test checks that every default is valid.
                    let _ = setting.parse_into(&mut settings, setting.default);
                }
                settings
            }
        }
    };
    (@alias) => { None };
    (@alias $alias:literal) => { Some($alias) };
}

settings! {
    "policy" "NEARNIC_POLICY", Text = "auto",
        "How ranks get cards: auto, gpu, cpu, round-robin, block or off",
        policy: values::policy;
    "card_order" "NEARNIC_CARD_ORDER" or "MPI_IB_CARD_ORDER", Text = "",
        "One entry for each local rank, wrapping: CARD[:PORT] as numbers from 0, or NAME[:PORT]",
        card_order: devices::card_order;
    "ports_per_rank" "NEARNIC_PORTS_PER_RANK", Text = "",
        "At most this many ports for a rank; with round-robin, this many, from the following cards",
        ports_per_rank: values::ports_per_rank;
    "devices" "NEARNIC_DEVICES", Text = "",
        "The cards to use: names, globs, ranges such as mlx5_[0-3] or PCI addresses, with optional ports; a leading ^ negates the whole list",
        devices: |text| devices::filter(text).map(Some);
    "subnet" "NEARNIC_SUBNET" or "MPI_IB_PORT_GID", Text = "",
        "Use only ports on this subnet: an InfiniBand prefix, a whole GID, or an IP subnet such as 10.1.0.0/24",
        subnet: |text| Subnet::parse(text).map(Some).ok_or_else(|| Invalid::form("a prefix such as fec0:0:0:1 or 10.1.0.0/24, or a whole GID"));
    "interfaces" "NEARNIC_INTERFACES", Text = "auto",
        "The IP interfaces to use, best first: names, globs or subnets such as 10.1.0.0/16; a leading ^ negates the whole list",
        interfaces: interfaces::filter;
    "overwrite" "NEARNIC_OVERWRITE", Switch = "0",
        "Replace device variables that the user set",
        overwrite: values::switch;
    "libraries" "NEARNIC_LIBRARIES", Text = "auto",
        "Whose variables to write: auto (by fabric), none, or any of ucx, nccl, nvshmem, psm3, opx, psm2, cxi, efa, cray-mpich, mvapich, openmpi, gloo, ofi-tcp",
        libraries: values::libraries;
    "assign" "NEARNIC_ASSIGN", Text = "none",
        "What else each rank gets: all, none, or any of gpus, cores, memory, strict-memory, threads, pin-threads",
        assign: assign::parse;
    "env" "NEARNIC_ENV", Text = "",
        "More variables to write, as NAME=TEMPLATE;... with {local_rank}, {gpus}, {cores}, {memory}, {cards}, {ports}, {rails} and {interfaces}",
        env: template::parse;
    "observe" "NEARNIC_OBSERVE", Switch = "0",
        "Change nothing, and log to syslog what each job has and what it would get",
        observe: values::switch;
    "nccl_topo_file" "NEARNIC_NCCL_TOPO_FILE", Path = "",
        "NCCL topology file with the PCI layout of a flat virtual machine; by default the one NCCL would read",
        nccl_topo_file: |text| Ok(Some(text.into()));
    "sysfs_root" "NEARNIC_SYSFS_ROOT", Path = "/sys",
        "Where live state is read; dev and proc are taken from beside it",
        sysfs_root: |text| Ok(text.into());
    "report" "NEARNIC_REPORT", Switch = "0",
        "Print one line for each rank on stderr: what it got and why",
        report: values::switch;
    "compat" "NEARNIC_COMPAT", Text = "none",
        "With nvd, choose cards and write strings exactly as upstream's pnet/nvd does",
        compat_nvd: |text| values::choice(text, &[("none", false), ("nvd", true)]);
    "include_envars" "NEARNIC_INCLUDE_ENVARS", Globs = "UCX_*,HCOLL_*,UCC_*,SHARP_*,NCCL_*",
        "Globs of the variables to forward from the launch node",
        include_envars: |text| Ok(Globs::new(text));
    "exclude_envars" "NEARNIC_EXCLUDE_ENVARS", Globs = "NCCL_HOSTID",
        "Globs of the variables not to forward",
        exclude_envars: |text| Ok(Globs::new(text));
    "always_open" "NEARNIC_ALWAYS_OPEN", Switch = "0",
        "Open without a fabric card, so that a login node forwards variables",
        always_open: values::switch;
    "priority" "NEARNIC_PRIORITY", Text = "10",
        "Priority among pnet components",
        priority: |text| text.parse().map_err(|_| Invalid::form("a whole number"));
    "inventory_file" "NEARNIC_INVENTORY_FILE", Path = "",
        "File in which the head writes the inventory of all nodes, as JSON",
        inventory_file: |text| Ok(Some(text.into()));
}
