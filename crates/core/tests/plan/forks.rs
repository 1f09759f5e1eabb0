//! A daemon's forks: when a plan is reused, and how the apps of an MPMD job share a node.

use crate::jobs::*;
use nearnic_core::node::CpuSet;
use nearnic_core::plan::Plans;
use nearnic_core::render::{Changes, render};
use nearnic_core::request::{Environment, Ranks, Request};
use nearnic_core::settings::Layer;
use nearnic_core::text::joined;
use nearnic_core::vars::Vars;
use proptest::prelude::*;
use std::sync::Arc;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";

fn eight_gpus() -> String {
    let socket = |[a, b, c, d]: [char; 4]| {
        let pair = |card| format!("host[ gpu ib:{card} ]");
        format!("socket[ cores:8 {} ]", joined([a, b, c, d].map(pair), " "))
    };
    format!(
        "{} {}",
        socket(['a', 'b', 'c', 'd']),
        socket(['e', 'f', 'g', 'h'])
    )
}

struct Fork {
    changes: Changes,
    /// The first fork that had the same plan.
    planned_at: usize,
}

/// Forks `apps`, each a count and a rank's words. The launcher has the variables `own`, or with
/// `None` does not say whose each rank is.
fn fork(machine: &Machine, apps: &[(usize, &str)], own: Option<&str>) -> Vec<Fork> {
    let numbered = apps.iter().zip(0..);
    let ranks = numbered.flat_map(|(&(count, words), app)| vec![(app, rank(words)); count]);
    let (mut numbers, (ranks, environments)): (Vec<_>, (Vec<_>, Vec<_>)) = ranks.unzip();
    numbers.retain(|_| own.is_some());
    let launchers = Vars::from_entries(&rank(own.unwrap_or_default()).1);
    let mut plans = Plans::new(Ranks::All(ranks), Vec::new(), numbers, launchers);
    // Each rank brings a copy of its own, so the one that a plan holds shows for whom it was made.
    let copy = |_| Arc::new(machine.snapshot.clone());
    let snapshots: Vec<_> = environments.iter().map(copy).collect();
    let fork = |(local_rank, mut environment): (usize, Vec<String>)| {
        environment.push(format!("PMIX_RANK={local_rank}"));
        let vars = Vars::from_entries(&environment);
        let mut layers = machine.layers.clone();
        layers.job = Layer::from_vars(&vars, true);
        let request = Request {
            environment: Environment::Own(vars),
            ..machine.request.clone()
        };
        let plan = plans.get(
            local_rank,
            snapshots[local_rank].clone(),
            layers.resolve().unwrap(),
            request,
        );
        let planned_at = snapshots
            .iter()
            .position(|snapshot| Arc::ptr_eq(snapshot, &plan.snapshot));
        Fork {
            changes: render(plan, local_rank),
            planned_at: planned_at.unwrap(),
        }
    };
    environments.into_iter().enumerate().map(fork).collect()
}

fn set(forks: &[Fork], name: &str) -> String {
    joined(
        forks.iter().map(|it| it.changes.get(name).unwrap_or("-")),
        " ",
    )
}

#[test]
fn a_plan_is_reused_only_for_an_equal_job() {
    let site = machine(&eight_gpus(), "assign=all env=MY_NIC={cards}");
    for (second, is_reused) in [
        ("OTHER=2 MORE=3", true),
        ("MY_NIC=mine", false),
        ("OMP_NUM_THREADS=3", false),
        ("JAX_LOCAL_DEVICE_IDS=1", false),
        ("UCX_NET_DEVICES=mine", false),
        ("NEARNIC_POLICY=cpu", false),
        ("gpu=1", false),
    ] {
        let forks = fork(&site, &[(1, "OTHER=1"), (1, second)], None);
        assert_eq!(forks[1].planned_at == 0, is_reused, "{second}");
        let name = second.split('=').next().unwrap();
        assert_eq!(forks[1].changes.get(name), None, "{second}");
    }
}

#[test]
fn ranks_that_take_many_lists_in_turn_cost_a_plan_for_each_list() {
    let lists: Vec<_> = (0..56)
        .map(|it| format!("gpu={},{}", it / 7, (it / 7 + 1 + it % 7) % 8))
        .collect();
    let ranks: Vec<_> = lists
        .iter()
        .cycle()
        .take(168)
        .map(|it| (1, &**it))
        .collect();
    let forks = fork(&machine(&eight_gpus(), "assign=all"), &ranks, None);
    for (rank, fork) in forks.iter().enumerate() {
        assert_eq!(fork.planned_at, rank % 56);
    }
}

#[test]
fn each_app_takes_gpus_that_the_earlier_ones_left() {
    let site = machine(&eight_gpus(), "assign=gpus");
    let (low, high) = ("gpu=0,1,2,3", "gpu=4,5,6,7");
    for (own, apps, expected) in [
        ("", [(4, low), (4, high)], "0 1 2 3 4 5 6 7"),
        ("", [(2, low), (2, high)], "0,1 2,3 4,5 6,7"),
        ("", [(2, "gpu=0,1"), (2, "gpu=2,3")], "0 1 2 3"),
        ("", [(8, ""), (2, "gpu=")], "0 1 2 3 4 5 6 7 - -"),
        ("", [(2, "gpu="), (8, "")], "- - 0 1 2 3 4 5 6 7"),
        ("", [(2, ""), (2, "")], "0,1 2,3 4,5 6,7"),
        ("", [(4, high), (4, "")], "4 5 6 7 0 1 2 3"),
        (low, [(2, low), (2, low)], "0 1 2 3"),
        ("", [(2, low), (2, low)], "0,1 2,3 1 3"),
    ] {
        assert_eq!(
            set(&fork(&site, &apps, Some(own)), CUDA),
            expected,
            "{apps:?}"
        );
    }
    let unnumbered = fork(&site, &[(4, low), (4, high)], None);
    assert_eq!(set(&unnumbered, CUDA), "0 1 2 3 4 5 6 7");
}

#[test]
fn cores_follow_each_apps_gpus() {
    let site = machine(&eight_gpus(), "assign=all");
    let forks = fork(&site, &[(2, "gpu=4,5,6,7"), (2, "gpu=0,1,2,3")], Some(""));
    let cpus = forks.iter().map(|it| it.changes.cpus.clone().unwrap());
    assert_eq!(joined(cpus, " "), "8-11 12-15 0-3 4-7");
}

#[test]
fn no_core_goes_to_two_apps_or_to_none() {
    let site = machine(&eight_gpus(), "assign=all");
    let lists = ["", "gpu=", "gpu=7", "gpu=0,1,2", "gpu=2,3,4,5,6"];
    let app = (1..5usize, prop::sample::select(lists.to_vec()));
    let check = |apps: Vec<(usize, &str)>| {
        let forks = fork(&site, &apps, Some(""));
        let masks = forks.iter().map(|it| it.changes.cpus.as_ref().unwrap());
        let mut cpus: Vec<_> = masks.flat_map(CpuSet::iter).collect();
        cpus.sort_unstable();
        prop_assert_eq!(cpus, Vec::from_iter(0..16));
        Ok(())
    };
    runner(200)
        .run(&prop::collection::vec(app, 2..5), check)
        .unwrap();
}
