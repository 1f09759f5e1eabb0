//! What one node can show by itself.

use crate::nodes::*;
use nearnic_cli::doctor::checks;
use nearnic_core::node::PciSpeed;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;

fn judged(snapshot: &Snapshot, baseline: Option<&Snapshot>) -> String {
    let mut findings = checks::node(snapshot, &Settings::default(), &rails(snapshot), baseline);
    findings.retain(|finding| finding.check != "uncertain");
    lines(&findings)
}

#[track_caller]
fn check(table: &[(Damage, &str)]) {
    for (damage, expected) in table {
        assert_eq!(judged(&damaged(dgx(), damage), None), *expected);
    }
}

#[test]
fn slow_rails() {
    check(&[
        (|_| {}, ""),
        (
            |it| port(it, "mlx5_3").rate_mbps = Some(100_000),
            "problem speed: mlx5_3:1 runs at 100 Gb/s, slower than the 200 Gb/s of rails like it",
        ),
        (
            |it| port(it, "mlx5_3").rate_mbps = Some(2_500),
            "problem speed: mlx5_3:1 runs at 2.5 Gb/s, slower than the 200 Gb/s of rails like it",
        ),
        (|it| port(it, "mlx5_3").rate_mbps = None, ""),
        (
            |it| port(it, "mlx5_4").rate_mbps = Some(100_000),
            "note speed: mlx5_4:1 runs at 100 Gb/s, slower than the 200 Gb/s of rails like it",
        ),
        (
            |it| unplug(it, "mlx5_3"),
            "problem ports: mlx5_3:1 is down, so its ranks share another rail",
        ),
        (|it| unplug(it, "mlx5_4"), ""),
    ]);
}

#[test]
fn a_slow_rail_is_named_without_gpus_and_on_a_flat_machine() {
    let slow: Damage = |it| port(it, "mlx5_1").rate_mbps = Some(25_000);
    let expected =
        "problem speed: mlx5_1:1 runs at 25 Gb/s, slower than the 200 Gb/s of rails like it";
    let no_gpus = damaged(mini(), |it| it.node.gpus.clear());
    assert_eq!(judged(&damaged(no_gpus, slow), None), expected);
    let flat = healthy(include_str!("../../../../tests/machines/flat-vm-8gpu.xml"));
    let flat = damaged(flat, |it| {
        it.node.cards[1].ports[0].rate_mbps = Some(25_000)
    });
    assert!(
        judged(&flat, None).starts_with("problem speed"),
        "{}",
        judged(&flat, None)
    );
}

#[test]
fn pci_links() {
    check(&[
        (
            |it| train(it, "mlx5_1", HALF),
            "problem pci: mlx5_1 has a PCI link of 16 GT/s x8, below its own maximum of 16 GT/s x16",
        ),
        (
            |it| train(it, "mlx5_4", GEN3),
            "note pci: mlx5_4 has a PCI link of 8 GT/s x16, below its own maximum of 16 GT/s x16",
        ),
        (
            |it| it.node.gpus[5].details.pci_link.as_mut().unwrap().current = HALF,
            "problem pci: GPU 5 has a PCI link of 16 GT/s x8, below its own maximum of 16 GT/s x16",
        ),
        // An idle GPU saves power.
        (
            |it| {
                it.node.gpus[5].details.pci_link.as_mut().unwrap().current = PciSpeed {
                    megatransfers: 2500,
                    ..GEN4
                }
            },
            "",
        ),
    ]);
}

#[test]
fn rails_that_are_all_narrow_are_a_problem_unless_their_slots_are() {
    let mut node = mini();
    train(&mut node, "mlx5_0", GEN3);
    train(&mut node, "mlx5_1", GEN3);
    assert_eq!(judged(&node, None).matches("problem pci").count(), 2);
    for card in &mut node.node.cards {
        card.details.pci_link.as_mut().unwrap().slot_maximum = Some(GEN3);
    }
    let said = judged(&node, None);
    assert!(
        !said.contains("problem") && said.ends_with("; its slot allows no more"),
        "{said}"
    );
}

#[test]
fn a_link_that_the_baseline_shows_as_narrow_is_no_fault() {
    let with = |lanes, megatransfers| {
        damaged(dgx(), |it| {
            it.node.gpus[5].details.pci_link.as_mut().unwrap().current = PciSpeed {
                lanes,
                megatransfers,
            };
            train(it, "mlx5_1", PciSpeed { lanes, ..GEN4 });
        })
    };
    assert_eq!(judged(&with(8, 2500), Some(&with(8, 16_000))), "");
    assert_eq!(
        judged(&with(4, 2500), Some(&with(8, 16_000)))
            .matches("problem pci")
            .count(),
        2
    );
}

#[test]
fn retransmits_are_judged_against_the_bytes_sent() {
    let after = |sent| {
        let mut node = on_ethernet(dgx(), |card| format!("10.1.0.{}/24", card + 1));
        count(&mut node, "mlx5_2", "roce_adp_retrans", 5000);
        counters(&mut node, "mlx5_2").sent_bytes = Some(sent);
        judged(&node, None)
    };
    assert_eq!(
        after(1 << 30),
        "note retransmits: mlx5_2:1 often sends packets again: roce_adp_retrans=5000"
    );
    assert_eq!(after(1 << 40), "");
}

