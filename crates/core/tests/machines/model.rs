//! A machine as a list of PCI functions, and its hwloc XML.
//!
//! Each socket is one NUMA node of four cores. The functions of one root hang on one host bridge,
//! with a switch between if they are in several slots.

use std::fmt::Write;

pub const IB: u16 = 0x0207;
pub const ETH: u16 = 0x0200;
pub const CORES: usize = 4;

/// What an Ethernet port's GID table holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gids {
    Addressed,
    LinkLocal,
    None,
}

/// A PCI function. It has an RDMA device if it has a name.
#[derive(Clone, Debug)]
pub struct Function {
    /// The domain, the bus, and the device and function as one number.
    pub at: (u16, u8, u8),
    pub class: u16,
    pub id: (u16, u16),
    pub subsystem: (u16, u16),
    /// The PCI link's gigatransfers and lanes.
    pub pci: (u32, u32),
    pub name: String,
    /// Whether each port is active.
    pub ports: Vec<bool>,
    pub rate: u32,
    pub gids: Gids,
    pub first_gid: usize,
    pub lid: Option<u32>,
    pub board: &'static str,
    pub vpd: Vec<(&'static str, String)>,
    pub physical: Option<String>,
    /// The name of a second device, with a port for each of four planes.
    pub planes: Option<String>,
    pub auxiliary: bool,
}

#[derive(Clone, Debug)]
pub struct Machine {
    /// Each host bridge's socket and functions.
    pub roots: Vec<(usize, Vec<Function>)>,
}

impl Function {
    pub fn new(domain: u16, bus: u8, class: u16, id: (u16, u16)) -> Self {
        Self {
            at: (domain, bus, 0),
            class,
            id,
            subsystem: (0, 0),
            pci: (32, 16),
            name: String::new(),
            ports: vec![true],
            rate: 400,
            gids: Gids::Addressed,
            first_gid: 0,
            lid: None,
            board: "",
            vpd: Vec::new(),
            physical: None,
            planes: None,
            auxiliary: false,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn address(&self) -> String {
        let (domain, bus, function) = self.at;
        format!(
            "{domain:04x}:{bus:02x}:{:02x}.{}",
            function >> 3,
            function & 7
        )
    }

    pub fn is_gpu(&self) -> bool {
        self.class == 0x0302
    }

    pub fn devices(&self) -> Vec<Self> {
        let planes = self.planes.clone().map(|name| Self {
            name,
            ports: vec![true; 4],
            rate: self.rate / 4,
            ..self.clone()
        });
        let all = [self.clone()].into_iter().chain(planes);
        all.filter(|device| !device.name.is_empty()).collect()
    }

    /// A number that differs between a machine's functions.
    fn serial(&self) -> u32 {
        u32::from_be_bytes([0, self.at.0 as u8, self.at.1, self.at.2])
    }

    pub fn port_lid(&self, port: usize) -> u32 {
        match self.class {
            IB if self.ports[port] => self
                .lid
                .unwrap_or(1 + (4 * self.serial() + port as u32) % 0xbffb),
            IB => 0xffff,
            _ => 0,
        }
    }

    /// Each entry's index, GID and type. The IPv4 addresses are in a range that no network uses.
    pub fn gid_table(&self) -> Vec<(usize, String, &'static str)> {
        let (high, low) = (self.serial() >> 16, self.serial() & 0xffff);
        let local = format!("fe80:0:0:0:0:ff:fe{high:02x}:{low:x}");
        if self.class == IB {
            return vec![(0, local, "IB/RoCE v1")];
        }
        let gids = match self.gids {
            Gids::Addressed => vec![local, format!("0:0:0:0:0:ffff:f0{high:02x}:{low:x}")],
            Gids::LinkLocal => vec![local],
            Gids::None => Vec::new(),
        };
        let entries = gids
            .iter()
            .flat_map(|gid| [(gid, "IB/RoCE v1"), (gid, "RoCE v2")]);
        let numbered = (self.first_gid..).zip(entries);
        numbered
            .map(|(index, (gid, kind))| (index, gid.clone(), kind))
            .collect()
    }

    fn xml(&self) -> String {
        let mut inside = String::new();
        for device in self.devices() {
            let mut infos = String::new();
            for (index, &is_active) in device.ports.iter().enumerate() {
                let mut info = |name: &str, value: &str| {
                    write!(
                        infos,
                        r#"<info name="Port{}{name}" value="{value}"/>"#,
                        index + 1
                    )
                    .unwrap();
                };
                info("State", if is_active { "4" } else { "1" });
                info("LID", &format!("{:#x}", device.port_lid(index)));
                for (index, gid, _) in device.gid_table() {
                    info(&format!("GID{index}"), &gid);
                }
            }
            inside += &object(
                "OSDev",
                &format!(r#"name="{}" osdev_type="3""#, device.name),
                &infos,
            );
        }
        let [id, subsystem] = [self.id, self.subsystem].map(|(a, b)| format!("[{a:04x}:{b:04x}]"));
        let gigabytes = f64::from(self.pci.0 * self.pci.1) * 128.0 / 130.0 / 8.0;
        let attributes = format!(
            r#"pci_busid="{}" pci_type="{:04x} {id} {subsystem} 00" pci_link_speed="{gigabytes}""#,
            self.address(),
            self.class
        );
        object("PCIDev", &attributes, &inside)
    }
}

impl Machine {
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.roots.iter().flat_map(|root| &root.1)
    }

    pub fn plus(mut self, socket: usize, functions: Vec<Function>) -> Self {
        self.roots.push((socket, functions));
        self
    }

    /// Changes the functions whose name or address starts with `which`.
    pub fn changed(mut self, which: &str, change: impl Fn(&mut Function)) -> Self {
        let all = self.roots.iter_mut().flat_map(|root| &mut root.1);
        all.filter(|one| one.name.starts_with(which) || one.address().starts_with(which))
            .for_each(change);
        self
    }

    /// Takes away the functions with these names or addresses.
    pub fn without(mut self, gone: &[&str]) -> Self {
        for (_, functions) in &mut self.roots {
            functions.retain(|one| !gone.contains(&&*one.name) && !gone.contains(&&*one.address()));
        }
        self
    }

    /// Takes away a function and leaves its switch, which this model would otherwise fold away.
    pub fn with_empty_slot(self, address: &str) -> Self {
        self.changed(address, |one| *one = disk(one.at.0, one.at.1))
    }

    pub fn xml(&self) -> String {
        let sets = |cpus: usize, nodes: usize| {
            format!(
                r#"cpuset="{cpus:#x}" complete_cpuset="{cpus:#x}" nodeset="{nodes:#x}" complete_nodeset="{nodes:#x}""#
            )
        };
        let mut sockets = String::new();
        for socket in 0..2 {
            let own = sets(((1 << CORES) - 1) << (socket * CORES), 1 << socket);
            let own = format!(r#"os_index="{socket}" {own}"#);
            let mut inside = object("NUMANode", &own, "");
            for cpu in socket * CORES..(socket + 1) * CORES {
                let place = format!(r#"os_index="{cpu}" {}"#, sets(1 << cpu, 1 << socket));
                inside += &object("Core", &place, &object("PU", &place, ""));
            }
            let roots = self
                .roots
                .iter()
                .filter(|root| root.0 == socket && !root.1.is_empty());
            inside.extend(roots.map(|root| host_bridge(&root.1)));
            sockets += &object("Package", &own, &inside);
        }
        let all = sets(0xff, 3) + r#" allowed_cpuset="0xff" allowed_nodeset="0x3""#;
        format!(
            r#"<topology version="2.0">{}</topology>"#,
            object("Machine", &all, &sockets)
        )
    }
}

pub fn disk(domain: u16, bus: u8) -> Function {
    Function::new(domain, bus, 0x0108, (0x144d, 0xa80a))
}

fn object(kind: &str, attributes: &str, inside: &str) -> String {
    format!("<object type=\"{kind}\" {attributes}>{inside}</object>\n")
}

fn host_bridge(functions: &[Function]) -> String {
    let bridge = |inside: &str| {
        let attributes = r#"bridge_type="1-1" depth="1" bridge_pci="0000:[00-ff]" pci_busid="0000:00:01.0" pci_type="0604 [1000:c030] [0000:0000] 00""#;
        object("Bridge", attributes, inside)
    };
    let slots = functions.chunk_by(|a, b| a.at.1 == b.at.1);
    let slots: Vec<_> = slots
        .map(|slot| bridge(&slot.iter().map(Function::xml).collect::<String>()))
        .collect();
    let inside = match slots.as_slice() {
        [only] => only.clone(),
        several => bridge(&several.concat()),
    };
    object(
        "Bridge",
        r#"bridge_type="0-1" depth="0" bridge_pci="0000:[00-ff]""#,
        &inside,
    )
}
