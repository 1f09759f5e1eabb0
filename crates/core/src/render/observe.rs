//! The line that is logged for a job: what its ranks came with, what nearnic chose, and what they start with.

use super::{Changes, render_share};
use crate::library::{DIALECTS, Dialect, Sources, lists};
use crate::node::PortId;
use crate::plan::{Plan, Share};
use crate::rails::far::{Place, near_rails};
use crate::request::visible::gpu_numbers;
use crate::text::joined;
use crate::vars::Vars;
use crate::wrote;
use serde::Serialize;

const VERSION: u32 = 1;
/// Many syslog daemons cut a line at 8 KiB.
const MAX_ROWS_BYTES: usize = 6500;
const MAX_NAME_CHARS: usize = 100;

#[derive(Serialize)]
struct Observation<'a> {
    version: u32,
    host: &'a str,
    job: &'a str,
    uid: u32,
    /// By the job's own variables.
    user: Option<String>,
    program: Option<String>,
    observe: bool,
    local_ranks: Option<usize>,
    /// A rank that plans alone can speak only for itself.
    judged: usize,
    far: usize,
    would_change: usize,
    no_cards: Option<String>,
    ranks: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    local_rank: usize,
    has: Resources,
    would_get: Resources,
    /// What it starts with, which is `has` under `observe`.
    got: Resources,
    far: bool,
}

#[derive(Clone, Serialize)]
struct Resources {
    /// `None` where the library is left to choose.
    ports: Option<String>,
    gpus: String,
    cores: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<String>,
}

/// What only a front end knows of a job.
#[derive(Default)]
pub struct LoggedJob<'a> {
    /// What its launcher calls it.
    pub name: &'a str,
    pub uid: u32,
    pub program: Option<&'a str>,
    /// Those of its first rank here, or `None` where they are hidden.
    pub vars: Option<&'a Vars>,
}

/// Returns one line of JSON about a job. Where the plan knows only the rank that asks, that is taken to
/// be local rank 0.
pub fn observation(plan: &Plan, job: &LoggedJob) -> String {
    // A list that an outer launch wrote is not the job's own.
    let own_vars = job.vars.map(|vars| wrote::take_back(vars, |_| false).0);
    let sources = Sources {
        vars: own_vars.as_ref(),
        files: &plan.snapshot.library_variables,
    };
    let user = job
        .vars
        .and_then(|vars| vars.get("SLURM_JOB_USER").or(vars.get("USER")));
    let shortened = |name: &str| name.chars().take(MAX_NAME_CHARS).collect();
    let local_ranks = plan.ranks().count();
    let knows_all = plan.knows_peers() && local_ranks == Some(plan.ranks().known().len());
    let mut line = Observation {
        version: VERSION,
        host: &plan.snapshot.host,
        job: job.name,
        uid: job.uid,
        user: user.map(shortened),
        program: job.program.map(shortened),
        observe: plan.settings.observe,
        local_ranks,
        judged: if knows_all {
            plan.ranks().known().len()
        } else {
            1
        },
        far: 0,
        would_change: 0,
        no_cards: plan.no_cards.as_ref().map(ToString::to_string),
        ranks: Vec::new(),
    };
    let (numbers, mut bytes) = (gpu_numbers(plan.node()), 0);
    for local_rank in 0..line.judged {
        let Some(share) = plan.rank(local_rank) else {
            break;
        };
        let changes = render_share(plan, local_rank, &share);
        let is_others = |name: &str| !wrote::is_bookkeeping(name);
        let sets = changes.set.iter().any(|(name, _)| is_others(name));
        let row = row(plan, sources, local_rank, &share, &changes, &numbers);
        line.far += usize::from(row.far);
        line.would_change += usize::from(sets || changes.binding().is_some());
        bytes += serde_json::to_string(&row).map_or(0, |json| json.len());
        if bytes <= MAX_ROWS_BYTES {
            line.ranks.push(row);
        }
    }
    // Plain strings and numbers always serialise.
    serde_json::to_string(&line).unwrap_or_default()
}

fn row(
    plan: &Plan,
    sources: Sources,
    local_rank: usize,
    share: &Share,
    changes: &Changes,
    numbers: &[usize],
) -> Row {
    let node = plan.node();
    let cpus = plan
        .ranks()
        .get(local_rank)
        .and_then(|rank| rank.cpus.as_ref());
    let listed = listed_ports(plan, sources, share);
    let used = listed.as_ref().unwrap_or(&share.ports);
    let misses =
        |near: Vec<PortId>| !near.is_empty() && !used.iter().any(|port| near.contains(port));
    let is_far_from_cores = |cpus| misses(near_rails(node, &plan.rails, Place::Cpus(cpus)));
    let far = plan.no_cards.is_none()
        && (misses(plan.equally_near(share)) || cpus.is_some_and(is_far_from_cores));
    let mut seen: Vec<_> = plan
        .app(local_rank)
        .gpus()
        .iter()
        .map(|gpu| gpu.index)
        .collect();
    seen.dedup();
    let gpu_list = |gpus: &[usize]| joined(gpus.iter().map(|&gpu| numbers[gpu]), ",");
    let has = Resources {
        ports: listed.map(|ports| node.port_list(&ports)),
        gpus: gpu_list(&seen),
        cores: cpus.map(ToString::to_string),
        memory: None,
    };
    let would_get = Resources {
        ports: (!share.ports.is_empty()).then(|| node.port_list(&share.ports)),
        gpus: gpu_list(&share.gpus),
        cores: share.cpus.as_ref().map(ToString::to_string),
        memory: share.memory.as_ref().map(|policy| policy.nodes.to_string()),
    };
    let mut got = has.clone();
    if !plan.settings.observe {
        // The user's own list stays, and so do all the rank's GPUs unless some were handed out.
        if first_dialect(plan, share).is_some_and(|dialect| changes.get(dialect.variable).is_some())
        {
            got.ports.clone_from(&would_get.ports);
        }
        if !share.handed_out.is_empty() {
            got.gpus.clone_from(&would_get.gpus);
        }
        (got.cores, got.memory) = (would_get.cores.clone(), would_get.memory.clone());
    }
    Row {
        local_rank,
        has,
        would_get,
        got,
        far,
    }
}

/// The first library that drives the rank's cards.
fn first_dialect(plan: &Plan, share: &Share) -> Option<&'static Dialect> {
    let own = *share.ports.first()?;
    DIALECTS
        .iter()
        .find(|dialect| dialect.drives(plan.node(), own))
}

/// The ports in the first list that the rank has for a library of this fabric.
fn listed_ports(plan: &Plan, sources: Sources, share: &Share) -> Option<Vec<PortId>> {
    let own = *share.ports.first()?;
    let mut dialects = DIALECTS
        .iter()
        .filter(|dialect| dialect.drives(plan.node(), own));
    dialects.find_map(|dialect| {
        let value = sources.value(dialect.variable)?;
        Some(lists::read(dialect, plan.node(), value).ports)
    })
}
