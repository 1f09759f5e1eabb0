//! Machines in one line each, written out as hwloc XML so that the real reader is tested too.
//!
//! ```text
//! socket[ numa[ cores:4 host[ switch[ gpu ib:mlx5_0,down ] ] ] ]
//! ```
//!
//! `host[` is a host bridge and `switch[` a PCI bridge. A socket without `numa[` is one NUMA node. A device is
//! `KIND[:NAME][,OPTION]...` with the options `down`, `ports=2`, `speed=GB/s`, `subnet=PREFIX`, `id=VENDOR:DEVICE`,
//! `at=ADDRESS`, `alias=NAME` and `uuid=UUID`. Addresses otherwise rise from left to right.
//!
//! `bare[` is a NUMA node without memory. `slow:N` and `reserved:N` are cores of a weaker kind, and cores that no job is
//! allowed. `memory:N[,gpu][,empty]` is NUMA node N, which has no CPUs of its own.

use std::ops::Range;

#[derive(Default)]
struct Writer {
    cpus: usize,
    numa_nodes: usize,
    sockets: usize,
    socket_start: usize,
    devices: usize,
    slow: Vec<usize>,
    reserved: Vec<usize>,
    /// The NUMA nodes without CPUs.
    memories: Vec<usize>,
}

pub fn xml(model: &str) -> String {
    let mut writer = Writer::default();
    let body = writer.children(&mut model.split_whitespace());
    let nodes = (0..writer.numa_nodes).chain(writer.memories);
    let all_but = |some: &[usize]| mask((0..writer.cpus).filter(|cpu| !some.contains(cpu)));
    let (allowed_cpus, allowed_nodes) = (all_but(&writer.reserved), mask(nodes.clone()));
    let sets = sets(0..writer.cpus, nodes);
    let mut kinds = String::new();
    if !writer.slow.is_empty() {
        for (cpus, capacity) in [
            (mask(writer.slow.clone()), 718),
            (all_but(&writer.slow), 1024),
        ] {
            kinds += &format!("<cpukind cpuset=\"{cpus}\" forced_efficiency=\"{capacity}\"/>\n");
        }
    }
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n\
         <object type=\"Machine\" os_index=\"0\" {sets} allowed_cpuset=\"{allowed_cpus}\" allowed_nodeset=\"{allowed_nodes}\">\n\
         {body}</object>\n{kinds}</topology>\n"
    )
}

fn mask(bits: impl IntoIterator<Item = usize>) -> String {
    let mut words = Vec::new();
    for bit in bits {
        words.resize(words.len().max(bit / 32 + 1), 0u32);
        words[bit / 32] |= 1 << (bit % 32);
    }
    let words = words.iter().rev().map(|word| format!("0x{word:08x}"));
    words.collect::<Vec<_>>().join(",")
}

fn sets(cpus: Range<usize>, numa_nodes: impl IntoIterator<Item = usize>) -> String {
    let (cpus, nodes) = (mask(cpus), mask(numa_nodes));
    format!(
        "cpuset=\"{cpus}\" complete_cpuset=\"{cpus}\" nodeset=\"{nodes}\" complete_nodeset=\"{nodes}\""
    )
}

fn numa_node(number: usize, cpus: Range<usize>, options: &str) -> String {
    let sets = sets(cpus, [number]);
    let size = if options.contains("empty") {
        0
    } else {
        1 << 30
    };
    let kind = if options.contains("gpu") {
        " subtype=\"GPUMemory\""
    } else {
        ""
    };
    format!(
        "<object type=\"NUMANode\" os_index=\"{number}\" {sets} local_memory=\"{size}\"{kind}/>\n"
    )
}

