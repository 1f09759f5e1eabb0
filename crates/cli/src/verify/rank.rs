//! Gathering what one rank has and what its launcher says of the job, for the core to judge.

use super::Args;
use super::connect::Offer;
use crate::Failure;
use crate::args::entry_for;
use crate::exec::{launcher, own_task};
use crate::inputs::{Inputs, Machine, add_library_files};
use crate::meet::{Client, Meeting, number_in};
use crate::verify::analysis::{Facts, RankReport, Running, Start, listening, plan_as_it_is};
use crate::watch::cgroup::Cgroups;
use nearnic_core::node::CpuSet;
use nearnic_core::render::Handover;
use nearnic_core::request::launcher::{Kind, Launched};
use nearnic_core::request::{JobHosts, Rank, Ranks};
use nearnic_core::settings::{Policy, Settings};
use nearnic_os::probe::{self, Depth, hwloc};
use nearnic_pmix::sys::*;
use nearnic_pmix::{ALL_RANKS, Value};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use std::os::unix::process::parent_id;
use std::path::Path;

/// The ranks of this node as the PMIx server describes them, by local rank.
struct Peers {
    ranks: Vec<Rank>,
    /// Each one's place among the node's sorted ranks.
    places: Vec<usize>,
    own: usize,
}

/// What a rank sends to the one that prints.
#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    pub report: RankReport,
    pub start: Start,
    /// Only a job on several nodes has one.
    pub offer: Option<Offer>,
}

/// Tells whether the job has ranks on other nodes. All its ranks give the same answer.
pub fn spans_nodes(meeting: &Meeting) -> bool {
    let local_peers = |client: &Client| {
        client.local(ALL_RANKS, PMIX_LOCAL_PEERS, |value| {
            Some(value.local_peers().len())
        })
    };
    let here = meeting
        .pmix()
        .and_then(local_peers)
        .or_else(|| launcher().launched().ok()?.count);
    here.is_some_and(|here| meeting.size() > here)
}

pub fn own_account(
    args: &Args,
    client: Option<&Client>,
    spans_nodes: bool,
) -> Result<Account, Failure> {
    let inputs = inputs(args, client)?;
    let (mut snapshot, settings) = inputs.look(Depth::Launch)?;
    // The limit is often low only inside jobs, where nobody runs `doctor`. A topology file alone stands for another
    // machine, which has a limit of its own.
    if !snapshot.replayed || settings.sysfs_root != Path::new("/sys") {
        snapshot.locked_memory = getrlimit(Resource::Memlock).current;
    }
    let peers = client.and_then(Peers::ask);
    let launched = match (&peers, launcher().launched()) {
        (Some(peers), launched) => Launched {
            by: launched.map_or(Kind::Pmix, |launched| launched.by),
            local_rank: peers.own,
            count: Some(peers.ranks.len()),
        },
        (None, launched) => launched.map_err(|error| error.to_string())?,
    };
    let (local_rank, vars) = (launched.local_rank, &inputs.vars);
    if spans_nodes {
        let hosts = JobHosts {
            spans_nodes,
            ..JobHosts::from_vars(vars, launched)
        };
        // Whether the nodes reach each other matters all the more where nearnic is off.
        let settings = Settings {
            policy: Policy::Auto,
            compat_nvd: false,
            ..settings.clone()
        };
        // The plugin may have known more of the job's hosts than a rank can.
        match Handover::received(vars, &snapshot.host).map(Handover::into_snapshot) {
            Some(planned) if planned.reach.is_some() => {
                (snapshot.interfaces, snapshot.reach) = (planned.interfaces, planned.reach);
                add_library_files(&mut snapshot, &settings, vars)?;
            }
            _ => inputs
                .machine
                .add_reach(&mut snapshot, &settings, vars, &hosts)?,
        }
    }
    let task = own_task(launched, parent_id(), vars);
    let mut request = task.request(launched, vars, &inputs.layers);
    let mut cpus = task.cpus.clone();
    let mut launcher_cpus = None;
    if let Some(mut peers) = peers {
        launcher_cpus = peers.ranks[local_rank].cpus.clone();
        let real = task.narrowed(&cpus);
        match &launcher_cpus {
            // A launcher that replays a machine only pretends to bind.
            Some(meant) if real.is_none() && snapshot.replayed => cpus.clone_from(meant),
            _ => peers.ranks[local_rank].cpus.clone_from(&real),
        }
        // Slurm binds without telling PMIx, and after a new binding PMIx's are stale.
        if peers.ranks[local_rank].cpus == launcher_cpus {
            request.ranks = Ranks::All(peers.ranks);
        } else if launched.by != Kind::Slurm {
            request.ranks = Ranks::Own {
                rank: peers.ranks.swap_remove(local_rank),
                count: launched.count,
            };
        }
        request.other_numbering = peers.places;
    }
    let listed_gpus = entry_for(&args.expected.gpus, local_rank);
    let running = Running {
        rank: number(client),
        local_rank,
        launcher_cpus,
        memory: nearnic_os::memory_policy().unwrap_or_default(),
        facts: Facts {
            vars,
            unconfined: task.unconfined,
            cpus: Some(cpus),
            expected_cpus: entry_for(&args.expected.cpus, local_rank).cloned(),
            expected_gpus: listed_gpus
                .map(|list| inputs.with_gpus(&snapshot, list))
                .transpose()?,
        },
    };
    let mut offer = None;
    if spans_nodes && inputs.machine.capture().is_none() {
        let plan = plan_as_it_is(&snapshot, &settings, request.clone(), vars);
        let listening = listening(&plan, vars, launched.by);
        let opened = Offer::open(&snapshot.host, running.rank, listening);
        offer =
            Some(opened.map_err(|cause| format!("cannot listen for the other nodes: {cause}"))?);
    }
    let report = RankReport::judge(&snapshot, &settings, request, &running);
    let mut start = Start::new(vars, &report);
    start.has_meant_cpus |= !args.expected.cpus.is_empty();
    start.has_meant_gpus |= listed_gpus.is_some();
    if local_rank == 0 {
        start.node = Some((snapshot.node, Cgroups::read(std::process::id()).cpus()));
    }
    Ok(Account {
        report,
        start,
        offer,
    })
}

