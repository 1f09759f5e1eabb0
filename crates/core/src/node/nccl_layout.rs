//! NCCL's topology file, which gives flat virtual machines their PCI layout back.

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
            let at = reader.buffer_position();
            let located = |cause: String| {
                let line = xml
                    .bytes()
                    .take(at as usize)
                    .filter(|&byte| byte == b'\n')
                    .count()
                    + 1;
                format!("line {line}: {}", printable(&cause))
            };
            match reader
                .read_event()
                .map_err(|error| located(error.to_string()))?
            {
                Event::Start(element) => {
                    open.push(layout.enter(&element, &open, at).map_err(located)?)
                }
                Event::Empty(element) => _ = layout.enter(&element, &open, at).map_err(located)?,
                Event::End(_) => _ = open.pop(),
                Event::Eof if !open.is_empty() => return Err("it is cut short".into()),
                Event::Eof if layout.devices.is_empty() => {
                    return Err("it lists no <pci> device".into());
                }
                Event::Eof => return Ok(layout),
                _ => {}
            }
        }
    }

    fn enter(
        &mut self,
        element: &BytesStart,
        open: &[Open],
        position: u64,
    ) -> Result<Open, String> {
        let attribute = |name: &str| {
            let found = element
                .try_get_attribute(name)
                .map_err(|error| error.to_string())?;
            Ok::<_, String>(
                found.map(|found| String::from_utf8_lossy(&found.value).trim().to_owned()),
            )
        };
        match element.name().as_ref() {
            _ if open.len() >= MAX_DEPTH => {
                Err(format!("elements nest more than {MAX_DEPTH} deep"))
            }
            _ if self.cpus.len().max(self.devices.len()) >= MAX_ELEMENTS => {
                Err(format!("it has more than {MAX_ELEMENTS} CPUs or devices"))
            }
            name if open.is_empty() && name != b"system" => {
                Err("its first element is not <system>".into())
            }
            b"cpu" => {
                let numa_node = attribute("numaid")?.and_then(|number| number.parse().ok());
                let affinity = attribute("affinity")?.and_then(|mask| CpuSet::from_mask(&mask));
                self.cpus.push(Cpu {
                    numa_node,
                    affinity,
                });
                Ok(Open::Cpu(self.cpus.len() - 1))
            }
            b"pci" => {
                let busid = attribute("busid")?.ok_or("a <pci> has no busid")?;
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

impl Cpu {
    fn regions(&self, node: &Node) -> Option<Vec<CpuSet>> {
        let present = |mask: &CpuSet| {
            mask.iter()
                .filter(|&cpu| node.cpus.contains(cpu))
                .collect::<CpuSet>()
        };
        let numa_cpus = || {
            Some(
                node.numa_nodes
                    .iter()
                    .find(|numa| Some(numa.number) == self.numa_node)?
                    .cpus
                    .clone(),
            )
        };
        let cpus = self
            .affinity
            .as_ref()
            .map(present)
            .filter(|cpus| !cpus.is_empty())
            .or_else(numa_cpus)?;
        Some(node.regions_around(cpus))
    }
}
