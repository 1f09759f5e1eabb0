//! Where each chip goes: sockets two abreast, frames one under another, and in a frame a row for each kind of chip.
//!
//! A frame holds the devices of one PCI host bridge. Where GPUs and their rails have bridges of their own, it holds
//! those that are nearest to each other.

use super::canvas::{CHIP, Canvas, Point};
use super::{Chip, Id};
use crate::node_state::NodeState;
use nearnic_core::node::{Location, Node, PortId};
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub const GAP: usize = 10;
/// The room for lines between two rows.
const ROW_GAP: usize = 26;
pub const TITLE: usize = 26;
const MAX_CHIPS_ACROSS: usize = 4;

/// The chips of a socket, by NUMA node and host bridge.
type Frames<'a> = BTreeMap<(Option<usize>, Option<u64>), Vec<Chip<'a>>>;

fn on_one_host_bridge(one: &Location, other: &Location) -> bool {
    one.bridges.first() == other.bridges.first()
}

/// GPUs that have no rail on their own host bridge share a frame with those that have the same cards.
pub fn gpu_anchor(state: &NodeState, gpu: usize) -> &Location {
    let (node, rails) = (&state.snapshot.node, state.rails.all());
    let place = |gpu: usize| &node.gpus[gpu].location;
    let has_own = |gpu: usize| {
        let mut cards = rails.iter().map(|port| &node.cards[port.card].location);
        cards.any(|card| on_one_host_bridge(card, place(gpu)))
    };
    if has_own(gpu) || state.rails.live.is_empty() {
        return place(gpu);
    }
    let traits = |gpu: usize| {
        (
            &state.rails.cards_for_gpu(gpu).cards,
            node.package_of(place(gpu)),
        )
    };
    let first = (0..gpu).find(|&other| traits(other) == traits(gpu) && !has_own(other));
    place(first.unwrap_or(gpu))
}

/// A rail that has no GPU on its own host bridge is drawn with the GPUs that it serves.
pub fn port_anchor(state: &NodeState, port: PortId) -> &Location {
    let (node, rails) = (&state.snapshot.node, &state.rails);
    let own = &node.cards[port.card].location;
    let has_own = node
        .gpus
        .iter()
        .any(|gpu| on_one_host_bridge(&gpu.location, own));
    if has_own || !rails.verdicts[&port].is_rail() {
        return own;
    }
    let served = rails.gpus_beside(node, port.card).into_iter();
    let nearest = served.min_by_key(|&gpu| Reverse(own.nearness(&node.gpus[gpu].location)));
    nearest.map_or(own, |gpu| gpu_anchor(state, gpu))
}

/// The rows of a frame, whose chips are sorted.
fn rows<'a, 'b>(chips: &'b [Chip<'a>], across: usize) -> impl Iterator<Item = &'b [Chip<'a>]> {
    let kinds =
        chips.chunk_by(|a, b| std::mem::discriminant(&a.id) == std::mem::discriminant(&b.id));
    kinds.flat_map(move |kind| kind.chunks(across))
}

/// Draws the frames and chips. Returns each chip's corner and that of its frame, and the size of it all.
pub(super) fn lay_out(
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
        let socket = node.package_of(chip.anchor);
        let frame = (
            node.numa_node_of(chip.anchor),
            chip.anchor.bridges.first().copied(),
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
        _ if chips.iter().all(|chip| matches!(chip.id, Id::Ranks(_))) => "Cores",
        _ if !chips
            .iter()
            .all(|chip| on_one_host_bridge(chip.location, first)) =>
        {
            "Nearest to each other"
        }
        0 => "No PCI bridge known",
        2.. if has_two_slots && chips.iter().all(same_port) => "PCI switch",
        _ => "PCI host bridge",
    };
    numa_node.map_or(kind.into(), |number| format!("{kind}, NUMA node {number}"))
}
