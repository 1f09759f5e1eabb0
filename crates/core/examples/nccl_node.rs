//! Lays out a modelled machine for tests/nccl, with the parts of sysfs that only NCCL reads.
//!
//! `nccl_node` lists the families that have GPUs and cards. `nccl_node FAMILY [DEAD_CARD...]` prints a new
//! folder with `sys`, `node.xml`, NCCL's `cpus.xml`, and the lists `gpus`, `rails` and `addresses`.
#![allow(clippy::unwrap_used, dead_code)]

#[path = "../tests/machines/families.rs"]
mod families;
#[path = "../tests/machines/model.rs"]
mod model;
#[path = "../tests/machines/tree.rs"]
mod tree;

use model::{CORES, Function, Machine};
use nearnic_core::text::joined;
use std::net::Ipv6Addr;
use tree::Tree;

const NVIDIA: u16 = 0x10de;
const SOCKETS: usize = 2;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let mut all = families::all();
    all.retain(|(_, machine)| gpus(machine).count() > 0 && rails(machine).count() > 0);
    let Some((family, dead)) = arguments.split_first() else {
        return all.iter().for_each(|(name, _)| println!("{name}"));
    };
    let (_, machine) = all.into_iter().find(|it| it.0 == family).unwrap();
    let machine = machine.changed("", |function| {
        if dead.contains(&function.name) {
            function.ports.fill(false);
        }
    });
    let tree = Tree::of(&machine);
    add_bridges(&tree, &machine);
    add_cpus(&tree);
    tree.put("sys/module/nvidia_peermem/version", 580);
    // NCCL 2.21 knows only this one.
    tree.put("sys/kernel/mm/memory_peers/nv_mem/version", 1);
    tree.put("node.xml", machine.xml());
    let mut gpus: Vec<_> = gpus(&machine).map(Function::address).collect();
    gpus.sort();
    tree.put("gpus", gpus.join(","));
    tree.put("rails", joined(rails(&machine).map(|it| &it.name), "\n"));
    tree.put("addresses", joined(rails(&machine).flat_map(ipv4), "\n"));
    println!("{}", tree.path("").display());
    // The suite removes it.
    std::mem::forget(tree);
}

fn gpus(machine: &Machine) -> impl Iterator<Item = &Function> {
    (machine.functions()).filter(|it| it.is_gpu() && it.id.0 == NVIDIA)
}

fn rails(machine: &Machine) -> impl Iterator<Item = &Function> {
    (machine.functions()).filter(|it| families::is_rail(&it.name) && it.ports[0])
}

fn ipv4(card: &Function) -> Option<String> {
    let gids = card.gid_table().into_iter();
    let mut addresses = gids.filter_map(|gid| gid.1.parse::<Ipv6Addr>().ok()?.to_ipv4_mapped());
    Some(addresses.next()?.to_string())
}

/// NCCL finds a function through `class/pci_bus`, and climbs its path: a root port and, where a root
/// has several slots, a switch's upstream and downstream ports.
fn add_bridges(tree: &Tree, machine: &Machine) {
    for (root, (socket, functions)) in machine.roots.iter().enumerate() {
        let domain = 0xf000 + root;
        let bridge = Function::new(0, 0, 0x0604, (0x8086, 0x0001));
        let root_port = format!("sys/devices/pci{domain:04x}:00/{domain:04x}:00:01.0");
        let upstream = format!("{root_port}/{domain:04x}:01:00.0");
        let slots: Vec<_> = functions.chunk_by(|a, b| a.at.1 == b.at.1).collect();
        add_function(tree, &root_port, &bridge, *socket);
        if slots.len() > 1 {
            add_function(tree, &upstream, &bridge, *socket);
        }
        for (number, slot) in slots.iter().enumerate() {
            let mut port = root_port.clone();
            if slots.len() > 1 {
                port = format!("{upstream}/{domain:04x}:02:{number:02x}.0");
                add_function(tree, &port, &bridge, *socket);
            }
            for function in *slot {
                let address = function.address();
                add_function(tree, &format!("{port}/{address}"), function, *socket);
                tree.link(&format!("sys/devices/{address}/subsystem"), "sys/bus/pci");
            }
        }
    }
}

fn add_function(tree: &Tree, folder: &str, function: &Function, socket: usize) {
    for (file, text) in [
        ("class", format!("{:#06x}00", function.class)),
        ("vendor", format!("{:#06x}", function.id.0)),
        ("device", format!("{:#06x}", function.id.1)),
        ("subsystem_vendor", "0x0000".into()),
        ("subsystem_device", "0x0000".into()),
        ("max_link_speed", format!("{}.0 GT/s PCIe", function.pci.0)),
        ("max_link_width", function.pci.1.to_string()),
        ("numa_node", socket.to_string()),
    ] {
        tree.put(&format!("{folder}/{file}"), text);
    }
    let (parent, address) = folder.rsplit_once('/').unwrap();
    let bus = format!("pci_bus/{}", &address[.."0000:00".len()]);
    if !tree.path(&format!("sys/class/{bus}")).exists() {
        tree.put(&format!("{parent}/{bus}/uevent"), "");
        tree.link(&format!("sys/class/{bus}"), &format!("{parent}/{bus}"));
    }
}

/// NCCL's choices depend on what CPUID says, unless a topology file names the processor.
fn add_cpus(tree: &Tree) {
    let mut xml = String::from("<system version=\"1\">\n");
    for socket in 0..SOCKETS {
        let mask = ((1 << CORES) - 1) << (socket * CORES);
        let file = format!("sys/devices/system/node/node{socket}/cpumap");
        tree.put(&file, format!("{mask:08x}"));
        let kind = r#"arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143""#;
        xml += &format!("<cpu numaid=\"{socket}\" {kind}>\n</cpu>\n");
    }
    tree.put("cpus.xml", xml + "</system>");
}
