//! What UCX keeps besides a rank's nearest ports.

use crate::jobs::*;
use nearnic_core::snapshot::Configured;

const UCX: &str = "UCX_NET_DEVICES";

#[track_caller]
fn rails(model: &str, planner: Planner, table: &[(&str, &str, &str)]) {
    for (settings, ranks, expected) in table {
        let got = launch(&machine(model, settings), ranks, planner);
        let lists = values(&got, UCX).replace(":1", "");
        assert_eq!(lists, *expected, "settings {settings:?}, ranks {ranks:?}");
    }
}

/// AMD's, which have no GPU-initiated devices.
fn four() -> String {
    pairs(["amd"; 4])
}

#[test]
fn the_idle_rails_of_a_socket_are_divided_among_its_ranks() {
    let table = [
        ("", "gpu=0", "a,b"),
        ("", "gpu=0,2 | gpu=0,2", "a,b | c,d"),
        ("", "gpu=0,1 | gpu=0,1", "a | b"),
        ("", "gpu=3 | gpu=3 | gpu=3 | gpu=3", "c,d | c,d | c,d | c,d"),
        ("", "|||", "a | b | c | d"),
    ];
    rails(&four(), Daemon, &table);
    rails(&four(), Task, &table);
    let wide =
        "socket[ cores:2 host[ amd ib:a ] host[ amd ib:b ] host[ amd ib:c ] host[ amd ib:d ] ]";
    rails(wide, Daemon, &[("", "gpu=0,1 | gpu=0,1", "a,c | b,d")]);
    let by_numa = "socket[ numa[ cores:1 host[ ib:a ] ] numa[ cores:1 host[ ib:b ] ] ] \
                   socket[ cores:2 host[ ib:c ] ]";
    rails(by_numa, Daemon, &[("", "cpus=0", "a,b")]);
    answers(&four(), Daemon, &[("", "gpu=0", "a")]);
}

#[test]
fn whoever_chooses_gets_only_their_choice() {
    rails(
        &four(),
        Daemon,
        &[
            ("policy=gpu", "gpu=0", "a"),
            ("ports_per_rank=1", "gpu=0", "a"),
            ("card_order=1", "", "b"),
            ("", "assigned=c", "c"),
        ],
    );
}

#[test]
fn a_rank_whose_socket_has_one_rail_keeps_a_second_from_the_other() {
    let broken = four().replace("ib:a", "ib:a,down");
    let table = [
        ("", "gpu=0", "b,c"),
        ("", "gpu=0,1 | gpu=0,1", "c | b,d"),
        ("", "|||", "b | b | c | d"),
    ];
    rails(&broken, Daemon, &table);
}

#[test]
fn a_rank_that_cannot_see_its_peers_gpus_keeps_a_second_card_only_where_many_are_idle() {
    let table = [
        ("", "gpu=0 | gpu=2", "a,b | c,d"),
        ("", "gpu=0 | gpu=1 | gpu=2 | gpu=3", "a | b | c | d"),
    ];
    rails(&four(), Task, &table);
}

#[test]
fn gpu_initiated_devices_stay_under_the_ranks_own_ordinals() {
    let model = pairs(["gpu"; 4]);
    rails(
        &model,
        Daemon,
        &[
            ("", "gpu=2", "c,d,cuda0-c"),
            ("", "|||", "a,cuda0-a | b,cuda1-b | c,cuda2-c | d,cuda3-d"),
            (
                "assign=gpus",
                "|",
                "a,b,cuda0-a,cuda1-b | c,d,cuda0-c,cuda1-d",
            ),
            ("", "gpu= cpus=0", "a,b"),
        ],
    );
    let quiet = |rank| {
        let got = launch(&machine(&model, ""), rank, Daemon);
        values(&got, "UCX_WARN_INVALID_CONFIG")
    };
    let ranks = ["gpu=0", "gpu=0 UCX_WARN_INVALID_CONFIG=y", "gpu="];
    assert_eq!(ranks.map(quiet), ["n", "-", "-"]);
}

#[test]
fn interfaces_stay_however_many_cards_there_are() {
    let listed = |model: &str, interfaces: usize| {
        let mut machine = machine(model, "");
        let interface = |index| {
            let json = format!(r#"{{"name": "eth{index}", "addresses": ["10.0.{index}.1/24"]}}"#);
            serde_json::from_str(&json).unwrap()
        };
        machine.snapshot.interfaces = (0..interfaces).map(interface).collect();
        values(&launch(&machine, "", Daemon), UCX)
    };
    assert_eq!(listed(CPU_NODE, 2), "a:1,b:1,c:1,d:1,eth0,eth1");
    assert_eq!(listed(CPU_NODE, 100).split(',').count(), 64);
    let cards: Vec<_> = (0..76).map(|index| format!("ib:c{index}")).collect();
    let many = listed(&format!("socket[ cores:2 host[ {} ] ]", cards.join(" ")), 1);
    assert!(
        many.ends_with(":1,eth0") && many.split(',').count() == 64,
        "{many}"
    );
}

#[test]
fn ucx_is_left_alone_without_an_rdma_transport() {
    for (transports, expected) in [
        ("tcp,sm", "-"),
        ("^ib", "-"),
        ("^rc,ud,dc", "-"),
        ("", "-"),
        ("sm,RC_X", "a:1,b:1"),
        ("^tcp", "a:1,b:1"),
        ("^rc", "a:1,b:1"),
        ("all", "a:1,b:1"),
    ] {
        let mut machine = machine(&four(), "overwrite=1");
        let got = launch(&machine, &format!("gpu=0 UCX_TLS={transports}"), Daemon);
        assert_eq!(values(&got, UCX), expected, "{transports}");
        let (value, file) = (Some(transports.into()), "ucx.conf".into());
        let variables = &mut machine.snapshot.library_variables;
        variables.insert("UCX_TLS".into(), Configured { value, file });
        assert_eq!(values(&launch(&machine, "gpu=0", Daemon), UCX), expected);
    }
}
