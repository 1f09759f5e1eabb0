//! Intel's GPUs, whose cards can have several tiles.
//!
//! In the flat hierarchy each tile is a device, and a mask counts tiles across the cards. In the
//! composite one a card is a device, and `N.T` names a tile of it.

use super::visible::VisibleGpu;
use crate::node::Node;
use crate::vars::Vars;

pub const MASK: &str = "ZE_AFFINITY_MASK";
pub const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";

/// The default is flat. But a mask such as `0.1` shows an older runtime, whose default is composite.
pub fn is_flat(vars: &Vars) -> bool {
    match vars.get(HIERARCHY) {
        Some("COMPOSITE") => false,
        Some("FLAT" | "COMBINED") => true,
        _ => !vars.get(MASK).is_some_and(|mask| mask.contains('.')),
    }
}

/// Returns the card of each device that a mask counts. Two cards of two tiles give 0, 0, 1, 1 in the
/// flat hierarchy, and 0, 1 in the composite one.
pub fn devices(node: &Node, cards: &[usize], vars: &Vars) -> Vec<usize> {
    if !is_flat(vars) {
        return cards.to_vec();
    }
    let devices = |&card: &usize| std::iter::repeat_n(card, node.gpus[card].id.tiles());
    cards.iter().flat_map(devices).collect()
}

/// Returns the devices that `mask` leaves. It selects and does not reorder, and skips what it cannot use.
pub fn select(devices: &[usize], mask: &str, vars: &Vars) -> Vec<VisibleGpu> {
    let entries = mask.split(',').map(str::trim).filter_map(|entry| {
        let ordinal = match entry.split_once('.') {
            Some(_) if is_flat(vars) => return None,
            Some((card, _)) => card,
            None => entry,
        };
        let ordinal = ordinal
            .parse()
            .ok()
            .filter(|&ordinal| ordinal < devices.len())?;
        Some((ordinal, entry))
    });
    let entries: std::collections::BTreeSet<(usize, _)> = entries.collect();
    let device = |(ordinal, entry): (usize, &str)| VisibleGpu {
        index: devices[ordinal],
        token: entry.into(),
    };
    entries.into_iter().map(device).collect()
}

/// Returns `devices`, with whole cards cut into their tiles if there are too few for `ranks`.
pub fn split(node: &Node, devices: Vec<VisibleGpu>, ranks: usize, vars: &Vars) -> Vec<VisibleGpu> {
    if is_flat(vars) || devices.len() >= ranks {
        return devices;
    }
    let tiles = |VisibleGpu { index, token }| match node.gpus[index].id.tiles() {
        tiles if tiles > 1 && !token.contains('.') => {
            let tokens = (0..tiles).map(|tile| format!("{token}.{tile}"));
            tokens.map(|token| VisibleGpu { index, token }).collect()
        }
        _ => vec![VisibleGpu { index, token }],
    };
    devices.into_iter().flat_map(tiles).collect()
}
