//! `nearnic watch`: samples the running ranks ([`recorder`]), has the core judge them ([`report`]), and prints
//! ([`formats`]). It never touches the job.

pub mod analysis;
pub mod command;
mod formats;
mod gpus;
mod memory;
mod netlink;
mod nvml;
pub mod ports;
pub mod procfs;
mod ranks;
mod recorder;
mod report;
mod step;
mod threads;

use crate::args::{DrawnFormat, seconds};
use crate::exec::launcher;
use crate::inputs::{Inputs, Machine};
use crate::node_state::NodeState;
use crate::site::SiteArgs;
use crate::traffic::relay;
use crate::{Failure, Outcome, output};
use clap::ValueHint;
use command::Destination;
use nearnic_core::text::{joined, printable, quoted};
use nearnic_os::probe::process::say;
use nearnic_os::probe::{Depth, hwloc};
use nearnic_os::task;
use recorder::Recorder;
use report::Report;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const DEFAULT_LENGTH: Duration = Duration::from_secs(5);

/// Show what your running ranks do with cores, memory, GPUs and cards, and what to fix
///
/// It needs no root and no plugin, and changes nothing. With a command, the report goes to standard error, and the exit
/// status is the command's.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic watch
  nearnic watch -- mpirun -n 8 ./app
  srun --overlap --jobid 12345 nearnic watch")]
pub struct Args {
    /// How long to watch [default: 5, or as long as the command runs]
    #[arg(long, value_name = "N", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Only this job: the scheduler's id, or a name in the JOB column
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: DrawnFormat,
    /// Write the report to this file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A program to run and watch, and its arguments
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    site: SiteArgs,
}

pub fn run(args: &Args) -> Outcome {
    let launched = step::launched();
    // Launchers give ranks a terminal, wherever their own output goes.
    if launched.is_some() {
        anstream::ColorChoice::Never.write_global();
    }
    let job = args.job.as_deref().map(str::trim);
    if !args.command.is_empty() {
        // As a wrapper of every rank, the first on each node watches them all.
        if launched.is_some_and(|launched| launched.local_rank > 0) {
            relay::end_like(command::run(&args.command, || None));
        }
        return around_command(args, job);
    }
    let (own_job, length) = (
        launcher().text("SLURM_JOB_ID"),
        args.seconds.unwrap_or(DEFAULT_LENGTH),
    );
    let job = job.or(own_job.as_deref());
    let report = match launched {
        None => Some(for_a_while(args, job, length)?),
        Some(launched) => match step::again_with_pmi(launched) {
            Some(outcome) => return outcome,
            None => step::gather(launched, length, || for_a_while(args, job, length))?,
        },
    };
    // Only the task that prints may fail: a launcher ends a step at its first failure.
    let Some(report) = report else {
        return Ok(true);
    };
    let text = formats::text(&report, args.format);
    match &args.output {
        Some(path) => Destination::open(Some(path))?.write(&text)?,
        None => output::print(&text)?,
    }
    require_ranks(&report, job).map(|()| report.problems().next().is_none())
}

/// Discovering the hardware would cost a third of all the watching.
fn node_now(site: &SiteArgs) -> Result<NodeState, Failure> {
    let machine = match Machine::named(site)? {
        Some(machine) => machine,
        None if hwloc::replay_requested().is_some() => Machine::here()?,
        None => Machine::Hardware(task::hardware(None).map_err(|it| Failure::Failed(it.0))?),
    };
    NodeState::of(Inputs::of(machine, site)?, Depth::Full)
}

fn for_a_while(args: &Args, job: Option<&str>, length: Duration) -> Result<Report, Failure> {
    let before = node_now(&args.site)?;
    let (mut recorder, started) = (Recorder::new(&before, job), Instant::now());
    let mut pause = recorder.sample();
    // The first and last samples are paid for anyway, so those between get half their usual budget.
    while started.elapsed() + 4 * pause < length {
        std::thread::sleep(2 * pause);
        pause = recorder.sample();
    }
    std::thread::sleep(length.saturating_sub(started.elapsed()));
    recorder.sample();
    Report::of(&recorder, &before, started.elapsed(), args.format)
}

/// Whatever can fail is tried before the command starts.
fn around_command(args: &Args, job: Option<&str>) -> Outcome {
    let before = node_now(&args.site)?;
    let mut destination = Destination::open(args.output.as_deref())?;
    let (mut recorder, started) = (Recorder::new(&before, job), Instant::now());
    let (length, mut early) = (args.seconds.unwrap_or(Duration::MAX), None);
    let status = command::run(&args.command, || {
        let pause = recorder.sample();
        let left = length.checked_sub(started.elapsed());
        if left.is_none() {
            early = Some(Report::of(
                &recorder,
                &before,
                started.elapsed(),
                args.format,
            ));
        }
        Some(left?.min(pause))
    });
    let report =
        early.unwrap_or_else(|| Report::of(&recorder, &before, started.elapsed(), args.format));
    let shown = report.and_then(|report| {
        destination.write(&formats::text(&report, args.format))?;
        require_ranks(&report, job)
    });
    if let Err(failure) = shown {
        say(&failure.into_cause());
    }
    relay::end_like(status)
}

fn require_ranks(report: &Report, job: Option<&str>) -> Result<(), Failure> {
    if !report.ranks.is_empty() {
        return Ok(());
    }
    let whose = job.map_or("yours".into(), |job| format!("job {}", quoted(job)));
    let hosts =
        nearnic_core::inventory::hostlist(report.nodes.iter().map(|node| node.host.as_str()));
    let failed = report.nodes.iter().filter(|node| node.seconds == 0.0);
    let causes = joined(failed.flat_map(|node| &node.unknown).take(1), "");
    Err(printable(&match causes.is_empty() {
        true => format!("no rank of {whose} was running on {hosts}; run this on a node of the job, or as `srun --overlap --jobid ID nearnic watch`"),
        false => causes,
    })
    .into())
}
