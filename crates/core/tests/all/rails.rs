//! Which ports become rails.

use crate::rig::*;
use nearnic_os::probe::Whose::Daemon;

#[track_caller]
fn assert_rails(model: &str, settings: &str, expected: &str) {
    let verdicts = verdicts(&node(model), settings);
    let rails: Vec<_> = verdicts
        .split("; ")
        .filter_map(|verdict| verdict.strip_suffix(" rail"))
        .collect();
    assert_eq!(
        rails.join(" ").replace(":1", ""),
        expected,
        "{model} with {settings:?}: {verdicts}"
    );
}

#[test]
fn the_fabric_with_the_most_bandwidth_wins_and_native_beats_ethernet() {
    for (cards, expected) in [
        ("ib:ib roce:e0 roce:e1", "ib"),
        ("ib:ib roce:e0 roce:e1 roce:e2", "e0 e1 e2"),
        ("ib:ib,speed=0 roce:e0,speed=0", "ib"),
        (
            "roce:front roce:b0,id=14e4:1760 roce:b1,id=14e4:1760",
            "b0 b1",
        ),
        ("roce:new,id=abcd:0001", "new"),
        (
            "ib:nvswitch0,speed=3.9 ib:nvswitch1,speed=3.9 efa:efa",
            "efa",
        ),
        ("cxi:hsn0 roce:front", "hsn0"),
        (
            "opa:hfi1_0,speed=8 roce:x722,id=8086:37d2 roce:t6,id=1425:6401 roce:vic,id=1137:00cf",
            "hfi1_0",
        ),
        ("ib:old ib:new,id=10de:1021", "old new"),
        (
            "ib:ib,speed=12.5 roce:e0,down,at=0000:30:00.0,speed=15.75 roce:e1,down,at=0000:30:00.1,speed=15.75",
            "ib",
        ),
    ] {
        assert_rails(&format!("socket[ cores:2 host[ {cards} ] ]"), "", expected);
    }
}

#[test]
fn slower_ports_go_unless_they_are_half_as_fast_and_strictly_nearest() {
    for (model, expected) in [
        (
            "socket[ cores:2 host[ ib:fast ib:half,speed=15.75 ib:same,speed=31.0 ] ]",
            "fast same",
        ),
        (
            "socket[ cores:2 host[ ib:fast ] ] socket[ cores:2 host[ ib:half,speed=15.75 ] ]",
            "fast half",
        ),
        (
            "socket[ cores:2 host[ ib:fast ] ] socket[ cores:2 host[ ib:slow,speed=7.9 ] ]",
            "fast",
        ),
        (
            "socket[ cores:2 host[ gpu ib:fast ] host[ gpu ib:half,speed=15.75 ] ]",
            "fast half",
        ),
        (
            "socket[ cores:2 host[ gpu ib:fast ] ] socket[ cores:2 host[ ib:half,speed=15.75 ] ]",
            "fast",
        ),
        (
            "socket[ cores:2 host[ switch[ gpu ib:rail switch[ ib:nvswitch,speed=3.9 ] ] ] ]",
            "rail",
        ),
    ] {
        assert_rails(model, "", expected);
    }
}

#[test]
fn cards_far_from_every_gpu_go_only_where_most_cards_have_a_gpu() {
    assert_rails(GPU_NODE, "", "a b c d");
    assert_rails(
        "socket[ cores:2 host[ gpu ib:a ] ] socket[ cores:2 host[ ib:b ] ]",
        "",
        "a b",
    );
}

#[test]
fn a_dead_or_excluded_rail_lets_nothing_else_in() {
    assert_rails(
        &GPU_NODE.replace("ib:a ib:b", "ib:a,down ib:b,down"),
        "",
        "c d",
    );
    assert_rails(GPU_NODE, "devices=^a,b", "c d");
    assert_rails("socket[ cores:2 host[ ib:ib,down roce:front ] ]", "", "");
}

