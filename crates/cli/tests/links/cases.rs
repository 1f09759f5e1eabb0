//! One fault at a time, and the words that it gets.

use crate::cluster::{Cluster, RATE, Random, faults, node, said};
use nearnic_cli::finding::Severity::{Note, Ok as Fine, Problem};
use nearnic_cli::links::analysis::{Report, State};

/// Runs the test, which must find just these problems.
#[track_caller]
fn finds(cluster: &mut Cluster, problems: &[&str]) -> Report {
    let report = cluster.test();
    assert_eq!(said(&report, Problem), problems);
    report
}

#[track_caller]
fn keeps(report: &Report, rails: &[usize]) {
    let names: Vec<_> = rails.iter().map(|rail| format!("mlx5_{rail}:1")).collect();
    let line = format!("export NEARNIC_DEVICES='{}'", names.join(","));
    assert_eq!(report.devices_line, Ok(line));
}

#[track_caller]
fn leaves_out(report: &Report, hosts: &str) {
    let cause = report.devices_line.as_ref().unwrap_err();
    assert_eq!(cause.split_once("--exclude=").unwrap().1, hosts);
}

#[test]
fn healthy_nodes_take_three_rounds_at_most() {
    for nodes in 2..70 {
        for mut cluster in [Cluster::new(nodes, 1), Cluster::new(nodes, 4).isolated()] {
            let report = finds(&mut cluster, &[]);
            assert_eq!(report.rounds, if nodes == 2 { 1 } else { 3 });
            assert_eq!((faults(&report), said(&report, Note)), Default::default());
        }
    }
}

#[test]
fn noise_blames_nobody() {
    for seed in 0..200 {
        let mut cluster = Cluster::new(2 + seed as usize % 8, 4);
        (cluster.noise, cluster.random) = (0.02, Random(seed));
        assert_eq!(faults(&finds(&mut cluster, &[])), [].into(), "seed {seed}");
    }
}

