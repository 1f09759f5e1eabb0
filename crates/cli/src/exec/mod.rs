//! `nearnic exec`: places this process as a rank, and becomes the rank's program.
//!
//! As a launcher's exec agent it finds the component's plan in its environment, and only binds.
//! Otherwise it reads the node in a child process, under a deadline, and plans for itself. Under a
//! launcher nothing but a wrong flag keeps the program from running.

mod agent;
pub mod inherited;
mod own_plan;
mod program;

pub use program::python_worker;

use crate::Outcome;
use crate::site::SiteArgs;
use clap::{Args as _, FromArgMatches, ValueHint};
use nearnic_core::request::launcher::{Kind, Launched, Launcher, Task};
use nearnic_core::settings::Layer;
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use nearnic_core::wrote::{BINDING, PLACED};
use nearnic_os::probe::process;
use nearnic_os::say;
use nearnic_os::task::{self, Placement};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Place this rank and run a command: as a launcher's exec agent, or where no plugin can be loaded
#[derive(clap::Args)]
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

pub fn launcher() -> Launcher<impl Fn(&str) -> Option<String>> {
    Launcher(|name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
}

/// What this process has, and what its launcher has. `parent` is the id of its parent.
pub fn own_task(launched: Launched, parent: u32, vars: &Vars) -> Task {
    let variable = launched
        .by
        .rank_variable()
        .filter(|_| launched.by != Kind::Slurm);
    Task {
        parent: variable.and_then(|variable| task::launcher_process(parent, variable)),
        ..task::own_task(vars)
    }
}

/// Returns only if the program cannot be run.
pub fn run(args: &Args) -> Outcome {
    let planned = (!has_flags(&args.site)).then(agent::components_plan);
    let placement = match planned.flatten() {
        Some(placement) => placement,
        None => own_plan::placement(&args.site)?,
    };
    become_program(&args.command, &placement)
}

/// Runs what every rank of a job runs, without building the parser of all the other commands.
pub fn run_as_agent() -> Option<Outcome> {
    let mut words = std::env::args_os().skip(1).peekable();
    if words.next_if(|word| word == agent::VERB).is_some() {
        return Some(agent::plan_for_parent(words));
    }
    words.peek().filter(|&word| word == "exec")?;
    let matches = Args::augment_args(clap::Command::new("exec")).try_get_matches_from(words);
    Some(run(&Args::from_arg_matches(&matches.ok()?).ok()?))
}

fn become_program(words: &[OsString], placement: &Placement) -> Outcome {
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
    Err(format!("cannot run {}: {error}", quoted(&program)).into())
}

fn has_flags(site: &SiteArgs) -> bool {
    let names_machine = site.sample || site.topology.is_some() || site.snapshot.is_some();
    names_machine || site.settings.0 != Layer::default()
}
