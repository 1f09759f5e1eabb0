//! Whatever one or two things break, no other port becomes a rail and no healthy rail is dropped.

use crate::bench::{Bench, Probed, hardware};
use crate::families;
use crate::model::{Function, Machine};
use crate::tree::port_file;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use std::collections::BTreeSet;

const PAIRS: u32 = 16;

#[derive(Clone, Debug)]
enum Fault {
    /// These functions, which are one adapter or one GPU, leave the bus.
    Gone(Vec<Function>),
    /// A card's file is missing, or has this text.
    File(Function, String, Option<&'static str>),
}

pub fn runner(cases: u32) -> TestRunner {
    let config = Config {
        cases,
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

fn losses(machine: &Machine) -> Vec<Fault> {
    let slots = machine
        .roots
        .iter()
        .flat_map(|root| root.1.chunk_by(|a, b| a.at.1 == b.at.1));
    slots.map(|slot| Fault::Gone(slot.to_vec())).collect()
}

fn broken_files(machine: &Machine) -> Vec<Fault> {
    let mut faults = Vec::new();
    for card in machine.functions().filter(|one| !one.name.is_empty()) {
        let of_port = [
            "state",
            "rate",
            "link_layer",
            "lid",
            "gids/0",
            "gid_attrs/types/0",
        ];
        let of_card = [
            "node_type",
            "board_id",
            "device/vendor",
            "device/class",
            "device/vpd",
        ];
        let of_card = of_card.map(|file| format!("sys/class/infiniband/{}/{file}", card.name));
        for file in of_port
            .map(|file| port_file(&card.name, file))
            .into_iter()
            .chain(of_card)
        {
            faults.extend(
                [None, Some("\u{0}?")].map(|text| Fault::File(card.clone(), file.clone(), text)),
            );
        }
        faults.push(Fault::File(
            card.clone(),
            port_file(&card.name, "state"),
            Some("1: DOWN"),
        ));
    }
    faults
}

impl Fault {
    /// The paths that it takes away.
    fn paths(&self) -> Vec<String> {
        let Self::Gone(functions) = self else {
            return Vec::new();
        };
        let devices = functions.iter().flat_map(Function::devices);
        let devices = devices.map(|device| format!("sys/class/infiniband/{}", device.name));
        let on_bus = functions
            .iter()
            .map(|one| format!("sys/bus/pci/devices/{}", one.address()));
        devices.chain(on_bus).collect()
    }

    /// The cards that it may cost.
    fn victims(&self) -> Vec<&str> {
        match self {
            Self::Gone(functions) => functions.iter().map(|one| one.name.as_str()).collect(),
            Self::File(card, file, _) if file.ends_with("state") => vec![&card.name],
            Self::File(..) => Vec::new(),
        }
    }
}

/// Looks at the broken machine as a daemon that started before the faults, and as one that started after.
fn look_broken(bench: &mut Bench, machine: &Machine, faults: &[Fault]) -> [Probed; 2] {
    let mut moved = Vec::new();
    let mut set_aside = |path: std::path::PathBuf| {
        let aside = bench.tree.path(&format!("aside{}", moved.len()));
        let was_there = std::fs::rename(&path, &aside).is_ok();
        moved.extend(was_there.then_some((aside, path)));
        was_there
    };
    let mut rest = machine.clone();
    for fault in faults {
        if let Fault::File(_, file, text) = fault {
            if set_aside(bench.tree.path(file)) && text.is_some() {
                bench.tree.put(file, text.unwrap_or_default());
            }
        }
    }
    for fault in faults {
        fault
            .paths()
            .iter()
            .for_each(|path| _ = set_aside(bench.tree.path(path)));
        if let Fault::Gone(functions) = fault {
            rest = functions.iter().fold(rest, |rest, one| match one.is_gpu() {
                true => rest.with_empty_slot(&one.address()),
                false => rest.without(&[&one.address()]),
            });
        }
    }
    let probed = [machine, &rest].map(|known| {
        bench.hardware = hardware(known).replayed(false);
        bench.look("")
    });
    for (aside, path) in moved.into_iter().rev() {
        std::fs::rename(aside, path).unwrap();
    }
    probed
}

fn check(
    bench: &mut Bench,
    machine: &Machine,
    healthy: &Probed,
    faults: &[Fault],
) -> Result<(), String> {
    let mut expected: BTreeSet<_> = healthy.names(&healthy.rails.cards).into_iter().collect();
    expected.retain(|card| !faults.iter().any(|fault| fault.victims().contains(card)));
    for (probed, daemon) in look_broken(bench, machine, faults)
        .iter()
        .zip(["an old", "a new"])
    {
        let live: BTreeSet<_> = probed.names(&probed.rails.cards).into_iter().collect();
        if live != expected {
            let paths = faults.iter().map(|fault| match fault {
                Fault::Gone(_) => format!("{:?} gone", fault.paths()),
                Fault::File(_, file, text) => format!("{file} is {text:?}"),
            });
            let faults: Vec<_> = paths.collect();
            return Err(format!(
                "with {faults:?}, {daemon} daemon has {live:?}, not {expected:?}; doubts: {}",
                probed.doubts().len()
            ));
        }
    }
    Ok(())
}

#[test]
fn one_or_two_faults_cost_only_their_own_cards() {
    let mut failures = Vec::new();
    for (name, machine) in families::all() {
        let mut bench = Bench::new(&machine);
        let healthy = bench.look("");
        let fault = prop_oneof![select(losses(&machine)), select(broken_files(&machine))];
        let mut cases: Vec<_> = losses(&machine)
            .into_iter()
            .map(|loss| vec![loss])
            .collect();
        let (pairs, mut runner) = (prop::collection::vec(fault, 2), runner(PAIRS));
        cases.extend((0..PAIRS).map(|_| pairs.new_tree(&mut runner).unwrap().current()));
        for faults in cases {
            let failure = check(&mut bench, &machine, &healthy, &faults).err();
            failures.extend(failure.map(|failure| format!("{name}: {failure}")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn renaming_the_cards_changes_nothing() {
    let by_address = |machine: &Machine| {
        let probed = Bench::new(machine).look("");
        let node = &probed.snapshot.node;
        let place = |card: usize| {
            (
                node.cards[card].location.address,
                node.cards[card].ports.len(),
            )
        };
        let verdicts = probed.rails.verdicts.iter();
        let verdicts: BTreeSet<_> = verdicts
            .map(|(port, why)| (place(port.card), port.port, why.to_string()))
            .collect();
        let own = |gpu| {
            Vec::from_iter(
                probed
                    .rails
                    .cards_for_gpu(gpu)
                    .cards
                    .iter()
                    .map(|&card| place(card)),
            )
        };
        (verdicts, Vec::from_iter((0..node.gpus.len()).map(own)))
    };
    let mut runner = runner(1);
    for (family, machine) in families::all() {
        let numbers = Just(Vec::from_iter(0..2 * machine.functions().count())).prop_shuffle();
        let mut numbers = numbers.new_tree(&mut runner).unwrap().current().into_iter();
        let mut renamed = machine.clone();
        let functions = renamed.roots.iter_mut().flat_map(|root| &mut root.1);
        for name in functions.flat_map(|one| one.planes.iter_mut().chain([&mut one.name])) {
            if !name.is_empty() {
                *name = format!("mlx5_{}", numbers.next().unwrap());
            }
        }
        assert_eq!(by_address(&renamed), by_address(&machine), "{family}");
    }
}