#[test]
fn filters() {
    assert_rails(GPU_NODE, "devices=store*,A", "a store0 store1");
    assert_rails(
        "socket[ cores:2 host[ ib:a,down ib:b ] ]",
        "devices=a,b",
        "b",
    );
    assert_rails(
        "socket[ cores:2 host[ ib:a,ports=2,alias=ib0 ib:b ] ]",
        "devices=ib0:2",
        "a:2",
    );
    assert_rails(
        "socket[ cores:2 host[ ib:ib roce:front ] ]",
        "devices=^ib",
        "front",
    );
    assert_rails(
        "socket[ cores:2 host[ ib:a ib:b ib:c,subnet=fec0:0:0:1,speed=8 ] ]",
        "subnet=fec0:0:0:1",
        "c",
    );
}

#[test]
fn virtual_functions_count_only_without_their_card() {
    assert_rails(
        "socket[ cores:2 host[ switch[ ib:pf ib:vf0,id=15b3:101c ib:vf1,id=15b3:101c ] ] ]",
        "",
        "pf",
    );
    assert_rails(
        "socket[ cores:2 host[ ib:vf0,id=15b3:101c ib:vf1,id=15b3:101c ] ]",
        "",
        "vf0 vf1",
    );
}

#[test]
fn cards_without_an_address_serve_only_alone() {
    assert_rails(
        "socket[ cores:2 host[ roce:known,speed=3 ] ] orphan:lost0 orphan:lost1",
        "",
        "known",
    );
    assert_rails("socket[ cores:2 ] orphan:lost", "", "lost");
}

#[test]
fn a_name_cannot_smuggle_an_entry_into_a_list() {
    let mut node = node("socket[ cores:2 host[ ib:good ib:evil ] ]");
    node.cards[1].name = "x:1,\x1b[2Jy".into();
    assert_eq!(
        verdicts(&node, "devices=*"),
        "good:1 rail; x:1,\\u{1b}[2Jy:1 its name cannot stand in a device list"
    );
}

#[test]
fn every_card_passed_over_says_why() {
    let model = "socket[ numa[ cores:1 host[ switch[ gpu ib:a ib:b,down ib:slow,speed=4 roce:e ] ] ] numa[ cores:1 host[ ib:far ] ] ]";
    assert_eq!(
        verdicts(&node(model), ""),
        "a:1 rail; b:1 link is down; slow:1 slower than the rails; e:1 lesser fabric than the InfiniBand rails; \
         far:1 nearest to no GPU (storage or front end)"
    );
}

#[test]
fn with_no_good_answer_nothing_is_written_and_one_message_says_why() {
    let two_subnets = "socket[ cores:2 host[ ib:a ib:b,subnet=fec0:0:0:1 ] ]";
    for (model, settings, expected) in [
        (
            CPU_NODE,
            "devices=x",
            "devices=x leaves no card; the cards here are a, b, c, d",
        ),
        (
            CPU_NODE,
            "subnet=fec0::",
            "subnet=fec0:0:0:0 leaves no card; the cards here are a, b, c, d",
        ),
        (
            CPU_NODE,
            "card_order=a,x",
            "card_order names x, which is absent; the cards here are a, b, c, d",
        ),
        (
            CPU_NODE,
            "card_order=4",
            "card_order names 4, which is absent",
        ),
        (
            CPU_NODE,
            "card_order=0:1",
            "card_order names 0:1, which is absent",
        ),
        (
            two_subnets,
            "",
            "the InfiniBand rails are on different subnets (fe80:0:0:0, fec0:0:0:1); choose one with the subnet",
        ),
        (
            "socket[ cores:2 host[ ib:a,down ] ]",
            "",
            "no rail is usable (a:1: link is down)",
        ),
    ] {
        let got = launch(&machine(model, settings), "|", Daemon);
        assert!(got.iter().all(|got| got.changes.set.is_empty()));
        assert!(
            messages(&got).starts_with(expected) && !messages(&got).contains('\n'),
            "{}",
            messages(&got)
        );
    }
    answers(
        &two_subnets.replace("ib:", "roce:"),
        Daemon,
        &[("", "|", "a | b")],
    );
    assert_eq!(
        messages(&launch(
            &machine("socket[ cores:2 host[ gpu ] ]", ""),
            "|",
            Daemon
        )),
        ""
    );
}
