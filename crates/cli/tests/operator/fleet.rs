//! Grouping nodes, and finding the odd ones.

use crate::nodes::*;
use nearnic_cli::doctor::checks::{Fleet, Profile};
use nearnic_core::inventory::Record;
use nearnic_core::node::CpuSet;
use nearnic_core::snapshot::Snapshot;
use std::sync::Arc;

fn profile(snapshot: &Snapshot) -> Profile {
    Profile::new(snapshot, &rails(snapshot)).with_errors(snapshot)
}

fn recorded(snapshot: &Snapshot) -> Profile {
    Profile::from_record(&Record::new(snapshot, &rails(snapshot)))
}

/// Each group as `USUAL, ODD NODES: DIFFERENCES`, of so many nodes with each profile.
fn grouped(nodes: &[(usize, Profile)]) -> Vec<String> {
    let mut fleet = Fleet::default();
    for (count, profile) in nodes {
        (0..*count).for_each(|_| fleet.add(profile.clone()));
    }
    let list = |nodes: &[usize]| nodes.iter().copied().collect::<CpuSet>().to_string();
    let groups = fleet.groups().into_iter().map(|group| {
        let odd = group.odd.iter();
        odd.fold(list(&group.usual), |text, odd| {
            format!(
                "{text}, {}: {}",
                list(&odd.nodes),
                odd.differences.join("; ")
            )
        })
    });
    groups.collect()
}

fn dgx_with(damage: Damage) -> Profile {
    profile(&damaged(dgx(), damage))
}

#[test]
fn kinds_are_groups_however_few() {
    let other_gpus = dgx_with(|it| {
        it.node
            .gpus
            .iter_mut()
            .for_each(|gpu| gpu.id.device = 0x2330)
    });
    let other_cpus = dgx_with(|it| it.node.cores = Arc::new(it.node.cores[..16].to_vec()));
    let nodes = [
        (1, profile(&mini())),
        (20, profile(&dgx())),
        (3, other_gpus),
        (2, other_cpus),
    ];
    assert_eq!(grouped(&nodes), ["1-20", "21-23", "24-25", "0"]);
}

#[test]
fn nodes_that_lack_something_are_odd_unless_they_are_many() {
    let without = dgx_with(|it| lose_card(it, "mlx5_4"));
    let missing = "mlx5_4 (0000:61:00.0): missing";
    let with = |good, others| grouped(&[(good, profile(&dgx())), (others, without.clone())]);
    assert_eq!(with(1, 1), [format!("0, 1: {missing}")]);
    assert_eq!(with(100, 10), [format!("0-99, 100-109: {missing}")]);
    assert_eq!(with(100, 50), ["0-99", "100-149"]);
}

#[test]
fn a_node_whose_driver_did_not_load_is_odd() {
    let groups = grouped(&[
        (5, profile(&dgx())),
        (1, dgx_with(|it| it.node.cards.clear())),
    ]);
    assert!(
        groups.len() == 1 && groups[0].starts_with("0-4, 5: mlx5_0 (0000:08:00.0), "),
        "{groups:?}"
    );
}

#[test]
fn each_fact_is_voted_on_so_no_node_need_be_whole() {
    let nodes = [
        (1, dgx_with(|it| unplug(it, "mlx5_0"))),
        (
            1,
            dgx_with(|it| details(it, "mlx5_1").firmware = Some("99".into())),
        ),
        (1, dgx_with(|it| count(it, "mlx5_2", "symbol_error", 500))),
    ];
    assert_eq!(
        grouped(&nodes),
        [
            ", 0: mlx5_0:1: state is down, not active, 1: mlx5_1: firmware is 99, not 20.39, \
          2: mlx5_2:1: count of link errors is high, not low"
        ]
    );
}

#[test]
fn a_node_that_retransmits_is_odd() {
    let good = on_ethernet(dgx(), |card| format!("10.1.0.{}/24", card + 1));
    let lossy = damaged(good.clone(), |it| {
        count(it, "mlx5_2", "packet_seq_err", 5000)
    });
    assert_eq!(
        grouped(&[(2, profile(&good)), (1, profile(&lossy))]),
        ["0-1, 2: mlx5_2:1: count of retransmits is high, not low"]
    );
}

#[test]
fn of_two_nodes_the_worse_is_odd_whichever_is_first() {
    let (good, down) = (
        (1, profile(&dgx())),
        (1, dgx_with(|it| unplug(it, "mlx5_0"))),
    );
    let difference = "mlx5_0:1: state is down, not active";
    assert_eq!(
        grouped(&[good.clone(), down.clone()]),
        [format!("0, 1: {difference}")]
    );
    assert_eq!(grouped(&[down, good]), [format!("1, 0: {difference}")]);
}

#[test]
fn inventories_and_captures_are_compared_on_what_both_know() {
    let down = recorded(&damaged(dgx(), |it| unplug(it, "mlx5_9")));
    let nodes = [
        (5, recorded(&dgx())),
        (5, profile(&dgx())),
        (1, down),
        (2, recorded(&mini())),
    ];
    assert_eq!(
        grouped(&nodes),
        ["0-9, 10: mlx5_9:1: state is down, not active", "11-12"]
    );
}
