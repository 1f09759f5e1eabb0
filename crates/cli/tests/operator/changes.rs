//! The rule for draining, over every machine that we have and over random mixes of harmless and harmful changes.

use crate::nodes::*;
use nearnic_cli::doctor::checks::{self, Baseline, Fitness};
use nearnic_cli::finding::Severity;
use nearnic_core::node::{Acs, Gid, PciFunction, PciSpeed};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{NO_MEMORY, Snapshot, UnboundCard};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::Value;

const RAILS: [&str; 8] = [
    "mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3", "mlx5_6", "mlx5_7", "mlx5_8", "mlx5_9",
];
const GIB: u64 = 1 << 30;

/// A name, and what it does to one of the eight pairs of a GPU and its rail.
type Change = (&'static str, fn(&mut Snapshot, usize));

fn unfit(node: &Snapshot, baseline: Option<&Snapshot>) -> Vec<String> {
    let baseline = baseline.map_or(Baseline::None, Baseline::Given);
    Fitness::judge(node, &Settings::default(), &rails(node), baseline).unfit
}

/// The sample with all that is read at full depth. Each pair is behind a switch of its own.
fn whole_node() -> Snapshot {
    let mut node = dgx();
    node.memory_bytes = Some(1007 * GIB);
    for (pair, rail) in RAILS.into_iter().enumerate() {
        let (own, link) = (
            node.node.gpus[pair].location.address.unwrap(),
            node.node.gpus[pair].details.pci_link,
        );
        let path = |port: u8| {
            let functions = [(10, None), (11, link), (12 + port, None), (20 + port, None)];
            Vec::from(functions.map(|(device, link)| PciFunction {
                address: nearnic_core::node::PciAddress { device, ..own },
                link,
                acs: Some(Acs::Direct),
                errors: Default::default(),
            }))
        };
        node.node.gpus[pair].details.pci_path = path(0);
        node.node.gpus[pair].details.device_file = Some(format!("nvidia{pair}"));
        details(&mut node, rail).pci_path = path(1);
    }
    node
}

fn narrow_switch(node: &mut Snapshot, pair: usize) {
    node.node.gpus[pair].details.pci_path[1]
        .link
        .as_mut()
        .unwrap()
        .current = HALF;
    details(node, RAILS[pair]).pci_path[1]
        .link
        .as_mut()
        .unwrap()
        .current = HALF;
}

fn unbind_card(node: &mut Snapshot, name: &str, is_lent: bool) {
    let card = card(node, name).clone();
    lose_card(node, name);
    node.unbound_cards.push(UnboundCard {
        address: card.location.address.unwrap(),
        id: card.id.unwrap(),
        is_lent,
    });
}

/// The capture as a release would have written it that lacks `members`.
fn without(node: &Snapshot, members: &[&str]) -> Snapshot {
    fn remove(value: &mut Value, members: &[&str]) {
        match value {
            Value::Object(object) => {
                object.retain(|name, _| !members.contains(&name.as_str()));
                object.values_mut().for_each(|inner| remove(inner, members));
            }
            Value::Array(array) => array.iter_mut().for_each(|inner| remove(inner, members)),
            _ => {}
        }
    }
    let mut capture = serde_json::from_str(&node.to_json()).unwrap();
    remove(&mut capture, members);
    Snapshot::from_json(capture.to_string().as_bytes()).unwrap()
}

/// The baseline of `node` by this release, the last, and the one before.
fn baselines(node: &Snapshot) -> [Snapshot; 3] {
    let last = without(
        node,
        &[
            "memory_bytes",
            "unbound_cards",
            "lacks_driver",
            "is_saving_lanes",
        ],
    );
    let mut first = without(
        &last,
        &[
            "pci_path",
            "iommu",
            "uses_ats",
            "has_default_route",
            "beside_accelerator",
        ],
    );
    first.memory_kinds.retain(|_, kind| kind != NO_MEMORY);
    [node.clone(), last, first]
}

const HARMLESS: &[Change] = &[
    ("an idle GPU slows its link", |node, pair| {
        node.node.gpus[pair]
            .details
            .pci_link
            .as_mut()
            .unwrap()
            .current
            .megatransfers = 2500;
    }),
    ("an idle GPU gives up lanes", |node, pair| {
        let gpu = &mut node.node.gpus[(pair + 1) % 8].details;
        gpu.is_saving_lanes = true;
        gpu.pci_link.as_mut().unwrap().current = PciSpeed {
            megatransfers: 2500,
            lanes: 1,
        };
    }),
    ("new firmware", |node, pair| {
        details(node, RAILS[pair]).firmware = Some("20.43".into())
    }),
    ("a reboot", |node, pair| {
        *counters(node, RAILS[pair]) = Default::default();
        node.memory_bytes = Some(1004 * GIB);
    }),
    ("old errors", |node, pair| {
        count(node, RAILS[pair], "symbol_error", 65_535)
    }),
    ("a storage cable is pulled", |node, _| {
        unplug(node, "mlx5_4")
    }),
    ("a container hides a GPU", |node, pair| {
        (
            node.node.gpus[pair].details.device_file,
            node.node.gpus[pair].openable,
        ) = (None, Some(false));
    }),
    ("a container hides a card", |node, pair| {
        card(node, RAILS[pair]).openable = false
    }),
    ("a user may not read ACS", |node, _| {
        let cards = node
            .node
            .cards
            .iter_mut()
            .map(|card| &mut card.details.pci_path);
        let gpus = node
            .node
            .gpus
            .iter_mut()
            .map(|gpu| &mut gpu.details.pci_path);
        for function in cards.chain(gpus).flatten() {
            function.acs = None;
        }
    }),
];

/// Each shows by itself.
const HARMFUL: &[Change] = &[
    ("a rail is down", |node, pair| unplug(node, RAILS[pair])),
    ("a rail is slow", |node, pair| {
        port(node, RAILS[pair]).rate_mbps = Some(100_000)
    }),
    ("a rail is narrow", |node, pair| {
        train(node, RAILS[pair], HALF)
    }),
    ("a rail is on another subnet", |node, pair| {
        port(node, RAILS[(pair + 2) % 8]).gids = vec![Gid::parse(0, "fec0:0:0:7::1").unwrap()];
    }),
    ("a rail is gone", |node, pair| lose_card(node, RAILS[pair])),
    ("a rail has no driver", |node, pair| {
        unbind_card(node, RAILS[pair], false)
    }),
    ("a GPU is narrow", |node, pair| {
        node.node.gpus[pair]
            .details
            .pci_link
            .as_mut()
            .unwrap()
            .current = HALF
    }),
    ("a GPU does not answer", |node, pair| {
        node.node.gpus[pair].details.fallen_off_bus = true
    }),
    ("a GPU has no driver", |node, pair| {
        (
            node.node.gpus[pair].details.lacks_driver,
            node.node.gpus[pair].details.device_file,
        ) = (true, None);
    }),
];

/// Each shows only against a baseline that records it.
const HARMFUL_SINCE_BASELINE: &[Change] = &[
    ("a memory module is lost", |node, _| {
        node.memory_bytes = Some(975 * GIB)
    }),
    ("a NUMA node is empty", |node, pair| {
        drop(node.memory_kinds.insert(pair, NO_MEMORY.into()))
    }),
    ("all switches are narrow", |node, _| {
        (0..8).for_each(|pair| narrow_switch(node, pair))
    }),
    ("a GPU is gone", lose_gpu),
];

/// Designs that look like faults.
const DESIGNS: &[Change] = &[
    ("one switch is narrow", narrow_switch),
    ("the IOMMU translates", |node, pair| {
        details(node, RAILS[pair]).iommu = Some("DMA-FQ".into())
    }),
    ("ACS redirects", |node, pair| {
        details(node, RAILS[pair]).pci_path[2].acs = Some(Acs::Redirects)
    }),
    ("a NUMA node has no memory", |node, _| {
        drop(node.memory_kinds.insert(2, NO_MEMORY.into()))
    }),
    ("a spare card has no driver", |node, _| {
        unbind_card(node, "mlx5_11", false)
    }),
    ("a spare GPU has no driver", |node, pair| {
        (
            node.node.gpus[pair].details.lacks_driver,
            node.node.gpus[pair].details.device_file,
        ) = (true, None);
    }),
];

fn changed(node: &Snapshot, changes: &[Change], pair: usize) -> Snapshot {
    let mut node = node.clone();
    changes
        .iter()
        .for_each(|(_, change)| change(&mut node, pair));
    node
}

fn for_many<S: Strategy>(cases: u32, strategy: S, check: impl Fn(S::Value)) {
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    let seeded = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let result = TestRunner::new_with_rng(config, seeded).run(&strategy, |value| {
        check(value);
        Ok(())
    });
    result.unwrap();
}

fn some_of(changes: &'static [Change]) -> impl Strategy<Value = Vec<Change>> {
    subsequence(changes, 0..=changes.len())
}

#[test]
fn harmless_changes_never_drain_and_never_hide_a_harmful_one() {
    let good = whole_node();
    let [own, last, first] = baselines(&good);
    let strategy = (
        some_of(HARMLESS),
        select(HARMFUL),
        select(HARMFUL_SINCE_BASELINE),
        0..8_usize,
    );
    for_many(100, strategy, |(harmless, harm, loss, pair)| {
        let node = changed(&good, &harmless, pair);
        let (harmed, lessened) = (changed(&node, &[harm], pair), changed(&node, &[loss], pair));
        for baseline in [None, Some(&own), Some(&last), Some(&first)] {
            assert_eq!(unfit(&node, baseline), [""; 0]);
            assert_ne!(unfit(&harmed, baseline), [""; 0], "{}", harm.0);
        }
        assert_ne!(unfit(&lessened, Some(&own)), [""; 0], "{}", loss.0);
    });
}

#[test]
fn a_baseline_of_any_release_finds_an_unchanged_node_fit() {
    let plain = whole_node();
    for_many(
        60,
        (some_of(DESIGNS), some_of(HARMLESS), 0..8_usize),
        |(designs, harmless, pair)| {
            let node = changed(&plain, &designs, pair);
            for baseline in baselines(&node) {
                let findings =
                    checks::node(&node, &Settings::default(), &rails(&node), Some(&baseline));
                let problems = findings
                    .iter()
                    .filter(|finding| finding.severity == Severity::Problem);
                assert_eq!(lines(problems), "");
                assert_eq!(
                    unfit(&changed(&node, &harmless, pair), Some(&baseline)),
                    [""; 0]
                );
            }
        },
    );
}

#[test]
fn every_whole_machine_is_fit_alone_and_against_itself() {
    const DAMAGED: [&str; 3] = [
        "dgx-two-rails-down.xml",
        "tray-4gpu-9nic.xml",
        "two-subnets.xml",
    ];
    let mut count = 0;
    for folder in ["samples", "tests/machines"] {
        let folder = format!("{}/../../{folder}", env!("CARGO_MANIFEST_DIR"));
        for file in std::fs::read_dir(folder).unwrap() {
            let path = file.unwrap().path();
            let is_whole = !DAMAGED.iter().any(|name| path.ends_with(name));
            if path.extension() == Some("xml".as_ref()) && is_whole {
                let node = healthy(&std::fs::read_to_string(&path).unwrap());
                assert_eq!(unfit(&node, None), [""; 0], "{path:?}");
                for baseline in baselines(&node) {
                    assert_eq!(unfit(&node, Some(&baseline)), [""; 0], "{path:?}");
                }
                count += 1;
            }
        }
    }
    assert!(count >= 4, "{count}");
}

#[test]
fn a_lone_gpu_or_a_slower_slot_is_a_design_until_a_baseline_had_more() {
    let one_gpu = damaged(mini(), |node| lose_gpu(node, 1));
    let narrow = damaged(one_gpu.clone(), |node| {
        node.node.gpus[0]
            .details
            .pci_link
            .as_mut()
            .unwrap()
            .current
            .lanes = 1
    });
    let findings = checks::node(&narrow, &Settings::default(), &rails(&narrow), None);
    assert!(!lines(&findings).contains("problem"), "{findings:?}");
    let slow_slot = damaged(dgx(), |node| {
        train(node, "mlx5_3", GEN3);
        details(node, "mlx5_3")
            .pci_link
            .as_mut()
            .unwrap()
            .slot_maximum = Some(GEN3);
    });
    for (node, good) in [(narrow, one_gpu), (slow_slot, dgx())] {
        assert_eq!(unfit(&node, None), [""; 0]);
        assert_ne!(unfit(&node, Some(&good)), [""; 0]);
    }
}

#[test]
fn a_card_that_is_lent_to_a_guest_is_not_dead() {
    let node = damaged(dgx(), |node| unbind_card(node, "mlx5_3", true));
    assert_eq!(unfit(&node, None), [""; 0]);
}

#[test]
fn an_mtu_counts_if_it_makes_the_packets_smaller() {
    let good = on_ethernet(dgx(), |card| format!("10.1.0.{}/24", card + 1));
    let with = |cards: &[&str], mtu| {
        let mut node = good.clone();
        for name in cards {
            port(&mut node, name).details.mtu = Some(mtu);
        }
        node
    };
    let odd = "mlx5_3:1 has an MTU of 1500, smaller than the 9000 of rails like it";
    assert_eq!(unfit(&with(&["mlx5_3"], 1500), None), [odd]);
    assert_eq!(unfit(&with(&["mlx5_3"], 4200), Some(&good)), [""; 0]);
    assert_eq!(unfit(&with(&RAILS[1..], 1500), None), [""; 0]);
    assert_eq!(unfit(&with(&RAILS, 1500), Some(&good)).len(), 1);
}
