//! `nearnic traffic`: looks at the node, runs the command, looks again, and reports the difference.
//!
//! Whatever can fail is tried before the command starts. Once it has run, its status is this process's.

mod relay;

use crate::args::Format;
use crate::output::{self, JSON_VERSION, Table, or_empty};
use crate::site::SiteArgs;
use crate::view::View;
use crate::{Failure, Outcome};
use clap::ValueHint;
use nearnic_core::audit::{PortTraffic, Traffic};
use nearnic_core::probe::Depth;
use nearnic_core::probe::process::say;
use nearnic_core::text::{joined, quoted};
use serde_json::json;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

/// The kernel answers from a cache of a port's `hw_counters` for 10 ms, counted in ticks of up to 10 ms.
const COUNTER_CACHE: Duration = Duration::from_millis(25);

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
    let before = View::load(&args.site, Depth::Full)?;
    let mut report: Box<dyn Write> = match &args.output {
        None => Box::new(anstream::stderr()),
        Some(path) => {
            let name = quoted(&path.to_string_lossy());
            let file =
                File::create(path).map_err(|error| format!("cannot write {name}: {error}"))?;
            Box::new(anstream::AutoStream::never(file))
        }
    };
    if before.inputs.machine.capture().is_some() {
        say("the counters of a capture do not move, so the report will show no traffic");
    }
    let started = Instant::now();
    let status = match relay::run(Command::new(&args.command[0]).args(&args.command[1..])) {
        Ok(status) => status,
        Err(error) => end_without_program(&args.command[0], &error),
    };
    let seconds = started.elapsed().as_secs_f64();
    std::thread::sleep(COUNTER_CACHE);
    let written = before.inputs.look(Depth::Full).and_then(|(after, _)| {
        let traffic = Traffic::between(&before.snapshot, &after, &before.rails);
        let text = match args.format {
            Format::Table => listing(&traffic, &after.host, seconds),
            Format::Csv => csv(&traffic),
            Format::Json => output::json(&json!({
                "version": JSON_VERSION,
                "host": after.host,
                "scope": "node",
                "seconds": seconds,
                "status": relay::shell_status(status),
                "ports": traffic.ports,
                "findings": traffic.findings,
            })),
        };
        let written = report.write_all(text.as_bytes());
        Ok(written.map_err(|error| format!("cannot write the report: {error}"))?)
    });
    if let Err(cause) = written.map_err(Failure::into_cause) {
        say(&cause);
    }
    relay::end_like(status)
}

/// Ends with the status that a shell gives a program that it cannot run.
fn end_without_program(program: &OsString, error: &io::Error) -> ! {
    say(&format!(
        "cannot run {}: {error}",
        quoted(&program.to_string_lossy())
    ));
    std::process::exit(if error.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    })
}

fn cells(port: &PortTraffic, bytes: fn(u64) -> String) -> [String; 5] {
    let errors = port.errors.iter();
    [
        port.name.clone(),
        if port.rail { "yes" } else { "no" }.into(),
        or_empty(port.sent_bytes.map(bytes)),
        or_empty(port.received_bytes.map(bytes)),
        joined(errors.map(|(name, count)| format!("{name}={count}")), " "),
    ]
}

fn listing(traffic: &Traffic, host: &str, seconds: f64) -> String {
    if traffic.ports.is_empty() {
        return format!("{host} has no fabric card, so nothing was counted\n");
    }
    let mut table = Table::new(&["port", "rail", "sent", "received", "new_errors"]);
    for port in &traffic.ports {
        table.row(cells(port, size), None);
    }
    format!(
        "{}{}{seconds:.1} s on {host}. The counters are the node's, not the job's: they include all its users.\n",
        table.aligned(),
        output::findings(&traffic.findings),
    )
}

fn csv(traffic: &Traffic) -> String {
    let mut table = Table::new(&["port", "rail", "sent_bytes", "received_bytes", "errors"]);
    for port in &traffic.ports {
        table.row(cells(port, |bytes| bytes.to_string()), None);
    }
    table.csv()
}

/// `512 B`, `1.5 GiB`
fn size(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}
