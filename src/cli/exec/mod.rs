//! `nearnic exec`: places this process as a rank, and becomes the rank's program.
//!
//! As a launcher's exec agent it finds the component's plan in its environment, and only binds.
//! Otherwise it reads the node in a child process, under a deadline, and plans for itself. Under a
//! launcher nothing but a wrong flag keeps the program from running.

mod program;

pub use program::python_worker;

use crate::inputs::{self, Machine};
use crate::site::{NO_FABRIC, SiteArgs};
use crate::{Failure, Outcome};
use clap::ValueHint;
use nearnic_core::probe::process::{self, say};
use nearnic_core::probe::{self, Depth, hwloc};
use nearnic_core::render::Binding;
use nearnic_core::request::launcher::{Kind, Launched, Launcher, Task};
use nearnic_core::settings::{Layer, Layers};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use nearnic_core::wrote::{BINDING, BOUND, PLACED, WROTE};
use nearnic_os::task::{self, Declined, Placement, Subject};
use nearnic_os::{in_child, reading_limit};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::Command;
use std::time::Instant;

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

/// Why a rank is not placed.
#[derive(Serialize, Deserialize)]
enum Trouble {
    NoMachine(Declined),
    Other(Declined),
}

impl Trouble {
    fn other(cause: impl ToString) -> Self {
        Self::Other(Declined::because(cause))
    }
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
    let vars = Vars::from_entries(&process::environment());
    let planned = (!has_flags(&args.site)).then(components_plan);
    let placement = match (planned.flatten(), launcher().launched()) {
        (Some(placement), _) => placement,
        (_, Ok(launched)) => own_plan(&args.site, launched, &vars)?,
        (_, Err(cause)) => {
            say(&format!("{cause}; no card is chosen for this rank"));
            Placement::default()
        }
    };
    become_program(&args.command, &placement)
}

/// Does an agent's work, if that is all there is to do. Building the command line's parser would take
/// longer than the rest of it, in every rank.
pub fn run_as_agent() -> Option<Outcome> {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let command = words.strip_prefix(&["exec", "--"].map(OsString::from))?;
    command.first()?;
    Some(become_program(command, &components_plan()?))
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
    let (error, program) = (command.exec(), words[0].to_string_lossy());
    Err(format!("cannot run {}: {error}", quoted(&program)).into())
}

fn has_flags(site: &SiteArgs) -> bool {
    let names_machine = site.sample || site.topology.is_some() || site.snapshot.is_some();
    names_machine || site.settings.0 != Layer::default()
}

/// The component has set this rank's variables, and left its binding to be applied.
fn components_plan() -> Option<Placement> {
    let get = |name| launcher().text(name);
    get("PMIX_NAMESPACE")
        .filter(|job| get(PLACED).is_some_and(|it| it.split(';').next() == Some(job)))?;
    let mut placement = Placement::default();
    let binding = match get(BINDING).as_deref().map(Binding::from_variable) {
        Some(Ok(binding)) => binding,
        Some(Err(error)) => {
            say(&format!("{error}; this rank is not bound"));
            return Some(placement);
        }
        // An empty record tells `verify` that the launcher's binding was meant to stay.
        None if get(WROTE).is_some() => Binding::default(),
        None => return Some(placement),
    };
    placement.changes.put(BOUND, binding.to_string());
    (placement.changes.cpus, placement.changes.memory) = (binding.cpus, binding.memory);
    Some(placement)
}

/// Plans, and says what there is to say.
fn own_plan(site: &SiteArgs, launched: Launched, vars: &Vars) -> Result<Placement, Failure> {
    let given = Layers {
        job: Layer::from_own_vars(vars),
        flags: site.settings.0.clone(),
        ..Layers::default()
    };
    // No file can switch on what these switch off, so none is read.
    let planned = if given.resolve().is_ok_and(|settings| settings.is_off()) {
        Ok(plan(&given, None, launched, Task::default(), vars))
    } else {
        let (named, parent) = (Machine::named(site)?, parent_id());
        in_child(Instant::now() + reading_limit(), || {
            let layers = inputs::layers(site, vars, named.as_ref().and_then(Machine::capture))
                .map_err(|(Failure::Usage(cause) | Failure::Failed(cause))| {
                    Trouble::other(cause)
                })?;
            plan(
                &layers,
                named,
                launched,
                own_task(launched, parent, vars),
                vars,
            )
        })
    };
    // All ranks have the same trouble, and an agent runs in every job of a site.
    let is_agent = matches!(launched.by, Kind::OpenMpi | Kind::Pmix);
    let is_first = launched.local_rank == 0;
    let declined = match planned {
        Ok(Ok(mut placement)) => {
            let complaints = placement
                .complaints
                .iter()
                .filter(|_| is_first || !is_agent);
            let changes = &placement.changes;
            complaints
                .chain(&changes.notes)
                .chain(&changes.report)
                .for_each(|line| say(line));
            if placement.is_pointless && is_first && !is_agent {
                say(NO_FABRIC);
            }
            hand_down_flags(&mut placement, site, vars);
            return Ok(placement);
        }
        Ok(Err(Trouble::NoMachine(cause))) if launched.by == Kind::Alone => {
            return Err(cause.into_cause().into());
        }
        Ok(Err(Trouble::NoMachine(cause) | Trouble::Other(cause))) => {
            Some(cause).filter(|_| is_first || !is_agent)
        }
        Err(error) => {
            let cause = Declined::unfinished(error, hwloc::replay_requested().as_deref());
            Some(cause).filter(|_| is_first)
        }
    };
    declined.inspect(|cause| say(&cause.to_string()));
    Ok(Placement::default())
}

fn plan(
    layers: &Layers,
    named: Option<Machine>,
    launched: Launched,
    task: Task,
    vars: &Vars,
) -> Result<Placement, Trouble> {
    let settings = layers.resolve().map_err(Trouble::other)?;
    let look = |hardware| probe::look(&hardware, &settings, Depth::Launch).map_err(Trouble::other);
    let (snapshot, is_live) = match named {
        _ if settings.is_off() => (Snapshot::default(), false),
        Some(Machine::Captured(snapshot)) => (snapshot, false),
        Some(Machine::Hardware(hardware)) => (look(hardware)?, true),
        None => {
            let hardware = task::hardware(hwloc::replay_requested().as_deref());
            (look(hardware.map_err(Trouble::NoMachine)?)?, true)
        }
    };
    let job = launcher().job_name(launched.by);
    let job = job.or_else(|| {
        launcher()
            .text("SLURM_JOB_ID")
            .or(launcher().text("PBS_JOBID"))
    });
    let subject = Subject {
        local_rank: launched.local_rank,
        job: job.as_deref().unwrap_or_default(),
        layers,
        settings: &settings,
        request: task.request(launched, vars, layers),
    };
    Placement::of(snapshot, is_live, &subject).map_err(Trouble::other)
}

/// The flags are for this launch and its `verify`. Like a site file's values, they are recorded as
/// nearnic's own, so that a plugin under a launcher inside this rank passes them over.
fn hand_down_flags(placement: &mut Placement, site: &SiteArgs, vars: &Vars) {
    let flags = Layers {
        site: site.settings.0.clone(),
        ..Layers::default()
    };
    placement.changes.hand_down(&flags, vars);
    placement.hand_down_topology(site.topology.as_deref().filter(|path| path.is_file()));
}
