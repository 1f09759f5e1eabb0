//! `nearnic plan`

use crate::args::{self, Format, PerRank};
use crate::output::{self, JSON_VERSION, Table, or_empty};
use crate::site::{NO_FABRIC, Site, SiteArgs, View};
use crate::topo::gpu_numbers;
use crate::{Failure, Outcome};
use nearnic_core::audit::card_loads;
use nearnic_core::job::Job;
use nearnic_core::machine::Vantage;
use nearnic_core::node::{CpuSet, Node, Region};
use nearnic_core::place::{Basis, MAX_LOCAL_RANKS, Rank, Ranks};
use nearnic_core::probe::process::say;
use nearnic_core::text::{joined, printable};
use serde::Serialize;
use serde_json::json;
use std::collections::BTreeMap;

/// Preview what each rank of a job would get
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic plan --ranks 8
  nearnic plan --ranks 4 --bind package --policy cpu --format json
  nearnic plan --cpus 0-7:16-23 --gpus 0:4")]
pub struct Args {
    /// How many ranks the node runs
    #[arg(short = 'n', long, value_name = "N", value_parser = rank_count, required_unless_present_any = ["cpus", "gpus"], allow_negative_numbers = true)]
    pub ranks: Option<usize>,
    /// Bind ranks in turn to each core, numa or package; none; or CPU lists as for --cpus
    #[arg(long, value_parser = binding, default_value = "core", conflicts_with = "cpus")]
    pub bind: Binding,
    #[command(flatten)]
    pub per_rank: PerRank,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    #[command(flatten)]
    pub site: SiteArgs,
}

#[derive(Clone)]
pub enum Binding {
    Core,
    Numa,
    Package,
    None,
    Lists(Vec<CpuSet>),
}

fn binding(text: &str) -> Result<Binding, String> {
    Ok(match text.trim().to_ascii_lowercase().as_str() {
        "core" | "cores" => Binding::Core,
        "numa" => Binding::Numa,
        "package" | "socket" | "sockets" => Binding::Package,
        "none" => Binding::None,
        lists => {
            let lists: Result<_, _> = lists.split(':').map(str::parse).collect();
            Binding::Lists(
                lists.map_err(|_| "use core, numa, package, none, or CPU lists such as 0-3:4-7")?,
            )
        }
    })
}

fn rank_count(text: &str) -> Result<usize, String> {
    let count = text
        .trim()
        .parse()
        .ok()
        .filter(|count| (1..=MAX_LOCAL_RANKS).contains(count));
    count.ok_or(format!("use a number from 1 to {MAX_LOCAL_RANKS}"))
}

#[derive(Serialize)]
struct Row {
    local_rank: usize,
    gpus: Vec<usize>,
    cores: Option<String>,
    ports: Vec<String>,
    env: BTreeMap<&'static str, String>,
    reason: String,
}

pub fn run(args: &Args) -> Outcome {
    let site = Site::load(&args.site)?;
    let view = site.view()?;
    let count = args
        .ranks
        .unwrap_or(args.per_rank.cpus.len().max(args.per_rank.gpus.len()));
    let places = places(&view.node, args)?;
    let cpus = |local_rank| args::entry_for(&places, local_rank);
    let ranks = (0..count).map(|local_rank| Rank {
        cpus: cpus(local_rank).cloned(),
        assigned: Vec::new(),
    });
    let mut job = Job::new(
        site.machine.clone(),
        Ranks::All(ranks.collect()),
        Vantage::Daemon,
    );

    let numbers = gpu_numbers(&view.node);
    let mut rows = Vec::new();
    let mut refusal =
        (!view.node.has_fabric() && view.rails.live.is_empty()).then(|| NO_FABRIC.to_owned());
    for local_rank in 0..count {
        let own = site.with_gpus(&args.per_rank.gpus, local_rank)?;
        let Some(launch) = job.launch(local_rank, own.as_ref().unwrap_or(&site.environment)) else {
            continue;
        };
        launch.notes.iter().for_each(|note| say(note));
        let (gpus, ports, reason) = match &launch.placement {
            Ok((plan, placement)) => {
                let gpus = match (&placement.handed_out, &placement.basis) {
                    (Some(gpu), _) => vec![numbers[gpu.index]],
                    (None, Basis::Gpus(gpus, _)) => gpus.iter().map(|&gpu| numbers[gpu]).collect(),
                    _ => Vec::new(),
                };
                (
                    gpus,
                    placement
                        .ports
                        .iter()
                        .map(|&port| plan.node.port_name(port))
                        .collect(),
                    placement.reason(&plan.node),
                )
            }
            Err(why) => (Vec::new(), Vec::new(), (*why).to_owned()),
        };
        if !launch.complaints.is_empty() {
            refusal = Some(reason.clone());
        }
        let env = launch.edit.set.iter().cloned().collect();
        rows.push(Row {
            local_rank,
            gpus,
            cores: cpus(local_rank).map(CpuSet::to_string),
            ports,
            env,
            reason: reason + &launch.left_alone(),
        });
    }
    // A script still gets its rows; a person needs only the cause.
    if refusal.is_none() || args.format != Format::Table {
        output::print(&render(&view, &rows, args.format))?;
    }
    refusal.map_or(Ok(true), |cause| Err(cause.into()))
}

