//! A picture of the node: a column for each socket, and in it a frame for each PCI switch.
//!
//! A frame has a row of ranks, one of GPUs and one of ports. The chips are first sorted into frames, then laid out, and
//! last joined by lines: each rank to its GPUs, and each GPU to its ports.

pub mod canvas;
mod layout;

use crate::doctor::checks::port_severity;
use crate::finding::{Severity, gigabits};
use crate::node_state::NodeState;
use crate::output::or_empty;
use crate::verify::analysis::rank_list;
use canvas::Canvas;
use layout::{GAP, TITLE, gpu_anchor, lay_out, port_anchor};
use nearnic_core::node::{CpuSet, Location, Node, PortId};
use nearnic_core::request::visible::gpu_numbers;
use nearnic_core::text::{counted, joined};
use std::collections::{BTreeMap, BTreeSet};

const KEY_WIDTH: usize = 84;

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
    /// The place whose frame it is drawn in.
    anchor: &'a Location,
}

/// Draws the node with `ranks`. Without any, each GPU is joined to its nearest live rails.
pub fn draw(state: &NodeState, ranks: &[Placed]) -> String {
    draw_numbered(state, ranks, &Vec::from_iter(0..ranks.len()))
}

pub fn draw_numbered(state: &NodeState, ranks: &[Placed], numbers: &[usize]) -> String {
    let node = &state.snapshot.node;
    let (mut chips, mut lines) = (device_chips(state), BTreeSet::new());
    if ranks.is_empty() {
        for gpu in 0..node.gpus.len() {
            let cards = state.rails.cards_for_gpu(gpu).cards.iter();
            let ports = cards.flat_map(|&card| state.rails.live_on(card));
            lines.extend(ports.map(|&port| (Id::Gpu(gpu), Id::Port(port))));
        }
    }
    let sockets = socket_locations(node);
    let nowhere = Location::default();
    // Ranks with the same socket and devices share a chip, so that the picture does not grow with the job.
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (local_rank, rank) in ranks.iter().enumerate() {
        let key = (&rank.gpus, &rank.ports, socket_of(node, rank));
        alike.entry(key).or_default().push(local_rank);
    }
    for ((gpus, ports, socket), members) in alike {
        let gpu = gpus.first().map(|&gpu| gpu_anchor(state, gpu));
        let device = gpu.or(ports.first().map(|&port| port_anchor(state, port)));
        // A rank is drawn above its device, unless it runs on another socket.
        let location = match (device, socket) {
            (Some(device), Some(socket)) if node.package_of(device) == Some(socket) => device,
            (_, Some(socket)) => &sockets[&socket],
            (device, None) => device.unwrap_or(&nowhere),
        };
        let chip = rank_chip(&members, ranks, numbers, location);
        lines.extend(rank_lines(state, chip.id, gpus, ports));
        chips.push(chip);
    }

    let mut canvas = Canvas::default();
    let (places, (width, bottom)) = lay_out(&mut canvas, node, chips);
    for (from, to) in lines {
        let ((start, frame), (end, other_frame)) = (places[&from], places[&to]);
        if frame == other_frame {
            canvas.join(start, end);
        } else {
            canvas.join_far(start, end);
        }
    }
    canvas.heading((GAP, 22), &heading(state, ranks.len()));
    let width = width.max(legend(&mut canvas, bottom, !ranks.is_empty()));
    canvas.finish((width, bottom + TITLE))
}

/// The number of the socket that has all of a rank's CPUs, if one does.
fn socket_of(node: &Node, rank: &Placed) -> Option<usize> {
    let cpus = rank.cpus.as_ref().filter(|cpus| !cpus.is_empty())?;
    let socket = node
        .packages
        .iter()
        .find(|socket| socket.cpus.includes(cpus))?;
    Some(socket.number)
}

fn socket_locations(node: &Node) -> BTreeMap<usize, Location> {
    let mut locations = BTreeMap::new();
    for socket in &node.packages {
        let regions = node.regions_around(socket.cpus.clone());
        locations.insert(
            socket.number,
            Location {
                regions,
                ..Location::default()
            },
        );
    }
    locations
}

