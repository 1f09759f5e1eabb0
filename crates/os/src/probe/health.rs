//! What only `doctor`, `compare` and `traffic` need: firmware, PCI paths, counters and limits.
//!
//! None of it is read for a launch, and none that fails to read is an error.

use super::Hardware;
use super::devices::{Device, Parent};
use super::ports::{interface_of, slingshot_interface};
use super::sysfs::{Sysfs, address_in, field};
use nearnic_core::node::{Acs, Card, Counters, GpuDetails, Link, PciFunction, PciLink};
use nearnic_core::snapshot::{Snapshot, UnboundCard};
use nearnic_core::text::number_after;
use rustix::process::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The files whose sum is a port's bytes sent, those for bytes received, and the bytes in their unit.
type ByteCounters = (&'static [&'static str], &'static [&'static str], u64);

/// Soft-RoCE has none, so its network interface's are used.
const BYTES: &[ByteCounters] = &[
    (&["counters/port_xmit_data"], &["counters/port_rcv_data"], 4),
    // EFA and Broadcom.
    (&["hw_counters/tx_bytes"], &["hw_counters/rx_bytes"], 1),
    // AMD Pensando.
    (
        &["hw_counters/tx_rdma_ucast_bytes"],
        &["hw_counters/rx_rdma_ucast_bytes"],
        1,
    ),
    // Intel.
    (
        &["hw_counters/ip4OutOctets", "hw_counters/ip6OutOctets"],
        &["hw_counters/ip4InOctets", "hw_counters/ip6InOctets"],
        1,
    ),
];
const INTERFACE_BYTES: ByteCounters = (&["statistics/tx_bytes"], &["statistics/rx_bytes"], 1);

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
    "hw_counters/roce_adp_retrans",
    "hw_counters/implied_nak_seq_err",
    // ConnectX-3.
    "hw_counters/sq_num_oos",
    "hw_counters/sq_num_to",
    // Broadcom.
    "hw_counters/to_retransmits",
    "hw_counters/seq_err_naks_rcvd",
    // EFA.
    "hw_counters/rx_drops",
    // Soft-RoCE.
    "hw_counters/rcvd_seq_err",
    "hw_counters/completer_retry_err",
    "hw_counters/retry_exceeded_err",
    "hw_counters/send_err",
];
const INTERFACE_ERRORS: &[&str] = &["statistics/rx_errors", "statistics/tx_errors"];
const PEER_MEMORY: [&str; 2] = ["module/nvidia_peermem", "kernel/mm/memory_peers"];

/// Our name for each kind of PCIe error, its file, and the line there that has the total.
const PCIE_ERRORS: [(&str, &str, &str); 3] = [
    ("pcie_correctable", "aer_dev_correctable", "TOTAL_ERR_COR"),
    ("pcie_nonfatal", "aer_dev_nonfatal", "TOTAL_ERR_NONFATAL"),
    ("pcie_fatal", "aer_dev_fatal", "TOTAL_ERR_FATAL"),
];

// From the PCI Express configuration space. Both capabilities have their control register at the same offset.
const EXTENDED_CAPABILITIES: u64 = 0x100;
const MAX_CAPABILITIES: usize = 480;
const CONTROL: u64 = 6;
const ACS: u16 = 0x0d;
const ATS: u16 = 0x0f;
/// Request Redirect, Completion Redirect and Egress Control.
const ACS_REDIRECTS: u16 = 0x04 | 0x08 | 0x20;
const ACS_DIRECT_TRANSLATED: u16 = 0x40;
const ATS_ENABLED: u16 = 0x8000;

pub(super) fn read_node(snapshot: &mut Snapshot, sysfs: &Sysfs) {
    snapshot.memory_bytes = memory_bytes(snapshot, sysfs);
    let mut paths = PEER_MEMORY.into_iter();
    snapshot.peer_memory = paths
        .find(|path| sysfs.exists(&sysfs.path(path)))
        .map(String::from);
    snapshot.locked_memory = getrlimit(Resource::Memlock).current;
}

/// `None` unless sysfs is this node's, and gives the size of each of its memories.
fn memory_bytes(snapshot: &Snapshot, sysfs: &Sysfs) -> Option<u64> {
    if sysfs.replayed && !sysfs.is_chosen() {
        return None;
    }
    let mut total = None::<u64>;
    for memory in snapshot.cpu_memories() {
        let number = memory.number;
        let file = sysfs.path(&format!("devices/system/node/node{number}/meminfo"));
        let text = sysfs.read_optional_lines(&file)?;
        let size = field(&text, &format!("Node {number} MemTotal"))?;
        let kibibytes: u64 = size.strip_suffix(" kB")?.parse().ok()?;
        total = Some(
            total
                .unwrap_or(0)
                .saturating_add(kibibytes.saturating_mul(1024)),
        );
    }
    total
}

