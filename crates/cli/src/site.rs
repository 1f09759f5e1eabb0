//! The flags that every command has: which machine to work with, and one for each setting.

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, ValueHint};
use nearnic_core::settings::{Kind, Layer, Setting, TABLE};
use std::path::PathBuf;

pub const NO_FABRIC: &str =
    "this machine has no fabric card; try the bundled sample with `nearnic topo --sample`";

#[derive(Args, Debug, Default, PartialEq)]
#[command(next_help_heading = "Machine and settings (`nearnic settings --help` has them all)")]
pub struct SiteArgs {
    /// Replay this hwloc XML file instead of reading this machine
    #[arg(long, value_name = "FILE")]
    pub topology: Option<PathBuf>,
    /// Replay the bundled sample: 8 GPUs, 8 rails and 4 storage cards
    #[arg(long, conflicts_with = "topology")]
    pub sample: bool,
    /// Replay what `nearnic capture` wrote, and read nothing of this machine
    #[arg(long, value_name = "FILE", conflicts_with_all = ["topology", "sample"])]
    pub snapshot: Option<PathBuf>,
    #[command(flatten)]
    pub settings: SettingFlags,
}

/// One flag for each row of the settings table.
#[derive(Debug, Default, PartialEq)]
pub struct SettingFlags(pub Layer);

impl SettingFlags {
    pub fn set(&mut self, setting: &'static Setting, value: &str) {
        self.0.set(setting, &format!("--{}", flag(setting)), value);
    }
}

/// The settings that decide which ports are rails, and where they are.
const RAIL_SETTINGS: &[&str] = &["devices", "subnet", "nccl_topo_file", "sysfs_root"];
/// Only the PMIx component acts on these.
const COMPONENT_SETTINGS: &[&str] = &[
    "include_envars",
    "exclude_envars",
    "always_open",
    "priority",
    "inventory_file",
];

/// Tells whether the help of `command` shows the setting. Every command accepts every setting.
fn matters_to(command: &str, setting: &Setting) -> bool {
    let name = setting.name;
    let shapes_ranks = !COMPONENT_SETTINGS.contains(&name);
    RAIL_SETTINGS.contains(&name)
        || match command {
            "settings" => true,
            "exec" => shapes_ranks,
            "plan" | "verify" => shapes_ranks && !matches!(name, "observe" | "report"),
            "card" => name == "ports_per_rank",
            "topo" => name == "interfaces",
            "doctor" => matches!(name, "assign" | "interfaces" | "overwrite"),
            _ => false,
        }
}

/// Returns a setting's flag, without its leading dashes.
pub fn flag(setting: &Setting) -> String {
    setting.name.replace('_', "-")
}

impl Args for SettingFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        let name = command.get_name().to_owned();
        command.args(TABLE.iter().map(|setting| {
            let default = if setting.default.is_empty() {
                String::new()
            } else {
                format!(" [default: {}]", setting.default)
            };
            let check = |value: &str| setting.check(value).map(|()| value.to_owned());
            let arg = Arg::new(setting.name)
                .long(flag(setting))
                .hide(!matters_to(&name, setting))
                .action(ArgAction::Set)
                .value_parser(check);
            let arg = arg.help(format!("{}{default}", setting.help));
            match setting.kind {
                // `exec::command_line` keeps a program that follows a switch from being taken for its value.
                Kind::Switch => arg
                    .value_name("0|1")
                    .num_args(0..=1)
                    .default_missing_value("1"),
                Kind::Path => arg.value_name("PATH").value_hint(ValueHint::AnyPath),
                Kind::Text | Kind::Globs => arg.value_name("VALUE"),
            }
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for setting in TABLE {
            if let Some(value) = matches.get_one::<String>(setting.name) {
                self.set(setting, value);
            }
        }
        Ok(())
    }
}
