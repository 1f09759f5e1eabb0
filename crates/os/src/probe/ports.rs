//! The live state of one card's ports: link layer, state, rate and addresses.
//!
//! What sysfs does not give is taken from the recorded port, but for the state: a port whose state
//! cannot be read is dead. A GID table that reads as empty is empty, whatever was recorded.

use super::Depth;
use super::cards::{Reader, mark_unreadable};
use super::devices::Device;
use super::sysfs::Sysfs;
use nearnic_core::node::{Card, Gid, Link, PciId, Port, PortState, RoceVersion};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const MAX_GIDS: u32 = 256;
/// Removed addresses leave gaps in a table, but only short ones.
const MAX_GID_GAP: u32 = 8;
const UNICAST_LIDS: std::ops::RangeInclusive<u32> = 1..=0xbfff;

pub(super) fn read(reader: &Reader, card: &mut Card, device: &Device) {
    let sysfs = reader.sysfs;
    if device.slingshot {
        card.ports = vec![slingshot_port(sysfs, device)];
        return;
    }
    let node_type = sysfs.read(&device.folder.join("node_type"));
    let fixed_link = match node_type.as_deref().and_then(|text| text.get(..2)) {
        Some("4:") => Some(Link::Iwarp),
        Some("5:" | "6:") => Some(Link::Usnic),
        _ => card.id.and_then(PciId::fixed_link),
    };
    let recorded: BTreeMap<_, _> = card.ports.iter().map(|port| (port.number, port)).collect();
    let usual_link = card.id.and_then(PciId::usual_link);
    let filter = reader.settings.devices.as_ref();
    let folder = device.folder.join("ports");
    let mut ports = BTreeMap::new();
    for name in sysfs.list(&folder) {
        let Ok(number) = name.parse() else { continue };
        let unread = || Port::unread(number, usual_link.unwrap_or(Link::InfiniBand));
        let mut port = recorded
            .get(&number)
            .map_or_else(unread, |&port| port.clone());
        if reader.depth == Depth::Full || filter.is_none_or(|filter| filter.admits(card, &port)) {
            update(reader, &mut port, &folder.join(name), fixed_link);
        }
        ports.insert(number, port);
    }
    if ports.is_empty() {
        mark_unreadable(card);
    } else {
        card.ports = ports.into_values().collect();
    }
}

fn update(reader: &Reader, port: &mut Port, folder: &Path, fixed_link: Option<Link>) {
    let sysfs = reader.sysfs;
    let configured_link = || match sysfs.read(&folder.join("link_layer"))?.as_str() {
        "InfiniBand" => Some(Link::InfiniBand),
        "Ethernet" => Some(Link::Roce),
        _ => None,
    };
    port.link = fixed_link.or_else(configured_link).unwrap_or(port.link);
    port.state = PortState::parse(&sysfs.read(&folder.join("state")).unwrap_or_default());
    let rate = sysfs.measure(&folder.join("rate"));
    port.rate_mbps = rate.map(|gigabits| (gigabits * 1000.0) as u32);

    if port.link == Link::Roce {
        if let Some(gids) = roce_gids(reader, folder, port.is_up()) {
            port.details.lacks_address = gids.is_empty();
            port.gids = gids;
        }
        port.rate_mbps = bond_mbps(sysfs, folder, port).or(port.rate_mbps);
        return;
    }
    port.details.lacks_address = false;
    let gid = sysfs.read(&folder.join("gids/0"));
    if let Some(gid) = gid.and_then(|text| Gid::parse(0, &text)) {
        port.gids = vec![gid];
    }
    if port.link == Link::InfiniBand && port.is_up() {
        let lid = sysfs.hex(&folder.join("lid"));
        port.details.lid = lid
            .filter(|lid| UNICAST_LIDS.contains(lid))
            .map(|lid| lid as u16);
    }
}

/// Returns an Ethernet port's GIDs, or `None` if its table cannot be read.
///
/// A table has 255 files, most of them empty. A container sees only its own entries, which can
/// start anywhere, so the search for the first is cut short only for a port that cannot be in use.
fn roce_gids(reader: &Reader, port: &Path, is_up: bool) -> Option<Vec<Gid>> {
    let sysfs = reader.sysfs;
    let wants_all = reader.depth == Depth::Full || reader.settings.subnet.is_some();
    let is_representor = || sysfs.hex(&port.join("cap_mask")) == Some(0);
    let (mut gids, mut is_readable) = (Vec::new(), false);
    // The last entry of which anything is known: one with a GID, or else any that could be read.
    let mut last = 0;
    for index in 0..MAX_GIDS {
        let is_idle = index == MAX_GID_GAP && gids.is_empty() && (!is_up || is_representor());
        if is_idle || index > last + MAX_GID_GAP {
            break;
        }
        let text = sysfs.read(&port.join(format!("gids/{index}")));
        let Some(text) = text.filter(|text| text.parse::<std::net::Ipv6Addr>().is_ok()) else {
            continue;
        };
        is_readable = true;
        let Some(mut gid) = Gid::parse(index, &text) else {
            last = if gids.is_empty() { index } else { last };
            continue;
        };
        let kind = sysfs.read(&port.join(format!("gid_attrs/types/{index}")));
        gid.version = kind.and_then(|kind| match kind.rsplit(' ').next()? {
            "v1" => Some(RoceVersion::V1),
            "v2" => Some(RoceVersion::V2),
            _ => None,
        });
        let is_best = gid.version == Some(RoceVersion::V2) && gid.is_ipv4();
        gids.push(gid);
        last = index;
        if is_best && !wants_all {
            break;
        }
    }
    is_readable.then_some(gids)
}

/// Returns the folder of the network interface that a GID belongs to.
pub(super) fn interface_of(sysfs: &Sysfs, port: &Path, gid: u32) -> Option<PathBuf> {
    let name = sysfs.read_optional(&port.join(format!("gid_attrs/ndevs/{gid}")))?;
    Some(sysfs.path("class/net").join(name))
}

/// A bonded port reports the rate of one member; its interface knows the sum.
fn bond_mbps(sysfs: &Sysfs, folder: &Path, port: &Port) -> Option<u32> {
    let first = port.gids.iter().map(|gid| gid.index).min();
    let interface = interface_of(sysfs, folder, first.unwrap_or(0))?;
    let is_bond = sysfs.exists(&interface.join("bonding"));
    Some(is_bond.then(|| sysfs.measure(&interface.join("speed")))?? as u32)
}

/// Returns the folder of a Slingshot card's network interface.
pub(super) fn slingshot_interface(sysfs: &Sysfs, device: &Device) -> Option<PathBuf> {
    let interfaces = device.folder.join("device/net");
    Some(interfaces.join(sysfs.list(&interfaces).first()?))
}

/// Slingshot has no verbs port, so its network interface speaks for the link.
fn slingshot_port(sysfs: &Sysfs, device: &Device) -> Port {
    let interface = slingshot_interface(sysfs, device);
    let operstate = interface.and_then(|folder| sysfs.read(&folder.join("operstate")));
    let state = match operstate.as_deref() {
        Some("up") => PortState::Active,
        Some("down" | "lowerlayerdown") => PortState::Down,
        _ => PortState::Unrecorded,
    };
    Port {
        state,
        ..Port::unread(1, Link::Slingshot)
    }
}
