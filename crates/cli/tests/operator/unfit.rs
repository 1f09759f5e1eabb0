//! What a node may be drained for, and what not.

use crate::nodes::*;
use nearnic_cli::doctor::checks::{Baseline, Fitness};
use nearnic_core::node::Gid;
use nearnic_core::rails::Rails;
use nearnic_core::settings::{Layer, Layers, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;

fn fitness(node: &Snapshot, settings: &Settings, baseline: Baseline) -> Fitness {
    Fitness::judge(node, settings, &Rails::find(node, settings), baseline)
}

fn unfit(node: &Snapshot, baseline: Baseline) -> String {
    fitness(node, &Settings::default(), baseline)
        .unfit
        .join("; ")
}

fn move_to_subnet(node: &mut Snapshot, name: &str) {
    port(node, name).gids = vec![Gid::parse(0, "fec0:0:0:7::1").unwrap()];
}

fn narrow_gpu(node: &mut Snapshot, gpu: usize) {
    node.node.gpus[gpu]
        .details
        .pci_link
        .as_mut()
        .unwrap()
        .current = HALF;
}

fn each_card(node: &mut Snapshot, damage: fn(&mut Snapshot, &str)) {
    (0..12).for_each(|number| damage(node, &format!("mlx5_{number}")));
}

/// What shows without a baseline, and a part of its reason.
const FAULTS: &[(Damage, &str)] = &[
    (|it| unplug(it, "mlx5_3"), "mlx5_3:1 is down"),
    (|it| lose_card(it, "mlx5_3"), "seems missing"),
    (
        |it| port(it, "mlx5_3").rate_mbps = Some(100_000),
        "mlx5_3:1 runs at 100 Gb/s",
    ),
    (
        |it| train(it, "mlx5_3", HALF),
        "mlx5_3 has a PCI link of 16 GT/s x8",
    ),
    (
        |it| train(it, "mlx5_3", GEN3),
        "mlx5_3 has a PCI link of 8 GT/s x16",
    ),
    (|it| narrow_gpu(it, 5), "GPU 5 has a PCI link of 16 GT/s x8"),
    (
        |it| move_to_subnet(it, "mlx5_3"),
        "mlx5_3:1 is on subnet fec0:0:0:7",
    ),
];

#[test]
fn a_rail_or_gpu_that_is_gone_down_slow_narrow_or_astray_is_unfit() {
    let good = dgx();
    for (damage, reason) in FAULTS {
        for baseline in [Baseline::None, Baseline::Given(&good)] {
            let said = unfit(&damaged(dgx(), damage), baseline);
            assert!(said.contains(reason), "{reason}: {said}");
        }
    }
}

#[test]
fn what_the_baseline_has_too_is_by_design() {
    for (damage, reason) in FAULTS {
        let node = damaged(dgx(), damage);
        assert_eq!(unfit(&node, Baseline::Given(&node)), "", "{reason}");
    }
}

#[test]
fn what_may_be_a_design_needs_a_baseline() {
    let table: &[(Damage, &str)] = &[
        (
            |it| (0..8).for_each(|gpu| narrow_gpu(it, gpu)),
            "PCI link's width is x8, not x16",
        ),
        (
            |it| each_card(it, |it, name| train(it, name, HALF)),
            "PCI link is 16 GT/s x8",
        ),
        (
            |it| each_card(it, |it, name| port(it, name).rate_mbps = Some(100_000)),
            "rate is 100 Gb/s",
        ),
        (
            |it| {
                ["mlx5_0", "mlx5_1"]
                    .iter()
                    .for_each(|name| move_to_subnet(it, name))
            },
            "subnet is fec0:0:0:7",
        ),
        (|it| it.node.cards.clear(), "mlx5_9 (0000:ba:00.0): missing"),
    ];
    for (damage, reason) in table {
        let node = damaged(dgx(), damage);
        assert_eq!(unfit(&node, Baseline::None), "", "{reason}");
        assert_eq!(unfit(&node, Baseline::Unusable), "", "{reason}");
        let said = unfit(&node, Baseline::Given(&dgx()));
        assert!(said.contains(reason), "{reason}: {said}");
    }
    let said = unfit(
        &damaged(dgx(), |it| lose_gpu(it, 2)),
        Baseline::Given(&dgx()),
    );
    assert!(said.contains("GPU 0000:47:00.0: missing"), "{said}");
}

#[test]
fn what_slows_no_job_is_not_unfit() {
    let harmless: &[Damage] = &[
        |_| {},
        |it| count(it, "mlx5_3", "symbol_error", 65_535),
        |it| each_card(it, |it, name| counters(it, name).link_downs = Some(300)),
        |it| details(it, "mlx5_3").firmware = Some("20.43".into()),
        |it| {
            each_card(it, |it, name| {
                details(it, name).firmware = Some("20.43".into())
            })
        },
        |it| unplug(it, "mlx5_4"),
        |it| lose_card(it, "mlx5_4"),
        |it| train(it, "mlx5_4", HALF),
        |it| port(it, "mlx5_4").rate_mbps = Some(100_000),
        |it| move_to_subnet(it, "mlx5_4"),
        |it| card(it, "mlx5_3").openable = false,
        |it| card(it, "mlx5_3").name = "ibp74s0".into(),
        |it| it.node.gpus[5].details.pci_link.as_mut().unwrap().current = GEN3,
        |it| each_card(it, |it, name| port(it, name).rate_mbps = Some(400_000)),
    ];
    let (good, fit) = (
        dgx(),
        Fitness {
            unfit: Vec::new(),
            is_judged: true,
        },
    );
    for (row, damage) in harmless.iter().enumerate() {
        for baseline in [Baseline::None, Baseline::Given(&good)] {
            let found = fitness(&damaged(dgx(), damage), &Settings::default(), baseline);
            assert_eq!(found, fit, "row {row}");
        }
    }
}

#[test]
fn the_baseline_of_another_kind_of_node_drains_nothing() {
    let elsewhere = damaged(dgx(), |it| it.host = "gpu01".into());
    let login = damaged(dgx(), |it| {
        (it.node.cards, it.node.gpus) = Default::default()
    });
    for node in [mini(), login] {
        assert_eq!(unfit(&node, Baseline::Given(&elsewhere)), "");
    }
    let sibling = damaged(dgx(), |it| lose_gpu(it, 2));
    assert!(unfit(&sibling, Baseline::Given(&elsewhere)).contains("missing"));
}

#[test]
fn a_lost_baseline_leaves_only_dead_rails_and_proves_no_node_fit() {
    let found = fitness(
        &damaged(dgx(), |it| narrow_gpu(it, 5)),
        &Settings::default(),
        Baseline::Unusable,
    );
    assert_eq!(found, Fitness::default());
    assert!(
        unfit(
            &damaged(dgx(), |it| unplug(it, "mlx5_3")),
            Baseline::Unusable
        )
        .contains("is down")
    );
}

#[test]
fn a_slip_in_the_settings_drains_nothing() {
    let good = dgx();
    for (setting, is_judged) in [
        ("NEARNIC_DEVICES=mlx6_*", false),
        ("NEARNIC_SUBNET=fec0:0:0:9", false),
        (
            "NEARNIC_DEVICES=mlx5_0,mlx5_1,mlx5_2,mlx_3,mlx5_[6-9]",
            true,
        ),
        ("NEARNIC_DEVICES=^mlx5_3", true),
    ] {
        let job = Layer::from_own_vars(&Vars::from_entries(&[setting]));
        let settings = Layers {
            job,
            ..Layers::default()
        }
        .resolve()
        .unwrap();
        for baseline in [Baseline::None, Baseline::Given(&good)] {
            let expected = Fitness {
                unfit: Vec::new(),
                is_judged,
            };
            assert_eq!(fitness(&good, &settings, baseline), expected, "{setting}");
        }
    }
}

#[test]
fn a_roce_rail_without_its_address_or_on_another_subnet_is_unfit() {
    let node = |odd| {
        on_ethernet(dgx(), |card| {
            format!("10.1.{}.{}/24", u8::from(card == odd), card + 1)
        })
    };
    assert_eq!(unfit(&node(99), Baseline::None), "");
    assert!(unfit(&node(2), Baseline::None).contains("mlx5_2:1 on 10.1.1.0/24"));
    let flushed = damaged(node(99), |it| port(it, "mlx5_1").gids.truncate(1));
    assert!(unfit(&flushed, Baseline::None).contains("mlx5_1:1 is active but has no IPv4"));
    let isolated = on_ethernet(dgx(), |card| format!("10.1.{card}.1/24"));
    assert_eq!(unfit(&isolated, Baseline::None), "");
}
