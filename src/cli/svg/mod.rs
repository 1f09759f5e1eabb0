//! A picture of the node: a column for each socket, and in it a box for each PCI switch.

use crate::output::or_empty;
use crate::site::View;
use crate::topo::severity;
use nearnic_core::audit::Severity;
use nearnic_core::node::Location;
use nearnic_core::text::printable;
use std::collections::BTreeMap;

const CHIP: (usize, usize) = (150, 58);
const GAP: usize = 10;
const TITLE: usize = 24;
const MAX_CHIPS_ACROSS: usize = 4;
const STYLE: &str = "text{font:12px sans-serif;fill:#1c2430}.title{font-weight:bold}.small{font-size:10px;fill:#4a5563}\
rect{stroke-width:1.2}.socket{fill:#f1f3f6;stroke:#8b95a3}.switch{fill:#fff;stroke:#b9c0ca}\
.gpu{fill:#dce9fb;stroke:#3b6fb6}.rail{fill:#dcf3e2;stroke:#2e8b4f}.dead{fill:#fbe0de;stroke:#c0392b;stroke-width:2.5}\
.unused{fill:#f7f7f7;stroke:#8b95a3;stroke-dasharray:4 3}";

struct Chip<'a> {
    class: &'static str,
    lines: [String; 3],
    location: &'a Location,
}

#[derive(Default)]
struct Canvas(String);

impl Canvas {
    fn rectangle(&mut self, class: &str, (x, y): (usize, usize), (width, height): (usize, usize)) {
        self.0 += &format!(
            "<rect class=\"{class}\" x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" rx=\"5\"/>\n"
        );
    }

    fn text(&mut self, class: &str, (x, y): (usize, usize), text: &str) {
        let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "?");
        self.0 += &format!(
            "<text class=\"{class}\" x=\"{x}\" y=\"{y}\">{}</text>\n",
            quick_xml::escape::escape(text)
        );
    }

    fn chip(&mut self, chip: &Chip, (x, y): (usize, usize)) {
        self.rectangle(chip.class, (x, y), CHIP);
        for (index, (line, (class, room))) in chip
            .lines
            .iter()
            .zip([("title", 19), ("small", 26), ("small", 26)])
            .enumerate()
        {
            let fitted = if line.chars().count() > room {
                line.chars().take(room - 1).chain(['…']).collect()
            } else {
                line.clone()
            };
            self.text(class, (x + 8, y + 18 + 15 * index), &fitted);
        }
    }
}

