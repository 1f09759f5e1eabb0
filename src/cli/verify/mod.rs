//! `nearnic verify`

mod client;

use crate::args::{Format, PerRank, entry_for, seconds};
use crate::exec::launcher;
use crate::output::{self, JSON_VERSION, Table, painted};
use crate::pmix::ALL_RANKS;
use crate::pmix::sys::*;
use crate::site::{NO_FABRIC, Site, SiteArgs};
use crate::{Failure, Outcome};
use client::Client;
use nearnic_core::audit::Severity;
use nearnic_core::audit::ranks::{Facts, JobFindings, RankReport, across_ranks, rank_list};
use nearnic_core::env::Vars;
use nearnic_core::inventory::Record;
use nearnic_core::job::Job;
use nearnic_core::machine::Vantage;
use nearnic_core::node::CpuSet;
use nearnic_core::place::{Rank, Ranks};
use nearnic_core::probe::hwloc;
use nearnic_core::probe::process::{self, say};
use nearnic_core::text::{counted, joined};
use serde_json::json;
use std::collections::BTreeSet;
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
    let connected = Client::connect(args.libpmix.as_deref(), args.timeout);
    let Some(client) = connected
        .inspect_err(|cause| say(&format!("{cause}; this rank reports alone")))
        .unwrap_or_default()
    else {
        return show(
            &[own_report(args, None)?],
            &[],
            JobFindings::default(),
            args.format,
        );
    };
    // A rank that cannot judge itself still takes part, so that the others need not wait for it.
    let report = own_report(args, Some(&client)).unwrap_or_else(
        |(Failure::Usage(cause) | Failure::Failed(cause))| RankReport {
            rank: client.rank(),
            host: process::hostname(),
            problems: vec![cause],
            ..RankReport::default()
        },
    );
    let outcome = match client.gather(
        &serde_json::to_vec(&report).unwrap_or_default(),
        args.timeout,
    ) {
        // Only the rank that prints may fail: a launcher ends the job at the first failure.
        None => Ok(true),
        Some(gathered) => {
            let reports: Vec<Option<RankReport>> = gathered
                .iter()
                .map(|bytes| serde_json::from_slice(bytes.as_ref()?).ok())
                .collect();
            let missing: Vec<_> = (0..reports.len())
                .filter(|&rank| reports[rank].is_none())
                .collect();
            let reports: Vec<_> = reports.into_iter().flatten().collect();
            let mut findings = across_ranks(&reports);
            if !missing.is_empty() {
                let ranks = if missing.len() == 1 { "rank" } else { "ranks" };
                findings.problems.push(format!(
                    "{ranks} {} did not report within {:?}",
                    rank_list(&missing),
                    args.timeout
                ));
            }
            show(&reports, &missing, findings, args.format)
        }
    };
    client.leave();
    outcome
}

fn own_report(args: &Args, client: Option<&Client>) -> Result<RankReport, Failure> {
    let site = site(args, client)?;
    let view = site.view()?;
    if view.node.cards.is_empty() {
        return Err(NO_FABRIC.to_owned().into());
    }
    let (local_rank, ranks, launcher_cpus) = neighbours(client, site.replayed)?;
    let own_cpus = ranks.get(local_rank).and_then(|rank| rank.cpus.clone());
    let mut job = Job::new(site.machine.clone(), ranks, Vantage::Task);
    let launch = job
        .launch(local_rank, &site.environment)
        .ok_or("the launcher does not count this rank".to_owned())?;
    let expected = &args.expected;
    let listed_cpus = entry_for(&expected.cpus, local_rank);
    let facts = Facts {
        vars: &site.vars(),
        unconfined: !process::in_slurm_cgroup(),
        cpus: own_cpus.or_else(process::affinity),
        expected_cpus: listed_cpus.cloned().or(launcher_cpus),
        expected_gpus: site
            .with_gpus(&expected.gpus, local_rank)?
            .map(|entries| Vars::from_entries(&entries)),
    };
    let rank = client
        .map(Client::rank)
        .or(launcher().rank())
        .unwrap_or(local_rank);
    let mut report = RankReport::new(rank, process::hostname(), &launch, &facts);
    report.node =
        (local_rank == 0).then(|| Record::new(process::hostname(), &view.node, &view.rails));
    Ok(report)
}

/// On a machine with no card, a launcher that replays one is what there is to check.
fn site(args: &Args, client: Option<&Client>) -> Result<Site, Failure> {
    let site = Site::load(&args.site)?;
    let client = client.filter(|_| !site.replayed && site.machine.node.cards.is_empty());
    let shared = [PMIX_HWLOC_XML_V2, PMIX_HWLOC_XML_V1]
        .into_iter()
        .find_map(|key| client?.local(ALL_RANKS, key, |value| hwloc::replay(value.text()?).ok()));
    Ok(shared.map_or(site, |node| Site::of(node, true, &args.site)))
}

