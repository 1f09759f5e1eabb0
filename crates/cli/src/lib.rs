//! The `nearnic` command. Each subcommand is a module; the rules of placement are in `nearnic-core`.

mod args;
mod capture;
mod card;
mod child;
mod compare;
pub mod doctor;
mod exec;
pub mod finding;
mod inputs;
pub mod interfaces;
mod libraries;
pub mod links;
mod man;
mod meet;
mod node_state;
mod output;
mod plan;
mod settings;
mod site;
mod svg;
mod topo;
pub mod traffic;
mod variables;
pub mod verify;
pub mod watch;
mod wrapper;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use nearnic_core::text::printable;
use nearnic_os::probe::process::say;
use std::path::PathBuf;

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
  nearnic watch
  nearnic doctor"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Topo(topo::Args),
    Plan(plan::Args),
    Exec(exec::Args),
    Verify(verify::Args),
    Watch(watch::Args),
    Links(links::Args),
    Doctor(doctor::Args),
    Settings(settings::Args),
    Capture(capture::Args),
    Compare(compare::Args),
    Traffic(traffic::Args),
    Card(card::Args),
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
enum Probe {
    Pmix { library: Option<PathBuf> },
    Mpi { library: Option<PathBuf> },
}

/// Why a command stopped, in one line.
pub enum Failure {
    Usage(String),
    Failed(String),
}

impl Failure {
    pub fn into_cause(self) -> String {
        match self {
            Self::Usage(cause) | Self::Failed(cause) => cause,
        }
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

/// `Ok(false)` is a finding.
pub type Outcome = Result<bool, Failure>;

/// Runs the command that this process was started with, and returns its exit status.
pub fn main() -> u8 {
    exec::inherited::take_over();
    let outcome = exec::run_as_agent().unwrap_or_else(parse_and_run);
    let (cause, status) = match outcome {
        Ok(fine) => return u8::from(!fine),
        Err(Failure::Failed(cause)) => (cause, 1),
        Err(Failure::Usage(cause)) => (cause, 2),
    };
    say(&cause);
    status
}

fn parse_and_run() -> Outcome {
    let parsed = exec::rewritten_command_line().map_or_else(Cli::try_parse, Cli::try_parse_from);
    match parsed {
        Ok(cli) => run(cli.command),
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let text = error.to_string();
            Err(Failure::Usage(printable(
                text.split("\n\n")
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("error: "),
            )))
        }
        Err(error) => error.exit(),
    }
}

fn run(command: Command) -> Outcome {
    match command {
        Command::Topo(args) => topo::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Exec(args) => exec::run(&args),
        Command::Verify(args) => verify::run(&args),
        Command::Watch(args) => watch::run(&args),
        Command::Links(args) => links::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Settings(args) => settings::run(&args),
        Command::Capture(args) => capture::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Traffic(args) => traffic::run(&args),
        Command::Card(args) => card::run(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nearnic", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| true)
        }
        Command::Man => {
            output::print(&man::page(&Cli::command()).map_err(|error| error.to_string())?)
                .map(|()| true)
        }
        Command::Probe(Probe::Pmix { library }) => doctor::pmix::probe(library.as_deref()),
        Command::Probe(Probe::Mpi { library }) => doctor::mpi_probe::probe(library.as_deref()),
    }
}
