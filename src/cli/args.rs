//! The command line.

use clap::{
    Arg, ArgAction, ArgMatches, Args, FromArgMatches, Parser, Subcommand, ValueEnum, ValueHint,
};
use nearnic_core::node::CpuSet;
use nearnic_core::place::MAX_LOCAL_RANKS;
use nearnic_core::settings::{Given, Kind, Setting, TABLE};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// Gives every rank of a parallel job the right network card
///
/// This command shows, previews and checks what nearnic's PMIx and Slurm plugins do, and does the same where no
/// plugin can be loaded. The exit status is 0 if all is well, 1 for a finding or a failure, and 2 for wrong usage.
#[derive(Parser)]
#[command(
    name = "nearnic",
    version,
    max_term_width = 110,
    after_help = "Examples:
  nearnic topo --sample
  nearnic plan --ranks 8
  prterun -n 8 nearnic verify
  nearnic doctor"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the node's cards and GPUs, and which cards jobs will use
    #[command(after_help = "Examples:
  nearnic topo
  nearnic topo --topology node.xml --format svg > node.svg")]
    Topo(Topo),
    /// Preview what each rank of a job would get
    #[command(after_help = "Examples:
  nearnic plan --ranks 8
  nearnic plan --ranks 4 --bind package --policy cpu --format json
  nearnic plan --cpus 0-7:16-23 --gpus 0:4")]
    Plan(Plan),
    /// Place this rank and run a command, where no plugin can be loaded
    #[command(after_help = "Examples:
  mpiexec -n 8 nearnic exec -- ./app
  torchrun --nproc-per-node 8 --no-python nearnic exec -- python train.py")]
    Exec(Exec),
    /// Run as the job, and check that each rank has what it should
    #[command(after_help = "Examples:
  prterun -n 8 nearnic verify
  srun --mpi=pmix -N 2 -n 16 ./wrapper.sh nearnic verify")]
    Verify(Verify),
    /// Check the installation, the cards and your variables, and say how to fix what is wrong
    #[command(after_help = "Examples:
  nearnic doctor
  nearnic doctor --libpmix /opt/pmix/lib/libpmix.so.2 --libmpi /opt/mpi/lib/libmpi.so")]
    Doctor(Doctor),
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
    /// Work that may crash or hang, run in a child process
    #[command(subcommand, hide = true, name = "internal-probe")]
    Probe(Probe),
}

#[derive(Subcommand)]
pub enum Probe {
    Topology,
    Pmix { library: Option<PathBuf> },
    Mpi { library: Option<PathBuf> },
}

#[derive(Args)]
pub struct Topo {
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: TopoFormat,
    #[command(flatten)]
    pub site: SiteArgs,
}

#[derive(Args)]
pub struct Plan {
    /// How many ranks the node runs
    #[arg(short = 'n', long, value_name = "N", value_parser = rank_count, required_unless_present_any = ["cpus", "gpus"], allow_negative_numbers = true)]
    pub ranks: Option<usize>,
    /// Bind ranks in turn to each core, numa or package; none; or CPU lists as for --cpus
    #[arg(long, value_parser = binding, default_value = "core", conflicts_with = "cpus")]
    pub bind: Binding,
    #[command(flatten)]
    pub per_rank: PerRank,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    #[command(flatten)]
    pub site: SiteArgs,
}

#[derive(Args)]
pub struct PerRank {
    /// The CPUs of each local rank, separated by colons and wrapping: 0-3:4-7
    #[arg(long, value_name = "LISTS", value_delimiter = ':')]
    pub cpus: Vec<CpuSet>,
    /// The visible GPUs of each local rank, separated by colons and wrapping: 0,1:2,3
    #[arg(long, value_name = "LISTS", value_delimiter = ':')]
    pub gpus: Vec<String>,
}

/// A rank's entry in a list that wraps; `None` if the list is empty.
pub fn entry_for<T>(list: &[T], local_rank: usize) -> Option<&T> {
    list.get(local_rank.checked_rem(list.len())?)
}

#[derive(Args)]
pub struct Exec {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub site: SiteArgs,
}

#[derive(Args)]
pub struct Verify {
    /// How long to wait for the other ranks
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "30")]
    pub timeout: Duration,
    #[command(flatten)]
    pub expected: PerRank,
    /// The PMIx library to use
    #[arg(long, value_name = "FILE")]
    pub libpmix: Option<PathBuf>,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    #[command(flatten)]
    pub site: SiteArgs,
}

#[derive(Args)]
pub struct Doctor {
    /// How long each probe of a library may take
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "20")]
    pub timeout: Duration,
    /// The PMIx library to check
    #[arg(long, value_name = "FILE")]
    pub libpmix: Option<PathBuf>,
    /// The MPI library to check
    #[arg(long, value_name = "FILE")]
    pub libmpi: Option<PathBuf>,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    #[command(flatten)]
    pub site: SiteArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Machine and settings (for every command)")]
pub struct SiteArgs {
    /// Replay this hwloc XML file instead of reading this machine
    #[arg(long, value_name = "FILE")]
    pub topology: Option<PathBuf>,
    /// Replay the bundled sample: 8 GPUs, 8 rails and 4 storage cards
    #[arg(long, conflicts_with = "topology")]
    pub sample: bool,
    #[command(flatten)]
    pub settings: SettingFlags,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum TopoFormat {
    #[default]
    Table,
    Json,
    Csv,
    Svg,
}

#[derive(Clone)]
pub enum Binding {
    Core,
    Numa,
    Package,
    None,
    Lists(Vec<CpuSet>),
}

fn binding(text: &str) -> Result<Binding, String> {
    Ok(match text.trim().to_ascii_lowercase().as_str() {
        "core" | "cores" => Binding::Core,
        "numa" => Binding::Numa,
        "package" | "socket" | "sockets" => Binding::Package,
        "none" => Binding::None,
        lists => {
            let lists: Result<_, _> = lists.split(':').map(str::parse).collect();
            Binding::Lists(
                lists.map_err(|_| "use core, numa, package, none, or CPU lists such as 0-3:4-7")?,
            )
        }
    })
}

fn rank_count(text: &str) -> Result<usize, String> {
    let count = text
        .trim()
        .parse()
        .ok()
        .filter(|count| (1..=MAX_LOCAL_RANKS).contains(count));
    count.ok_or(format!("use a number from 1 to {MAX_LOCAL_RANKS}"))
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text
        .trim()
        .trim_end_matches('s')
        .parse::<f64>()
        .ok()
        .filter(|&seconds| seconds > 0.0 && seconds <= 86_400.0);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("use a number of seconds above 0, up to 86400".into())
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
