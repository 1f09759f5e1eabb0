use super::{Args, client::Client};
use crate::Failure;
use crate::args::entry_for;
use crate::exec::launcher;
use crate::pmix::ALL_RANKS;
use crate::pmix::sys::*;
use crate::site::{NO_FABRIC, Site};
use nearnic_core::audit::ranks::{Facts, RankReport};
use nearnic_core::env::Vars;
use nearnic_core::inventory::Record;
use nearnic_core::job::Job;
use nearnic_core::machine::Vantage;
use nearnic_core::node::CpuSet;
use nearnic_core::place::{Rank, Ranks};
use nearnic_core::probe::hwloc;
use nearnic_core::probe::process;

pub fn own_report(args: &Args, client: Option<&Client>) -> Result<RankReport, Failure> {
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

/// This rank's number in the whole job, or on its node where the launcher gives no other.
pub fn number(client: Option<&Client>) -> usize {
    let local_rank = || Some(launcher().launched().ok()?.local_rank);
    let known = client.map(Client::rank).or_else(|| launcher().rank());
    known.or_else(local_rank).unwrap_or(0)
}