#[test]
fn error_counters() {
    check(&[
        (
            |it| count(it, "mlx5_2", "symbol_error", 10),
            "problem counters: mlx5_2:1 has counted symbol_error=10",
        ),
        (
            |it| count(it, "mlx5_2", "symbol_error", 9),
            "note counters: mlx5_2:1 has counted symbol_error=9",
        ),
        (
            |it| count(it, "mlx5_4", "symbol_error", 99),
            "note counters: mlx5_4:1 has counted symbol_error=99",
        ),
        (
            |it| counters(it, "mlx5_2").link_downs = Some(3),
            "problem counters: mlx5_2:1 has counted link_downed=3",
        ),
        (|it| counters(it, "mlx5_2").link_downs = Some(2), ""),
        // A job that is killed leaves these behind.
        (|it| count(it, "mlx5_2", "local_ack_timeout_err", 5000), ""),
    ]);
}

#[test]
fn the_nodes_own_baseline_forgives_the_errors_that_it_had() {
    let with = |errors| damaged(dgx(), |it| count(it, "mlx5_2", "symbol_error", errors));
    let said = "problem counters: mlx5_2:1 has counted symbol_error=";
    assert_eq!(judged(&with(500), Some(&with(500))), "");
    assert_eq!(
        judged(&with(520), Some(&with(500))),
        format!("{said}20 since the baseline")
    );
    assert_eq!(
        judged(&with(30), Some(&with(500))),
        format!("{said}30 since the baseline")
    );
    let another = damaged(with(500), |it| it.host = "n2".into());
    assert_eq!(judged(&with(500), Some(&another)), format!("{said}500"));
}

#[test]
fn firmware() {
    let others = "mlx5_0,mlx5_1,mlx5_2,mlx5_3";
    let mut node = damaged(dgx(), |it| {
        details(it, "mlx5_7").firmware = Some("20.31".into())
    });
    let said = judged(&node, None);
    assert!(
        said.starts_with(&format!(
            "problem firmware: mixed firmware: 20.31 on mlx5_7; 20.39 on {others}"
        )),
        "{said}"
    );
    details(&mut node, "mlx5_7").board = Some("another board".into());
    assert_eq!(judged(&node, None), "");
    let storage = damaged(dgx(), |it| {
        details(it, "mlx5_4").firmware = Some("20.31".into())
    });
    assert!(judged(&storage, None).starts_with("note firmware"));
}

#[test]
fn any_lost_rail_is_named_by_the_gpus_that_lack_it() {
    for (name, gpu) in [
        (0, 0),
        (1, 1),
        (2, 2),
        (3, 3),
        (6, 4),
        (7, 5),
        (8, 6),
        (9, 7),
    ] {
        let said = judged(
            &damaged(dgx(), |it| lose_card(it, &format!("mlx5_{name}"))),
            None,
        );
        assert!(
            said.contains(&format!("problem gpus: GPU {gpu} at ")),
            "mlx5_{name}: {said}"
        );
    }
    check(&[(|it| lose_card(it, "mlx5_4"), "")]);
    let mut flat = healthy(include_str!("../../../../tests/machines/flat-vm-8gpu.xml"));
    flat.node.cards.remove(3);
    assert_eq!(
        judged(&flat, None),
        "problem gpus: 8 GPUs have 7 cards between them: one seems missing"
    );
    // With one socket's half of the machine, as many GPUs lack a card as do not.
    let mut half = dgx();
    (4..8).rev().for_each(|gpu| lose_gpu(&mut half, gpu));
    (4..12).for_each(|card| lose_card(&mut half, &format!("mlx5_{card}")));
    assert_eq!(judged(&half, None), "");
    lose_card(&mut half, "mlx5_3");
    assert_eq!(judged(&half, None).matches("problem gpus").count(), 2);
}

#[test]
fn addresses() {
    let one_subnet = |card| format!("10.1.0.{}/24", card + 1);
    assert_eq!(judged(&on_ethernet(dgx(), one_subnet), None), "");
    let flushed = damaged(on_ethernet(dgx(), one_subnet), |it| {
        port(it, "mlx5_1").gids.truncate(1)
    });
    assert_eq!(
        judged(&flushed, None),
        "problem address: mlx5_1:1 is active but has no IPv4 address, unlike the other rails"
    );
    assert_eq!(
        judged(
            &on_ethernet(mini(), |card| format!("10.1.{card}.1/24")),
            None
        ),
        "note subnets: the rails do not reach each other (mlx5_1:1 on 10.1.0.0/24; mlx5_0:1 on 10.1.1.0/24), \
         so UCX is left all of them"
    );
    let slip = on_ethernet(dgx(), |card| {
        format!("10.1.{}.{}/24", u8::from(card == 2), card + 1)
    });
    let said = judged(&slip, None);
    assert!(
        said.starts_with("problem subnets") && said.contains("; mlx5_2:1 on 10.1.1.0/24)"),
        "{said}"
    );
}
