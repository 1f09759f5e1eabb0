//! Seeded faults of every kind, among noise: exactly those are found.

use crate::cluster::{Cluster, Fault, Random, faults};
use nearnic_cli::links::analysis::State;
use std::collections::BTreeSet;

/// Spoils about `share` of the links, and returns what should be found.
fn spoil(cluster: &mut Cluster, share: f64, seed: u64) -> BTreeSet<Fault> {
    let (mut random, mut planted) = (Random(seed), BTreeSet::new());
    (cluster.random, cluster.noise) = (Random(!seed), 0.02);
    for (node, ports) in cluster.nodes.iter_mut().enumerate() {
        let rails = ports.len();
        for (rail, port) in ports.iter_mut().enumerate() {
            if !random.chance(share) {
                continue;
            }
            let (directions, state) = match random.between(0.0, 6.0) as usize {
                direction @ (0 | 1) => (direction..direction + 1, State::Slow),
                2 => (0..2, State::Slow),
                3 => (0..2, State::Down),
                4 if !cluster.one_fabric => (0..2, State::Miswired),
                _ => (0..2, State::CutOff),
            };
            match state {
                State::Down => port.rail.fault = Some("link is down".into()),
                State::CutOff => port.network = None,
                State::Miswired => port.network = Some((rail + 1) % rails),
                _ => (directions.clone()).for_each(|it| port.mbps[it] *= random.between(0.05, 0.7)),
            }
            planted.extend(directions.map(|direction| (node, rail, direction, state)));
        }
    }
    planted
}

/// Returns the number of rounds.
fn check(mut cluster: Cluster, share: f64, seed: u64) -> usize {
    let planted = spoil(&mut cluster, share, seed);
    let report = cluster.test();
    let found = faults(&report);
    let missed: Vec<_> = planted.difference(&found).collect();
    let blamed: Vec<_> = found.difference(&planted).collect();
    let nodes = cluster.nodes.len();
    assert_eq!(
        (missed, blamed),
        (vec![], vec![]),
        "{nodes} nodes, seed {seed}"
    );
    println!(
        "{nodes} nodes: {} faults in {} rounds",
        planted.len(),
        report.rounds
    );
    assert!(nodes < 1000 || planted.len() > nodes / 10);
    report.rounds
}

fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..quick
        * if std::env::var("LONG").as_deref() == Ok("1") {
            10
        } else {
            1
        }
}

#[test]
fn ten_thousand_nodes_behind_a_spine() {
    for seed in seeds(1) {
        assert!(check(Cluster::new(10_000, 8), 0.01, seed) <= 8);
    }
}

#[test]
fn ten_thousand_nodes_on_isolated_rails() {
    // Seed 1 miswires two neighbours alike, so that their one spoilt result with all rails cannot be repeated.
    for seed in seeds(1).map(|seed| seed + 1) {
        assert!(check(Cluster::new(10_000, 8).isolated(), 0.01, seed) <= 8);
    }
}

#[test]
fn small_jobs_with_many_bad_links() {
    for seed in seeds(2) {
        for nodes in 7..40 {
            check(Cluster::new(nodes, 4), 0.05, 100 * seed + nodes as u64);
            check(
                Cluster::new(nodes, 4).isolated(),
                0.05,
                100 * seed + nodes as u64,
            );
        }
    }
}
