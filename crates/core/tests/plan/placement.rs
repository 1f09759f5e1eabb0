//! Locating ranks, measuring distance and spreading ties.

use crate::jobs::*;

#[test]
fn by_gpu() {
    answers(
        GPU_NODE,
        Daemon,
        &[
            ("", "gpu=0 | gpu=1 | gpu=3", "a | b | d"),
            ("", "gpu=3 cpus=0", "d"),
            ("", "|||", "a | b | c | d"),
            ("", "gpu=3,1,0 | gpu=3,1,0 | gpu=3,1,0", "d | b | a"),
            ("", "gpu=0,1 | gpu=2,3", "a,b | c,d"),
            ("", "cpus=0 | cpus=4", "a,b,c,d | a,b,c,d"),
            (
                "",
                "gpu= cpus=2 | gpu= cpus=3 | gpu=-1 cpus=6",
                "a | b | c,d",
            ),
            ("policy=gpu", "gpu=2,0 | gpu=2,0 | gpu=2,0", "c | a | c"),
            ("policy=gpu", "gpu= cpus=4", "c,d"),
            ("policy=cpu", "gpu=0 cpus=4 assigned=a", "c,d"),
        ],
    );
}

#[test]
fn a_lone_gpu_counts_only_if_it_is_named() {
    let model = "socket[ cores:2 host[ gpu ib:a ] ] socket[ cores:2 host[ ib:b ] ]";
    answers(
        model,
        Daemon,
        &[("", "cpus=2", "b"), ("", "cpus=2 gpu=0", "a")],
    );
}

#[test]
fn by_cores_with_known_peers() {
    answers(
        CPU_NODE,
        Daemon,
        &[
            ("", "cpus=0 | cpus=1 | cpus=8 | cpus=9", "a | b | c | d"),
            ("", "cpus=0 | cpus=8 | cpus=1 | cpus=9", "a | c | b | d"),
            ("", "cpus=0-7 | cpus=8-15", "a,b | c,d"),
            ("", "|", "a,b | c,d"),
            ("", "cpus=7-8 | cpus=0 | cpus=1", "c,d | a | b"),
            ("", "cpus=0-15 | cpus=0", "c,d | a,b"),
        ],
    );
}

#[test]
fn by_own_cores() {
    answers(
        CPU_NODE,
        Task,
        &[
            ("", "cpus=0 | cpus=8 | cpus=1 | cpus=9", "a | c | b | d"),
            (
                "",
                "cpus=0-1 | cpus=2-3 | cpus=4-5 | cpus=6-7",
                "a | b | b | a",
            ),
            ("", "cpus=0 | cpus=4", "a | b"),
            ("", "cpus=0-7 | cpus=12-15", "a,b | d"),
            ("", "cpus=1", "b"),
            ("", "||||", "a | b | c | d | a"),
        ],
    );
}

#[test]
fn distance_is_bridge_then_domain_then_cpu_side() {
    let rail = |model: &str, expected| answers(model, Daemon, &[("devices=*", "gpu=0", expected)]);
    rail(
        "socket[ cores:2 host[ ib:host switch[ ib:outer switch[ gpu ib:inner ] ] ] ]",
        "inner",
    );
    rail(
        "socket[ cores:2 host[ ib:other ] host[ gpu ib:same ] ]",
        "same",
    );
    rail(
        "socket[ cores:2 host[ gpu,at=0001:01:00.0 ] host[ ib:numa ] ] socket[ cores:2 ] host[ ib:domain,at=0001:44:00.0 ]",
        "domain",
    );
    rail(
        "socket[ cores:2 host[ gpu ] host[ ib:numa,at=0007:01:00.0 ] ] socket[ cores:2 host[ ib:domain ] ]",
        "numa",
    );
    rail(
        "socket[ numa[ cores:1 host[ gpu ] ] numa[ cores:1 host[ ib:socket ] ] ] socket[ cores:1 host[ ib:far ] ]",
        "socket",
    );
    rail(
        "socket[ cores:2 ] host[ gpu,at=0001:00:00.0 ] host[ ib:a,at=0002:00:00.0 ] host[ ib:b,at=00ff:00:00.0 ]",
        "a,b",
    );
    rail(
        "socket[ cores:1 host[ gpu ] orphan:lost ] socket[ cores:1 host[ ib:far ] ]",
        "far",
    );
}

#[test]
fn the_ranks_of_a_dead_rail_share_the_nearest_live_ones() {
    answers(
        &GPU_NODE.replace("ib:a", "ib:a,down"),
        Daemon,
        &[("", "|||", "b | b | c | d")],
    );
    answers(
        &GPU_NODE.replace("ib:a ib:b", "ib:a,down ib:b,down"),
        Daemon,
        &[("", "|||", "c | d | c | d")],
    );
}

