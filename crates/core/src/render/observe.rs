//! The line that `observe` logs for a job: what its ranks have, and what they would get.

use super::render_share;
use crate::library::{DIALECTS, lists};
use crate::node::PortId;
use crate::plan::{Plan, Share};
use crate::request::visible::gpu_numbers;
use crate::text::joined;
use serde::Serialize;

const VERSION: u32 = 1;
/// Many syslog daemons cut a line at 8 KiB.
const MAX_ROWS_BYTES: usize = 7000;

#[derive(Serialize)]
struct Observation<'a> {
    version: u32,
    host: &'a str,
    job: &'a str,
    /// Otherwise the ranks got what `would_get` says.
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
    far: bool,
}

#[derive(Serialize)]
struct Resources {
    /// `None` where the library is left to choose.
    ports: Option<String>,
    gpus: String,
    cores: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<String>,
}

/// Returns one line of JSON about the job that its launcher calls `job`. Where the plan knows only
/// the rank that asks, that is taken to be local rank 0.
pub fn observation(plan: &Plan, job: &str) -> String {
    let local_ranks = plan.request.ranks.count();
    let knows_all = plan.knows_peers() && local_ranks == Some(plan.request.ranks.known().len());
    let mut line = Observation {
        version: VERSION,
        host: &plan.snapshot.host,
        job,
        observe: plan.settings.observe,
        local_ranks,
        judged: local_ranks.filter(|_| knows_all).unwrap_or(1),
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
        let is_others = |name: &str| !crate::wrote::is_bookkeeping(name);
        let sets = changes.set.iter().any(|(name, _)| is_others(name));
        let row = row(plan, local_rank, &share, &numbers);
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

fn row(plan: &Plan, local_rank: usize, share: &Share, numbers: &[usize]) -> Row {
    let node = plan.node();
    let cpus = plan
        .request
        .ranks
        .get(local_rank)
        .and_then(|rank| rank.cpus.as_ref());
    let listed = listed_ports(plan, local_rank, share);
    let near = plan.equally_near(share);
    let is_far_from_cores = |port: &PortId| {
        let beside = node.cards[port.card].location.regions.first();
        beside.zip(cpus).is_some_and(|(a, b)| !a.intersects(b))
    };
    let used = listed.as_ref().unwrap_or(&share.ports);
    let far = !near.is_empty()
        && (!used.iter().any(|port| near.contains(port)) || used.iter().all(is_far_from_cores));
    let mut seen: Vec<_> = plan
        .app(local_rank)
        .gpus()
        .iter()
        .map(|gpu| gpu.index)
        .collect();
    seen.dedup();
    let gpu_list = |gpus: &[usize]| joined(gpus.iter().map(|&gpu| numbers[gpu]), ",");
    Row {
        local_rank,
        has: Resources {
            ports: listed.map(|ports| node.port_list(&ports)),
            gpus: gpu_list(&seen),
            cores: cpus.map(ToString::to_string),
            memory: None,
        },
        would_get: Resources {
            ports: (!share.ports.is_empty()).then(|| node.port_list(&share.ports)),
            gpus: gpu_list(&share.gpus),
            cores: share.cpus.as_ref().map(ToString::to_string),
            memory: share.memory.as_ref().map(|policy| policy.nodes.to_string()),
        },
        far,
    }
}

/// The ports in the first list that the rank has for a library of this fabric.
fn listed_ports(plan: &Plan, local_rank: usize, share: &Share) -> Option<Vec<PortId>> {
    let own = *share.ports.first()?;
    let mut dialects = DIALECTS
        .iter()
        .filter(|dialect| dialect.drives(plan.node(), own));
    dialects.find_map(|dialect| {
        let value = plan.library_value(local_rank, dialect.variable)?;
        Some(lists::read(dialect, plan.node(), value).ports)
    })
}
