//! The live state of cards.

use super::sysfs::{Sysfs, list, pci_id, read};
use crate::node::*;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// GID tables are long and mostly empty; containers see theirs after a gap.
const MAX_GIDS: u32 = 256;
const MAX_GID_GAP: u32 = 8;

/// A device under `class/infiniband` or `class/cxi`.
struct Found {
    name: String,
    folder: PathBuf,
    /// Its PCI function, if it has one.
    function: Option<(PciAddress, PathBuf)>,
    slingshot: bool,
}

pub fn refresh(node: &mut Node, sysfs: &Sysfs) {
    let mut found = find(sysfs);
    let reader = Reader::new(sysfs);
    let names: Vec<_> = node.cards.iter().map(|card| card.name.clone()).collect();
    let mut confirmed = false;
    for card in &mut node.cards {
        let here = |found: &Found| {
            found.function.as_ref().map(|function| function.0) == card.location.address
        };
        let named = found.iter().position(|found| {
            found.name == card.name
                && (here(found) || (found.function.is_none() && sysfs.is_chosen()))
        });
        let renamed = || {
            let position = found
                .iter()
                .position(|found| here(found) && !names.contains(&found.name))?;
            sysfs
                .has_function(card.location.address, card.id)
                .then_some(position)
        };
        if let Some(position) = named.or_else(renamed) {
            reader.update(card, &found.remove(position));
            confirmed |= card.location.address.is_some();
        } else if sysfs.has_function(card.location.address, card.id)
            && card.ports.iter().all(has_verbs)
        {
            // The function is there and its device is not: the driver has let go of it.
            card.ports
                .iter_mut()
                .for_each(|port| port.state = PortState::Unreadable);
        }
    }
    // hwloc misses cards that came later, and those whose PCI domain is wider than 16 bits.
    if confirmed || (node.cards.is_empty() && (!sysfs.replayed || sysfs.is_chosen())) {
        for found in found {
            let card = reader.new_card(node, &found);
            node.cards.extend(card);
        }
    }
}

fn has_verbs(port: &Port) -> bool {
    port.link != Link::Slingshot
}

fn find(sysfs: &Sysfs) -> Vec<Found> {
    let mut found = Vec::new();
    for (class, slingshot) in [("class/infiniband", false), ("class/cxi", true)] {
        let class = sysfs.path(class);
        for name in list(&class) {
            let folder = class.join(&name);
            // A sub-function's parent is an auxiliary device, and the PCI function is above that.
            let function = folder
                .join("device")
                .canonicalize()
                .ok()
                .and_then(|device| {
                    let mut above = device.ancestors().take(2);
                    above.find_map(|path| {
                        Some((
                            PciAddress::parse(path.file_name()?.to_str()?)?,
                            path.to_owned(),
                        ))
                    })
                });
            found.push(Found {
                name,
                folder,
                function,
                slingshot,
            });
        }
    }
    found
}

struct Reader<'a> {
    sysfs: &'a Sysfs,
    /// Each card's `uverbsN`.
    uverbs: HashMap<String, String>,
}

impl<'a> Reader<'a> {
    fn new(sysfs: &'a Sysfs) -> Self {
        let class = sysfs.path("class/infiniband_verbs");
        let uverbs = list(&class)
            .into_iter()
            .filter_map(|name| Some((read(&class.join(&name).join("ibdev"))?, name)));
        Self {
            sysfs,
            uverbs: uverbs.collect(),
        }
    }

    fn new_card(&self, node: &Node, found: &Found) -> Option<Card> {
        let function = found.function.as_ref();
        let cpus = function
            .and_then(|(_, path)| read(&path.join("local_cpulist"))?.parse::<CpuSet>().ok());
        let regions = cpus
            .map(|cpus| node.regions_around(cpus))
            .unwrap_or_default();
        let mut card = Card {
            name: found.name.clone(),
            aliases: Vec::new(),
            id: function.and_then(|(_, path)| pci_id(path)),
            location: Location {
                address: function.map(|function| function.0),
                bridges: Vec::new(),
                regions,
            },
            pci_mbps: None,
            ports: Vec::new(),
            virtual_function: false,
            openable: true,
        };
        self.update(&mut card, found);
        (!card.ports.is_empty()).then_some(card)
    }