#[test]
fn heavy_noise_is_never_called_a_bad_cable() {
    for seed in 0..10 {
        let mut cluster = Cluster::new(64, 2);
        (cluster.noise, cluster.random) = (0.4, Random(seed));
        let findings = cluster.test().findings.into_iter();
        for finding in findings.filter(|it| it.check == "rate") {
            assert!(
                finding.fix.unwrap().contains("may be chance"),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn one_node_or_none_has_no_rounds() {
    let report = finds(&mut Cluster::new(1, 2), &[]);
    assert_eq!(report.rounds, 0);
    keeps(&report, &[0, 1]);
    assert_eq!(finds(&mut Cluster::new(0, 2), &[]).rounds, 0);
    finds(
        &mut Cluster::new(2, 0),
        &["n[0-1] cannot be tested: it has no rail"],
    );
}

#[test]
fn a_slow_direction_is_found_on_any_node_of_any_job() {
    for (nodes, rails) in (2..10).flat_map(|nodes| [(nodes, 2), (nodes + 1, 1)]) {
        for (bad, direction) in (0..nodes).flat_map(|bad| [(bad, 0), (bad, 1)]) {
            let mut cluster = Cluster::new(nodes, rails);
            cluster.nodes[bad][0].mbps[direction] /= 2.0;
            let verb = ["sends", "receives"][direction];
            let message = format!("n{bad} mlx5_0:1 {verb} 100 Gb/s; similar ports carry 200 Gb/s");
            let report = finds(&mut cluster, &[&message]);
            assert_eq!(faults(&report), [(bad, 0, direction, State::Slow)].into());
        }
    }
}

#[test]
fn two_nodes_on_isolated_rails_share_the_blame() {
    let mut cluster = Cluster::new(2, 2).isolated();
    cluster.nodes[1][0].mbps[1] /= 2.0;
    let message = "either n0 mlx5_0:1 sends or n1 mlx5_0:1 receives only 100 Gb/s; similar ports carry 200 Gb/s";
    let suspects = [(0, 0, 0, State::Suspect), (1, 0, 1, State::Suspect)];
    assert_eq!(faults(&finds(&mut cluster, &[message])), suspects.into());

    let mut cluster = Cluster::new(2, 2).isolated();
    cluster.nodes[1][0].network = None;
    let message =
        "n[0-1] mlx5_0:1: active but no node reaches another; which end is at fault cannot be told";
    keeps(&finds(&mut cluster, &[message]), &[1]);
}

#[test]
fn only_a_very_slow_rail_is_left_out() {
    for (share, rails) in [(0.5, &[0, 1, 2, 3][..]), (0.2, &[0, 2, 3])] {
        let mut cluster = Cluster::new(4, 4);
        cluster.nodes[2][1].mbps[0] *= share;
        keeps(&cluster.test(), rails);
    }
}

#[test]
fn a_link_that_came_up_slow_is_no_kind_of_its_own() {
    for rails in [1, 4] {
        let mut cluster = Cluster::new(5, rails);
        cluster.nodes[3][0] = node(1, RATE / 2.0).remove(0);
        let message =
            "n3 mlx5_0:1 sends 100 Gb/s and receives 100 Gb/s; similar ports carry 200 Gb/s";
        let fix = finds(&mut cluster, &[message]).findings[0].fix.clone();
        assert!(
            fix.unwrap()
                .starts_with("its link came up at only 100 Gb/s")
        );
    }
}

#[test]
fn links_that_are_all_slow_are_judged_by_their_rate() {
    let mut cluster = Cluster::new(4, 2);
    let ports = cluster.nodes.iter_mut().flatten();
    ports.for_each(|port| port.mbps = [RATE / 2.0; 2]);
    let message = "most of 8 similar ports on n[0-3] carry 100 Gb/s or less, of the 200 Gb/s that they should";
    finds(&mut cluster, &[message]);
    cluster.expected_mbps = Some(RATE / 2.0);
    finds(&mut cluster, &[]);
    cluster.expected_mbps = None;
    let ports = cluster.nodes.iter_mut().flatten();
    ports.for_each(|port| port.rail.pci_mbps = Some(126_000));
    finds(&mut cluster, &[]);
}

#[test]
fn unlike_nodes_are_judged_by_their_own_like() {
    let mut cluster = Cluster::new(9, 4);
    for place in [1, 3, 5] {
        cluster.nodes[place] = node(2, RATE / 2.0);
    }
    cluster.nodes[7] = node(8, RATE / 4.0);
    let report = finds(&mut cluster, &[]);
    assert_eq!(faults(&report), [].into());
    assert!(said(&report, Note)[0].starts_with("n[1,3,5,7]: other rails or rates"));
    cluster.nodes[3][1].mbps[0] /= 2.0;
    cluster.nodes[8][0].mbps[1] /= 2.0;
    let slow = [(3, 1, 0, State::Slow), (8, 0, 1, State::Slow)];
    assert_eq!(faults(&cluster.test()), slow.into());

    let mut cluster = Cluster::new(4, 2);
    cluster.nodes[0] = node(2, 2.0 * RATE);
    assert_eq!(faults(&finds(&mut cluster, &[])), [].into());
}

#[test]
fn a_card_that_is_missing_at_boot_shifts_only_names() {
    let mut cluster = Cluster::new(4, 4).isolated();
    cluster.nodes[2].remove(1);
    for (place, port) in cluster.nodes[2].iter_mut().enumerate() {
        port.rail.name = format!("mlx5_{place}:1");
    }
    finds(
        &mut cluster,
        &["n2: no rail where the other nodes have mlx5_1:1"],
    );
}

#[test]
fn a_dead_uplink_is_found_behind_active_ports() {
    for nodes in [2, 3, 16] {
        let mut cluster = Cluster::new(nodes, 4);
        cluster
            .nodes
            .iter_mut()
            .for_each(|it| it[0].network = Some(1));
        let message = "mlx5_0:1 is active but cut off from the other rails, on every node";
        keeps(&finds(&mut cluster, &[message]), &[1, 2, 3]);
    }
    for (leaf, hosts) in [(32..64, "n[32-63]"), (0..200, "n[0-199]")] {
        let mut cluster = Cluster::new(256, 4);
        leaf.for_each(|node| cluster.nodes[node][2].network = Some(1));
        let message = format!("{hosts} mlx5_2:1: reach each other but not the rest of their rail");
        keeps(&finds(&mut cluster, &[&message]), &[0, 1, 3]);
    }
}

#[test]
fn isolated_rails_are_a_problem_only_if_their_addresses_deny_it() {
    let mut cluster = Cluster::new(3, 2).isolated();
    let report = finds(&mut cluster, &[]);
    assert_eq!(report.rails[1].reaches, ["mlx5_1:1"]);
    keeps(&report, &[0, 1]);
    cluster.one_fabric = true;
    let message =
        "the rails are separate networks, though their addresses say one: mlx5_0:1 | mlx5_1:1";
    keeps(&finds(&mut cluster, &[message]), &[0]);

    let mut cluster = Cluster::new(3, 4).isolated();
    cluster.one_fabric = true;
    cluster.nodes[1][2].mbps[0] /= 2.0;
    let report = cluster.test();
    assert_eq!(faults(&report), [(1, 2, 0, State::Slow)].into());
    assert!(
        report
            .devices_line
            .unwrap_err()
            .starts_with("3 of the 4 rails would go")
    );
}

#[test]
fn swapped_cables_show_only_on_isolated_rails() {
    for (nodes, bad, who) in [
        (2, 0, "either n0 or n1"),
        (3, 0, "n0"),
        (3, 2, "n2"),
        (9, 4, "n4"),
    ] {
        let mut cluster = Cluster::new(nodes, 4).isolated();
        (cluster.nodes[bad][1].network, cluster.nodes[bad][3].network) = (Some(3), Some(1));
        let message = format!("{who}: the cables of mlx5_1:1 and mlx5_3:1 are swapped");
        let report = finds(&mut cluster, &[&message]);
        assert_eq!(said(&report, Note), [""; 0]);
        if nodes > 2 {
            leaves_out(&report, who);
        }
    }
    let report = Cluster::new(3, 4).test();
    assert!(said(&report, Fine)[0].ends_with("swapped between them cannot be seen"));
}

#[test]
fn a_shared_uplink_shows_with_all_rails_at_once() {
    let mut cluster = Cluster::new(5, 4);
    (0..2).for_each(|rail| cluster.nodes[3][rail].at_once_mbps /= 2.0);
    let report = cluster.test();
    let shared = [0, 1].map(|rail| [0, 1].map(|direction| (3, rail, direction, State::Shared)));
    assert_eq!(faults(&report), shared.into_iter().flatten().collect());
    assert!(
        report.findings[0]
            .fix
            .as_ref()
            .unwrap()
            .starts_with("they share a PCI uplink")
    );

    for ports in &mut cluster.nodes {
        (0..2).for_each(|rail| ports[rail].at_once_mbps = RATE / 2.0);
    }
    let note = "mlx5_0:1,mlx5_1:1 carry 100 Gb/s each with all rails busy and 200 Gb/s alone, between all nodes like n0";
    assert_eq!(said(&finds(&mut cluster, &[]), Note), [note]);
}

#[test]
fn a_fault_between_switches_is_blamed_on_no_port() {
    let mut cluster = Cluster::new(64, 2);
    cluster.path = |[a, b]| if a / 16 == b / 16 { 1.0 } else { 0.5 };
    let report = finds(&mut cluster, &[]);
    assert!(said(&report, Note)[0].starts_with("between good ports, 144 of 384 results were slow"));

    let mut cluster = Cluster::new(8, 1);
    cluster.path = |pair| if pair == [2, 3] { 0.0 } else { 1.0 };
    let message =
        "no connection on 1 path between ports that reach others: n2 mlx5_0:1 and n3 mlx5_0:1";
    assert_eq!(faults(&finds(&mut cluster, &[message])), [].into());
}

#[test]
fn a_node_that_fails_costs_only_its_own_links() {
    let mut cluster = Cluster::new(4, 2);
    cluster.failing = Some(1);
    let report = finds(
        &mut cluster,
        &["n1 cannot be tested: too little locked memory"],
    );
    assert!(
        faults(&report)
            .iter()
            .all(|it| (it.0, it.3) == (1, State::Unknown))
    );
}

#[test]
fn without_traffic_the_nodes_own_words_count() {
    let mut cluster = Cluster::new(4, 4);
    cluster.nodes[1][2].rail.fault = Some("link is down".into());
    let report = cluster.survey().report();
    assert_eq!(said(&report, Problem), ["n1 mlx5_2:1: link is down"]);
    keeps(&report, &[0, 1, 3]);
    cluster.nodes[3][0].rail.fault = Some("link is init".into());
    leaves_out(&cluster.survey().report(), "n[1,3]");
}
