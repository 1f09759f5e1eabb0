//! The difference between two snapshots' counters.

use crate::nodes::*;
use nearnic_cli::traffic::analysis::Traffic;
use nearnic_core::snapshot::Snapshot;

const MIB: u64 = 1 << 20;

fn between(before: &Snapshot, damage: impl FnOnce(&mut Snapshot)) -> Traffic {
    Traffic::between(before, &damaged(before.clone(), damage), &rails(before))
}

/// What is said when the cards with these numbers send so many MiB.
fn said(node: Snapshot, sent: &[(u32, u64)]) -> String {
    let traffic = between(&node, |it| {
        for (card, mib) in sent {
            *counters(it, &format!("mlx5_{card}"))
                .sent_bytes
                .as_mut()
                .unwrap() += mib * MIB;
        }
    });
    lines(&traffic.findings)
}

#[test]
fn balance() {
    assert_eq!(said(dgx(), &[(0, 10), (1, 10)]), "");
    assert_eq!(
        said(dgx(), &[(0, 10), (1, 10), (7, 30)]),
        "note balance: mlx5_7:1 carried most of the traffic: 60% of what the 8 live rails did"
    );
    assert_eq!(said(mini(), &[(0, 60), (1, 40)]), "");
    assert!(said(mini(), &[(0, 90), (1, 10)]).contains("mlx5_0:1 carried most"));
    assert_eq!(
        said(damaged(mini(), |it| unplug(it, "mlx5_1")), &[(0, 90)]),
        ""
    );
    assert_eq!(
        said(dgx(), &[]),
        "note idle: the rails carried next to nothing"
    );
}

#[test]
fn a_port_that_is_no_rail_is_named() {
    let said = said(dgx(), &[(0, 9), (1, 9), (10, 1)]);
    assert!(
        said.starts_with("note stray: mlx5_10:1 carried 1048576 bytes, and is no rail"),
        "{said}"
    );
}

#[test]
fn only_new_errors_count() {
    let before = damaged(dgx(), |it| {
        count(it, "mlx5_0", "symbol_error", 7);
        count(it, "mlx5_1", "symbol_error", 7);
    });
    let traffic = between(&before, |it| {
        count(it, "mlx5_1", "symbol_error", 9);
        counters(it, "mlx5_1").link_downs = Some(2);
    });
    let errors = traffic.findings.iter().filter(|one| one.check == "errors");
    assert_eq!(
        lines(errors),
        "note errors: mlx5_1:1 counted link_downed=1, symbol_error=2"
    );
}

#[test]
fn a_counter_that_was_reset_or_lost_gives_no_number() {
    let traffic = between(&dgx(), |it| {
        counters(it, "mlx5_0").sent_bytes = Some(5);
        lose_card(it, "mlx5_1");
        counters(it, "mlx5_2").sent_bytes = Some(1007);
    });
    let sent: Vec<_> = traffic.ports.iter().map(|port| port.sent_bytes).collect();
    assert_eq!(sent[..4], [None, None, Some(7), Some(0)]);
    assert!(lines(&traffic.findings).starts_with("note counters: some rails give no count"));
}
