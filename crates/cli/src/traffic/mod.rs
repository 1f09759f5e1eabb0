//! `nearnic traffic`: looks at the node, runs the command, looks again, and reports the difference.

pub mod analysis;
pub mod ports;

use crate::args::Format;
use crate::node_state::NodeState;
use crate::output::{self, JSON_VERSION, Table};
use crate::site::SiteArgs;
use crate::traffic::analysis::Traffic;
use crate::wrapper::{self, Destination, Observed};
use crate::{Failure, Outcome};
use clap::ValueHint;
use nearnic_os::probe::Depth;
use nearnic_os::probe::process::say;
use serde_json::json;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

/// Run a command, and show each port's bytes and new errors meanwhile
///
/// The counters are the node's, not the job's. The report goes to standard error, and the exit status is the
/// command's.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic traffic -- mpirun -n 16 ./app
  nearnic traffic --format json --output traffic.json -- sleep 60")]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Write the report to this file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    site: SiteArgs,
}

pub fn run(args: &Args) -> Outcome {
    wrapper::run(&args.command, |command| count_around(command, args))
}

fn count_around(command: &mut Observed, args: &Args) -> Result<(), Failure> {
    let mut destination = Destination::open_or_stderr(args.output.as_deref());
    command.release_stdout();
    let before = NodeState::load(&args.site, Depth::Full)?;
    if before.inputs.machine.capture().is_some() {
        say("the counters of a capture do not move, so the report will show no traffic");
    }
    let started = Instant::now();
    let status = command.wait_for_end();
    let seconds = started.elapsed().as_secs_f64();
    let traffic = ports::since(&before)?;
    let host = &before.snapshot.host;
    destination.write_or_stderr(&match args.format {
        Format::Table => listing(&traffic, host, seconds),
        Format::Csv => csv(&traffic),
        Format::Json => output::json(&json!({
            "version": JSON_VERSION,
            "host": host,
            "scope": "node",
            "seconds": seconds,
            "status": status,
            "ports": traffic.ports,
            "findings": traffic.findings,
        })),
    });
    Ok(())
}

fn listing(traffic: &Traffic, host: &str, seconds: f64) -> String {
    if traffic.ports.is_empty() {
        return format!("{host} has no fabric card, so nothing was counted\n");
    }
    format!(
        "{}{}{seconds:.1} s on {host}. The counters are the node's, not the job's: they include all its users.\n",
        ports::table(traffic.ports.iter().map(|port| ("", port))),
        output::findings(&traffic.findings),
    )
}

fn csv(traffic: &Traffic) -> String {
    let mut table = Table::new(&["port", "rail", "sent_bytes", "received_bytes", "errors"]);
    for port in &traffic.ports {
        table.row(ports::cells(port, |bytes| bytes.to_string()), None);
    }
    table.csv()
}
