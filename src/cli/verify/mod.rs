//! `nearnic verify`: run as the job, each rank judges itself, and one prints for all.
//!
//! A rank first finds a way to the others: PMIx, else the older PMI, else a socket that the ranks of
//! one node share. It then makes its report ([`rank`]) and sends it. The rank that receives them adds
//! what only all together show, and prints ([`summary`]).

mod client;
mod neighbours;
mod pmi;
mod rank;
mod summary;

use crate::args::{Format, PerRank, seconds};
use crate::exec::launcher;
use crate::site::SiteArgs;
use crate::{Failure, Outcome};
use client::Client;
use nearnic_core::audit::ranks::{JobFindings, RankReport, across_ranks, rank_list};
use nearnic_core::probe::process::{self, say};
use nearnic_core::request::launcher::Kind;
use neighbours::Neighbours;
use pmi::Pmi;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

/// Run as the job, and check that each rank has what it should
#[derive(clap::Args)]
#[command(after_help = "Examples:
  prterun -n 8 nearnic verify
  srun --mpi=pmix -N 2 -n 16 ./wrapper.sh nearnic verify")]
pub struct Args {
    /// How long to wait for the other ranks
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "30")]
    pub timeout: Duration,
    #[command(flatten)]
    pub expected: PerRank,
    /// The PMIx library to use
    #[arg(long, value_name = "FILE")]
    pub libpmix: Option<PathBuf>,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    #[command(flatten)]
    pub site: SiteArgs,
}

/// Each rank's report in the rank that prints, with `None` for the silent. The others get nothing.
type Gathered = Option<Vec<Option<Vec<u8>>>>;

/// How the ranks reach each other.
enum Way {
    Pmix(Client),
    Pmi(Pmi),
    Node(Neighbours),
}

impl Way {
    fn find(args: &Args) -> Option<Self> {
        let launched = launcher().launched().ok();
        let by = launched.map(|launched| launched.by);
        // The workers of these inherit the PMIx identity of the task that started them all.
        if !matches!(by, Some(Kind::Torchrun | Kind::Hydra)) {
            match Client::connect(args.libpmix.as_deref(), args.timeout) {
                Ok(Some(client)) => return Some(Self::Pmix(client)),
                Ok(None) => {}
                Err(cause) => {
                    say(&format!("{cause}; this rank reports alone"));
                    return None;
                }
            }
        }
        let pmi = (by != Some(Kind::Torchrun)).then(Pmi::inherited).flatten();
        pmi.map(Self::Pmi)
            .or_else(|| Neighbours::of(launched?).map(Self::Node))
    }

    fn gather(&self, report: &[u8], limit: Duration) -> io::Result<Gathered> {
        match self {
            Self::Pmix(client) => Ok(client.gather(report, limit)),
            Self::Pmi(pmi) => pmi.gather(report, limit),
            Self::Node(neighbours) => neighbours.gather(report, limit),
        }
    }
}

pub fn run(args: &Args) -> Outcome {
    // Launchers give ranks a terminal, wherever their own output goes.
    if launcher().rank().is_some() {
        anstream::ColorChoice::Never.write_global();
    }
    let Some(way) = Way::find(args) else {
        let report = rank::own_report(args, None)?;
        return summary::show(&[report], &[], JobFindings::default(), args.format);
    };
    let client = match &way {
        Way::Pmix(client) => Some(*client),
        _ => None,
    };
    // A rank that cannot judge itself still takes part, so that the others need not wait for it.
    let report = rank::own_report(args, client.as_ref()).unwrap_or_else(
        |(Failure::Usage(cause) | Failure::Failed(cause))| RankReport {
            rank: rank::number(client.as_ref()),
            host: process::hostname(),
            problems: vec![cause],
            ..RankReport::default()
        },
    );
    let bytes = serde_json::to_vec(&report).unwrap_or_default();
    let outcome = match way.gather(&bytes, args.timeout) {
        // Only the rank that prints may fail: a launcher ends the job at the first failure.
        Ok(None) => Ok(true),
        Ok(Some(gathered)) => show_all(&gathered, matches!(way, Way::Node(_)), args),
        Err(error) => {
            let findings = JobFindings {
                problems: vec![format!("the ranks could not compare reports: {error}")],
                notes: Vec::new(),
            };
            summary::show(&[report], &[], findings, args.format)
        }
    };
    if let Some(client) = client {
        client.leave();
    }
    outcome
}

fn show_all(gathered: &[Option<Vec<u8>>], is_one_node: bool, args: &Args) -> Outcome {
    let (mut reports, mut missing) = (Vec::<RankReport>::new(), Vec::new());
    for (rank, bytes) in gathered.iter().enumerate() {
        match bytes.as_deref().map(serde_json::from_slice) {
            Some(Ok(report)) => reports.push(report),
            _ => missing.push(rank),
        }
    }
    let mut findings = across_ranks(&reports);
    if !missing.is_empty() {
        let local = if is_one_node { "local " } else { "" };
        let ranks = if missing.len() == 1 { "rank" } else { "ranks" };
        findings.problems.push(format!(
            "{local}{ranks} {} did not report within {:?}",
            rank_list(&missing),
            args.timeout
        ));
    }
    summary::show(&reports, &missing, findings, args.format)
}
