//! `nearnic links`: run as a job, it measures the rails between its nodes with RDMA writes.
//!
//! Rank 0 has the survey ([`analysis`]), which says who pairs with whom. It hands out each round, and every rank plays its
//! part in it ([`rounds`]) with the cards that it opened ([`node`]). Rank 0 then prints ([`show`]).

pub mod analysis;
mod heat_map;
mod node;
mod progress;
mod rounds;
mod show;
mod stream;
mod trial;
mod verbs;
mod watchdog;

use crate::args::seconds;
use crate::meet::Meeting;
use crate::site::SiteArgs;
use crate::{Failure, Outcome};
use nearnic_os::probe::process::say;
use rounds::End;
use std::path::PathBuf;
use std::time::Duration;

/// For the launcher to pass a message on, before it is asked to kill the job.
const RELAY_TIME: Duration = Duration::from_millis(500);

/// Run as a job, and find the slow, dead or swapped links between its nodes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  srun --mpi=pmix --ntasks-per-node=1 nearnic links
  mpirun --map-by ppr:1:node nearnic links --format svg --output links.svg
  eval \"$(srun --mpi=pmix --ntasks-per-node=1 nearnic links --quick --format env)\"")]
pub struct Args {
    /// Send no traffic, and go by what each node says of its ports
    #[arg(long)]
    pub quick: bool,
    /// How long each rail is timed in each direction
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "0.5")]
    pub seconds: Duration,
    /// What each rail should carry, if not its port's own rate: 100G, 2.5Gb/s, 500M
    #[arg(long, value_name = "BITS", value_parser = megabits)]
    pub rate: Option<f64>,
    /// How long to wait for a rank or a card
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "30")]
    pub timeout: Duration,
    /// The PMIx library to use
    #[arg(long, value_name = "FILE")]
    pub libpmix: Option<PathBuf>,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// Write that format to this file on rank 0's node, and print the verdict
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub site: SiteArgs,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Svg,
    Env,
}

fn megabits(text: &str) -> Result<f64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit.trim().split_at_checked(1) {
        // With a capital B it would be bytes.
        Some((_, "B" | "B/s" | "Bps")) | None => None,
        Some((prefix, bits)) => {
            let is_bits = ["", "b", "b/s", "bps", "bit", "bit/s"].contains(&&*bits.to_lowercase());
            match prefix {
                "G" | "g" if is_bits => Some(1000.0),
                "M" | "m" if is_bits => Some(1.0),
                _ => None,
            }
        }
    };
    let number = number
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|&number| number > 0.0);
    let mbps = number.zip(scale).map(|(number, scale)| number * scale);
    mbps.ok_or("use bits a second, as in 100G, 2.5Gb/s or 500M".into())
}

pub fn run(args: &Args) -> Outcome {
    let meeting = Meeting::join(args.libpmix.as_deref(), args.timeout);
    let meeting = meeting.map_err(|error| error.to_string())?;
    let Some(mut meeting) = meeting.filter(|meeting| !meeting.is_one_node()) else {
        let how = "links must be started as a job with PMIx or PMI, as by \
            `srun --mpi=pmix --ntasks-per-node=1` or `mpirun --map-by ppr:1:node`";
        return Err(Failure::Usage(how.into()));
    };
    // Launchers give ranks a terminal, wherever their own output goes.
    anstream::ColorChoice::Never.write_global();
    // Only the rank that prints may fail: a launcher ends the job at the first failure.
    let outcome = match rounds::play(&mut meeting, args) {
        End::Silent => Ok(true),
        End::Report(report)
            if report.nodes.len() == 1 && !args.quick && args.format != Format::Env =>
        {
            let cause = "links measures between nodes, and this job has only one";
            Err(Failure::Usage(cause.into()))
        }
        End::Report(report) => show::show(&report, args),
        End::GivenUp(cause) => {
            say(&cause);
            std::thread::sleep(RELAY_TIME);
            meeting.end_job();
            return Ok(false);
        }
    };
    meeting.leave();
    outcome
}

#[cfg(test)]
mod tests {
    use super::megabits;

    #[test]
    fn rates_are_read_as_people_type_them() {
        for text in [
            "2.5G",
            " 2.5 Gb/s ",
            "2.5gbit",
            "2500M",
            "2500Mbps",
            "2500 MBit/s",
        ] {
            assert_eq!(megabits(text), Ok(2500.0), "{text}");
        }
        for text in [
            "", "100", "0G", "-1G", "25GB/s", "G", "1T", "infG", "1é", "1Gx",
        ] {
            assert!(megabits(text).is_err(), "{text}");
        }
    }
}