pub(super) fn read_gpu(sysfs: &Sysfs, function: &Path, details: &mut GpuDetails) {
    // It may wake or fall idle while its links are read.
    let was_saving_lanes = is_saving_lanes(sysfs, function);
    details.pci_link = pci_link(sysfs, function);
    details.pci_path = pci_path(sysfs, function);
    details.is_saving_lanes = was_saving_lanes || is_saving_lanes(sysfs, function);
    details.fallen_off_bus = has_fallen_off_bus(function);
    details.lacks_driver = driver(sysfs, function) == Driver::Missing;
}

/// amdgpu lists its power levels in lines such as `0: 2.5GT/s, x1 310Mhz *`, with a star on the one that the link is
/// at. A link that has lost lanes by a fault matches no level.
fn is_saving_lanes(sysfs: &Sysfs, function: &Path) -> bool {
    let status = sysfs.read_optional(&function.join("power/runtime_status"));
    if status.as_deref() == Some("suspended") {
        return true;
    }
    let levels = sysfs.read_optional_lines(&function.join("pp_dpm_pcie"));
    let levels = levels.unwrap_or_default();
    let lanes = |level: &str| {
        level
            .split_whitespace()
            .find_map(|word| number_after("x", word))
    };
    let current = levels.lines().find(|level| level.contains('*'));
    let most = levels.lines().filter_map(lanes).max();
    current.and_then(lanes).is_some_and(|now| Some(now) < most)
}

#[derive(PartialEq)]
enum Driver {
    /// A driver of this node has the function, or the tree does not tell.
    Present,
    /// A driver holds it for a virtual machine.
    Lent,
    Missing,
}

fn driver(sysfs: &Sysfs, function: &Path) -> Driver {
    match function.join("driver").read_link() {
        Ok(driver) => {
            let name = driver.file_name().unwrap_or_default().to_string_lossy();
            if name.contains("vfio") || name == "pci-stub" || name == "pciback" {
                Driver::Lent
            } else {
                Driver::Present
            }
        }
        Err(error)
            if error.kind() == ErrorKind::NotFound
                && function.exists()
                && sysfs.path("bus/pci/drivers").exists() =>
        {
            Driver::Missing
        }
        Err(_) => Driver::Present,
    }
}

/// Virtual functions are left out, since they wait without a driver until a guest or a pod takes them.
pub(super) fn unbound_cards(hardware: &Hardware, sysfs: &Sysfs) -> Vec<UnboundCard> {
    let mut cards = Vec::new();
    for (&address, &(id, _)) in &hardware.functions {
        let function = sysfs.pci_function(address);
        let driver = driver(sysfs, &function);
        let is_virtual = id.is_virtual_function() || function.join("physfn").exists();
        if driver != Driver::Present && !is_virtual && sysfs.has_function(Some(address), Some(id)) {
            let is_lent = driver == Driver::Lent;
            cards.push(UnboundCard {
                address,
                id,
                is_lent,
            });
        }
    }
    cards
}

pub(super) fn read_card(sysfs: &Sysfs, card: &mut Card, device: &Device) {
    let details = &mut card.details;
    details.firmware = sysfs.read_optional(&device.folder.join("fw_ver"));
    if let Some((_, function)) = device.function() {
        details.pci_link = pci_link(sysfs, function);
        details.pci_path = pci_path(sysfs, function);
        details.iommu = sysfs.read_optional(&function.join("iommu_group/type"));
        details.uses_ats =
            control_register(function, ATS).is_some_and(|bits| bits & ATS_ENABLED != 0);
    }
    for port in &mut card.ports {
        if port.details.lacks_address {
            continue;
        }
        let folder = device.folder.join(format!("ports/{}", port.number));
        let interface = match (port.link, &device.parent) {
            (Link::Slingshot, _) => slingshot_interface(sysfs, device),
            (_, Parent::Interface(name, _)) => Some(sysfs.path("class/net").join(name)),
            (Link::Roce, _) => {
                (port.best_gid()).and_then(|gid| interface_of(sysfs, &folder, gid.index))
            }
            _ => None,
        };
        let interface = interface.as_deref();
        let state = sysfs.read_optional(&folder.join("phys_state"));
        let details = &mut port.details;
        details.physical_state = state.and_then(|text| Some(text.rsplit(": ").next()?.into()));
        details.interface = interface.and_then(|path| Some(path.file_name()?.to_str()?.into()));
        details.mtu = interface.and_then(|path| count(sysfs, path, "mtu")?.try_into().ok());
        details.counters = counters(sysfs, &folder, interface, port.link);
    }
}

