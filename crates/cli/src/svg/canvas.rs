//! The shapes that pictures are made of, written as SVG.
//!
//! Shapes are collected in three layers, so that lines run over the frames and under the chips whatever the order in
//! which they are drawn.

use nearnic_core::text::printable;

/// Across and down, from the top left corner.
pub type Point = (usize, usize);

/// The width and height of a chip.
pub const CHIP: Point = (168, 58);

const STYLE: &str = "text{font:12px sans-serif;fill:#1c2430}.title{font-weight:bold}\
.small{font-size:10px;fill:#4a5563}.host{font-size:15px;font-weight:bold}rect{stroke-width:1.2}\
.socket{fill:#f1f3f6;stroke:#8b95a3}.switch{fill:#fff;stroke:#b9c0ca}.rank{fill:#fdf3d7;stroke:#b8902a}\
.gpu{fill:#dce9fb;stroke:#3b6fb6}.rail{fill:#dcf3e2;stroke:#2e8b4f}\
.dead{fill:#fbe0de;stroke:#c0392b;stroke-width:2.5}.unused{fill:#f7f7f7;stroke:#8b95a3;stroke-dasharray:4 3}\
path{fill:none;stroke-width:2}.near{stroke:#3b6fb6}.far{stroke:#d9730d;stroke-dasharray:6 3}";

#[derive(Default)]
pub struct Canvas {
    frames: String,
    lines: String,
    chips: String,
}

impl Canvas {
    /// A box around other things, with a title in its corner.
    pub fn frame(&mut self, class: &str, (x, y): Point, size: Point, title: &str) {
        let style = if class == "socket" { "title" } else { "small" };
        self.frames += &rectangle(class, (x, y), size);
        self.chips += &text(style, (x + 10, y + 17), title);
    }

    /// A box with a name and two lines of detail, each cut to fit.
    pub fn chip(&mut self, class: &str, (x, y): Point, lines: &[String; 3]) {
        self.chips += &rectangle(class, (x, y), CHIP);
        let styles = [("title", 20), ("small", 28), ("small", 28)];
        for (index, (line, (style, room))) in lines.iter().zip(styles).enumerate() {
            let fitted = if line.chars().count() > room {
                line.chars().take(room - 1).chain(['…']).collect()
            } else {
                line.clone()
            };
            self.chips += &text(style, (x + 8, y + 18 + 15 * index), &fitted);
        }
    }

    /// A curve from the bottom of the chip at `from` to the top of the chip at `to`, which is below it.
    pub fn join(&mut self, from: Point, to: Point) {
        let (x1, y1) = (from.0 + CHIP.0 / 2, from.1 + CHIP.1);
        let (x2, y2) = (to.0 + CHIP.0 / 2, to.1);
        let middle = (y1 + y2) / 2;
        self.lines += &format!(
            "<path class=\"near\" d=\"M{x1} {y1}C{x1} {middle} {x2} {middle} {x2} {y2}\"/>\n"
        );
    }

    /// A line to a chip anywhere. It leaves by the side and keeps to the gaps, where no chip hides it.
    pub fn join_far(&mut self, from: Point, to: Point) {
        let (x1, y1) = (from.0 + CHIP.0, from.1 + CHIP.1 / 2);
        let (x2, y2) = (to.0 + CHIP.0 - 20, to.1);
        self.lines += &format!(
            "<path class=\"far\" d=\"M{x1} {y1}h5V{}H{x2}V{y2}\"/>\n",
            y2 - 9
        );
    }

    pub fn heading(&mut self, at: Point, heading: &str) {
        self.chips += &text("host", at, heading);
    }

    /// One entry of the legend: a sample of a chip's or a line's class, and its meaning.
    pub fn key(&mut self, class: &str, (x, y): Point, meaning: &str) {
        self.chips += &match class {
            "far" => format!("<path class=\"far\" d=\"M{x} {}h16\"/>\n", y + 7),
            _ => rectangle(class, (x, y), (16, 14)),
        };
        self.chips += &text("small", (x + 22, y + 11), meaning);
    }

    pub fn finish(self, size: Point) -> String {
        document(size, &[self.frames, self.lines, self.chips].concat())
    }
}

pub fn document((width, height): Point, shapes: &str) -> String {
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\">\n<style>{STYLE}</style>\n\
             <rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n{shapes}</svg>\n"
    )
}

fn rectangle(class: &str, (x, y): Point, (width, height): Point) -> String {
    format!(
        "<rect class=\"{class}\" x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" rx=\"5\"/>\n"
    )
}

pub fn escaped(text: &str) -> String {
    // XML has no way to write these two characters.
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "?");
    quick_xml::escape::escape(text).into_owned()
}

pub fn text(class: &str, (x, y): Point, text: &str) -> String {
    let text = escaped(text);
    format!("<text class=\"{class}\" x=\"{x}\" y=\"{y}\">{text}</text>\n")
}
