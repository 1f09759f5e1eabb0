//! Finding the slow cores of a processor that has two kinds.
//!
//! hwloc has a call for this only from 2.4 on, so the kinds come from its file or from sysfs.

use super::sysfs::Sysfs;
use nearnic_core::node::{CpuSet, Node};
use nearnic_core::snapshot::Snapshot;
use quick_xml::events::{BytesStart, Event};

/// Some CPUs, and their capacity in any unit.
type Kind = (CpuSet, u64);

/// Cores of one design differ by a few percent, since some may clock higher.
fn slow_among(kinds: &[Kind]) -> CpuSet {
    let best = kinds.iter().map(|kind| kind.1).max().unwrap_or(0);
    let slow = kinds.iter().filter(|kind| kind.1 < best - best / 10);
    slow.flat_map(|kind| kind.0.iter()).collect()
}

/// Returns the slow CPUs that an hwloc file records.
pub(super) fn slow_in_xml(xml: &str) -> CpuSet {
    let kinds = xml.find("<cpukind").map_or("", |start| &xml[start..]);
    let mut reader = quick_xml::Reader::from_str(kinds);
    let (mut kinds, mut atoms) = (Vec::new(), CpuSet::default());
    let mut cpus = CpuSet::default();
    loop {
        match reader.read_event() {
            Ok(Event::Start(tag) | Event::Empty(tag)) if tag.name().as_ref() == b"cpukind" => {
                let mask = attribute(&tag, "cpuset").unwrap_or_default();
                // hwloc leaves out the words that are zero.
                let mask = mask.replace(",,", ",0,").replace(",,", ",0,");
                cpus = CpuSet::from_mask(&mask).unwrap_or_default();
                let capacity =
                    attribute(&tag, "forced_efficiency").and_then(|text| text.parse().ok());
                kinds.extend(capacity.map(|capacity| (cpus.clone(), capacity)));
            }
            Ok(Event::Empty(tag)) if attribute(&tag, "value").as_deref() == Some("IntelAtom") => {
                atoms.add(&cpus);
            }
            Ok(Event::Eof) | Err(_) if atoms.is_empty() => return slow_among(&kinds),
            Ok(Event::Eof) | Err(_) => return atoms,
            Ok(_) => {}
        }
    }
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let value = tag.try_get_attribute(name).ok()??.value;
    Some(String::from_utf8_lossy(&value).into_owned())
}

/// Such processors come only in one socket, so other nodes cost no read.
pub(super) fn refresh(snapshot: &mut Snapshot, sysfs: &Sysfs) {
    let node = &snapshot.node;
    if node.packages.len() > 1 || snapshot.slow_cpus().is_some() {
        return;
    }
    let list = |path: &str| sysfs.read_optional(&sysfs.path(path))?.parse().ok();
    let slow =
        list("devices/cpu_atom/cpus").unwrap_or_else(|| slow_among(&capacities(node, sysfs)));
    // The topology may be another machine's.
    if !slow.is_empty() && list("devices/system/cpu/present").as_ref() == Some(&node.cpus) {
        snapshot.set_slow_cpus(slow);
    }
}

/// On x86 this would be a read for each core at every launch, and Intel names its slow cores anyway.
fn capacities(node: &Node, sysfs: &Sysfs) -> Vec<Kind> {
    if cfg!(target_arch = "x86_64") && !sysfs.is_chosen() {
        return Vec::new();
    }
    let capacity = |core: &CpuSet| {
        let path = format!("devices/system/cpu/cpu{}/cpu_capacity", core.iter().next()?);
        Some((core.clone(), sysfs.measure(&sysfs.path(&path))? as u64))
    };
    node.cores.iter().map_while(capacity).collect()
}
