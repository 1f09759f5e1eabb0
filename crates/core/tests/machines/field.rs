//! The rails of each family, the reasons for its other ports, and what is said to be a guess.

use crate::bench::{Bench, Probed, hardware};
use crate::families::{self, *};
use crate::model::{ETH, Function, Gids, IB, Machine};
use crate::tree::{Tree, port_file};
use nearnic_core::rails::Verdict;
use nearnic_core::settings::Layer;
use nearnic_os::probe::Depth;
use std::path::Path;

const EIGHT: &str = "r0 r1 r2 r3 r4 r5 r6 r7";

fn family(name: &str) -> Machine {
    families::all()
        .into_iter()
        .find(|one| one.0 == name)
        .unwrap()
        .1
}

fn look(machine: &Machine) -> Probed {
    Bench::new(machine).look("")
}

#[test]
fn each_family_has_its_rails_and_a_capture_agrees() {
    for (name, machine) in families::all() {
        let rails = machine
            .functions()
            .filter(|one| is_rail(&one.name) && one.ports[0]);
        let rails: Vec<_> = rails.map(|one| one.name.as_str()).collect();
        let bench = Bench::new(&machine);
        let (launch, full) = (bench.look(""), bench.look_fully());
        assert_eq!(launch.live(), rails.join(" "), "{name}");
        assert_eq!(launch.rails.verdicts, full.rails.verdicts, "{name}");
        assert_eq!(launch.refusal().is_some(), rails.is_empty(), "{name}");
        assert_eq!(launch.rails.gpus_without_card(), [0; 0], "{name}");
        let is_a_guess = name == "rtx-pro";
        assert_eq!(
            launch.doubts().len(),
            usize::from(is_a_guess),
            "{name}: {:?}",
            launch.doubts()
        );
    }
}

#[test]
fn each_step_gives_its_reason() {
    for (name, card, reason) in [
        (
            "b200-two-cards",
            "nva",
            "it only manages the NVLink switches",
        ),
        (
            "gb300",
            "smi_r0",
            "it only manages the planes of another card",
        ),
        ("gb300-switchdev", "rep_r0", "it has no GID"),
        ("gb300-switchdev", "front", "nearest to no GPU"),
        ("b300-pod", "other3", "it has no GID"),
        ("vera-rubin", "dpu0a", "BlueField beside the rails"),
        ("hgx-supernics-dpu", "dpu", "BlueField beside the rails"),
        (
            "dgx-h100-virtual-functions",
            "vf1_r0",
            "virtual function of another card",
        ),
        ("dgx-h100", "s0a", "nearest to no GPU"),
        ("dgx-h100", "s0b", "lesser fabric than the InfiniBand rails"),
    ] {
        let given = look(&family(name)).reason(card);
        assert!(given.starts_with(reason), "{name}, {card}: {given}");
    }
}

#[test]
fn any_one_mark_tells_nvlink_management() {
    let marks: [fn(&mut Function); 5] = [
        |one| one.subsystem = (0x15b3, 0x0087),
        |one| one.board = "MT_0000001121",
        |one| one.board = "NVD0000000079",
        |one| one.pci = (16, 2),
        |one| {
            one.vpd
                .extend((one.at.2 == 2).then(|| ("VA", "MLX:SMDL=SW_MNG".into())))
        },
    ];
    let unmarked = hgx(IB, CX7, |_, _| Vec::new()).plus(1, nvswitch(|_| ()));
    assert_eq!(look(&unmarked).live(), "nva nvb nvc nvd");
    for (index, mark) in marks.into_iter().enumerate() {
        assert_eq!(
            look(&unmarked.clone().changed("nv", mark)).live(),
            "",
            "mark {index}"
        );
    }
}

#[test]
fn a_bluefield_is_the_rail_where_nothing_better_is() {
    let dpu = |class| card(0, 9, "dpu", class, BF3).with(|dpu| dpu.board = "MT_0000000884");
    let management = two_cards(ETH).changed("r", |card| (card.rate, card.id.1) = (25, 0x1015));
    assert_eq!(look(&management.plus(0, vec![dpu(ETH)])).live(), "dpu");
    assert_eq!(
        look(&two_cards(ETH).plus(0, vec![dpu(ETH)])).live(),
        "r0 r1"
    );
    assert_eq!(look(&two_cards(ETH).plus(0, vec![dpu(IB)])).live(), "dpu");
}