    fn update(&self, card: &mut Card, found: &Found) {
        if card.name != found.name {
            card.aliases
                .push(std::mem::replace(&mut card.name, found.name.clone()));
        }
        let device = found.folder.join("device");
        card.virtual_function |= device.join("physfn").symlink_metadata().is_ok();
        card.pci_mbps = pci_mbps(&device).or(card.pci_mbps);
        if found.slingshot {
            card.openable = self.sysfs.can_open(&card.name) != Some(false);
            card.ports = vec![slingshot_port(&device)];
            return;
        }
        let uverbs = self
            .uverbs
            .get(&card.name)
            .cloned()
            .or_else(|| list(&device.join("infiniband_verbs")).pop());
        card.openable = uverbs.and_then(|name| self.sysfs.can_open(&format!("infiniband/{name}")))
            != Some(false);
        let fixed_link = match read(&found.folder.join("node_type"))
            .as_deref()
            .and_then(|text| text.get(..2))
        {
            Some("4:") => Some(Link::Iwarp),
            Some("5:" | "6:") => Some(Link::Usnic),
            _ => card.id.and_then(PciId::fixed_link),
        };
        let folder = found.folder.join("ports");
        let ports = list(&folder).into_iter().filter_map(|name| {
            let number = name.parse().ok()?;
            let recorded = card.ports.iter().find(|port| port.number == number);
            Some(self.port(&folder.join(name), number, fixed_link, recorded))
        });
        let ports: Vec<_> = ports.collect();
        if ports.is_empty() {
            card.ports
                .iter_mut()
                .for_each(|port| port.state = PortState::Unreadable);
        } else {
            card.ports = ports;
        }
    }

    fn port(
        &self,
        folder: &Path,
        number: u32,
        fixed_link: Option<Link>,
        recorded: Option<&Port>,
    ) -> Port {
        let link =
            fixed_link.unwrap_or_else(|| match read(&folder.join("link_layer")).as_deref() {
                Some("InfiniBand") => Link::InfiniBand,
                Some("Ethernet") => Link::Roce,
                _ => recorded.map_or(Link::InfiniBand, |port| port.link),
            });
        let state = read(&folder.join("state"))
            .map_or(PortState::Unreadable, |text| PortState::parse(&text));
        let rate =
            read(&folder.join("rate")).and_then(|text| Some(leading_number(&text)? * 1000.0));
        let rate = if link == Link::Roce {
            self.bond_mbps(folder).or(rate)
        } else {
            rate
        };
        let gids = Some(gids(folder, link))
            .filter(|gids| !gids.is_empty())
            .or(recorded.map(|port| port.gids.clone()));
        Port {
            number,
            state,
            link,
            rate_mbps: rate.map(|rate| rate as u32),
            gids: gids.unwrap_or_default(),
        }
    }

    /// A bonded port reports the rate of one member; its interface knows the sum.
    fn bond_mbps(&self, port: &Path) -> Option<f64> {
        let interface = self
            .sysfs
            .path("class/net")
            .join(read(&port.join("gid_attrs/ndevs/0"))?);
        interface
            .join("bonding")
            .is_dir()
            .then(|| leading_number(&read(&interface.join("speed"))?))?
    }
}

fn gids(port: &Path, link: Link) -> Vec<Gid> {
    let mut gids: Vec<Gid> = Vec::new();
    for index in 0..if link == Link::Roce { MAX_GIDS } else { 1 } {
        if index > gids.last().map_or(0, |gid| gid.index) + MAX_GID_GAP {
            break;
        }
        if let Some(gid) =
            read(&port.join(format!("gids/{index}"))).and_then(|text| Gid::parse(index, &text))
        {
            let kind = (link == Link::Roce)
                .then(|| read(&port.join(format!("gid_attrs/types/{index}"))))
                .flatten();
            let version = kind.map(|kind| {
                if kind.ends_with("v2") {
                    RoceVersion::V2
                } else {
                    RoceVersion::V1
                }
            });
            gids.push(Gid { version, ..gid });
        }
    }
    gids
}

/// Slingshot has no verbs port, so its network interface speaks for the link.
fn slingshot_port(device: &Path) -> Port {
    let interfaces = device.join("net");
    let operstate = list(&interfaces)
        .first()
        .and_then(|name| read(&interfaces.join(name).join("operstate")));
    let state = match operstate.as_deref() {
        Some("up") => PortState::Active,
        Some("down" | "lowerlayerdown") => PortState::Down,
        _ => PortState::Unrecorded,
    };
    Port {
        number: 1,
        state,
        link: Link::Slingshot,
        rate_mbps: None,
        gids: Vec::new(),
    }
}

fn pci_mbps(function: &Path) -> Option<u32> {
    let transfers = leading_number(&read(&function.join("current_link_speed"))?)?;
    let lanes = leading_number(&read(&function.join("current_link_width"))?)?;
    let encoding = if transfers < 8.0 {
        8.0 / 10.0
    } else {
        128.0 / 130.0
    };
    Some((transfers * encoding * lanes * 1000.0) as u32)
}

/// The positive number that starts `200 Gb/sec (4X HDR)`.
fn leading_number(text: &str) -> Option<f64> {
    text.split_whitespace()
        .next()?
        .parse()
        .ok()
        .filter(|number| (1.0..1e7).contains(number))
}