impl Writer {
    fn children<'a>(&mut self, words: &mut impl Iterator<Item = &'a str>) -> String {
        let mut xml = String::new();
        while let Some(word) = words.next().filter(|&word| word != "]") {
            xml += &match word {
                "socket[" | "numa[" | "bare[" => self.region(word, words),
                "host[" => format!(
                    "<object type=\"Bridge\" bridge_type=\"0-1\" depth=\"0\" bridge_pci=\"0000:[00-ff]\">\n{}</object>\n",
                    self.children(words)
                ),
                "switch[" => format!(
                    "<object type=\"Bridge\" bridge_type=\"1-1\" depth=\"1\" bridge_pci=\"0000:[00-ff]\" pci_busid=\"0000:00:01.0\" \
                     pci_type=\"0604 [1000:c010] [0000:0000] 00\">\n{}</object>\n",
                    self.children(words)
                ),
                _ => match word.split_once(':') {
                    Some((kind @ ("cores" | "slow" | "reserved"), count)) => {
                        (0..count.parse().unwrap())
                            .map(|_| self.core(kind))
                            .collect()
                    }
                    Some(("memory", options)) => {
                        let number = options.split(',').next().unwrap().parse().unwrap();
                        self.memories.push(number);
                        numa_node(number, self.socket_start..self.cpus, options)
                    }
                    _ => self.device(word),
                },
            };
        }
        xml
    }

    fn region<'a>(&mut self, word: &str, words: &mut impl Iterator<Item = &'a str>) -> String {
        let (first_cpu, first_node) = (self.cpus, self.numa_nodes);
        let (is_socket, first_memory) = (word == "socket[", self.memories.len());
        if is_socket {
            self.socket_start = first_cpu;
        }
        let mut body = self.children(words);
        if self.numa_nodes == first_node {
            let options = if word == "bare[" { "empty" } else { "" };
            body = numa_node(first_node, first_cpu..self.cpus, options) + &body;
            self.numa_nodes += 1;
        }
        let kind = if is_socket {
            format!("\"Package\" os_index=\"{}\"", self.sockets)
        } else {
            "\"Group\"".into()
        };
        self.sockets += usize::from(is_socket);
        format!(
            "<object type={kind} {}>\n{body}</object>\n",
            sets(
                first_cpu..self.cpus,
                (first_node..self.numa_nodes).chain(self.memories[first_memory..].to_vec())
            )
        )
    }

    fn core(&mut self, kind: &str) -> String {
        self.slow.extend((kind == "slow").then_some(self.cpus));
        self.reserved
            .extend((kind == "reserved").then_some(self.cpus));
        let (cpu, sets) = (
            self.cpus,
            sets(
                self.cpus..self.cpus + 1,
                self.numa_nodes..self.numa_nodes + 1,
            ),
        );
        self.cpus += 1;
        format!(
            "<object type=\"Core\" os_index=\"{cpu}\" {sets}><object type=\"PU\" os_index=\"{cpu}\" {sets}/></object>\n"
        )
    }

    fn device(&mut self, word: &str) -> String {
        self.devices += 1;
        let (head, options) = word.split_once(',').unwrap_or((word, ""));
        let (kind, names) = head.split_once(':').unwrap_or((head, ""));
        let option = |name: &str| {
            options
                .split(',')
                .find_map(|option| option.strip_prefix(name))
        };
        let (class, id, lid) = match kind {
            "gpu" => ("0302", "10de:20b0", ""),
            "amd" => ("0380", "1002:7408", ""),
            "xe" => ("0380", "8086:0bd5", ""),
            "vga" => ("0300", "1a03:2000", ""),
            "ib" | "orphan" => ("0207", "15b3:101b", "0x7"),
            "roce" => ("0200", "15b3:101d", "0x0"),
            "opa" => ("0208", "8086:24f0", "0x7"),
            "efa" => ("0200", "1d0f:efa1", "0x0"),
            "cxi" => ("0200", "17db:0501", ""),
            other => panic!("no such kind: {other}"),
        };
        let info = |name: &str, value: &str| format!("<info name=\"{name}\" value=\"{value}\"/>");
        let os_device = |name: &str, kind: u8, infos: &str| {
            format!("<object type=\"OSDev\" name=\"{name}\" osdev_type=\"{kind}\">{infos}</object>")
        };
        let mut children = option("alias=")
            .map(|alias| os_device(alias, 2, ""))
            .unwrap_or_default();
        if lid.is_empty() {
            let uuid = option("uuid=")
                .map(|uuid| {
                    info(
                        if kind == "amd" {
                            "AMDUUID"
                        } else {
                            "NVIDIAUUID"
                        },
                        uuid,
                    )
                })
                .unwrap_or_default();
            children.extend(
                names
                    .split('+')
                    .filter(|name| !name.is_empty())
                    .map(|name| os_device(name, if kind == "cxi" { 2 } else { 1 }, &uuid)),
            );
        } else {
            let gid = format!(
                "{}:0:0:1:{:x}",
                option("subnet=").unwrap_or("fe80:0:0:0"),
                self.devices
            );
            let state = if option("down").is_some() { "1" } else { "4" };
            let port = |port| {
                [("State", state), ("LID", lid), ("GID0", &gid)]
                    .map(|(fact, value)| info(&format!("Port{port}{fact}"), value))
                    .concat()
            };
            children += &os_device(
                names,
                3,
                &(1..=option("ports=").map_or(1, |count| count.parse().unwrap()))
                    .map(port)
                    .collect::<String>(),
            );
        }
        if kind == "orphan" {
            return children;
        }
        let address = option("at=").map_or(format!("0000:{:02x}:00.0", self.devices), String::from);
        let (id, speed) = (
            option("id=").unwrap_or(id),
            option("speed=").unwrap_or("31.5"),
        );
        format!(
            "<object type=\"PCIDev\" pci_busid=\"{address}\" pci_type=\"{class} [{id}] [0000:0000] 00\" pci_link_speed=\"{speed}\">{children}</object>\n"
        )
    }
}