#[test]
fn data_direct_pairs_crosswise_and_vpd_is_read_once() {
    for name in ["gb300", "gb300-switchdev"] {
        let bench = Bench::new(&family(name));
        assert_eq!(bench.look("").gpu_cards(), "r1 | r0 | r3 | r2");
        bench.tree.remove("sys/devices/0000:03:00.0/vpd");
        let probed = bench.look("");
        assert_eq!(probed.gpu_cards(), "r1 | r0 | r3 | r2");
        assert_eq!(
            probed
                .rails
                .gpus_beside(&probed.snapshot.node, probed.port("r0").card),
            [1]
        );
        bench.tree.port("r1", "state", "1: DOWN");
        assert_eq!(bench.look("").gpu_cards(), "r0 | r0 | r3 | r2");
    }
    assert_eq!(
        look(&gb300().without(&["r2"])).rails.gpus_without_card(),
        [3]
    );
}

#[test]
fn a_tie_that_may_be_crossed_is_not_split() {
    let unprivileged = Bench::new(&gb300().changed("", |one| one.vpd.clear()));
    let file_alone = Bench {
        hardware: hardware(&gb300()),
        tree: Tree::empty(),
    };
    for probed in [unprivileged.look(""), file_alone.look("")] {
        assert_eq!(probed.gpu_cards(), "r0 r1 | r0 r1 | r2 r3 | r2 r3");
        assert!((0..4).all(|gpu| !probed.rails.cards_for_gpu(gpu).may_split));
        let lines = probed.doubts().pop().unwrap().lines;
        assert_eq!(lines.last().unwrap(), r#"card_order = "r1,r0,r3,r2""#);
    }
    assert!(look(&family("gb200")).rails.cards_for_gpu(0).may_split);
}

#[test]
fn a_doubts_lines_settle_it() {
    let withheld = Bench::new(&plain(IB));
    withheld.tree.remove("dev/infiniband/uverbs1");
    let pairs_unread = family("gb300-switchdev").changed("", |one| one.vpd.clear());
    for (bench, about) in [
        (Bench::new(&rtx_pro()), "r1a,r1b: used, on a guess"),
        (
            Bench::new(&family("gb200").changed("dpu", |dpu| dpu.board = "")),
            "dpu0a,dpu0b,dpu1a,dpu1b: not used",
        ),
        (
            Bench::new(&dgx_h100().without(&["0000:30:00.0"])),
            "r2: used, on a guess; a GPU",
        ),
        (
            Bench::new(
                &plain(IB)
                    .without(&["r0"])
                    .plus(0, vec![card(0, 9, "s", IB, CX7)]),
            ),
            "s: not used",
        ),
        (
            Bench::new(&two_cards(IB).changed("r", |one| one.lid = Some(2))),
            "r0:1 and r1:1 have one LID",
        ),
        (Bench::new(&pairs_unread), "which card is each GPU's"),
        (withheld, "r0 cannot be opened"),
    ] {
        let probed = bench.look("");
        let doubts = probed.doubts();
        let [doubt] = doubts.as_slice() else {
            panic!("{about}: {:?}", probed.doubts());
        };
        assert!(doubt.text.starts_with(about), "{}", doubt.text);
        let site = Layer::from_site_file(
            Path::new("site"),
            &doubt.lines.join("\n"),
            &probed.snapshot.host,
        );
        let settled = bench
            .try_look(bench.settings(site.unwrap(), ""), Depth::Launch)
            .unwrap();
        assert_eq!(
            (&settled.doubts(), settled.refusal()),
            (&vec![], None),
            "{about}"
        );
        assert!(
            probed.refusal().is_some() || settled.live() == probed.live(),
            "{about}"
        );
    }
}

#[test]
fn two_ports_with_one_lid_are_two_fabrics() {
    let probed = look(&two_cards(IB).changed("r", |one| one.lid = Some(2)));
    assert!(
        probed
            .refusal()
            .unwrap()
            .contains("different subnets (r0:1 and r1:1 have one LID)")
    );
}

#[test]
fn a_card_that_left_the_bus_is_a_dead_rail_and_its_gpu_is_named() {
    let bench = Bench {
        hardware: hardware(&dgx_h100()),
        tree: Tree::of(&dgx_h100().without(&["r1"])),
    };
    let probed = bench.look("");
    assert_eq!(probed.rails.verdicts[&probed.port("r1")], Verdict::GONE);
    assert!(probed.gpu_cards().starts_with("r0 | r0 r2 r3 | r2"));
    assert_eq!(probed.rails.all().len(), 8);
    assert_eq!(
        look(&dgx_h100().without(&["r1"])).rails.gpus_without_card(),
        [1]
    );
}

#[test]
fn what_no_runtime_counts_is_no_gpu() {
    let fpga = Function::new(0, 0xf0, 0x1200, (0x8086, 0xbcce));
    assert!(
        look(&two_cards(IB).plus(0, vec![fpga]))
            .snapshot
            .node
            .gpus
            .is_empty()
    );

    let bench = Bench::new(&dgx_h100());
    let information = "proc/driver/nvidia/gpus/0000:20:00.0/information";
    bench.tree.put(information, "GPU Excluded:\t Yes");
    bench.tree.remove("sys/bus/pci/devices/0000:40:00.0");
    let probed = bench.look("");
    assert_eq!(probed.gpu_cards(), "r0 | r2 | r4 | r5 | r6 | r7");
    let excluded = probed.snapshot.absent_gpus.iter().map(|gpu| gpu.excluded);
    assert_eq!(Vec::from_iter(excluded), [true, false]);
    assert_eq!((probed.live().as_str(), probed.doubts().len()), (EIGHT, 0));
}

#[test]
fn a_rate_that_cannot_be_read_is_not_compared_with_a_pci_link() {
    let slow_links = plain(IB).changed("r", |card| card.rate = 100);
    for machine in [
        slow_links.clone(),
        slow_links.changed("r3", |card| (card.id, card.pci) = (CX8, (64, 16))),
    ] {
        let bench = Bench::new(&machine);
        bench.tree.remove(&port_file("r3", "rate"));
        assert_eq!(bench.look("").live(), EIGHT);
    }
}

#[test]
fn an_uncabled_port_is_spare_and_a_dead_one_is_not() {
    let probed = look(&spark());
    assert!(probed.rails.is_spare(probed.port("r0b")) && probed.rails.is_spare(probed.port("r1b")));
    let addressed = look(&spark().changed("r0b", |port| port.gids = Gids::Addressed));
    assert!(!addressed.rails.is_spare(addressed.port("r0b")));
    for (machine, card) in [(family("b300"), "r3b"), (plain(IB), "r3")] {
        let probed = look(&machine.changed(card, |one| {
            (one.ports, one.gids) = (vec![false], Gids::LinkLocal)
        }));
        assert_eq!(probed.reason(card), "link is down");
        assert!(!probed.rails.is_spare(probed.port(card)));
    }
}

#[test]
fn a_port_needs_the_kind_of_address_that_the_others_have() {
    let one_bare = Bench::new(&plain(ETH).changed("r2", |card| card.gids = Gids::LinkLocal));
    for settings in ["", "devices=r*"] {
        let probed = one_bare.look(settings);
        assert_eq!(probed.live(), EIGHT.replace("r2 ", ""));
        assert_eq!(probed.rails.verdicts[&probed.port("r2")], Verdict::NO_IPV4);
    }
    let direct_cables = plain(ETH).changed("r", |card| card.gids = Gids::LinkLocal);
    assert_eq!(look(&direct_cables).live(), EIGHT);

    let mostly_ipv6 = Bench::new(&direct_cables.changed("r0", |card| card.gids = Gids::Addressed));
    for n in 1..8 {
        mostly_ipv6
            .tree
            .port(&format!("r{n}"), "gids/2", format!("fd00::{n}"));
    }
    assert_eq!(mostly_ipv6.look("").live(), EIGHT);
}

#[test]
fn an_empty_table_beats_the_recorded_one() {
    let bench = Bench {
        hardware: hardware(&plain(ETH)),
        tree: Tree::of(&plain(ETH).changed("r", |card| card.gids = Gids::None)),
    };
    assert_eq!(
        bench.look("").refusal().unwrap(),
        "this node has no fabric card"
    );
}

#[test]
fn a_late_card_has_its_place_and_must_pass_the_catalogue() {
    let before_driver = dgx_h100().changed("r5", |card| card.name.clear());
    let bench = Bench {
        hardware: hardware(&before_driver),
        tree: Tree::of(&dgx_h100()),
    };
    assert_eq!(bench.look("").gpu_cards(), EIGHT.replace(' ', " | "));
    assert_eq!(look(&family("gaudi")).snapshot.node.card_list(), "r0, r1");
}
