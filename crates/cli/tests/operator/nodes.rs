//! Healthy snapshots at full depth, and ways to damage them.

use nearnic_cli::finding::{Finding, Severity};
use nearnic_core::node::{
    Card, CardDetails, Counters, Gid, Interface, IpNetwork, Link, PciLink, PciSpeed, Port,
    PortState, RoceVersion,
};
use nearnic_core::rails::Rails;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_os::probe::hwloc;

pub const GEN4: PciSpeed = PciSpeed {
    megatransfers: 16_000,
    lanes: 16,
};
pub const GEN3: PciSpeed = PciSpeed {
    megatransfers: 8_000,
    ..GEN4
};
pub const HALF: PciSpeed = PciSpeed { lanes: 8, ..GEN4 };

/// A change to a node.
pub type Damage = fn(&mut Snapshot);

/// Eight GPUs with a rail each. mlx5_4, mlx5_5, mlx5_10 and mlx5_11 are for storage.
pub fn dgx() -> Snapshot {
    healthy(include_str!("../../../../samples/dgx-8gpu-12nic.xml"))
}

/// Two GPUs with a rail each, on two cores.
pub fn mini() -> Snapshot {
    healthy(include_str!("../../../../samples/mini-2cpu.xml"))
}

pub fn healthy(xml: &str) -> Snapshot {
    let mut snapshot = Snapshot::from(hwloc::replay_hardware(xml).unwrap().node().clone());
    let link = Some(PciLink {
        current: GEN4,
        maximum: Some(GEN4),
        slot_maximum: Some(GEN4),
    });
    (snapshot.host, snapshot.full_depth) = ("n1".into(), true);
    snapshot.peer_memory = Some("module/nvidia_peermem".into());
    for card in &mut snapshot.node.cards {
        card.ports[0].rate_mbps = Some(200_000);
        card.pci_mbps = Some(GEN4.mbps());
        let details = &mut card.details;
        (details.firmware, details.pci_link) = (Some("20.39".into()), link);
        let counters = &mut card.ports[0].details.counters;
        (counters.sent_bytes, counters.received_bytes) = (Some(1000), Some(2000));
        counters.link_downs = Some(1);
    }
    for gpu in &mut snapshot.node.gpus {
        gpu.details.pci_link = link;
    }
    snapshot
}

/// The same cards as RoCE, each with the address that `address` gives for its place.
pub fn on_ethernet(mut snapshot: Snapshot, address: impl Fn(usize) -> String) -> Snapshot {
    for (index, card) in snapshot.node.cards.iter_mut().enumerate() {
        let (name, network) = (
            format!("eth{index}"),
            IpNetwork::parse(&address(index)).unwrap(),
        );
        let mut gid = Gid::parse(3, &format!("::ffff:{}", network.address)).unwrap();
        gid.version = Some(RoceVersion::V2);
        let link_local = Gid::parse(0, &format!("fe80::ff:fe00:{index}")).unwrap();
        (card.ports[0].link, card.ports[0].gids) = (Link::Roce, vec![link_local, gid]);
        let details = &mut card.ports[0].details;
        (details.interface, details.mtu) = (Some(name.clone()), Some(9000));
        let mut interface = Interface::default();
        (interface.name, interface.addresses) = (name, vec![network]);
        snapshot.interfaces.push(interface);
    }
    snapshot
}

pub fn card<'a>(snapshot: &'a mut Snapshot, name: &str) -> &'a mut Card {
    let mut cards = snapshot.node.cards.iter_mut();
    cards.find(|card| card.name == name).unwrap()
}

pub fn port<'a>(snapshot: &'a mut Snapshot, name: &str) -> &'a mut Port {
    &mut card(snapshot, name).ports[0]
}

pub fn details<'a>(snapshot: &'a mut Snapshot, name: &str) -> &'a mut CardDetails {
    &mut card(snapshot, name).details
}

pub fn counters<'a>(snapshot: &'a mut Snapshot, name: &str) -> &'a mut Counters {
    &mut port(snapshot, name).details.counters
}

pub fn count(snapshot: &mut Snapshot, name: &str, counter: &str, count: u64) {
    counters(snapshot, name)
        .errors
        .insert(counter.into(), count);
}

pub fn train(snapshot: &mut Snapshot, name: &str, speed: PciSpeed) {
    details(snapshot, name).pci_link.as_mut().unwrap().current = speed;
    card(snapshot, name).pci_mbps = Some(speed.mbps());
}

pub fn unplug(snapshot: &mut Snapshot, name: &str) {
    let port = port(snapshot, name);
    (port.state, port.rate_mbps) = (PortState::Down, Some(10_000));
}

pub fn lose_card(snapshot: &mut Snapshot, name: &str) {
    snapshot.node.cards.retain(|card| card.name != name);
}

pub fn lose_gpu(snapshot: &mut Snapshot, index: usize) {
    snapshot.node.gpus.remove(index);
}

pub fn damaged(mut snapshot: Snapshot, damage: impl FnOnce(&mut Snapshot)) -> Snapshot {
    damage(&mut snapshot);
    snapshot
}

pub fn rails(snapshot: &Snapshot) -> Rails {
    Rails::find(snapshot, &Settings::default())
}

/// The findings that are not ok, as lines such as `problem pci: MESSAGE`. Each must have a fix.
pub fn lines<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let line = |finding: &Finding| {
        assert!(finding.fix.is_some(), "{finding:?}");
        let severity = format!("{:?}", finding.severity).to_lowercase();
        format!("{severity} {}: {}", finding.check, finding.message)
    };
    let findings = findings
        .into_iter()
        .filter(|one| one.severity != Severity::Ok);
    findings.map(line).collect::<Vec<_>>().join("\n")
}
