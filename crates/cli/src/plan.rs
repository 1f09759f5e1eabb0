//! `nearnic plan`: turns its flags into the job that a launcher would describe, and prints that job's plan.

use crate::args::{self, DrawnFormat, PerRank};
use crate::node_state::NodeState;
use crate::output::{self, JSON_VERSION, Table, or_empty};
use crate::site::{NO_FABRIC, SiteArgs};
use crate::svg::{self, Placed};
use crate::{Failure, Outcome};
use nearnic_core::node::{CpuSet, Node, Region};
use nearnic_core::plan::card_loads;
use nearnic_core::plan::{NoCards, Plan, Share, plan};
use nearnic_core::rails::Refusal;
use nearnic_core::render::{render, render_share};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::request::{Choice, Environment, MAX_LOCAL_RANKS, Rank, Ranks, Request};
use nearnic_core::text::{joined, printable};
use nearnic_os::probe::Depth;
use nearnic_os::probe::process::say;
use serde::Serialize;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// Preview what each rank of a job would get
#[derive(clap::Args)]
#[command(after_help = "Examples:
  nearnic plan --ranks 8
  nearnic plan --ranks 8 --assign all --format svg > ranks.svg
  nearnic plan --ranks 4 --bind package --policy cpu --format json
  nearnic plan --cpus 0-7:16-23 --gpus 0:4")]
pub struct Args {
    /// How many ranks the node runs
    #[arg(short = 'n', long, value_name = "N", value_parser = rank_count)]
    #[arg(required_unless_present_any = ["cpus", "gpus"], allow_negative_numbers = true)]
    ranks: Option<usize>,
    /// Bind ranks in turn to each core, numa or package; none; or CPU lists as for --cpus [default: core, unless
    /// --assign has cores]
    #[arg(long, value_parser = parse_binding, conflicts_with = "cpus")]
    bind: Option<Binding>,
    #[command(flatten)]
    per_rank: PerRank,
    /// How to print
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: DrawnFormat,
    #[command(flatten)]
    site: SiteArgs,
}

#[derive(Clone)]
enum Binding {
    Core,
    Numa,
    Package,
    None,
    Lists(Vec<CpuSet>),
}

fn parse_binding(text: &str) -> Result<Binding, &'static str> {
    Ok(match text.trim().to_ascii_lowercase().as_str() {
        "core" | "cores" => Binding::Core,
        "numa" => Binding::Numa,
        "package" | "socket" | "sockets" => Binding::Package,
        "none" => Binding::None,
        lists => {
            let lists: Result<_, _> = lists.split(':').map(str::parse).collect();
            let advice = "use core, numa, package, none, or CPU lists such as 0-3:4-7";
            Binding::Lists(lists.map_err(|_| advice)?)
        }
    })
}

fn rank_count(text: &str) -> Result<usize, String> {
    match text.trim().parse() {
        Ok(count @ 1..=MAX_LOCAL_RANKS) => Ok(count),
        _ => Err(format!("use a number from 1 to {MAX_LOCAL_RANKS}")),
    }
}

#[derive(Serialize)]
struct Row {
    local_rank: usize,
    gpus: Vec<usize>,
    cores: Option<String>,
    memory: Option<String>,
    threads: Option<usize>,
    ports: Vec<String>,
    interfaces: Vec<String>,
    env: BTreeMap<String, String>,
    reason: String,
}

pub fn run(args: &Args) -> Outcome {
    let mut state = NodeState::load(&args.site, Depth::Launch)?.with_interfaces()?;
    if state.settings.observe {
        state.settings.observe = false;
        say("observe is on, so jobs are left as they are; this is what they would get");
    }
    let plan = plan(&state.snapshot, &state.settings, &request(args, &state)?);
    let refusal = match &plan.no_cards {
        Some(NoCards::Refused(Refusal::NoFabric)) if has_more_than_cards(&plan) => None,
        Some(NoCards::Refused(Refusal::NoFabric)) => Some(NO_FABRIC.to_owned()),
        Some(NoCards::Refused(refusal)) => Some(refusal.to_string()),
        _ => None,
    };
    let shares: Vec<_> = (0..)
        .map_while(|local_rank| plan.rank(local_rank))
        .collect();
    if refusal.is_none() {
        print_launch_messages(&plan, shares.len());
    }
    let rows = || rows(&plan, &shares);
    match args.format {
        // A script still gets its rows; a person needs only the cause.
        DrawnFormat::Table if refusal.is_some() => {}
        DrawnFormat::Table => output::print(&tables(&plan, &rows()))?,
        DrawnFormat::Csv => output::print(&csv(&plan, &rows()))?,
        DrawnFormat::Json => output::print(&json(&plan, &rows()))?,
        DrawnFormat::Svg => {
            let ranks: Vec<_> = shares.into_iter().map(for_drawing).collect();
            output::print(&svg::draw(&state, &ranks))?;
        }
    }
    match refusal {
        Some(cause) => Err(cause.into()),
        None => Ok(true),
    }
}