pub fn draw(view: &View, gpu_numbers: &[usize]) -> String {
    let node = &view.node;
    // Devices under one host bridge belong together; those with no socket come last.
    let mut sockets: BTreeMap<_, BTreeMap<_, Vec<Chip>>> = BTreeMap::new();
    node.packages
        .iter()
        .for_each(|package| drop(sockets.insert((false, Some(package.number)), BTreeMap::new())));
    for chip in chips(view, gpu_numbers) {
        let socket = node.package_of(chip.location);
        let switch = (
            node.numa_node_of(chip.location),
            chip.location.bridges.first().copied(),
        );
        sockets
            .entry((socket.is_none(), socket))
            .or_default()
            .entry(switch)
            .or_default()
            .push(chip);
    }
    let across = sockets
        .values()
        .flat_map(BTreeMap::values)
        .map(Vec::len)
        .max()
        .unwrap_or(1)
        .clamp(2, MAX_CHIPS_ACROSS);
    let switch_width = across * (CHIP.0 + GAP) + GAP;
    let switch_height = |chips: &Vec<Chip>| TITLE + chips.len().div_ceil(across) * (CHIP.1 + GAP);
    let socket_height = |switches: &BTreeMap<_, _>| {
        TITLE
            + GAP
            + switches
                .values()
                .map(|chips| switch_height(chips) + GAP)
                .sum::<usize>()
    };

    let mut canvas = Canvas::default();
    let mut top = GAP;
    let sockets: Vec<_> = sockets.into_iter().collect();
    for pair in sockets.chunks(2) {
        let height = pair
            .iter()
            .map(|socket| socket_height(&socket.1))
            .max()
            .unwrap_or(0);
        for (column, ((_, socket), switches)) in pair.iter().enumerate() {
            let left = GAP + column * (switch_width + 3 * GAP);
            canvas.rectangle("socket", (left, top), (switch_width + 2 * GAP, height));
            let title = socket.map_or("Socket unknown".into(), |socket| format!("Socket {socket}"));
            canvas.text("title", (left + GAP, top + 21), &title);
            let mut y = top + TITLE + GAP;
            for ((numa_node, _), chips) in switches {
                canvas.rectangle(
                    "switch",
                    (left + GAP, y),
                    (switch_width, switch_height(chips)),
                );
                canvas.text(
                    "small",
                    (left + 2 * GAP, y + 16),
                    &switch_title(chips, *numa_node),
                );
                for (index, chip) in chips.iter().enumerate() {
                    let (across, down) = (index % across, index / across);
                    canvas.chip(
                        chip,
                        (
                            left + 2 * GAP + across * (CHIP.0 + GAP),
                            y + TITLE + down * (CHIP.1 + GAP),
                        ),
                    );
                }
                y += switch_height(chips) + GAP;
            }
        }
        top += height + GAP;
    }
    for (index, (class, label)) in [
        ("gpu", "GPU"),
        ("rail", "rail"),
        ("dead", "dead rail"),
        ("unused", "unused"),
    ]
    .iter()
    .enumerate()
    {
        canvas.rectangle(class, (GAP + index * 90, top), (16, 14));
        canvas.text("small", (GAP + index * 90 + 22, top + 11), label);
    }
    let (width, height) = (
        GAP + sockets.len().clamp(1, 2) * (switch_width + 3 * GAP),
        top + TITLE,
    );
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\">\n\
         <style>{STYLE}</style>\n<rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n{}</svg>\n",
        canvas.0
    )
}

fn chips<'a>(View { node, rails, .. }: &'a View, gpu_numbers: &[usize]) -> Vec<Chip<'a>> {
    let gpus = node.gpus.iter().zip(gpu_numbers).map(|(gpu, number)| Chip {
        class: "gpu",
        lines: [
            format!("GPU {number}"),
            or_empty(gpu.location.address),
            gpu.vendor.to_string(),
        ],
        location: &gpu.location,
    });
    let ports = rails.verdicts.iter().map(|(&port, &verdict)| {
        let location = &node.cards[port.card].location;
        let (class, status) = match severity(verdict) {
            Severity::Ok => ("rail", format!("{} rail", node.port(port).link)),
            Severity::Problem => ("dead", verdict.to_string()),
            Severity::Note => (
                "unused",
                verdict
                    .to_string()
                    .split(" (")
                    .next()
                    .unwrap_or_default()
                    .into(),
            ),
        };
        Chip {
            class,
            lines: [node.port_name(port), or_empty(location.address), status],
            location,
        }
    });
    gpus.chain(ports).collect()
}

fn switch_title(chips: &[Chip], numa_node: Option<usize>) -> String {
    let first = chips[0].location;
    let slot = |location: &Location| {
        location
            .address
            .map(|address| (address.domain, address.bus))
    };
    let behind_one_port = first.bridges.len() > 1
        && chips
            .iter()
            .all(|chip| chip.location.bridges.get(1) == first.bridges.get(1));
    let kind = match first.bridges.len() {
        0 => "No PCI bridge known",
        _ if behind_one_port && chips.iter().any(|chip| slot(chip.location) != slot(first)) => {
            "PCI switch"
        }
        _ => "PCI host bridge",
    };
    numa_node.map_or(kind.into(), |numa_node| {
        format!("{kind}, NUMA node {numa_node}")
    })
}
