//! `nearnic exec`: places this process as a rank, and becomes the rank's program.
//!
//! As a launcher's exec agent it finds the component's plan in its environment, and only binds.
//! Otherwise it reads the node in a child process, under a deadline, and plans for itself. Under a
//! launcher nothing but a wrong flag keeps the program from running.

mod agent;
mod command_line;
pub mod inherited;
mod own_plan;
mod plain_args;
mod program;

pub use command_line::rewritten as rewritten_command_line;

use crate::Outcome;
use crate::site::SiteArgs;
use clap::ValueHint;
use nearnic_core::request::launcher::{Kind, Launched, Launcher, Task, launcher_in};
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use nearnic_core::wrote::{BINDING, PLACED};
use nearnic_os::launcher::{find_launcher, hydra_proxy};
use nearnic_os::probe::process;
use nearnic_os::program::failure_status;
use nearnic_os::say;
use nearnic_os::task::{self, Placement};
use own_plan::Afterwards;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Place this rank and run a command: as a launcher's exec agent, or where no plugin can be loaded
#[derive(clap::Args, Debug, PartialEq)]
#[command(after_help = "Examples:
  mpiexec -n 8 nearnic exec -- ./app
  mpiexec -n 8 nearnic exec --assign all -- ./app
  PYTHON_EXEC=nearnic torchrun --nproc-per-node 8 train.py")]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub site: SiteArgs,
}

/// Reads this process's launcher from its environment.
pub fn launcher() -> Launcher<impl Fn(&str) -> Option<String>> {
    // Open MPI inside Hydra and Hydra inside Open MPI leave the same variables. Only Hydra's socket tells them apart.
    let is_hydra_innermost = hydra_proxy().is_some();
    Launcher(move |name: &str| {
        if is_hydra_innermost && name.starts_with("OMPI_COMM_WORLD_") {
            return None;
        }
        Some(std::env::var_os(name)?.to_string_lossy().into_owned())
    })
}

/// Returns what this process has, and what its launcher has. `parent` is the id of its parent.
pub fn own_task(launched: Launched, parent: u32, vars: &Vars) -> Task {
    let launchers_process = match launched.by {
        // Slurm's variables say more than slurmstepd's process could.
        Kind::Slurm | Kind::Alone => None,
        kind => find_launcher(parent, kind, vars),
    };
    Task {
        parent: launchers_process,
        ..task::own_task(vars)
    }
}

/// Returns only if the machine that the user named cannot be read.
pub fn run(args: &Args) -> Outcome {
    if let Some(launcher) = launcher_to_run(&args.command) {
        say(&format!(
            "{launcher} is a launcher, so it runs unchanged and no flag of exec applies; to place its ranks, \
             put `nearnic exec --` directly before their program"
        ));
        become_program(&args.command, &Placement::default());
    }
    let placement = match agent::components_plan(&args.site) {
        Some(placement) => placement,
        None => own_plan::placement(&args.site, &args.command[0], Afterwards::RunsProgram)?,
    };
    become_program(&args.command, &placement)
}

/// Returns the launcher that `command` runs, unless this process is a rank. A launcher inside a rank is
/// meant to keep to that rank's share, as an ensemble's member does.
fn launcher_to_run(command: &[OsString]) -> Option<String> {
    let words: Vec<_> = command
        .iter()
        .map(|word| word.to_str().unwrap_or_default())
        .collect();
    let name = launcher_in(&words)?;
    (launcher().launched().ok()?.by == Kind::Alone).then_some(name)
}

/// Runs what every rank of a job runs, without building clap's parser.
pub fn run_as_agent() -> Option<Outcome> {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let (verb, arguments) = words.split_first()?;
    if verb == agent::VERB {
        return Some(agent::plan_for_parent(arguments));
    }
    if verb != "exec" {
        return None;
    }
    Some(run(&plain_args::read(arguments)?))
}

/// If the program cannot be run, this process ends with the status that a shell would give.
fn become_program(words: &[OsString], placement: &Placement) -> ! {
    let mut command = Command::new(program::find(&words[0]));
    command.arg0(&words[0]).args(&words[1..]);
    // In place, since `Command` would copy and sort the whole environment.
    let set_variable = |name: &str, value: Option<&str>| match value {
        Some(value) if value.contains('\0') => {}
        // SAFETY: this command starts no thread.
        Some(value) => unsafe { std::env::set_var(name, value) },
        // SAFETY: as above.
        None => unsafe { std::env::remove_var(name) },
    };
    for name in [PLACED, BINDING] {
        set_variable(name, None);
    }
    let applied = placement.apply(set_variable);
    if let Err(refusal) = applied {
        say(&format!("{}: {refusal}", process::hostname()));
    }
    inherited::pass_on(&mut command);
    let (error, program) = (command.exec(), words[0].to_string_lossy());
    say(&format!("cannot run {}: {error}", quoted(&program)));
    std::process::exit(failure_status(&words[0], &error).into())
}
