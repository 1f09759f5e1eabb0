//! What only a card's vital product data (VPD) tells: its Data Direct function, and whether it
//! manages NVLink switches.
//!
//! VPD is slow, and only root can read it. So it is read only for the cards that need it, and a
//! daemon keeps what it read. The keyword that pairs two functions is a serial number, so it stays
//! in that cache, and a snapshot gets only the pairing.

use super::sysfs::Sysfs;
use super::{Depth, cards, files};
use nearnic_core::node::products::{DATA_DIRECT_FUNCTION, Role};
use nearnic_core::node::{GpuVendor, Link, PciAddress, PciId};
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{DataDirect, Snapshot};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// No new read starts after this, which is half of a look's deadline. The next job reads the rest.
const BUDGET: Duration = Duration::from_secs(1);
/// A Data Direct function and its GPU hang on one switch, which takes only a few bus numbers.
const MAX_BUSES_APART: u8 = 8;
const IDENTIFIER_TAG: u8 = 0x82;
const READ_ONLY_TAG: u8 = 0x90;

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
struct Vpd {
    pairing_key: Option<Vec<u8>>,
    manages_nvlink: bool,
}

/// What was read, by file. Its lock is only tried and never held over a read, so that a reader that
/// hangs or is killed holds up no other.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Cache(Arc<Mutex<HashMap<PathBuf, Vpd>>>);

impl Cache {
    /// Takes in what a forked copy of this cache has read.
    pub fn absorb(&self, copy: Self) {
        if let (Ok(mut own), Ok(mut copy)) = (self.0.try_lock(), copy.0.try_lock()) {
            own.extend(copy.drain());
        }
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}

struct Reader<'a> {
    sysfs: &'a Sysfs,
    cache: &'a Cache,
    start: Instant,
}

pub(super) fn read(
    snapshot: &mut Snapshot,
    cache: &Cache,
    sysfs: &Sysfs,
    settings: &Settings,
    depth: Depth,
) {
    let gpus = &snapshot.node.gpus;
    if !gpus.iter().any(|gpu| gpu.vendor == GpuVendor::Nvidia) {
        return;
    }
    let reader = Reader {
        sysfs,
        cache,
        start: Instant::now(),
    };
    let mut wanted: Vec<_> = (0..snapshot.node.cards.len()).collect();
    wanted.retain(|&card| cards::is_wanted(&snapshot.node.cards[card], settings, depth));
    pair(snapshot, &wanted, &reader);
    for (card, address) in nvlink_suspects(snapshot, &wanted) {
        snapshot.node.cards[card].details.manages_nvlink = reader.get(address).manages_nvlink;
    }
}

fn pair(snapshot: &mut Snapshot, wanted: &[usize], reader: &Reader) {
    let has_data_direct = |card| snapshot.product(card).is_some_and(PciId::has_data_direct);
    // A guest's virtual function does not say what it is a function of.
    let may_have = |&card: &usize| {
        has_data_direct(card)
            || snapshot
                .product(card)
                .is_some_and(PciId::is_virtual_function)
    };
    if !wanted.iter().any(may_have) {
        return;
    }
    let functions = data_direct_functions(snapshot, reader.sysfs);
    let mut capable = wanted.to_vec();
    capable.retain(|&card| has_data_direct(card));
    // VPD is slow to read, so neither side is read unless the other has something to pair with.
    let mut by_key = HashMap::new();
    if !capable.is_empty() {
        for &DataDirect { address, .. } in &functions {
            by_key.extend(reader.get(address).pairing_key.map(|key| (key, address)));
        }
    }
    if by_key.is_empty() {
        capable.clear();
    }
    for card in capable {
        let card = &mut snapshot.node.cards[card];
        let physical = card.details.physical_function;
        let address = physical
            .map(|(address, _)| address)
            .or(card.location.address);
        let key = address.and_then(|address| reader.get(address).pairing_key);
        card.details.data_direct = key.and_then(|key| by_key.get(&key).copied());
    }
    snapshot.data_direct = functions;
}

