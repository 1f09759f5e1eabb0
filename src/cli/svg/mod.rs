//! A picture of the node: a column for each socket, and in it a frame for each PCI switch.
//!
//! A frame has a row of ranks, one of GPUs and one of ports. The chips are first sorted into frames, then laid out, and
//! last joined by lines: each rank to its GPUs, and each GPU to its ports.

mod canvas;

use crate::output::or_empty;
use crate::view::View;
use canvas::{CHIP, Canvas, Point};
use nearnic_core::audit::{Severity, gigabits, port_severity};
use nearnic_core::node::{CpuSet, Location, Node, PortId};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::text::{counted, joined};
use std::collections::{BTreeMap, BTreeSet};

const GAP: usize = 10;
/// The room for lines between two rows.
const ROW_GAP: usize = 26;
const TITLE: usize = 26;
const MAX_CHIPS_ACROSS: usize = 4;
const KEY_WIDTH: usize = 76;

/// What one rank gets.
pub struct Placed {
    /// Indices into the node's GPUs.
    pub gpus: Vec<usize>,
    pub ports: Vec<PortId>,
    pub cpus: Option<CpuSet>,
    pub memory: Option<CpuSet>,
}

/// What a chip stands for, in the order of the rows. Ranks go by the lowest of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Id {
    Ranks(usize),
    Gpu(usize),
    Port(PortId),
}

struct Chip<'a> {
    id: Id,
    class: &'static str,
    lines: [String; 3],
    location: &'a Location,
}

/// The chips of a socket, by NUMA node and host bridge.
type Frames<'a> = BTreeMap<(Option<usize>, Option<u64>), Vec<Chip<'a>>>;

/// Draws the node with `ranks`. Without any, each GPU is joined to its nearest live rails.
pub fn draw(view: &View, ranks: &[Placed]) -> String {
    let node = &view.snapshot.node;
    let (mut chips, mut lines) = (device_chips(view), BTreeSet::new());
    if ranks.is_empty() {
        for gpu in 0..node.gpus.len() {
            let cards = view.rails.cards_for_gpu(gpu).cards.iter();
            let ports = cards.flat_map(|&card| view.rails.live_on(card));
            lines.extend(ports.map(|&port| (Id::Gpu(gpu), Id::Port(port))));
        }
    }
    let nowhere = Location::default();
    // Ranks with the same devices share a chip, so that the picture does not grow with the job.
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (local_rank, rank) in ranks.iter().enumerate() {
        alike
            .entry((&rank.gpus, &rank.ports))
            .or_default()
            .push(local_rank);
    }
    for ((gpus, ports), members) in alike {
        let gpu = gpus.first().map(|&gpu| &node.gpus[gpu].location);
        let card = ports.first().map(|port| &node.cards[port.card].location);
        let chip = rank_chip(&members, ranks, gpu.or(card).unwrap_or(&nowhere));
        lines.extend(rank_lines(view, chip.id, gpus, ports));
        chips.push(chip);
    }

    let mut canvas = Canvas::default();
    let (places, (width, bottom)) = lay_out(&mut canvas, node, chips);
    for (from, to) in lines {
        let ((start, frame), (end, other_frame)) = (places[&from], places[&to]);
        canvas.join(
            if frame == other_frame { "near" } else { "far" },
            start,
            end,
        );
    }
    canvas.heading((GAP, 22), &heading(view, ranks.len()));
    let width = width.max(legend(&mut canvas, bottom, !ranks.is_empty()));
    canvas.finish((width, bottom + TITLE))
}

fn heading(
    View {
        snapshot, rails, ..
    }: &View,
    ranks: usize,
) -> String {
    let counts = [(ranks, "rank"), (snapshot.node.gpus.len(), "GPU")];
    let counts = counts.into_iter().filter(|count| count.0 > 0);
    let counts = counts.chain([(rails.live.len(), "live rail")]);
    let counts = joined(counts.map(|(count, noun)| counted(count, noun)), ", ");
    match snapshot.host.as_str() {
        "" => counts,
        host => format!("{host}: {counts}"),
    }
}