/// Whether more ranks are held to this rank's CPUs than it has.
fn shares_cpus(rank: &Placed, ranks: &[Placed]) -> bool {
    let Some(cpus) = rank.cpus.as_ref().filter(|cpus| !cpus.is_empty()) else {
        return false;
    };
    let is_within = |other: &&Placed| other.cpus.as_ref().is_some_and(|own| cpus.includes(own));
    ranks.iter().filter(is_within).count() > cpus.iter().count()
}

fn heading(
    NodeState {
        snapshot, rails, ..
    }: &NodeState,
    ranks: usize,
) -> String {
    let counts = [(ranks, "rank"), (snapshot.node.gpus.len(), "GPU")];
    let counts = counts.into_iter().filter(|count| count.0 > 0);
    let counts = counts.chain([(rails.live.len(), "live rail")]);
    let counts = joined(counts.map(|(count, noun)| counted(count, noun)), ", ");
    match snapshot.host.as_str() {
        "" => counts,
        host if snapshot.replayed => format!("{host} (replayed): {counts}"),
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

fn rank_chip<'a>(
    members: &[usize],
    ranks: &[Placed],
    numbers: &[usize],
    location: &'a Location,
) -> Chip<'a> {
    let all = |part: fn(&Placed) -> &Option<CpuSet>, noun: &str| {
        let sets = members
            .iter()
            .filter_map(|&rank| part(&ranks[rank]).as_ref());
        let set = CpuSet::union(sets);
        (!set.is_empty()).then(|| format!("{noun} {set}"))
    };
    let numbers: BTreeSet<_> = members.iter().map(|&member| numbers[member]).collect();
    let noun = if numbers.len() == 1 { "rank" } else { "ranks" };
    let is_crowded = members
        .iter()
        .any(|&member| shares_cpus(&ranks[member], ranks));
    let cores = if is_crowded { "sharing cores" } else { "cores" };
    Chip {
        id: Id::Ranks(members[0]),
        class: "rank",
        lines: [
            format!("{noun} {}", rank_list(&Vec::from_iter(numbers))),
            all(|rank| &rank.cpus, cores).unwrap_or("not bound".into()),
            or_empty(all(|rank| &rank.memory, "memory")),
        ],
        location,
        anchor: location,
    }
}

fn rank_lines(state: &NodeState, rank: Id, gpus: &[usize], ports: &[PortId]) -> Vec<(Id, Id)> {
    let mut lines: Vec<_> = gpus.iter().map(|&gpu| (rank, Id::Gpu(gpu))).collect();
    for &port in ports {
        let is_beside = |gpu: &usize| state.rails.cards_for_gpu(*gpu).cards.contains(&port.card);
        let mut users: Vec<_> = gpus.iter().copied().filter(is_beside).collect();
        if users.is_empty() {
            users = gpus.to_vec();
        }
        lines.extend(users.iter().map(|&gpu| (Id::Gpu(gpu), Id::Port(port))));
        lines.extend(gpus.is_empty().then_some((rank, Id::Port(port))));
    }
    lines
}

fn device_chips(state: &NodeState) -> Vec<Chip<'_>> {
    let (snapshot, rails) = (&state.snapshot, &state.rails);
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
                anchor: gpu_anchor(state, index),
            }
        });
    // A card's unused ports share a chip, since it can have hundreds.
    let verdicts: Vec<_> = rails.verdicts.iter().collect();
    let alike = verdicts.chunk_by(|a, b| a.0.card == b.0.card && a.1 == b.1 && !a.1.is_rail());
    let ports = alike.map(|ports| {
        let (&id, verdict) = ports[0];
        let name = match ports.len() {
            1 => node.port_name(id),
            count => format!("{} ({count} ports)", node.cards[id.card].name),
        };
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
            lines: [name, joined(place.into_iter().chain(pci), ", "), status],
            location: &card.location,
            anchor: port_anchor(state, id),
        }
    });
    gpus.chain(ports).collect()
}
