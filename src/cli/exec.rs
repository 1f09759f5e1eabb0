//! `nearnic exec`

use crate::Outcome;
use crate::site::{NO_FABRIC, Site, SiteArgs};
use clap::ValueHint;
use nearnic_core::env::launcher::{Identity, Launcher};
use nearnic_core::job::Job;
use nearnic_core::machine::Vantage;
use nearnic_core::place::{Rank, Ranks};
use nearnic_core::probe::process::{self, say};
use nearnic_core::text::quoted;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Place this rank and run a command, where no plugin can be loaded
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mpiexec -n 8 nearnic exec -- ./app
  torchrun --nproc-per-node 8 --no-python nearnic exec -- python train.py")]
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

/// Returns only if the program cannot be run.
pub fn run(args: &Args) -> Outcome {
    let site = Site::load(&args.site)?;
    let mut command = Command::new(&args.command[0]);
    match launcher().identity() {
        Ok(identity) => place(&site, &identity, &mut command),
        Err(cause) => say(&format!("{cause}; no card is chosen for this rank")),
    }
    let error = command.args(&args.command[1..]).exec();
    Err(format!(
        "cannot run {}: {error}",
        quoted(&args.command[0].to_string_lossy())
    )
    .into())
}

fn place(site: &Site, &Identity { local_rank, count }: &Identity, command: &mut Command) {
    let rank = Rank {
        cpus: process::binding(),
        assigned: Vec::new(),
    };
    let mut job = Job::new(
        site.machine.clone(),
        Ranks::Own { rank, count },
        Vantage::Task,
    );
    let Some(launch) = job.launch(local_rank, &site.environment) else {
        return;
    };
    launch.messages(true).for_each(say);
    if launch.placement.is_err() && local_rank == 0 && !site.machine.node.has_fabric() {
        say(NO_FABRIC);
    }
    for name in &launch.edit.unset {
        command.env_remove(name);
    }
    command.envs(launch.edit.set.iter().cloned());
}
