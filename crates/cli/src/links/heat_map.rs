//! The report as a picture: a row for each node, and for each rail a cell for sending and one for receiving.
//!
//! A cell darkens as it falls behind similar ports, so that healthy links stay pale. Faults are also named in words.

use crate::links::analysis::{Flow, NodeReport, PortReport, Report, State, rate_text};
use crate::svg::canvas::{Point, document, escaped, text};
use std::cmp::Reverse;

const MAX_ROWS: usize = 256;
const CELL: Point = (66, 20);
/// Between one rail's two cells and the next's.
const GAP: usize = 6;
const MARGIN: usize = 16;
const TOP: usize = 118;
/// Wide enough for a letter of the labels.
const LETTER: usize = 8;
const KEY_WIDTH: usize = 104;

/// The least share of what similar ports carry, its colour, and its name in the legend.
const SHADES: [(f64, &str, &str); 5] = [
    (0.9, "#dcf3e2", "over 90%"),
    (0.8, "#fdf3c4", "80 to 90%"),
    (0.6, "#fdcf8f", "60 to 80%"),
    (0.4, "#f9a067", "40 to 60%"),
    (0.0, "#f0705a", "under 40%"),
];
const BROKEN: &str = "#c9a6e4";
const UNKNOWN: &str = "#e6e8ec";

pub fn draw(report: &Report, summary: &str) -> String {
    let nodes = rows(report);
    let longest = nodes.iter().map(|node| node.name.chars().count()).max();
    let left = MARGIN + LETTER * (longest.unwrap_or(0) + 1);
    let column = |rail: usize| left + rail * (2 * CELL.0 + GAP);
    let mut caption =
        "Each port's best rate, coloured by its share of what similar ports carry.".to_owned();
    if nodes.len() < report.nodes.len() {
        caption += &format!(" Only the worst {MAX_ROWS} nodes are drawn.");
    }
    let mut shapes = text("host", (MARGIN, 26), summary) + &text("small", (MARGIN, 44), &caption);
    let keys = SHADES.iter().map(|&(_, colour, name)| (colour, name));
    let keys = keys.chain([(BROKEN, "out of reach"), (UNKNOWN, "not measured")]);
    for (index, (colour, name)) in keys.enumerate() {
        let x = MARGIN + index * KEY_WIDTH;
        shapes += &(patch((x, 54), (16, 14), colour, name) + &text("small", (x + 21, 65), name));
    }
    for (rail, described) in report.rails.iter().enumerate() {
        shapes += &text("title", (column(rail) + 4, TOP - 20), &described.name);
        shapes += &text("small", (column(rail) + 4, TOP - 6), "sends");
        shapes += &text("small", (column(rail) + CELL.0 + 4, TOP - 6), "receives");
    }
    for (row, node) in nodes.iter().enumerate() {
        let y = TOP + row * CELL.1;
        let style = if worst(node) > State::Unknown {
            "title"
        } else {
            ""
        };
        shapes += &text(style, (MARGIN, y + 14), &node.name);
        for port in &node.ports {
            shapes += &cell((column(port.rail), y), node, port, &port.send);
            shapes += &cell((column(port.rail) + CELL.0, y), node, port, &port.receive);
        }
    }
    let width = column(report.rails.len()).max(MARGIN + (SHADES.len() + 2) * KEY_WIDTH);
    document(
        (width + MARGIN, TOP + nodes.len() * CELL.1 + MARGIN),
        &shapes,
    )
}

fn worst(node: &NodeReport) -> State {
    let states = node
        .ports
        .iter()
        .map(|port| port.send.state.max(port.receive.state));
    states.max().unwrap_or(State::Down)
}

/// In the job's order. A large job keeps its worst nodes, and those that have fewer rails before the whole ones.
fn rows(report: &Report) -> Vec<&NodeReport> {
    let mut nodes: Vec<_> = report.nodes.iter().enumerate().collect();
    nodes.sort_by_cached_key(|(_, node)| (Reverse(worst(node)), node.ports.len()));
    nodes.truncate(MAX_ROWS);
    nodes.sort_by_key(|&(place, _)| place);
    nodes.into_iter().map(|(_, node)| node).collect()
}

fn cell((x, y): Point, node: &NodeReport, port: &PortReport, flow: &Flow) -> String {
    let mbps = match flow.state {
        State::Shared => flow.at_once_mbps,
        _ => flow.mbps,
    };
    let share = mbps.zip(port.like_mbps).map(|(mbps, like)| mbps / like);
    let shade = share.and_then(|share| SHADES.iter().find(|shade| share >= shade.0));
    let (shade, rate) = (
        shade.map_or(UNKNOWN, |shade| shade.1),
        mbps.map_or("-".into(), rate_text),
    );
    let (colour, label) = match flow.state {
        State::Down => (BROKEN, "down".into()),
        State::CutOff => (BROKEN, "cut off".into()),
        State::Miswired => (BROKEN, "miswired".into()),
        State::Suspect if !port.works && mbps.is_none() => (BROKEN, "?".into()),
        State::Suspect => (shade, rate + "?"),
        State::Shared => (shade, "shared".into()),
        State::Unknown => (UNKNOWN, rate),
        State::Ok | State::Slow => (shade, rate),
    };
    let tip = format!("{} {}", node.name, port.name);
    patch((x, y), (CELL.0 - 1, CELL.1 - 1), colour, &tip) + &text("small", (x + 4, y + 13), &label)
}

fn patch((x, y): Point, (width, height): Point, colour: &str, tip: &str) -> String {
    let tip = escaped(tip);
    format!(
        "<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" fill=\"{colour}\"><title>{tip}</title></rect>\n"
    )
}
