//! PSM3, for Omni-Path and Intel's Ethernet cards, and PSM2, for Omni-Path.

use super::files::Files;
use super::{Conflict, Dialect, Sources, VERBS, card_names};
use crate::node::{Card, Link, Node, PortId};
use crate::text::number_after;

pub const PSM3: &str = "PSM3_NIC";
const MULTIRAIL: &str = "PSM3_MULTIRAIL";
const INTEL: u16 = 0x8086;

pub(super) const PSM3_DIALECT: Dialect = Dialect {
    library: "psm3",
    variable: PSM3,
    drives: psm3_drives,
    form: extended_glob,
    files: Some(&Files {
        system: &["/etc/psm3.conf"],
        own: &[],
        last_line_counts: false,
        has_sections: false,
    }),
    conflicts: CONFLICTS,
    reads: &[MULTIRAIL],
    ..VERBS
};

pub(super) const PSM2_DIALECT: Dialect = Dialect {
    library: "psm2",
    variable: "HFI_UNIT",
    drives: |_, link| link == Link::OmniPath,
    form: hfi_unit,
    ..VERBS
};

/// PSM3 aborts where its list leaves out a card of the map, or where its devices are interfaces.
const CONFLICTS: &[Conflict] = &[
    Conflict {
        variable: "PSM3_MULTIRAIL_MAP",
        with: |_| true,
        why: "PSM3_MULTIRAIL_MAP is set",
    },
    Conflict {
        variable: "PSM3_HAL",
        with: |hal| !["", "any", "verbs"].contains(&&*hal.trim().to_ascii_lowercase()),
        why: "PSM3_HAL is not verbs",
    },
];

/// From 1 up, each mode stripes over cards of PSM3's own choosing. 0 and -1 take one card.
pub(super) fn stripes(sources: &Sources) -> bool {
    let mode = sources.value(MULTIRAIL).map(str::trim);
    mode.is_some_and(|mode| !matches!(mode, "" | "0" | "-1"))
}

fn psm3_drives(card: &Card, link: Link) -> bool {
    link == Link::OmniPath || (link == Link::Roce && card.id.is_some_and(|id| id.vendor == INTEL))
}

fn extended_glob(node: &Node, ports: &[PortId]) -> Option<String> {
    match card_names(node, ports).as_slice() {
        [only] => Some((*only).into()),
        names => Some(format!("@({})", names.join("|"))),
    }
}

/// One unit number, which only the driver's own name tells. With several, the library chooses better.
pub(super) fn hfi_unit(node: &Node, ports: &[PortId]) -> Option<String> {
    let card = Some(ports[0].card).filter(|&card| ports.iter().all(|port| port.card == card))?;
    let mut names = node.cards[card].all_names();
    let unit = names.find_map(|name| number_after("hfi1_", name))?;
    Some(unit.to_string())
}