/// The bindings that ranks take in turn.
fn places(node: &Node, args: &Args) -> Result<Vec<CpuSet>, Failure> {
    let regions = |regions: &[Region]| {
        let mut sets: Vec<CpuSet> = Vec::new();
        // Two memories can lie over the same cores, and some have none.
        for region in regions {
            if !region.cpus.is_empty() && !sets.iter().any(|set| set.intersects(&region.cpus)) {
                sets.push(region.cpus.clone());
            }
        }
        sets
    };
    let places = match &args.bind {
        _ if !args.per_rank.cpus.is_empty() => args.per_rank.cpus.clone(),
        Binding::Lists(lists) => lists.clone(),
        Binding::Core => node.cores.to_vec(),
        Binding::Numa => regions(&node.numa_nodes),
        Binding::Package => regions(&node.packages),
        Binding::None => Vec::new(),
    };
    match places.iter().find(|cpus| !node.cpus.includes(cpus)) {
        Some(cpus) => Err(Failure::Usage(format!(
            "CPUs {cpus} are not all on this machine, which has {}",
            node.cpus
        ))),
        None => Ok(places),
    }
}

fn render(View { node, rails, .. }: &View, rows: &[Row], format: Format) -> String {
    let loads = card_loads(rows.iter().map(|row| row.ports.as_slice()));
    let used = node.cards.iter().enumerate().filter(|(index, card)| {
        rails.cards.contains(index) || loads.contains_key(card.name.as_str())
    });
    let load = |name: &str| (loads.get(name).unwrap_or(&0.0) * 100.0).round() / 100.0;
    let loads: Vec<_> = used
        .map(|(_, card)| (printable(&card.name), load(&card.name)))
        .collect();
    if format == Format::Json {
        let cards: Vec<_> = loads
            .iter()
            .map(|(name, load)| json!({"name": name, "load": load}))
            .collect();
        return output::json(&json!({"version": JSON_VERSION, "ranks": rows, "cards": cards}));
    }
    let csv = format == Format::Csv;
    let mut ranks = Table::new(if csv {
        &["local_rank", "gpus", "cores", "ports", "reason"]
    } else {
        &["rank", "gpu", "cores", "ports", "reason"]
    });
    for row in rows {
        let gpus = if csv {
            joined(&row.gpus, " ")
        } else {
            row.gpus.iter().copied().collect::<CpuSet>().to_string()
        };
        let ports = row.ports.join(if csv { " " } else { "," });
        ranks.row(
            [
                row.local_rank.to_string(),
                gpus,
                or_empty(row.cores.as_ref()),
                ports,
                row.reason.clone(),
            ],
            None,
        );
    }
    let mut cards = Table::new(&["card", "ranks"]);
    loads
        .into_iter()
        .for_each(|(name, load)| cards.row([name, load.to_string()], None));
    if csv {
        ranks.csv()
    } else {
        format!("{}\n{}", ranks.aligned(), cards.aligned())
    }
}
