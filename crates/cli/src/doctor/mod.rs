//! `nearnic doctor`: gathers the findings and prints them.
//!
//! The launchers and MPI are tried in child processes, by the modules here. The node and the variables are judged by
//! [`checks`], from the snapshot. A capture is judged alone, and `--quick` judges only the node.

pub mod checks;
mod history;
mod install;
mod mpi;
pub mod mpi_probe;
pub mod pmix;
mod prometheus;
mod slurm;
pub(crate) mod slurm_conf;

use crate::args::seconds;
use crate::doctor::checks::{Action, Baseline, Fitness, History};
use crate::finding::{Finding, Severity, first_and_count};
use crate::inputs::{self, Machine, read_capture};
use crate::output::{self, JSON_VERSION, Table, or_empty};
use crate::site::SiteArgs;
use crate::{Failure, Outcome, interfaces};
use clap::ValueEnum;
use history::Store;
use nearnic_core::interfaces::Interfaces;
use nearnic_core::rails::Rails;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::counted;
use nearnic_core::vars::Vars;
use nearnic_os::probe::{Depth, process};
use nearnic_os::{in_child, reading_limit};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const OWN_BASELINE: &str = "/etc/nearnic-good.json";
/// A card whose firmware hangs blocks its readers. This is less than NHC and Slurm allow a check.
const READING_LIMIT: Duration = Duration::from_secs(15);

/// Check the installation, the cards and your variables, and say how to fix what is wrong
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic doctor
  nearnic doctor --quick --baseline good.json
  nearnic doctor --quick --format json | jq .unfit
  nearnic doctor --quick --format prometheus
  nearnic doctor --libpmix /opt/pmix/lib/libpmix.so.2 --libmpi /opt/mpi/lib/libmpi.so")]
pub struct Args {
    /// Also compare the node with this capture of a good one, or /dev/null for none [default: /etc/nearnic-good.json, if it exists]
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// For health checks: judge only the node, start no PMIx or MPI, and print one line if there is a problem
    #[arg(long, conflicts_with_all = ["libpmix", "libmpi"])]
    quick: bool,
    /// How long each probe of a library may take
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "20")]
    pub timeout: Duration,
    /// The PMIx library to check
    #[arg(long, value_name = "FILE", conflicts_with = "snapshot")]
    pub libpmix: Option<PathBuf>,
    /// The MPI library to check
    #[arg(long, value_name = "FILE", conflicts_with = "snapshot")]
    pub libmpi: Option<PathBuf>,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    site: SiteArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Prometheus,
    /// For a scheduler's health check: wait, drain, hold, resume or unknown, and why. It implies --quick
    Action,
}

pub fn run(args: &Args) -> Outcome {
    let is_quick = args.quick || args.format == Format::Action;
    let is_live = args.site.snapshot.is_none();
    let vars = Vars::from_entries(&process::environment());
    let good = read_baseline(args, is_quick)?;
    let node = read_node(&args.site, Machine::named(&args.site)?, &vars, is_quick);
    let settings = node.as_ref().ok().map(|(_, settings)| settings);

    let mut findings = Vec::new();
    if is_live && !is_quick {
        findings = install::check(args, settings)?;
    }
    let baseline = match &good {
        Ok(Some(good)) => Baseline::Given(good),
        Ok(None) => Baseline::None,
        Err(finding) => {
            findings.push(finding.clone());
            Baseline::Unusable
        }
    };
    let store = is_live.then(|| Store::locate(settings, &args.site, &vars));
    let mut history = store.as_ref().map(Store::load).unwrap_or_default();
    let (mut fitness, now) = (Fitness::default(), history::now());
    let judged = match &node {
        Ok((snapshot, settings)) => {
            let rails = Rails::find(snapshot, settings);
            let good = good.as_ref().ok().and_then(Option::as_ref);
            findings.extend(checks::node(snapshot, settings, &rails, good));
            fitness = Fitness::judge(snapshot, settings, &rails, baseline);
            for growing in history.growing(snapshot, &rails, now) {
                fitness.unfit.push(growing.message.clone());
                findings.push(growing);
            }
            // A health check's own variables and limits are not those of jobs.
            if !is_quick {
                findings.extend(checks::surroundings(snapshot, &rails, &vars));
                let ip = Interfaces::judge(snapshot, settings);
                findings.extend(interfaces::check(snapshot, &ip, &vars));
                let capture = (!is_live).then_some(snapshot);
                let layers = inputs::layers(&args.site, &vars, capture)?;
                findings.extend(checks::site_assign(&layers));
            }
            Some((snapshot, rails))
        }
        Err(finding) => {
            findings.push(finding.clone());
            None
        }
    };
    if is_live && !is_quick {
        findings.push(mpi::check(args)?);
    }

    let problems = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Problem);
    let problems: Vec<_> = problems.map(|problem| &problem.message).collect();
    let ok = problems.is_empty();
    let text = match args.format {
        Format::Table if is_quick && ok => String::new(),
        Format::Table if is_quick => first_and_count(&problems) + "\n",
        Format::Table => output::findings(&findings) + &counted(problems.len(), "problem") + "\n",
        Format::Json => output::json(&json!({
            "version": JSON_VERSION,
            "ok": ok,
            "unfit": fitness.unfit,
            "judged": fitness.is_judged,
            "findings": findings,
        })),
        Format::Csv => csv(&findings),
        Format::Prometheus => prometheus::text(&findings, &fitness, judged),
        Format::Action => action_line(decide(&history, store.as_ref(), &fitness, now), &problems),
    };
    if args.format != Format::Action && history != History::default() {
        // A user may not write the file, and need not.
        let _ = store.map(|store| store.save(&history, false));
    }
    output::print(&text)?;
    Ok(ok)
}

