//! The machine and the settings that a command works with.

use crate::args::entry_for;
use crate::child::{self, End};
use crate::libraries::launcher_prefix;
use crate::{Failure, Outcome};
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, ValueHint};
use nearnic_core::env::visible::list_variable;
use nearnic_core::env::{Vars, split_entry};
use nearnic_core::machine::{Machine, Vantage};
use nearnic_core::node::Node;
use nearnic_core::place::Rails;
use nearnic_core::probe::{files, hwloc, process};
use nearnic_core::settings::{Given, Kind, PARAMETER_PREFIX, Setting, Settings, TABLE};
use nearnic_core::text::quoted;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub const NO_FABRIC: &str =
    "this machine has no fabric card; try the bundled sample with `nearnic topo --sample`";
const SAMPLE: &str = include_str!("../../samples/dgx-8gpu-12nic.xml");

#[derive(Args)]
#[command(next_help_heading = "Machine and settings (for every command)")]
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
pub struct SettingFlags(pub Given);

fn flag(setting: &Setting) -> String {
    setting.name.replace('_', "-")
}

impl Args for SettingFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(TABLE.iter().map(|setting| {
            let default = if setting.default.is_empty() {
                String::new()
            } else {
                format!(" [default: {}]", setting.default)
            };
            let check = |value: &str| setting.check(value).map(|()| value.to_owned());
            let arg = Arg::new(setting.name)
                .long(flag(setting))
                .action(ArgAction::Set)
                .value_parser(check);
            let arg = arg.help(format!("{}{default}", setting.help));
            match setting.kind {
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
        let mut flags = Self(Given::default());
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for setting in TABLE {
            if let Some(value) = matches.get_one::<String>(setting.name) {
                self.0.set(setting, &format!("--{}", flag(setting)), value);
            }
        }
        Ok(())
    }
}

pub struct Site {
    pub machine: Arc<Machine>,
    pub replayed: bool,
    /// This process's, without its settings: those are in `machine`, under the flags.
    pub environment: Vec<Vec<u8>>,
}

/// The node as it stands now.
pub struct View {
    pub node: Node,
    pub rails: Rails,
    pub settings: Settings,
}

impl Site {
    pub fn load(args: &SiteArgs) -> Result<Self, Failure> {
        match args.topology.clone().or_else(hwloc::replay_requested) {
            _ if args.sample => Ok(Self::of(hwloc::replay(SAMPLE)?, true, args)),
            Some(path) => {
                let unusable = |cause| {
                    format!(
                        "the topology {} is unusable: {cause}",
                        quoted(&path.to_string_lossy())
                    )
                };
                Ok(Self::of(replay(&path).map_err(unusable)?, true, args))
            }
            None => Ok(Self::of(hwloc::discover()?, false, args)),
        }
    }

    pub fn of(node: Node, replayed: bool, args: &SiteArgs) -> Self {
        let mut machine = Machine::new(node, replayed, plugin_parameters());
        machine.given.overlay(args.settings.0.clone());
        let mut environment = process::environment();
        environment.retain(|entry| {
            Setting::of_variable(&String::from_utf8_lossy(split_entry(entry).0)).is_none()
        });
        Self {
            machine: Arc::new(machine),
            replayed,
            environment,
        }
    }

    pub fn vars(&self) -> Vars {
        Vars::from_entries(&self.environment)
    }

    pub fn view(&self) -> Result<View, Failure> {
        let settings = self
            .machine
            .given
            .parse()
            .map_err(|error| Failure::Usage(error.to_string()))?;
        let node = self
            .machine
            .survey(&settings, &self.vars(), Vantage::Task)?
            .node;
        Ok(View {
            rails: Rails::choose(&node, &settings),
            node,
            settings,
        })
    }

    /// The environment of `local_rank`, given each rank's list of GPUs or none.
    pub fn with_gpus(
        &self,
        lists: &[String],
        local_rank: usize,
    ) -> Result<Option<Vec<Vec<u8>>>, Failure> {
        let Some(list) = entry_for(lists, local_rank) else {
            return Ok(None);
        };
        let gpu = self.machine.node.gpus.first();
        let variable = list_variable(
            gpu.ok_or("--gpus is given, but this machine has no GPU".to_owned())?
                .vendor,
        );
        // The first entry of a name is the one that counts.
        let others = self
            .vars()
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>();
        Ok(Some(
            [format!("{variable}={list}")]
                .into_iter()
                .chain(others)
                .map(String::into_bytes)
                .collect(),
        ))
    }
}

/// What PMIx would give the component, so that a preview agrees with a launch.
fn plugin_parameters() -> Given {
    let mut given = Given::default();
    let user = std::env::var_os("HOME").map(|home| Path::new(&home).join(".pmix/mca-params.conf"));
    // PMIx reads its own installation's: that of the launcher on PATH, else Debian's or Red Hat's.
    let debian = format!("/usr/lib/{}-linux-gnu/pmix2/share", std::env::consts::ARCH);
    let folders = launcher_prefix()
        .map(|prefix| prefix.join("etc"))
        .into_iter();
    let folders = folders.chain([&debian, "/etc/pmix", "/etc"].map(PathBuf::from));
    let system = folders
        .map(|folder| folder.join("pmix-mca-params.conf"))
        .find(|path| path.exists());
    for path in system.into_iter().chain(user) {
        given.set_from_parameter_file(&files::read_text(&path, 1 << 20).unwrap_or_default());
    }
    for setting in TABLE {
        let variable = format!("PMIX_MCA_{PARAMETER_PREFIX}{}", setting.name);
        if let Some(value) = std::env::var_os(&variable) {
            given.set(setting, &variable, &value.to_string_lossy());
        }
    }
    given
}

fn replay(path: &Path) -> Result<Node, String> {
    // Unlike a daemon, the command may wait for a pipe: `--topology <(ssh node lstopo --of xml)`.
    let xml = File::open(path)
        .and_then(|file| files::read_limited(file, hwloc::MAX_XML_BYTES))
        .map_err(|error| error.to_string())?;
    // hwloc aborts on some inconsistent files, and prints about others, so a child tries first.
    let trial = child::run(
        child::probe("topology")?,
        xml.as_bytes(),
        Duration::from_secs(60),
    )?;
    match trial.end {
        End::Exited(0) => hwloc::replay(&xml),
        End::Exited(_) if !trial.stdout.is_empty() => Err(trial.stdout.trim().into()),
        _ => Err("it is inconsistent, and hwloc fails on it".into()),
    }
}

pub fn probe_topology() -> Outcome {
    let xml = std::io::read_to_string(std::io::stdin()).map_err(|error| error.to_string())?;
    match hwloc::replay(&xml) {
        Ok(_) => Ok(true),
        Err(cause) => crate::output::print(&cause).map(|()| false),
    }
}
