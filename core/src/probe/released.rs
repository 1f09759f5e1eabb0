//! The first release's ways to read a node, as thin adapters over today's.

use super::hwloc;
use crate::node::Node;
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
