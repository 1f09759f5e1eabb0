//! The first release's ways to read a node, as thin adapters over today's.
#![allow(missing_docs)]

use super::{Depth, Hardware, Sysfs, hwloc};
use crate::node::Node;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use hwlocality::object::TopologyObject;

pub fn discover() -> Result<Node, String> {
    let hardware = hwloc::discover_hardware().map_err(|error| error.to_string())?;
    Ok(hardware.recorded.node)
}

pub fn replay(xml: &str) -> Result<Node, String> {
    let hardware = hwloc::replay_hardware(xml).map_err(|error| error.to_string())?;
    Ok(hardware.recorded.node)
}

pub fn read(root: &TopologyObject) -> Node {
    hwloc::hardware(root).recorded.node
}

pub fn refresh(node: &mut Node, sysfs: &Sysfs) {
    let mut snapshot = Snapshot::from(std::mem::take(node));
    let (hardware, settings) = (Hardware::default(), Settings::default());
    super::read_devices(&mut snapshot, &hardware, sysfs, &settings, Depth::Launch);
    *node = snapshot.node;
}