/// The baseline that is named or, unless a flag names another machine, the node's own. A health check goes on without
/// one that cannot be read, so that is a finding and no failure.
fn read_baseline(
    args: &Args,
    is_quick: bool,
) -> Result<Result<Option<Snapshot>, Finding>, Failure> {
    let own = Path::new(OWN_BASELINE);
    let path = match &args.baseline {
        Some(path) if path == Path::new("/dev/null") => return Ok(Ok(None)),
        Some(path) => path,
        None if !names_machine(&args.site) && own.symlink_metadata().is_ok() => own,
        None => return Ok(Ok(None)),
    };
    match read_capture("baseline", path) {
        Ok(good) => Ok(Ok(Some(good))),
        Err(failure) if args.baseline.is_some() && !is_quick => Err(failure),
        Err(failure) => {
            let fix = "capture a good node with `nearnic capture`, into a file that all may read";
            Ok(Err(Finding::problem("baseline", failure.into_cause(), fix)))
        }
    }
}

/// Whether a flag names a machine to replay.
pub(crate) fn names_machine(args: &SiteArgs) -> bool {
    args.sample || args.topology.is_some() || args.snapshot.is_some()
}

/// Counts this check, and remembers it. Where nothing can be remembered a second check would never come, so the
/// first one decides.
fn decide(history: &History, store: Option<&Store>, fitness: &Fitness, now: u64) -> Action {
    let mut next = history.clone();
    let action = next.decide(fitness, now);
    let Some(Err(cause)) = store.map(|store| store.save(&next, true)) else {
        return action;
    };
    process::say(&format!("{cause}; this check alone decides"));
    let mut next = history.clone();
    next.assume_earlier_check();
    next.decide(fitness, now)
}

/// The node and its settings, or the finding that stands in their way.
fn read_node(
    args: &SiteArgs,
    named: Option<Machine>,
    vars: &Vars,
    is_quick: bool,
) -> Result<(Snapshot, Settings), Finding> {
    let unusable = |cause| Finding::problem("settings", cause, "correct or unset it");
    let layers = inputs::layers(args, vars, named.as_ref().and_then(Machine::capture));
    let layers = layers.map_err(|failure| unusable(failure.into_cause()))?;
    let settings = layers
        .resolve()
        .map_err(|error| unusable(error.to_string()))?;
    if let Some(Machine::Captured(snapshot)) = named {
        return Ok((snapshot, settings));
    }
    let read = || {
        let machine = named.map_or_else(Machine::here, Ok)?;
        let mut snapshot = machine.look(&settings, vars, Depth::Full)?;
        if !is_quick {
            machine.preview_reach(&mut snapshot, &settings, vars)?;
        }
        Ok(snapshot)
    };
    match in_child(Instant::now() + READING_LIMIT.max(reading_limit()), || {
        read().map_err(Failure::into_cause)
    }) {
        Ok(snapshot) => Ok((snapshot.map_err(unusable)?, settings)),
        Err(error) => {
            let fix = "look in `dmesg` for a card or a file system that does not answer";
            Err(Finding::problem(
                "node",
                format!("reading the node {error}"),
                fix,
            ))
        }
    }
}

fn action_line(action: Action, problems: &[&String]) -> String {
    match action {
        Action::Drain(reason) => format!("drain {reason}\n"),
        Action::Hold(reason) => format!("hold {reason}\n"),
        Action::Wait(reason) => format!("wait {reason}\n"),
        Action::Unknown => format!("unknown {}\n", first_and_count(problems)),
        Action::Resume => "resume\n".into(),
    }
}

fn csv(findings: &[Finding]) -> String {
    let mut table = Table::new(&["severity", "check", "message", "fix"]);
    for finding in findings {
        let severity = output::word(finding.severity).into();
        let (message, fix) = (finding.message.clone(), or_empty(finding.fix.as_ref()));
        table.row([severity, finding.check.into(), message, fix], None);
    }
    table.csv()
}
