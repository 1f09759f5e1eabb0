//! NCCL's topology file, which gives flat virtual machines their PCI layout back.
//!
//! ```text
//! <system>
//!   <cpu numaid="0" affinity="0000ffff">
//!     <pci busid="ffff:ff:01.0">        a switch
//!       <pci busid="0001:00:00.0"/>     a GPU and a card, which so share a bridge and CPUs 0-15
//!       <pci busid="0101:00:00.0"/>
//! ```

use super::{CpuSet, Location, Node, PciAddress};
use crate::text::{printable, quoted};
use quick_xml::events::{BytesStart, Event};
use std::collections::HashMap;

const MAX_DEPTH: usize = 64;
/// Keeps what a file can make its reader allocate to a few MiB.
const MAX_ELEMENTS: usize = 4096;
/// Keeps the file's bridges apart from hwloc's.
const FIRST_BRIDGE: u64 = 1 << 63;

/// The places that a file gives PCI devices.
#[derive(Debug, Default)]
pub struct NcclLayout {
    cpus: Vec<Cpu>,
    devices: HashMap<PciAddress, Device>,
}

#[derive(Debug)]
struct Cpu {
    numa_node: Option<usize>,
    affinity: Option<CpuSet>,
}

#[derive(Debug)]
struct Device {
    cpu: Option<usize>,
    bridges: Vec<u64>,
}

/// An element whose end has not been read yet.
enum Open {
    Cpu(usize),
    Pci(u64),
    Other,
}

impl NcclLayout {
    /// Reads a file's text. An error says what is wrong, and on which line.
    pub fn parse(xml: &str) -> Result<Self, String> {
        let mut reader = quick_xml::Reader::from_str(xml);
        let mut layout = Self::default();
        let mut open = Vec::new();
        loop {
            let position = reader.buffer_position();
            let with_line = |cause: String| {
                let before = xml.bytes().take(position as usize);
                let line = before.filter(|&byte| byte == b'\n').count() + 1;
                format!("line {line}: {}", printable(&cause))
            };
            let event = reader.read_event();
            match event.map_err(|error| with_line(error.to_string()))? {
                Event::Start(element) => {
                    let entered = layout.enter(&element, &open, position).map_err(with_line)?;
                    open.push(entered);
                }
                Event::Empty(element) => {
                    layout.enter(&element, &open, position).map_err(with_line)?;
                }
                Event::End(_) => {
                    open.pop();
                }
                Event::Eof if !open.is_empty() => return Err("it is cut short".into()),
                Event::Eof if layout.devices.is_empty() => {
                    return Err("it lists no <pci> device".into());
                }
                Event::Eof => return Ok(layout),
                _ => {}
            }
        }
    }

    /// Records an element that lies inside those that are `open`. Its `position` in the file serves as a bridge's number.
    fn enter(
        &mut self,
        element: &BytesStart,
        open: &[Open],
        position: u64,
    ) -> Result<Open, String> {
        if open.len() >= MAX_DEPTH {
            return Err(format!("elements nest more than {MAX_DEPTH} deep"));
        }
        if self.cpus.len().max(self.devices.len()) >= MAX_ELEMENTS {
            return Err(format!("it has more than {MAX_ELEMENTS} CPUs or devices"));
        }
        if open.is_empty() && element.name().as_ref() != b"system" {
            return Err("its first element is not <system>".into());
        }
        match element.name().as_ref() {
            b"cpu" => {
                let numa_node =
                    attribute(element, "numaid")?.and_then(|number| number.parse().ok());
                let affinity =
                    attribute(element, "affinity")?.and_then(|mask| CpuSet::from_mask(&mask));
                self.cpus.push(Cpu {
                    numa_node,
                    affinity,
                });
                Ok(Open::Cpu(self.cpus.len() - 1))
            }
            b"pci" => {
                let busid = attribute(element, "busid")?.ok_or("a <pci> has no busid")?;
                let address = PciAddress::parse(&busid)
                    .ok_or_else(|| format!("{} is no PCI address", quoted(&busid)))?;
                let mut device = Device {
                    cpu: None,
                    bridges: Vec::new(),
                };
                for parent in open {
                    match *parent {
                        Open::Cpu(cpu) => device.cpu = Some(cpu),
                        Open::Pci(bridge) => device.bridges.push(bridge),
                        Open::Other => {}
                    }
                }
                self.devices.insert(address, device);
                Ok(Open::Pci(FIRST_BRIDGE + position))
            }
            _ => Ok(Open::Other),
        }
    }

    /// Moves the devices that the file lists.
    pub fn apply(&self, node: &mut Node) {
        let relocated = |location: &Location| {
            let address = location.address?;
            // The file names one function of a card; the others sit beside it.
            let device = self
                .devices
                .get(&address)
                .or(self.devices.get(&address.slot()))?;
            let regions = device.cpu.and_then(|cpu| self.cpus[cpu].regions(node));
            let regions = regions.unwrap_or_else(|| location.regions.clone());
            Some(Location {
                address: Some(address),
                bridges: device.bridges.clone(),
                regions,
            })
        };
        let cards = node.cards.iter().map(|card| &card.location);
        let old = cards.chain(node.gpus.iter().map(|gpu| &gpu.location));
        let new: Vec<_> = old.map(relocated).collect();
        for (place, new) in node.locations().zip(new) {
            if let Some(new) = new {
                *place = new;
            }
        }
    }
}

fn attribute(element: &BytesStart, name: &str) -> Result<Option<String>, String> {
    let found = element
        .try_get_attribute(name)
        .map_err(|error| error.to_string())?;
    Ok(found.map(|found| String::from_utf8_lossy(&found.value).trim().to_owned()))
}

impl Cpu {
    /// Goes by the affinity mask, or by the NUMA node if the mask has none of this machine's CPUs.
    fn regions(&self, node: &Node) -> Option<Vec<CpuSet>> {
        let in_mask = self.affinity.iter().flat_map(CpuSet::iter);
        let mut cpus: CpuSet = in_mask.filter(|&cpu| node.cpus.contains(cpu)).collect();
        if cpus.is_empty() {
            let number = self.numa_node?;
            let numa_node = node.numa_nodes.iter().find(|numa| numa.number == number)?;
            cpus = numa_node.cpus.clone();
        }
        Some(node.regions_around(cpus))
    }
}
