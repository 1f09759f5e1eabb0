//! Storage cards on generated machines, whole and with any one card or GPU gone.

use crate::bench::{Probed, hardware};
use crate::families::{self, CX6, CX7, adapter, card, gpu, is_rail};
use crate::model::{Function, IB, Machine, disk};
use crate::properties::runner;
use nearnic_core::settings::Settings;
use proptest::prelude::*;
use proptest::sample::select;

const L40S: u16 = 0x26b9;
const HGX_H100: u16 = 0x2330;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Storage {
    /// The rails' product, on a root port.
    Alike,
    TwoPorts,
    OtherProduct,
    /// Two ports, on a switch with a disk.
    OnSwitch,
}

#[derive(Clone, Debug)]
struct Shape {
    switches: [u8; 2],
    gpus_per_switch: u8,
    cards_per_switch: u8,
    gpu_model: u16,
    storage: Storage,
    storage_cards: [u8; 2],
}

fn shapes() -> impl Strategy<Value = Shape> {
    use Storage::*;
    let switches = prop_oneof![3 => (1..6u8).prop_map(|each| [each; 2]), 1 => [1..6u8, 1..6u8]];
    let storage = select(vec![Alike, Alike, TwoPorts, OtherProduct, OnSwitch]);
    let model = select(vec![L40S, HGX_H100]);
    (switches, 1..3u8, 1..3u8, model, storage, [1..3u8, 0..3u8]).prop_map(|it| Shape {
        switches: it.0,
        gpus_per_switch: it.1,
        cards_per_switch: it.2,
        gpu_model: it.3,
        storage: it.4,
        storage_cards: it.5,
    })
}

impl Shape {
    fn machine(&self) -> Machine {
        let mut machine = Machine { roots: Vec::new() };
        for socket in 0..2 {
            let first_bus = 0x80 * socket as u8 + 1;
            for bus in (0..self.switches[socket]).map(|n| first_bus + 8 * n) {
                machine = machine.plus(socket, self.switch(bus));
            }
            for bus in (0..self.storage_cards[socket]).map(|n| first_bus + 0x40 + 8 * n) {
                machine = machine.plus(socket, self.storage(bus));
            }
        }
        machine
    }

    fn switch(&self, bus: u8) -> Vec<Function> {
        let gpus = (0..self.gpus_per_switch).map(|n| gpu(0, bus + n));
        let gpus = gpus.map(|gpu| gpu.with(|gpu| gpu.id.1 = self.gpu_model));
        let cards = (0..self.cards_per_switch).map(|n| bus + 4 + n);
        let cards = cards.map(|bus| card(0, bus, format!("r{bus:03}"), IB, CX7));
        gpus.chain(cards).collect()
    }

    fn storage(&self, bus: u8) -> Vec<Function> {
        let like = |product| card(0, bus, format!("s{bus:03}"), IB, product);
        match self.storage {
            Storage::Alike => vec![like(CX7)],
            Storage::TwoPorts => adapter(like(CX7), 2),
            Storage::OtherProduct => vec![like(CX6)],
            Storage::OnSwitch => [adapter(like(CX7), 2), vec![disk(0, bus + 1)]].concat(),
        }
    }

    /// Otherwise the same machine could be one that has lost GPUs, or whose cores have rails of their own.
    fn can_be_told(&self) -> bool {
        let ([one, other], storage) = (self.switches, self.storage_cards.iter().sum::<u8>());
        let is_few = storage < (one + other) * self.cards_per_switch;
        one == other && (self.storage != Storage::Alike || is_few)
    }
}

fn look(machine: &Machine) -> Probed {
    let snapshot = hardware(machine).node().clone().into();
    Probed::of(snapshot, Settings::default())
}

/// Returns the cards that are taken for what they are not, and those of them that no doubt names.
fn mistakes(machine: &Machine) -> (Vec<String>, Vec<String>) {
    let probed = look(machine);
    let live = probed.names(&probed.rails.cards);
    let cards = machine.functions().filter(|it| !it.name.is_empty());
    let wrong = cards.filter(|it| it.ports[0] && is_rail(&it.name) != live.contains(&&*it.name));
    let wrong: Vec<_> = wrong.map(|card| card.name.clone()).collect();
    let is_doubted = |name: &str| probed.doubts().iter().any(|it| it.text.contains(name));
    let silent = wrong.iter().filter(|name| !is_doubted(name)).cloned();
    (wrong.clone(), silent.collect())
}

#[test]
fn no_storage_card_is_a_rail_unless_topo_says_that_it_cannot_tell() {
    let check = |shape: Shape| {
        let whole = shape.machine();
        let (wrong, silent) = mistakes(&whole);
        prop_assert!(silent.is_empty(), "{:?} on the whole node", silent);
        prop_assert!(wrong.iter().all(|name| !is_rail(name)), "{:?}", wrong);
        if shape.can_be_told() {
            prop_assert!(wrong.is_empty(), "{:?} on the whole node", wrong);
            prop_assert_eq!(look(&whole).doubts(), []);
        }
        let slots = whole.functions().filter(|it| it.at.2 == 0);
        for slot in slots.map(|it| it.address().replace(".0", "")) {
            let (wrong, silent) = mistakes(&whole.clone().with_empty_slot(&slot));
            prop_assert!(silent.is_empty(), "{:?} without {}", silent, slot);
            let is_rail_lost = wrong.iter().any(|name| is_rail(name));
            prop_assert!(!is_rail_lost, "{:?} without {}", wrong, slot);
        }
        Ok(())
    };
    runner(40).run(&shapes(), check).unwrap();
}

#[test]
fn whole_nodes_of_six_and_ten_gpus_have_only_the_gpus_cards() {
    for (each, gpu_model) in [(3, HGX_H100), (3, L40S), (5, HGX_H100), (5, L40S)] {
        let shape = Shape {
            switches: [each; 2],
            gpus_per_switch: 1,
            cards_per_switch: 1,
            gpu_model,
            storage: Storage::Alike,
            storage_cards: [1, 1],
        };
        assert_eq!(mistakes(&shape.machine()).0, [""; 0], "{shape:?}");
    }
}

#[test]
fn cards_on_switches_like_the_others_stay_unless_the_board_is_full() {
    let two_gone = families::plain(IB).with_empty_slot("0000:20:00");
    let probed = look(&two_gone.with_empty_slot("0000:60:00"));
    assert_eq!(probed.live(), "r0 r1 r2 r3 r4 r5 r6 r7");
    assert!(probed.doubts()[0].text.starts_with("r1,r5: used"));
    let storage = vec![card(0, 0xa0, "s", IB, CX7), disk(0, 0xa1)];
    assert_eq!(mistakes(&families::plain(IB).plus(0, storage)).0, [""; 0]);
}

/// A virtual machine's topology may keep no trace of the switch.
#[test]
fn a_card_that_evens_out_the_sockets_is_that_of_a_missing_gpu() {
    let mut one_socket = families::plain(IB);
    one_socket.roots.truncate(4);
    let card_gone = families::plain(IB).without(&["r0"]);
    for whole in [families::plain(IB), one_socket, card_gone] {
        for gpu in whole.functions().filter(|it| it.is_gpu()) {
            let machine = whole.clone().without(&[&gpu.address()]);
            assert_eq!(mistakes(&machine).0, [""; 0], "{}", gpu.address());
        }
    }
}