/// This rank's number in the whole job, or on its node where the launcher gives no other.
pub fn number(client: Option<&Client>) -> usize {
    let local_rank = || Some(launcher().launched().ok()?.local_rank);
    let known = client.map(Client::rank).or_else(|| launcher().rank());
    known.or_else(local_rank).unwrap_or(0)
}

/// On a machine with no card, a launcher that replays one is what there is to check.
fn inputs(args: &Args, client: Option<&Client>) -> Result<Inputs, Failure> {
    let mut inputs = Inputs::load(&args.site)?;
    let is_bare = match &inputs.machine {
        Machine::Hardware(hardware) => {
            !hardware.is_replayed() && !probe::has_fabric(hardware, &inputs.settings()?)
        }
        Machine::Captured(_) => false,
    };
    let (Some(client), true) = (client, is_bare) else {
        return Ok(inputs);
    };
    let replay = |xml: Value| hwloc::replay_hardware(xml.text()?).ok();
    let mut keys = [PMIX_HWLOC_XML_V2, PMIX_HWLOC_XML_V1].into_iter();
    let shared = keys.find_map(|key| client.local(ALL_RANKS, key, replay));
    if let Some(hardware) = shared.filter(|hardware| hardware.node().has_fabric()) {
        inputs.machine = Machine::Hardware(hardware);
    }
    Ok(inputs)
}

impl Peers {
    fn ask(client: &Client) -> Option<Self> {
        let sorted = client.local(ALL_RANKS, PMIX_LOCAL_PEERS, |value| {
            Some(value.local_peers())
        })?;
        let mut places: Vec<_> = (0..sorted.len()).collect();
        // Under Open MPI 5, local ranks need not rise with the ranks.
        places.sort_by_cached_key(|&place| client.local(sorted[place], PMIX_LOCAL_RANK, number_in));
        let describe = |&place: &usize| Rank {
            cpus: client.local(sorted[place], PMIX_CPUSET, |value| {
                value.text()?.parse::<CpuSet>().ok()
            }),
            assigned: client
                .local(sorted[place], PMIX_DEVICE_ID, |value| {
                    Some(value.device_names())
                })
                .unwrap_or_default(),
        };
        Some(Self {
            ranks: places.iter().map(describe).collect(),
            own: places
                .iter()
                .position(|&place| sorted[place] as usize == client.rank())?,
            places,
        })
    }
}