/// GPUs, cores and IP interfaces are worth planning without a card too.
fn has_more_than_cards(plan: &Plan) -> bool {
    let all = plan.snapshot.interfaces.iter();
    let configured = all.filter(|interface| interface.is_configured() && !interface.is_loopback());
    let has_choice = configured.count() > 1 || plan.settings.interfaces.is_some();
    plan.settings.assign.any() || (has_choice && plan.interfaces.apply())
}

fn request(args: &Args, state: &NodeState) -> Result<Request, Failure> {
    let PerRank { cpus, gpus } = &args.per_rank;
    let count = args.ranks.unwrap_or(cpus.len().max(gpus.len()));
    let cpu_sets = cpu_sets(&state.snapshot.node, args)?;
    // One list that all ranks have is the job's, as a batch system would give it.
    let job_cpus = match cpus.as_slice() {
        [only] if state.settings.assign.cores => Some(only.clone()),
        _ => None,
    };
    let rank = |local_rank| Rank {
        cpus: args::entry_for(&cpu_sets, local_rank).cloned(),
        assigned: Vec::new(),
    };
    let choice = match args.bind {
        Some(Binding::None) => Choice::Unbound,
        None if cpus.is_empty() || job_cpus.is_some() => Choice::Default,
        _ => Choice::Bound,
    };
    Ok(Request {
        ranks: Ranks::All((0..count).map(rank).collect()),
        environment: environment(state, gpus)?,
        job_cpus,
        binding_is_chosen: choice.stays(&state.inputs.layers),
        ..Request::default()
    })
}

/// The bindings that ranks take in turn.
fn cpu_sets(node: &Node, args: &Args) -> Result<Vec<CpuSet>, Failure> {
    let sets = match &args.bind {
        _ if !args.per_rank.cpus.is_empty() => args.per_rank.cpus.clone(),
        Some(Binding::Lists(lists)) => lists.clone(),
        None | Some(Binding::Core) => {
            let cores = node.cores.iter();
            cores
                .filter(|core| core.intersects(&node.allowed_cpus))
                .cloned()
                .collect()
        }
        Some(Binding::Numa) => distinct_cpu_sets(&node.numa_nodes),
        Some(Binding::Package) => distinct_cpu_sets(&node.packages),
        Some(Binding::None) => Vec::new(),
    };
    if let Some(cpus) = sets.iter().find(|cpus| !node.cpus.includes(cpus)) {
        return Err(Failure::Usage(format!(
            "CPUs {cpus} are not all on this machine, which has {}",
            node.cpus
        )));
    }
    Ok(sets)
}

/// Two NUMA nodes can share their cores, as DRAM and HBM do, and some have no cores.
fn distinct_cpu_sets(regions: &[Region]) -> Vec<CpuSet> {
    let mut sets: Vec<CpuSet> = Vec::new();
    for region in regions {
        if !region.cpus.is_empty() && !sets.iter().any(|set| set.intersects(&region.cpus)) {
            sets.push(region.cpus.clone());
        }
    }
    sets
}

/// This process's variables, with each of `lists` as a rank's GPUs.
fn environment(state: &NodeState, lists: &[String]) -> Result<Environment, Failure> {
    let with = |list: &String| state.inputs.with_gpus(&state.snapshot, list);
    Ok(match lists {
        [] => Environment::Shared(state.inputs.vars.clone()),
        [only] => Environment::Shared(with(only)?),
        several => Environment::ByRank(several.iter().map(with).collect::<Result<_, _>>()?),
    })
}

