//! `nearnic exec`

use crate::Outcome;
use crate::args::Exec;
use crate::site::{NO_FABRIC, Site};
use nearnic_core::env::launcher::{Identity, Launcher};
use nearnic_core::job::Job;
use nearnic_core::machine::Vantage;
use nearnic_core::place::{Rank, Ranks};
use nearnic_core::probe::process::{self, say};
use nearnic_core::text::quoted;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub fn launcher() -> Launcher<impl Fn(&str) -> Option<String>> {
    Launcher(|name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
}

/// Returns only if the program cannot be run.
pub fn run(args: &Exec) -> Outcome {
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
