//! Models of machine families, made from public reports. Bus numbers and most names are stand-ins.

use crate::model::{ETH, Function, Gids, IB, Machine};

pub const CX6: (u16, u16) = (0x15b3, 0x101b);
pub const CX7: (u16, u16) = (0x15b3, 0x1021);
pub const CX8: (u16, u16) = (0x15b3, 0x1023);
pub const BF3: (u16, u16) = (0x15b3, 0xa2dc);
const VIRTUAL: (u16, u16) = (0x15b3, 0x101e);
const SUPERNIC: &str = "MT_0000001069";
pub const SERIAL: &str = "5e71a1";

pub fn gpu(domain: u16, bus: u8) -> Function {
    Function::new(domain, bus, 0x0302, (0x10de, 0x2330))
}

pub fn card(domain: u16, bus: u8, name: impl ToString, class: u16, id: (u16, u16)) -> Function {
    Function::new(domain, bus, class, id).with(|card| card.name = name.to_string())
}

/// An adapter with `count` functions like `first`, named with a letter each.
pub fn adapter(first: Function, count: u8) -> Vec<Function> {
    let function = |n| Function {
        at: (first.at.0, first.at.1, n),
        name: format!("{}{}", first.name, char::from(b'a' + n)),
        ..first.clone()
    };
    (0..count).map(function).collect()
}

pub fn virtual_function(physical: &Function, number: u8, name: String) -> Function {
    Function {
        at: (physical.at.0, physical.at.1, number),
        id: VIRTUAL,
        name,
        ports: vec![true],
        gids: Gids::Addressed,
        vpd: Vec::new(),
        physical: Some(physical.address()),
        ..physical.clone()
    }
}

/// Eight switches with one GPU each, and whatever `cards` makes of a card named `rN` beside it.
pub fn hgx(class: u16, id: (u16, u16), cards: impl Fn(u8, Function) -> Vec<Function>) -> Machine {
    let switch = |n: u8| {
        let own = cards(n, card(0, 0x11 + 0x10 * n, format!("r{n}"), class, id));
        (
            usize::from(n / 4),
            [vec![gpu(0, 0x10 + 0x10 * n)], own].concat(),
        )
    };
    Machine {
        roots: (0..8).map(switch).collect(),
    }
}

/// Eight rails and no other card.
pub fn plain(class: u16) -> Machine {
    hgx(class, CX7, |_, card| vec![card])
}

/// Each socket also has an adapter with an InfiniBand port for storage and an Ethernet port.
fn with_storage(machine: Machine) -> Machine {
    (0..2).fold(machine, |machine, socket| {
        let mut both = adapter(card(0, 0xa0 + socket, format!("s{socket}"), IB, CX7), 2);
        (both[1].class, both[1].rate) = (ETH, 100);
        machine.plus(socket.into(), both)
    })
}

pub fn dgx_h100() -> Machine {
    with_storage(plain(IB))
}

/// Four switches with two GPUs and two cards each, and a two-port storage card in each socket.
fn dgx_a100() -> Machine {
    let cx6 = |bus, name: String| card(0, bus, name, IB, CX6).with(|card| card.rate = 200);
    let switch = |n: u8| {
        let pair = |k: u8| {
            [
                gpu(0, 0x10 * n + 2 * k + 1),
                cx6(0x10 * n + 2 * k + 2, format!("r{}", 2 * n + k)),
            ]
        };
        (usize::from(n / 2), [pair(0), pair(1)].concat())
    };
    let storage = |n: u8| (usize::from(n), adapter(cx6(0xa0 + n, format!("s{n}")), 2));
    Machine {
        roots: (0..4).map(switch).chain((0..2).map(storage)).collect(),
    }
}

/// The four functions that manage an HGX Blackwell board's NVLink switches.
pub fn nvswitch(mark: impl FnOnce(&mut Function)) -> Vec<Function> {
    let first = card(0, 0xb0, "nv", IB, CX7).with(|first| (first.rate, first.pci) = (100, (16, 4)));
    adapter(first.with(mark), 4)
}

fn b200(machine: Machine) -> Machine {
    machine.plus(
        1,
        nvswitch(|one| (one.subsystem, one.board) = ((0x15b3, 0x0087), "MT_0000001121")),
    )
}

fn b300(machine: Machine) -> Machine {
    machine.plus(1, nvswitch(|one| one.board = "NVD0000000079"))
}

fn supernics(board: &'static str) -> Machine {
    hgx(ETH, BF3, |_, card| {
        vec![card.with(|card| card.board = board)]
    })
}

