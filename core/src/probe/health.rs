//! What only `doctor`, `compare` and `traffic` need: firmware, PCI links, counters and limits.
//!
//! None of it is read for a launch, and none that fails to read spoils a look.

use super::devices::{Device, Seat};
use super::ports::{interface_of, slingshot_interface};
use super::sysfs::Sysfs;
use crate::node::{Card, Link};
use crate::snapshot::{CardDetails, Counters, PciLink, Snapshot};
use rustix::process::{Resource, getrlimit};
use std::path::Path;

/// The files in which drivers count a port's bytes sent and received, and the bytes in their unit.
/// Soft-RoCE has none, so its network interface's are used.
const BYTES: &[(&str, &str, u64)] = &[
    ("counters/port_xmit_data", "counters/port_rcv_data", 4),
    // EFA and Broadcom.
    ("hw_counters/tx_bytes", "hw_counters/rx_bytes", 1),
    // AMD Pensando.
    (
        "hw_counters/tx_rdma_ucast_bytes",
        "hw_counters/rx_rdma_ucast_bytes",
        1,
    ),
    // Intel.
    ("hw_counters/ip4OutOctets", "hw_counters/ip4InOctets", 1),
];

/// The counters of damaged and lost packets. Those that a program's own mistakes raise are left out.
const ERRORS: &[&str] = &[
    "counters/symbol_error",
    "counters/link_error_recovery",
    "counters/local_link_integrity_errors",
    "counters/excessive_buffer_overrun_errors",
    "counters/port_rcv_errors",
    "counters/port_rcv_remote_physical_errors",
    "counters/port_xmit_discards",
    "hw_counters/packet_seq_err",
    "hw_counters/out_of_sequence",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/rx_icrc_encapsulated",
    // EFA.
    "hw_counters/rx_drops",
    // Soft-RoCE.
    "hw_counters/rcvd_seq_err",
    "hw_counters/retry_exceeded_err",
    "hw_counters/send_err",
];
const INTERFACE_ERRORS: &[&str] = &["statistics/rx_errors", "statistics/tx_errors"];
const PEER_MEMORY: [&str; 2] = ["module/nvidia_peermem", "kernel/mm/memory_peers"];

pub(super) fn read_node(snapshot: &mut Snapshot, sysfs: &Sysfs) {
    let mut paths = PEER_MEMORY.into_iter();
    snapshot.peer_memory = paths
        .find(|path| sysfs.exists(&sysfs.path(path)))
        .map(String::from);
    snapshot.locked_memory = getrlimit(Resource::Memlock).current;
}

pub(super) fn read_card(sysfs: &Sysfs, card: &Card, details: &mut CardDetails, device: &Device) {
    details.firmware = sysfs.read_optional(&device.folder.join("fw_ver"));
    details.pci_link = (device.function()).and_then(|(_, function)| pci_link(sysfs, function));
    for port in &card.ports {
        let details = details.ports.entry(port.number).or_default();
        if details.lacks_address {
            continue;
        }
        let folder = device.folder.join(format!("ports/{}", port.number));
        let interface = match (port.link, &device.seat) {
            (Link::Slingshot, _) => slingshot_interface(sysfs, device),
            (_, Seat::Interface(name, _)) => Some(sysfs.path("class/net").join(name)),
            (Link::Roce, _) => {
                (port.best_gid()).and_then(|gid| interface_of(sysfs, &folder, gid.index))
            }
            _ => None,
        };
        let interface = interface.as_deref();
        let state = sysfs.read_optional(&folder.join("phys_state"));
        details.physical_state = state.and_then(|text| Some(text.rsplit(": ").next()?.into()));
        details.interface = interface.and_then(|path| Some(path.file_name()?.to_str()?.into()));
        details.mtu = interface.and_then(|path| count(sysfs, path, "mtu")?.try_into().ok());
        details.counters = counters(sysfs, &folder, interface, port.link);
    }
}

pub(super) fn pci_link(sysfs: &Sysfs, function: &Path) -> Option<PciLink> {
    Some(PciLink {
        current: sysfs.pci_speed(function, "current")?,
        maximum: sysfs.pci_speed(function, "max"),
        slot_maximum: sysfs.pci_speed(&function.join(".."), "max"),
    })
}

fn count(sysfs: &Sysfs, folder: &Path, file: &str) -> Option<u64> {
    sysfs.read_optional(&folder.join(file))?.parse().ok()
}

fn counters(sysfs: &Sysfs, port: &Path, interface: Option<&Path>, link: Link) -> Counters {
    let bytes = |folder, (sent, received, unit): (_, _, u64)| {
        let read = |file| Some(count(sysfs, folder, file)?.saturating_mul(unit));
        Some((read(sent)?, read(received)))
    };
    // A Slingshot interface counts IP alone, which says nothing of a job's traffic.
    let through_interface = || {
        let files = ("statistics/tx_bytes", "statistics/rx_bytes", 1);
        bytes(interface.filter(|_| link == Link::Roce)?, files)
    };
    let own = BYTES.iter().find_map(|&files| bytes(port, files));
    let (sent, received) = own.or_else(through_interface).unzip();

    let mut counters = Counters::default();
    (counters.sent_bytes, counters.received_bytes) = (sent, received.flatten());
    // An interface starts without a carrier and counts that, so its first rise is the fair start.
    let carrier_downs = interface.and_then(|folder| {
        let downs = count(sysfs, folder, "carrier_down_count")?;
        Some(downs.saturating_sub(1))
    });
    counters.link_downs = carrier_downs.max(count(sysfs, port, "counters/link_downed"));
    let of_port = ERRORS.iter().map(|file| (port, file));
    let of_interface = INTERFACE_ERRORS
        .iter()
        .filter_map(|file| Some((interface?, file)));
    for (folder, file) in of_port.chain(of_interface) {
        let errors = count(sysfs, folder, file).filter(|&errors| errors > 0);
        let name = file.rsplit('/').next().map(String::from);
        counters.errors.extend(name.zip(errors));
    }
    counters
}
