//! `nearnic watch`: finds the job's processes ([`processes`]), samples them ([`recorder`]), judges what they did
//! ([`analysis`]), and prints the [`report`] ([`formats`]). It never touches the job.

pub mod analysis;
pub mod cgroup;
mod formats;
mod gpus;
mod interrupt;
mod memory;
mod netlink;
mod nvml;
mod processes;
mod procfs;
mod recorder;
mod report;
mod step;
mod threads;

use crate::args::{DrawnFormat, seconds};
use crate::exec::launcher;
use crate::finding::Conclusion;
use crate::inputs::{Inputs, Machine};
use crate::node_state::NodeState;
use crate::site::SiteArgs;
use crate::wrapper::{self, Destination, Observed};
use crate::{Failure, Outcome, output};
use clap::ValueHint;
use nearnic_core::inventory::hostlist;
use nearnic_core::text::{printable, quoted};
use nearnic_os::probe::{Depth, hwloc};
use nearnic_os::task;
use processes::{Root, Selection};
use recorder::Recorder;
use report::Report;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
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
  nearnic watch --every 600 --output report.txt -- python train.py
  srun --overlap --jobid 12345 nearnic watch")]
pub struct Args {
    /// How long to watch [default: 5; with a command or --every, as long as the job runs]
    #[arg(long, value_name = "N", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Also report this often while watching
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    every: Option<Duration>,
    /// Only this job: the scheduler's id, or a name in the JOB column
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Only this process and its descendants
    #[arg(long, value_name = "PID", conflicts_with = "command")]
    pid: Option<u32>,
    /// Only this cgroup and those below it, as /proc/PID/cgroup names it
    #[arg(long, value_name = "PATH", conflicts_with = "command")]
    cgroup: Option<PathBuf>,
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
    let is_first_here = launched.is_none_or(|launched| launched.local_rank == 0);
    if !args.command.is_empty() {
        // As a wrapper of every rank, the first on each node watches them all.
        if !is_first_here {
            wrapper::run_unobserved(&args.command);
        }
        wrapper::run(&args.command, |command| watch_command(command, args));
    }
    let selection = args.selection();
    let mut destination = None;
    let mut show = |report: &Report| {
        // A table without ranks would only repeat the error.
        if report.ranks.is_empty() && args.format == DrawnFormat::Table {
            return Ok(());
        }
        let text = formats::text(report, args.format);
        match (&args.output, &mut destination) {
            (None, _) => output::print(&text),
            (Some(path), None) => destination.insert(Destination::open(path)?).write(&text),
            (Some(_), Some(destination)) => destination.write(&text),
        }
    };
    let report = match launched {
        Some(launched) if args.every.is_none() => {
            if let Some(outcome) = step::again_with_pmi(launched) {
                return outcome;
            }
            let length = args.seconds.unwrap_or(DEFAULT_LENGTH);
            step::gather(launched, length, || {
                watch_running(args, &selection, &mut show)
            })?
        }
        _ if is_first_here => Some(watch_running(args, &selection, &mut show)?),
        _ => None,
    };
    // Only the task that prints may fail: a launcher ends a step at its first failure.
    let Some(report) = report else {
        return Ok(true);
    };
    show(&report)?;
    if report.ranks.is_empty() {
        return Err(why_no_rank(&report, &selection).into());
    }
    Ok(report.conclusion() != Conclusion::Problem)
}

impl Args {
    fn job(&self) -> Option<String> {
        self.job.as_deref().map(|job| job.trim().to_owned())
    }

    /// Inside a Slurm job, that job is meant unless another is named.
    fn selection(&self) -> Selection {
        let from_top = |path: &PathBuf| {
            Path::new("/").join(path.strip_prefix("/sys/fs/cgroup").unwrap_or(path))
        };
        let mut selection = Selection {
            job: self.job(),
            root: self.pid.map(Root::Pid),
            cgroup: self.cgroup.as_ref().map(from_top),
        };
        if !selection.is_explicit() {
            selection.job = launcher().text("SLURM_JOB_ID");
        }
        selection
    }
}

/// Takes the hardware that was kept, since discovering it would cost a third of all the watching.
fn read_node(site: &SiteArgs) -> Result<NodeState, Failure> {
    let machine = match Machine::named(site)? {
        Some(machine) => machine,
        None if hwloc::replay_requested().is_some() => Machine::here()?,
        None => {
            Machine::Hardware(task::hardware(None).map_err(|declined| Failure::Failed(declined.0))?)
        }
    };
    NodeState::new(Inputs::new(machine, site)?, Depth::Full)?.with_interfaces()
}

/// The times at which `--every` wants a report.
struct Schedule {
    started: Instant,
    every: Option<Duration>,
    last_report: Duration,
}

impl Schedule {
    fn start(every: Option<Duration>) -> Self {
        Self {
            started: Instant::now(),
            every,
            last_report: Duration::ZERO,
        }
    }

    fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn until_report(&self) -> Duration {
        self.every.map_or(Duration::MAX, |every| {
            (self.last_report + every).saturating_sub(self.elapsed())
        })
    }

    /// Tells whether one is due, and then starts to count for the next.
    fn take_report(&mut self) -> bool {
        let is_due = self.until_report().is_zero();
        if is_due {
            self.last_report = self.elapsed();
        }
        is_due
    }
}

/// Returns the final report, and gives `show` those before it.
fn watch_running(
    args: &Args,
    selection: &Selection,
    show: &mut impl FnMut(&Report) -> Result<(), Failure>,
) -> Result<Report, Failure> {
    let state = read_node(&args.site)?;
    interrupt::catch();
    let usual_length = if args.every.is_some() {
        Duration::MAX
    } else {
        DEFAULT_LENGTH
    };
    let length = args.seconds.unwrap_or(usual_length);
    let (mut recorder, mut schedule) = (
        Recorder::new(&state, selection.clone()),
        Schedule::start(args.every),
    );
    let mut pause = recorder.sample();
    loop {
        // The first and last samples are paid for anyway, so those between get half their usual budget.
        let left = length.saturating_sub(schedule.elapsed());
        let sleep = if left > 4 * pause { 2 * pause } else { left };
        let is_interrupted = interrupt::wait(sleep.min(schedule.until_report()));
        let is_over = is_interrupted || schedule.elapsed() >= length;
        pause = recorder.sample();
        let is_due = schedule.take_report();
        if is_over || is_due {
            let report = Report::new(&recorder, &state, schedule.elapsed(), args.format)?;
            if is_over || report.ranks.iter().all(|rank| rank.ended) {
                return Ok(report);
            }
            show(&report)?;
        }
    }
}

fn watch_command(command: &mut Observed, args: &Args) -> Result<(), Failure> {
    let mut destination = Destination::open_or_stderr(args.output.as_deref());
    command.release_stdout();
    let state = read_node(&args.site)?;
    let selection = Selection {
        job: args.job(),
        root: Some(Root::command(
            command.parent,
            launcher().text("SLURM_JOB_ID"),
        )),
        cgroup: None,
    };
    let length = args.seconds.unwrap_or(Duration::MAX);
    let (mut recorder, mut schedule) = (
        Recorder::new(&state, selection),
        Schedule::start(args.every),
    );
    let mut pause = recorder.sample();
    loop {
        let left = length.saturating_sub(schedule.elapsed());
        let has_ended = command
            .wait(Some(pause.min(left).min(schedule.until_report())))
            .is_some();
        if !has_ended {
            pause = recorder.sample();
        }
        let is_over = has_ended || schedule.elapsed() >= length;
        if is_over || schedule.take_report() {
            let mut report = Report::new(&recorder, &state, schedule.elapsed(), args.format)?;
            if report.ranks.is_empty() {
                report.add_doubt(why_command_has_no_rank(
                    recorder.processes.client.as_deref(),
                    &args.command[0],
                ));
            }
            destination.write_or_stderr(&formats::text(&report, args.format));
        }
        if is_over {
            return Ok(());
        }
    }
}

/// `client` is a launcher that was seen in the command's tree. One that ends at once is known only by the command.
fn why_command_has_no_rank(client: Option<&str>, program: &OsString) -> String {
    let name = Path::new(program)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let advice = match client.unwrap_or(&name) {
        "srun" | "salloc" => {
            "srun starts its ranks on other nodes; use `srun nearnic watch -- PROGRAM`"
        }
        "sbatch" => {
            "sbatch only queues the job; once that runs, use `srun --overlap --jobid ID nearnic watch`"
        }
        _ if client.is_some() => {
            "its ranks are on other nodes; put `nearnic watch --` between the launcher and the program"
        }
        _ => "it ended too soon, or ran only shells and launchers here",
    };
    format!("no rank of the command was seen on this node: {advice}")
}

fn why_no_rank(report: &Report, selection: &Selection) -> String {
    let unwatched = report.nodes.iter().filter(|node| node.seconds == 0.0);
    if let Some(cause) = unwatched.flat_map(|node| &node.unknown).next() {
        return printable(cause);
    }
    let whose = match selection {
        Selection {
            root: Some(Root::Pid(pid)),
            ..
        } => format!("process {pid}"),
        Selection {
            cgroup: Some(path), ..
        } => format!("cgroup {}", quoted(&path.to_string_lossy())),
        Selection { job: Some(job), .. } => format!("job {}", quoted(job)),
        _ => "yours".into(),
    };
    let hosts = hostlist(report.nodes.iter().map(|node| node.host.as_str()));
    printable(&format!(
        "no rank of {whose} was running on {hosts}; run this on a node of the job, or as `srun --overlap --jobid ID nearnic watch`"
    ))
}