/// Four GPUs and four adapters, each in a PCI domain of its own. Data Direct joins them crosswise.
fn tray(direct: bool, cards: impl Fn(Function) -> Vec<Function>) -> Machine {
    let mut machine = Machine { roots: Vec::new() };
    for (n, (card_domain, gpu_domain)) in [(0, 9), (2, 8), (0x10, 0x19), (0x12, 0x18)]
        .into_iter()
        .enumerate()
    {
        let vpd = Vec::from_iter(direct.then(|| ("V3", format!("{SERIAL}{n}"))));
        let own = card(
            card_domain,
            3,
            format!("r{n}"),
            IB,
            if direct { CX8 } else { CX7 },
        );
        let engine = Function::new(gpu_domain, 3, 0x0801, (0x15b3, 0x2100))
            .with(|one| one.vpd = vpd.clone());
        let gpu = gpu(gpu_domain, 6).with(|gpu| gpu.id.1 = if direct { 0x31c2 } else { 0x2941 });
        let beside = direct.then_some(engine).into_iter().chain([gpu]).collect();
        machine = machine
            .plus(n / 2, cards(own.with(|own| own.vpd = vpd)))
            .plus(n / 2, beside);
    }
    machine
}

fn with_dpus(machine: Machine, id: (u16, u16), board: &'static str) -> Machine {
    (0..2).fold(machine, |machine, socket| {
        let dpu =
            card(0x26 + socket, 3, format!("dpu{socket}"), ETH, id).with(|dpu| dpu.board = board);
        machine.plus(socket.into(), adapter(dpu, 2))
    })
}

pub fn gb300() -> Machine {
    let with_planes = |own: Function| {
        vec![own.with(|own| (own.rate, own.planes) = (800, Some(format!("smi_{}", own.name))))]
    };
    with_dpus(tray(true, with_planes), BF3, "")
}

/// A card in switchdev mode, whose ports are representors, and its one virtual function.
fn switchdev(own: Function) -> Vec<Function> {
    let name = own.name.clone();
    let physical = own.with(|own| {
        (own.class, own.gids, own.name) = (ETH, Gids::None, format!("rep_{name}"));
        own.ports = vec![false, true, false, false, true];
    });
    vec![physical.clone(), virtual_function(&physical, 4, name)]
}

fn vera_rubin() -> Machine {
    let mut machine = Machine { roots: Vec::new() };
    for n in 0..8 {
        let own = card(n + 1, 3, format!("r{n}"), ETH, (0x15b3, 0x1025)).with(|own| own.rate = 200);
        machine = machine.plus(usize::from(n / 4), vec![own]);
    }
    for n in 0..4 {
        machine = machine.plus(usize::from(n / 2), vec![gpu(0x10 + n, 1)]);
    }
    with_dpus(machine, (0x15b3, 0xa2df), "")
}

/// Only half of the GPUs have a card on their switch, and the card outside is a rail.
pub fn rtx_pro() -> Machine {
    let gpus = |bus| vec![gpu(0, bus), gpu(0, bus + 1)];
    let rail = |bus, name| adapter(card(0, bus, name, IB, CX7).with(|own| own.rate = 200), 2);
    let dpu = adapter(
        card(0, 0x85, "dpu", ETH, BF3).with(|own| (own.rate, own.board) = (200, "MT_0000000884")),
        2,
    );
    Machine {
        roots: vec![
            (0, gpus(0x03)),
            (
                0,
                adapter(
                    card(0, 0x41, "front", ETH, (0x15b3, 0x101f))
                        .with(|own| (own.rate, own.pci) = (25, (8, 8))),
                    2,
                ),
            ),
            (0, [gpus(0x63), rail(0x65, "r0")].concat()),
            (1, [gpus(0x83), dpu].concat()),
            (1, rail(0xc1, "r1")),
            (1, [gpus(0xe3), rail(0xe5, "r2")].concat()),
        ],
    }
}

/// One adapter with two ports, reached over two PCI links. Only the first port is cabled.
pub fn spark() -> Machine {
    let link = |domain, name| {
        let mut both = adapter(card(domain, 1, name, ETH, CX7), 2);
        (both[1].ports, both[1].gids) = (vec![false], Gids::LinkLocal);
        (0, both)
    };
    Machine {
        roots: vec![link(0, "r0"), link(2, "r1"), (0, vec![gpu(0xf, 1)])],
    }
}

/// Two sockets with a card each, and no GPU.
pub fn two_cards(class: u16) -> Machine {
    let own = |n: u8| {
        (
            usize::from(n),
            vec![card(0, 1 + n, format!("r{n}"), class, CX7)],
        )
    };
    Machine {
        roots: vec![own(0), own(1)],
    }
}

