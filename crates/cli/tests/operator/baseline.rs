//! A node against a capture of a good one.

use crate::nodes::*;
use nearnic_cli::doctor::checks;
use nearnic_core::node::{Gid, IpNetwork, Link};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{Route, Snapshot};

fn changes(now: &Snapshot, good: &Snapshot) -> String {
    let findings = checks::node(now, &Settings::default(), &rails(now), Some(good));
    lines(findings.iter().filter(|one| one.check == "baseline")).replace(" baseline:", "")
}

#[test]
fn each_change_is_named_once() {
    let table: &[(Damage, &str)] = &[
        (
            |it| lose_card(it, "mlx5_4"),
            "problem mlx5_4 (0000:61:00.0): missing",
        ),
        (
            |it| unplug(it, "mlx5_4"),
            "problem mlx5_4:1: state is down, not active",
        ),
        (
            |it| port(it, "mlx5_4").link = Link::Roce,
            "problem mlx5_4:1: link layer is RoCE, not InfiniBand",
        ),
        (
            |it| train(it, "mlx5_3", GEN3),
            "problem mlx5_3: PCI link is 8 GT/s x16, not 16 GT/s x16",
        ),
        (
            |it| port(it, "mlx5_3").gids = vec![Gid::parse(0, "fec0:0:0:7::1").unwrap()],
            "problem mlx5_3:1: subnet is fec0:0:0:7, not fe80:0:0:0",
        ),
        (
            |it| {
                ["mlx5_0", "mlx5_9"]
                    .iter()
                    .for_each(|name| details(it, name).firmware = Some("1".into()))
            },
            "problem mlx5_0, mlx5_9: firmware is 1, not 20.39",
        ),
        (
            |it| it.peer_memory = None,
            "problem the node: peer-memory module is absent, not loaded",
        ),
        (
            |it| card(it, "mlx5_3").name = "ibp74s0".into(),
            "problem ibp74s0 (0000:4a:00.0): name is not mlx5_3",
        ),
        (
            |it| it.node.gpus[0].details.pci_link.as_mut().unwrap().current = HALF,
            "problem GPU 0000:07:00.0: PCI link's width is x8, not x16",
        ),
        (|it| lose_gpu(it, 2), "problem GPU 0000:47:00.0: missing"),
    ];
    for (damage, expected) in table {
        assert_eq!(changes(&damaged(dgx(), damage), &dgx()), *expected);
    }
}

#[test]
fn a_fault_of_all_rails_at_once_shows() {
    let mut slow = dgx();
    slow.node
        .cards
        .iter_mut()
        .for_each(|card| card.ports[0].rate_mbps = Some(100_000));
    let said = changes(&slow, &dgx());
    assert!(
        said.starts_with("problem mlx5_0:1, mlx5_1:1, ")
            && said.ends_with(": rate is 100 Gb/s, not 200 Gb/s"),
        "{said}"
    );
    assert!(
        changes(&dgx(), &slow).starts_with("note "),
        "a gain is no problem"
    );
}

#[test]
fn a_lost_card_is_found_though_the_next_takes_its_name() {
    let mut node = damaged(dgx(), |it| lose_card(it, "mlx5_3"));
    for (number, card) in node.node.cards.iter_mut().enumerate() {
        card.name = format!("mlx5_{number}");
    }
    assert_eq!(
        changes(&node, &dgx()),
        "problem mlx5_3 (0000:4a:00.0): missing"
    );
}

#[test]
fn what_differs_between_healthy_nodes_is_no_change() {
    let mut other = dgx();
    other.host = "n2".into();
    counters(&mut other, "mlx5_0").sent_bytes = Some(1 << 50);
    other.node.gpus[0]
        .details
        .pci_link
        .as_mut()
        .unwrap()
        .current = GEN3;
    for card in &mut other.node.cards {
        card.aliases = vec!["another GUID".into()];
        card.ports[0].gids = vec![Gid::parse(0, "fe80::77").unwrap()];
        card.location.address.as_mut().unwrap().domain = 7;
    }
    for gpu in &mut other.node.gpus {
        gpu.uuid = Some("GPU-another".into());
        gpu.location.address.as_mut().unwrap().domain = 7;
    }
    assert_eq!(changes(&other, &dgx()), "");
}

#[test]
fn an_ip_subnet_matters_only_where_no_router_leads_out_of_it() {
    let node = |rack: u8, host: usize, prefix: u8| {
        on_ethernet(mini(), |card| format!("10.{rack}.{card}.{host}/{prefix}"))
    };
    assert_eq!(changes(&node(1, 2, 24), &node(1, 1, 24)), "");
    assert!(
        changes(&node(2, 1, 24), &node(1, 1, 24))
            .contains("subnet is 10.2.0.0/24, not 10.1.0.0/24")
    );
    assert_eq!(changes(&node(1, 3, 31), &node(1, 1, 31)), "");
    let routed = |rack| {
        let destination = IpNetwork::parse("10.0.0.0/8").unwrap();
        let route = |name: &str| Route {
            destination,
            interface: name.into(),
        };
        damaged(node(rack, 1, 24), |it| {
            it.routes = vec![route("eth0"), route("eth1")]
        })
    };
    assert_eq!(changes(&routed(2), &routed(1)), "");
}