/// Returns the width that it takes.
fn legend(canvas: &mut Canvas, top: usize, has_ranks: bool) -> usize {
    let keys = [
        ("rank", "ranks"),
        ("gpu", "GPU"),
        ("rail", "rail"),
        ("dead", "dead rail"),
        ("unused", "unused"),
        ("far", "to another switch"),
    ];
    let keys = &keys[usize::from(!has_ranks)..];
    for (index, (class, meaning)) in keys.iter().enumerate() {
        canvas.key(class, (GAP + index * KEY_WIDTH, top), meaning);
    }
    (keys.len() + 1) * KEY_WIDTH
}

fn rank_chip<'a>(members: &[usize], ranks: &[Placed], location: &'a Location) -> Chip<'a> {
    let all = |part: fn(&Placed) -> &Option<CpuSet>, noun: &str| {
        let sets = members
            .iter()
            .filter_map(|&rank| part(&ranks[rank]).as_ref());
        let set: CpuSet = sets.flat_map(CpuSet::iter).collect();
        (!set.is_empty()).then(|| format!("{noun} {set}"))
    };
    let noun = if members.len() == 1 { "rank" } else { "ranks" };
    Chip {
        id: Id::Ranks(members[0]),
        class: "rank",
        lines: [
            format!("{noun} {}", members.iter().copied().collect::<CpuSet>()),
            all(|rank| &rank.cpus, "cores").unwrap_or("not bound".into()),
            or_empty(all(|rank| &rank.memory, "memory")),
        ],
        location,
    }
}

fn rank_lines(view: &View, rank: Id, gpus: &[usize], ports: &[PortId]) -> Vec<(Id, Id)> {
    let mut lines: Vec<_> = gpus.iter().map(|&gpu| (rank, Id::Gpu(gpu))).collect();
    for &port in ports {
        let is_beside = |gpu: &usize| view.rails.cards_for_gpu(*gpu).cards.contains(&port.card);
        let mut users: Vec<_> = gpus.iter().copied().filter(is_beside).collect();
        if users.is_empty() {
            users = gpus.to_vec();
        }
        lines.extend(users.iter().map(|&gpu| (Id::Gpu(gpu), Id::Port(port))));
        lines.extend(gpus.is_empty().then_some((rank, Id::Port(port))));
    }
    lines
}

fn device_chips(
    View {
        snapshot, rails, ..
    }: &View,
) -> Vec<Chip<'_>> {
    let node = &snapshot.node;
    let gpus = gpu_numbers(node)
        .into_iter()
        .enumerate()
        .map(|(index, number)| {
            let gpu = &node.gpus[index];
            Chip {
                id: Id::Gpu(index),
                class: "gpu",
                lines: [
                    format!("GPU {number}"),
                    or_empty(gpu.location.address),
                    gpu.vendor.to_string(),
                ],
                location: &gpu.location,
            }
        });
    let ports = rails.verdicts.iter().map(|(&id, verdict)| {
        let (card, port) = (&node.cards[id.card], node.port(id));
        let rate = port.rate_mbps.map_or("rail".into(), gigabits);
        let why = verdict.to_string();
        let (class, status) = match port_severity(rails, id) {
            Severity::Ok => ("rail", format!("{} {rate}", port.link)),
            Severity::Problem => ("dead", why),
            Severity::Note => ("unused", or_empty(why.split(" (").next())),
        };
        let pci = card
            .pci_mbps
            .map(|mbps| format!("PCI {} Gb/s", mbps / 1000));
        let place = card.location.address.map(|address| address.to_string());
        Chip {
            id: Id::Port(id),
            class,
            lines: [
                node.port_name(id),
                joined(place.into_iter().chain(pci), ", "),
                status,
            ],
            location: &card.location,
        }
    });
    gpus.chain(ports).collect()
}

/// The rows of a frame, whose chips are sorted.
fn rows<'a, 'b>(chips: &'b [Chip<'a>], across: usize) -> impl Iterator<Item = &'b [Chip<'a>]> {
    let kinds =
        chips.chunk_by(|a, b| std::mem::discriminant(&a.id) == std::mem::discriminant(&b.id));
    kinds.flat_map(move |kind| kind.chunks(across))
}