fn gaudi() -> Machine {
    (0..4).fold(two_cards(ETH), |machine, n| {
        let own = card(0, 0x10 + n, format!("hlib_{n}"), 0x1200, (0x1da3, 0x1020));
        machine.plus(
            0,
            vec![own.with(|own| (own.ports, own.auxiliary) = (vec![true; 3], n % 2 == 0))],
        )
    })
}

/// Each GPU has two cards in its PCI domain, and the front end has the same kind.
fn domain_tray() -> Machine {
    let ionic =
        |domain, bus, name: String| (0, vec![card(domain, bus, name, ETH, (0x1dd8, 0x1002))]);
    let module = |n: u16| {
        [
            (0, vec![gpu(n + 1, 1)]),
            ionic(n + 1, 0x44, format!("r{n}a")),
            ionic(n + 1, 0x48, format!("r{n}b")),
        ]
    };
    Machine {
        roots: (0..4)
            .flat_map(module)
            .chain([ionic(0, 4, "front".into())])
            .collect(),
    }
}

/// Every family, by name. A card is a rail if its name is `r`, a digit and perhaps a letter.
pub fn all() -> Vec<(&'static str, Machine)> {
    let with_functions = |_, own: Function| {
        let more = (1..3).map(|n| virtual_function(&own, n, format!("vf{n}_{}", own.name)));
        [own.clone()].into_iter().chain(more).collect()
    };
    let in_pod = |n: u8, own: Function| {
        let host = own
            .clone()
            .with(|host| (host.gids, host.name) = (Gids::None, format!("host{n}")));
        let other =
            virtual_function(&host, 2, format!("other{n}")).with(|other| other.gids = Gids::None);
        let own =
            virtual_function(&host, 1, own.name).with(|own| own.first_gid = 5 * usize::from(n));
        vec![host, own, other]
    };
    let two_rails = |n, own| if n % 4 == 0 { vec![own] } else { Vec::new() };
    let some_dual = |n, own| adapter(own, if n % 3 == 0 { 2 } else { 1 });
    let mut xe9680 = supernics(SUPERNIC);
    xe9680.roots[4]
        .1
        .push(card(0, 0x52, "dpu", ETH, BF3).with(|dpu| dpu.board = "MT_0000000884"));
    let front_end = |class| vec![card(7, 1, "front", class, CX7).with(|front| front.rate = 200)];
    let ethernet = |own: Function| vec![own.with(|own| own.class = ETH)];
    let without_gpus = |roots: Machine| Machine {
        roots: roots
            .roots
            .into_iter()
            .map(|(socket, mut own)| (socket, switchdev(own.remove(0))))
            .collect(),
    };
    vec![
        ("dgx-a100", dgx_a100()),
        ("dgx-h100", dgx_h100()),
        (
            "dgx-h100-virtual-functions",
            with_storage(hgx(IB, CX7, with_functions)),
        ),
        ("hgx-roce", plain(ETH)),
        (
            "hgx-roce-infiniband-storage",
            plain(ETH)
                .changed("r", |own| own.rate = 200)
                .plus(0, adapter(card(0, 0xa0, "s", IB, CX7), 2)),
        ),
        ("hgx-supernics-dpu", xe9680),
        (
            "hgx-new-supernics",
            supernics("MT_NEW").plus(0, front_end(ETH)),
        ),
        ("b200", b200(plain(IB))),
        (
            "b200-supernics",
            b200(hgx(ETH, BF3, some_dual).changed("r", |own| own.board = SUPERNIC)),
        ),
        ("b200-two-cards", b200(hgx(ETH, CX7, two_rails))),
        ("b200-no-cards", b200(hgx(ETH, CX7, |_, _| Vec::new()))),
        ("b300", b300(hgx(ETH, CX8, |_, own| adapter(own, 2)))),
        ("b300-pod", b300(hgx(ETH, CX8, in_pod))),
        (
            "gb200",
            with_dpus(tray(false, |own| vec![own]), BF3, "MT_0000001188"),
        ),
        (
            "gb200-roce",
            with_dpus(tray(false, ethernet), BF3, "MT_0000001188"),
        ),
        ("gb300", gb300()),
        (
            "gb300-switchdev",
            tray(true, switchdev).plus(0, front_end(ETH)),
        ),
        ("vera-rubin", vera_rubin()),
        ("rtx-pro", rtx_pro()),
        ("spark", spark()),
        ("gaudi", gaudi()),
        ("domain-tray", domain_tray()),
        ("switchdev", without_gpus(two_cards(ETH))),
    ]
}

pub fn is_rail(name: &str) -> bool {
    name.strip_prefix('r')
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}