fn print_launch_messages(plan: &Plan, count: usize) {
    let mut printed = BTreeSet::new();
    let rank_messages = (0..count).flat_map(|local_rank| {
        let changes = render(plan, local_rank);
        changes.notes.into_iter().chain(changes.report)
    });
    for message in plan.complaints.iter().cloned().chain(rank_messages) {
        if printed.insert(message.clone()) {
            say(&message);
        }
    }
}

fn for_drawing(share: Share) -> Placed {
    Placed {
        gpus: share.gpus,
        ports: share.ports,
        cpus: share.cpus,
        memory: share.memory.map(|memory| memory.nodes),
    }
}

fn rows(plan: &Plan, shares: &[Share]) -> Vec<Row> {
    let (node, numbers) = (plan.node(), gpu_numbers(plan.node()));
    let mut interfaces = Vec::new();
    if plan.interfaces.apply() {
        interfaces.extend(plan.interfaces.names().into_iter().map(String::from));
    }
    let row = |(local_rank, share): (usize, &Share)| {
        let changes = render_share(plan, local_rank, share);
        let set = changes.set.iter();
        Row {
            local_rank,
            gpus: share.gpus.iter().map(|&gpu| numbers[gpu]).collect(),
            cores: share.cpus.as_ref().map(CpuSet::to_string),
            memory: share.memory.as_ref().map(|memory| memory.nodes.to_string()),
            threads: share.threads.map(|threads| threads.count),
            ports: share.ports.iter().map(|&id| node.port_name(id)).collect(),
            interfaces: interfaces.clone(),
            env: set
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
            reason: plan.reason(share) + &changes.left_alone(),
        }
    };
    shares.iter().enumerate().map(row).collect()
}

/// Each rail's card, and any other that a rank has, with the ranks that it carries.
fn loads(plan: &Plan, rows: &[Row]) -> Vec<(String, f64)> {
    let loads = card_loads(rows.iter().map(|row| row.ports.as_slice()));
    let mut cards = Vec::new();
    for (index, card) in plan.node().cards.iter().enumerate() {
        let load = loads.get(card.name.as_str()).copied();
        if load.is_some() || plan.rails.cards.contains(&index) {
            let rounded = (load.unwrap_or(0.0) * 100.0).round() / 100.0;
            cards.push((printable(&card.name), rounded));
        }
    }
    cards
}

fn json(plan: &Plan, rows: &[Row]) -> String {
    let card = |(name, load)| json!({"name": name, "load": load});
    let cards: Vec<_> = loads(plan, rows).into_iter().map(card).collect();
    output::json(&json!({"version": JSON_VERSION, "ranks": rows, "cards": cards}))
}

fn tables(plan: &Plan, rows: &[Row]) -> String {
    let mut ranks = Table::new(&[
        "rank",
        "gpu",
        "cores",
        "memory",
        "threads",
        "ports",
        "interfaces",
        "reason",
    ]);
    for row in rows {
        let cells = [
            row.local_rank.to_string(),
            row.gpus.iter().copied().collect::<CpuSet>().to_string(),
            or_empty(row.cores.as_ref()),
            or_empty(row.memory.as_ref()),
            or_empty(row.threads),
            row.ports.join(","),
            row.interfaces.join(","),
            row.reason.clone(),
        ];
        ranks.row(cells, None);
    }
    let loads = loads(plan, rows);
    if loads.is_empty() {
        return ranks.aligned();
    }
    let mut cards = Table::new(&["card", "ranks"]);
    for (name, load) in loads {
        cards.row([name, load.to_string()], None);
    }
    format!("{}\n{}", ranks.aligned(), cards.aligned())
}

/// Scripts count on the first five columns, so the others follow, and only where they are assigned.
fn csv(plan: &Plan, rows: &[Row]) -> String {
    const HEADER: &[&str] = &[
        "local_rank",
        "gpus",
        "cores",
        "ports",
        "reason",
        "memory",
        "threads",
    ];
    let assign = plan.settings.assign;
    let columns = if assign.memory || assign.threads {
        HEADER.len()
    } else {
        5
    };
    let mut table = Table::new(&HEADER[..columns]);
    for row in rows {
        let cells = [
            row.local_rank.to_string(),
            joined(&row.gpus, " "),
            or_empty(row.cores.as_ref()),
            row.ports.join(" "),
            row.reason.clone(),
            or_empty(row.memory.as_ref()),
            or_empty(row.threads),
        ];
        table.row(cells.into_iter().take(columns), None);
    }
    table.csv()
}