/// This rank's local rank, what the plugin knew of the node's ranks, and the CPUs the launcher meant it to have.
fn neighbours(
    client: Option<&Client>,
    replayed: bool,
) -> Result<(usize, Ranks, Option<CpuSet>), Failure> {
    let own = Rank {
        cpus: process::binding(),
        assigned: Vec::new(),
    };
    let peers = client.and_then(|client| {
        let peers = client.local(ALL_RANKS, PMIX_LOCAL_PEERS, |value| {
            Some(value.local_peers())
        })?;
        Some((
            client,
            peers
                .iter()
                .position(|&peer| peer as usize == client.rank())?,
            peers,
        ))
    });
    let Some((client, local_rank, peers)) = peers else {
        let identity = launcher().identity()?;
        return Ok((
            identity.local_rank,
            Ranks::Own {
                rank: own,
                count: identity.count,
            },
            None,
        ));
    };
    let describe = |&peer: &u32| Rank {
        cpus: client.local(peer, PMIX_CPUSET, |value| value.text()?.parse().ok()),
        assigned: client
            .local(peer, PMIX_DEVICE_ID, |value| Some(value.device_names()))
            .unwrap_or_default(),
    };
    let mut ranks: Vec<_> = peers.iter().map(describe).collect();
    let meant = ranks[local_rank].cpus.clone();
    // A launcher that replays a machine only pretends to bind.
    ranks[local_rank].cpus = own.cpus.or(meant.clone().filter(|_| replayed));
    // Slurm binds without telling PMIx.
    if meant.is_none() && ranks[local_rank].cpus.is_some() {
        return Ok((
            local_rank,
            Ranks::Own {
                rank: ranks.swap_remove(local_rank),
                count: Some(peers.len()),
            },
            None,
        ));
    }
    Ok((local_rank, Ranks::All(ranks), meant))
}

fn show(reports: &[RankReport], missing: &[usize], job: JobFindings, format: Format) -> Outcome {
    let wrong = reports
        .iter()
        .filter(|report| !report.problems.is_empty())
        .count();
    let fine = wrong == 0 && job.problems.is_empty();
    let mut table = Table::new(&[
        "rank", "host", "cores", "gpus", "ports", "expected", "result",
    ]);
    for report in reports {
        let (severity, word) = match (report.problems.is_empty(), report.notes.is_empty()) {
            (false, _) => (Severity::Problem, "WRONG"),
            (true, true) => (Severity::Ok, "ok"),
            (true, false) => (Severity::Note, "ok"),
        };
        let details = joined(report.problems.iter().chain(&report.notes), "; ");
        let result = if details.is_empty() {
            word.into()
        } else {
            format!("{word}: {details}")
        };
        let (gpus, separator) = match (format, report.gpus.len()) {
            (Format::Csv, _) => (report.gpus.join(" "), " "),
            (_, 0 | 1) => (report.gpus.concat(), ","),
            (_, count) => (format!("{count} visible"), ","),
        };
        let lists = [
            gpus,
            report.ports.join(separator),
            report.expected_ports.join(separator),
            result,
        ];
        table.row(
            [
                report.rank.to_string(),
                report.host.clone(),
                report.cores.clone(),
            ]
            .into_iter()
            .chain(lists),
            Some(severity),
        );
    }
    let text = match format {
        Format::Json => {
            let ranks: Vec<_> = reports
                .iter()
                .map(|report| RankReport {
                    node: None,
                    ..report.clone()
                })
                .collect();
            let (problems, notes) = (job.problems, job.notes);
            output::json(
                &json!({"version": JSON_VERSION, "ok": fine, "ranks": ranks, "missing": missing, "problems": problems, "notes": notes}),
            )
        }
        Format::Csv => {
            job.problems
                .iter()
                .chain(&job.notes)
                .for_each(|finding| say(finding));
            table.csv()
        }
        Format::Table => {
            let mut text = table.aligned();
            job.problems.iter().for_each(|problem| {
                text += &format!("{} {problem}\n", painted(Severity::Problem, "problem:"))
            });
            job.notes
                .iter()
                .for_each(|note| text += &format!("{} {note}\n", painted(Severity::Note, "note:")));
            if reports.len() + missing.len() > 1 {
                let hosts: BTreeSet<_> = reports.iter().map(|report| &report.host).collect();
                let all = counted(reports.len() + missing.len(), "rank");
                text += &format!(
                    "{} of {all} ok, on {}\n",
                    reports.len() - wrong,
                    counted(hosts.len(), "node")
                );
            }
            text
        }
    };
    output::print(&text).map(|()| fine)
}