/// hwloc leaves these functions out, so they are sought in sysfs, on the buses around each GPU.
fn data_direct_functions(snapshot: &Snapshot, sysfs: &Sysfs) -> Vec<DataDirect> {
    let node = &snapshot.node;
    let gpus: Vec<_> = node
        .gpus
        .iter()
        .filter_map(|gpu| gpu.location.address)
        .collect();
    let cards = node.cards.iter().filter_map(|card| card.location.address);
    let known: HashSet<_> = cards.chain(gpus.iter().copied()).collect();
    let names = sysfs.list(&sysfs.path("bus/pci/devices"));
    let unknown = names.iter().filter_map(|name| PciAddress::parse(name));
    let unknown = unknown.filter(|address| address.device == 0 && !known.contains(address));
    let beside_gpu = |address: PciAddress| {
        let apart = |gpu: &&PciAddress| gpu.bus.abs_diff(address.bus);
        let near = gpus.iter().filter(|gpu| gpu.domain == address.domain);
        let &gpu = near
            .filter(|gpu| apart(gpu) <= MAX_BUSES_APART)
            .min_by_key(apart)?;
        let is_one = sysfs.is_product(&sysfs.pci_function(address), DATA_DIRECT_FUNCTION);
        is_one.then_some(DataDirect { address, gpu })
    };
    unknown.filter_map(beside_gpu).collect()
}

/// Returns the functions of each adapter that nothing quicker has identified and that may manage
/// NVLink: one of that product, with several InfiniBand functions that are no faster than 100 Gb/s.
fn nvlink_suspects(snapshot: &Snapshot, wanted: &[usize]) -> Vec<(usize, PciAddress)> {
    let mut adapters: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &index in wanted {
        let card = &snapshot.node.cards[index];
        let mut ports = card.ports.iter();
        let is_slow =
            ports.all(|port| port.link == Link::InfiniBand && port.rate_mbps <= Some(100_000));
        let is_suspect = is_slow && card.id.is_some_and(PciId::may_manage_nvlink);
        if let (true, Some(address)) = (is_suspect, card.location.address) {
            adapters
                .entry(address.slot())
                .or_default()
                .push((index, address));
        }
    }
    let is_known = |&(card, _): &(usize, _)| snapshot.role(card) == Some(Role::NvlinkManagement);
    adapters.retain(|_, functions| functions.len() > 1 && !functions.iter().any(is_known));
    adapters.into_values().flatten().collect()
}

impl Reader<'_> {
    fn get(&self, address: PciAddress) -> Vpd {
        let path = self.sysfs.pci_function(address).join("vpd");
        let cache = || self.cache.0.try_lock().ok();
        if let Some(known) = cache().and_then(|cache| cache.get(&path).cloned()) {
            return known;
        }
        if self.start.elapsed() > BUDGET {
            return Vpd::default();
        }
        // An open that fails costs nothing to try again, but a read that fails may have been slow.
        let Some(file) = self.sysfs.tolerated(&path, files::open(&path)) else {
            return Vpd::default();
        };
        let vpd = Vpd::parse(&read_only_section(file).unwrap_or_default());
        if let Some(mut cache) = cache() {
            cache.insert(path, vpd.clone());
        }
        vpd
    }
}

/// Reads no further than it must: VPD starts with a name, and then the section of keywords.
fn read_only_section(mut file: impl Read) -> io::Result<Vec<u8>> {
    let mut section = Vec::new();
    for expected in [IDENTIFIER_TAG, READ_ONLY_TAG] {
        let mut heading = [0; 3];
        file.read_exact(&mut heading)?;
        let [tag, low, high] = heading;
        if tag != expected {
            return Err(io::ErrorKind::InvalidData.into());
        }
        section.resize(u16::from_le_bytes([low, high]).into(), 0);
        file.read_exact(&mut section)?;
    }
    Ok(section)
}

impl Vpd {
    /// Each keyword is two letters, a length and a value.
    fn parse(mut section: &[u8]) -> Self {
        let mut vpd = Self::default();
        while let [first, second, length, rest @ ..] = section {
            let Some((value, rest)) = rest.split_at_checked(usize::from(*length)) else {
                break;
            };
            if [*first, *second] == *b"V3" && !value.trim_ascii().is_empty() {
                vpd.pairing_key = Some(value.trim_ascii().into());
            }
            vpd.manages_nvlink |= String::from_utf8_lossy(value).contains("SMDL=SW_MNG");
            section = rest;
        }
        vpd
    }
}