#[test]
fn what_the_launcher_assigned() {
    let model = GPU_NODE
        .replace("ib:a", "ib:a,down")
        .replace("ib:c", "ib:c,alias=ib2")
        .replace("gpu ib:c", "gpu:cuda3 ib:c");
    answers(
        &model,
        Daemon,
        &[
            (
                "",
                "assigned=d,b gpu=0 | assigned=ib2 | assigned=store0",
                "b,d | c | store0",
            ),
            (
                "",
                "assigned=cuda3 | assigned=gpu://n1::cuda3 | assigned=0000:01:00.0",
                "d | d | b",
            ),
            ("", "assigned=a", "b"),
            ("", "assigned=what gpu=3", "b,c,d"),
            ("devices=^d", "assigned=d", "c"),
        ],
    );
    let got = launch(&machine(&model, ""), "assigned=a | assigned=what", Daemon);
    let told = got[0].plan.complaints_at_launch(None);
    assert_eq!(told, ["n1: this job runs without a:1 (link is down)"]);
    assert_eq!(
        messages(&got),
        "a:1 was asked for but is not used (link is down); b:1 stands in\nthe launcher assigned \"what\", which is no card or GPU here"
    );
}

#[test]
fn ordered_policies() {
    answers(
        "socket[ cores:4 host[ ib:a,ports=2 ib:b,ports=2 ib:c ] ]",
        Daemon,
        &[
            (
                "policy=round-robin",
                "||||||",
                "a | b | c | a:2 | b:2 | c | a",
            ),
            (
                "policy=round-robin ports_per_rank=2",
                "||",
                "a,b | b,c | a:2,c",
            ),
            ("policy=round-robin ports_per_rank=9", "", "a,a:2,b,b:2,c"),
            (
                "card_order=1:1,0,a:2,b",
                "||||",
                "b:2 | a | a:2 | b,b:2 | b:2",
            ),
            ("", "||||", "a | b | c | a:2 | b:2"),
            ("ports_per_rank=3", "", "a,b,c"),
        ],
    );
    answers(
        CPU_NODE,
        Daemon,
        &[
            ("policy=block", "|||||||", "a | a | b | b | c | c | d | d"),
            ("policy=block", "|", "a,b | c,d"),
            ("policy=off card_order=0", "", "-"),
            ("", "MPI_IB_CARD_ORDER=2", "c"),
            ("card_order=3", "NEARNIC_POLICY=cpu cpus=0", "a,b"),
        ],
    );
    answers(
        &CPU_NODE.replace("ib:b", "ib:b,down"),
        Daemon,
        &[("card_order=0,1,2", "||", "a | a | c")],
    );
    answers(GPU_NODE, Daemon, &[("ports_per_rank=2", "|", "a,b | c,d")]);
}

#[test]
fn every_choice_has_a_reason() {
    for (settings, rank, expected) in [
        (
            "",
            "gpu=1",
            "b:1 (nearest to GPU 0000:02:00.0, the one it can see)",
        ),
        (
            "",
            "|||",
            "a:1 (nearest to GPU 0000:01:00.0, assumed from its local rank)",
        ),
        ("", "gpu= cpus=4", "c:1,d:1 (nearest to its cores 4)"),
        (
            "",
            "gpu=1 UCX_NET_DEVICES=x",
            "b:1 (nearest to GPU 0000:02:00.0, the one it can see); left UCX_NET_DEVICES alone (already set)",
        ),
        ("policy=off", "", "nothing written (policy is off)"),
    ] {
        assert_eq!(
            launch(&machine(GPU_NODE, settings), rank, Daemon)[0].summary,
            expected
        );
    }
}

#[test]
fn no_reason_calls_a_card_nearest_whose_place_is_unknown() {
    let lost = "socket[ cores:1 host[ gpu ] ] socket[ cores:1 ] orphan:lost";
    let flat = "socket[ cores:1 ] socket[ cores:1 ] host[ gpu ] host[ ib:lost ]";
    for (model, rank) in [
        (lost, "gpu=0"),
        (lost, "gpu= cpus=0"),
        (flat, "gpu=0"),
        (flat, "gpu= cpus=0"),
    ] {
        let summary = &launch(&machine(model, ""), rank, Daemon)[0].summary;
        assert!(
            summary.contains("the place of lost is unknown") && !summary.contains("nearest"),
            "{summary}"
        );
    }
}

#[test]
fn a_rank_that_nearnic_does_not_place_is_shown_no_gpu() {
    let gpus = |settings| {
        launch(&machine(GPU_NODE, settings), "gpu=1", Daemon)
            .remove(0)
            .share
            .gpus
    };
    assert_eq!(
        ["", "policy=off", "compat=nvd"].map(gpus),
        [vec![1], vec![], vec![]]
    );
}

#[test]
fn two_ports_for_each_of_two_ranks_come_from_two_adapters() {
    let model = "socket[ cores:4 host[ ib:a ib:b ] host[ ib:c ib:d ] ]";
    let mut dual = machine(model, "ports_per_rank=2");
    for pair in dual.snapshot.node.cards.chunks_mut(2) {
        pair[1].location.address = pair[0].location.address;
        pair[1].location.address.as_mut().unwrap().function = 1;
    }
    for planner in [Daemon, Task] {
        let got = launch(&dual, "cpus=0-1 | cpus=2-3", planner);
        assert_eq!(values(&got, "NEARNIC_PORTS"), "a:1,c:1 | b:1,d:1");
    }
}
