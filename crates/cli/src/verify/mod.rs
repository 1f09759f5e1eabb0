//! `nearnic verify`: run as the job, each rank judges itself, and one prints for all.
//!
//! A rank first [meets](crate::meet) the others. It then makes its report ([`rank`]), tries to reach the next node
//! ([`connect`]), and sends the report. The rank that receives them adds what only all together show, and prints ([`summary`]).

pub mod analysis;
mod connect;
mod rank;
mod summary;

use crate::Outcome;
use crate::args::{Format, PerRank, seconds};
use crate::exec::launcher;
use crate::finding::{Finding, Severity};
use crate::meet::Meeting;
use crate::site::SiteArgs;
use crate::verify::analysis::{RankReport, Start, across_ranks, judge_together, rank_list};
use nearnic_core::request::launcher::Kind;
use nearnic_os::probe::process::{self, say};
use rank::Account;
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

pub fn run(args: &Args) -> Outcome {
    // Launchers give ranks a terminal, wherever their own output goes.
    if launcher().rank().is_some() {
        anstream::ColorChoice::Never.write_global();
    }
    let meeting = Meeting::join(args.libpmix.as_deref(), args.timeout);
    let meeting = meeting.inspect_err(|cause| say(&format!("{cause}; this rank reports alone")));
    let Ok(Some(mut meeting)) = meeting else {
        let account = rank::own_account(args, None, false)?;
        return summary::show(&[account.report], &[], &[], args.format);
    };
    let (client, spans_nodes) = (meeting.pmix().copied(), rank::spans_nodes(&meeting));
    // A rank that cannot judge itself still takes part, so that the others need not wait for it.
    let mut account =
        rank::own_account(args, client.as_ref(), spans_nodes).unwrap_or_else(|failure| {
            let mut account = Account::default();
            account.report.rank = rank::number(client.as_ref());
            account.report.host = process::hostname();
            account.report.add_problem("job", failure.into_cause());
            account
        });
    let bytes = serde_json::to_vec(&account).unwrap_or_default();
    let gathered = if spans_nodes {
        let next = (meeting.rank() + 1) % meeting.size();
        meeting.compare_and_gather(&bytes, next, args.timeout, |of_next| {
            try_next_rank(&mut account, &of_next.unwrap_or_default());
            serde_json::to_vec(&account).unwrap_or_default()
        })
    } else {
        meeting.gather(&bytes, args.timeout)
    };
    let outcome = match gathered {
        // Only the rank that prints may fail: a launcher ends the job at the first failure.
        Ok(None) => Ok(true),
        Ok(Some(gathered)) => show_all(&gathered, meeting.is_one_node(), args),
        Err(error) => {
            let message = format!("the ranks could not compare reports: {error}");
            let finding = Finding::without_fix(Severity::Problem, "job", message);
            summary::show(&[account.report], &[], &[finding], args.format)
        }
    };
    meeting.leave();
    outcome
}

fn try_next_rank(account: &mut Account, of_next: &[u8]) {
    let next: Account = serde_json::from_slice(of_next).unwrap_or_default();
    if let (Some(own), Some(next)) = (account.offer.take(), next.offer) {
        account.report.findings.extend(own.try_peer(&next));
    }
}

fn show_all(gathered: &[Option<Vec<u8>>], is_one_node: bool, args: &Args) -> Outcome {
    let (mut reports, mut missing) = (Vec::<(RankReport, Start)>::new(), Vec::new());
    for (rank, bytes) in gathered.iter().enumerate() {
        match bytes.as_deref().map(serde_json::from_slice::<Account>) {
            Some(Ok(account)) => reports.push((account.report, account.start)),
            _ => missing.push(rank),
        }
    }
    let (mut reports, starts): (Vec<_>, Vec<_>) = reports.into_iter().unzip();
    let by = launcher()
        .launched()
        .map_or(Kind::Alone, |launched| launched.by);
    let advice = judge_together(&mut reports, &starts, by);
    let mut findings = across_ranks(&reports);
    findings.extend(advice);
    if !missing.is_empty() {
        let local = if is_one_node { "local " } else { "" };
        let ranks = if missing.len() == 1 { "rank" } else { "ranks" };
        let message = format!(
            "{local}{ranks} {} did not report within {:?}",
            rank_list(&missing),
            args.timeout
        );
        findings.push(Finding::without_fix(Severity::Problem, "job", message));
    }
    summary::show(&reports, &missing, &findings, args.format)
}