/// Draws the sockets two abreast. Returns each chip's corner and that of its frame, and the size of it all.
fn lay_out(
    canvas: &mut Canvas,
    node: &Node,
    mut chips: Vec<Chip>,
) -> (BTreeMap<Id, (Point, Point)>, Point) {
    chips.sort_by_key(|chip| chip.id);
    // Devices with no socket come last.
    let packages = node.packages.iter();
    let mut sockets: BTreeMap<_, Frames> = packages
        .map(|package| ((false, Some(package.number)), Frames::new()))
        .collect();
    for chip in chips {
        let socket = node.package_of(chip.location);
        let frame = (
            node.numa_node_of(chip.location),
            chip.location.bridges.first().copied(),
        );
        let frames = sockets.entry((socket.is_none(), socket)).or_default();
        frames.entry(frame).or_default().push(chip);
    }
    let frames = sockets.values().flat_map(Frames::values);
    let widest = frames
        .flat_map(|chips| rows(chips, MAX_CHIPS_ACROSS))
        .map(<[_]>::len)
        .max();
    let across = widest.unwrap_or(1).max(2);
    let frame_width = across * (CHIP.0 + GAP) + GAP;
    let frame_height = |chips: &Vec<Chip>| {
        TITLE + rows(chips, across).count() * (CHIP.1 + ROW_GAP) - ROW_GAP + GAP
    };
    let socket_height = |frames: &Frames| {
        TITLE
            + frames
                .values()
                .map(|chips| frame_height(chips) + GAP)
                .sum::<usize>()
    };

    let (mut places, mut top) = (BTreeMap::new(), TITLE + GAP);
    let sockets: Vec<_> = sockets.into_iter().collect();
    for pair in sockets.chunks(2) {
        let height = pair
            .iter()
            .map(|socket| socket_height(&socket.1))
            .max()
            .unwrap_or(0);
        for (column, ((_, socket), frames)) in pair.iter().enumerate() {
            let left = GAP + column * (frame_width + 3 * GAP);
            let title = socket.map_or("Socket unknown".into(), |socket| format!("Socket {socket}"));
            canvas.frame(
                "socket",
                (left, top),
                (frame_width + 2 * GAP, height),
                &title,
            );
            let mut corner = (left + GAP, top + TITLE);
            for ((numa_node, _), chips) in frames {
                let size = (frame_width, frame_height(chips));
                canvas.frame("switch", corner, size, &frame_title(chips, *numa_node));
                for (down, row) in rows(chips, across).enumerate() {
                    let indent = (across - row.len()) * (CHIP.0 + GAP) / 2;
                    for (index, chip) in row.iter().enumerate() {
                        let x = corner.0 + GAP + indent + index * (CHIP.0 + GAP);
                        let y = corner.1 + TITLE + down * (CHIP.1 + ROW_GAP);
                        canvas.chip(chip.class, (x, y), &chip.lines);
                        places.insert(chip.id, ((x, y), corner));
                    }
                }
                corner.1 += size.1 + GAP;
            }
        }
        top += height + GAP;
    }
    let width = GAP + sockets.len().clamp(1, 2) * (frame_width + 3 * GAP);
    (places, (width, top))
}

fn frame_title(chips: &[Chip], numa_node: Option<usize>) -> String {
    let first = chips[0].location;
    let slot = |location: &Location| location.address.map(|at| (at.domain, at.bus));
    let same_port = |chip: &Chip| chip.location.bridges.get(1) == first.bridges.get(1);
    let has_two_slots = chips.iter().any(|chip| slot(chip.location) != slot(first));
    let kind = match first.bridges.len() {
        0 => "No PCI bridge known",
        2.. if has_two_slots && chips.iter().all(same_port) => "PCI switch",
        _ => "PCI host bridge",
    };
    numa_node.map_or(kind.into(), |number| format!("{kind}, NUMA node {number}"))
}