fn pci_link(sysfs: &Sysfs, function: &Path) -> Option<PciLink> {
    Some(PciLink {
        current: sysfs.pci_speed(function, "current")?,
        maximum: sysfs.pci_speed(function, "max"),
        slot_maximum: sysfs.pci_speed(&function.join(".."), "max"),
    })
}

/// sysfs nests a function's folder in that of the bridge above it.
fn pci_path(sysfs: &Sysfs, function: &Path) -> Vec<PciFunction> {
    let folder = function.canonicalize().unwrap_or_default();
    let path = folder
        .ancestors()
        .enumerate()
        .map_while(|(steps_up, folder)| {
            // Upwards, a port that leads down and the upstream port of its switch take turns.
            let is_upstream_port = steps_up > 0 && steps_up % 2 == 0;
            Some(PciFunction {
                address: address_in(folder)?,
                link: is_upstream_port.then(|| pci_link(sysfs, folder)).flatten(),
                acs: (steps_up > 0).then(|| acs(folder)).flatten(),
                errors: pcie_errors(sysfs, folder),
            })
        });
    let mut path: Vec<_> = path.collect();
    path.reverse();
    path
}

fn pcie_errors(sysfs: &Sysfs, function: &Path) -> BTreeMap<String, u64> {
    let counts = PCIE_ERRORS.iter().filter_map(|&(name, file, total)| {
        let text = sysfs.read_optional_lines(&function.join(file))?;
        let count = |line| field(&text, line)?.parse::<u64>().ok();
        // Advisory errors come from software that asks a device for what it lacks.
        let errors = count(total)?.saturating_sub(count("NonFatalErr").unwrap_or(0));
        (errors > 0).then(|| (name.to_owned(), errors))
    });
    counts.collect()
}

/// Its vendor id then reads as all ones, as that of a virtual function always does.
fn has_fallen_off_bus(function: &Path) -> bool {
    let mut vendor = [0; 2];
    let config = super::files::open(&function.join("config"));
    let is_read = config.is_ok_and(|config| config.read_exact_at(&mut vendor, 0).is_ok());
    is_read && vendor == [0xff; 2] && !function.join("physfn").exists()
}

fn acs(bridge: &Path) -> Option<Acs> {
    Some(match control_register(bridge, ACS)? {
        bits if bits & ACS_REDIRECTS == 0 => Acs::Direct,
        bits if bits & ACS_DIRECT_TRANSLATED != 0 => Acs::RedirectsUntranslated,
        _ => Acs::Redirects,
    })
}

/// 0 if the function lacks the capability, and `None` if that cannot be read, as for anyone but root.
fn control_register(function: &Path, capability: u16) -> Option<u16> {
    let config = super::files::open(&function.join("config")).ok()?;
    let word = |offset: u64| {
        let mut bytes = [0; 2];
        config.read_exact_at(&mut bytes, offset).ok()?;
        // A device that does not answer reads as all ones.
        Some(u16::from_le_bytes(bytes)).filter(|&word| word != u16::MAX)
    };
    let mut offset = EXTENDED_CAPABILITIES;
    for _ in 0..MAX_CAPABILITIES {
        if word(offset)? == capability {
            return word(offset + CONTROL);
        }
        offset = u64::from(word(offset + 2)? >> 4) & !3;
        if offset < EXTENDED_CAPABILITIES {
            break;
        }
    }
    Some(0)
}

fn count(sysfs: &Sysfs, folder: &Path, file: &str) -> Option<u64> {
    sysfs.read_optional(&folder.join(file))?.parse().ok()
}

fn counters(sysfs: &Sysfs, port: &Path, interface: Option<&Path>, link: Link) -> Counters {
    let bytes = |folder, (sent, received, unit): ByteCounters| {
        let sum = |files: &[&str]| {
            let counts = files.iter().filter_map(|file| count(sysfs, folder, file));
            Some(counts.reduce(u64::saturating_add)?.saturating_mul(unit))
        };
        Some((sum(sent)?, sum(received)))
    };
    // A Slingshot interface counts IP alone, which says nothing of a job's traffic.
    let through_interface = || match link {
        Link::Roce => bytes(interface?, INTERFACE_BYTES),
        _ => None,
    };
    let own = BYTES.iter().find_map(|&files| bytes(port, files));
    let (sent, received) = own.or_else(through_interface).unzip();

    let mut counters = Counters {
        sent_bytes: sent,
        received_bytes: received.flatten(),
        ..Counters::default()
    };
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
