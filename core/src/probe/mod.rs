//! Everything that reads the system: hwloc, sysfs, files and this process.

mod cards;
pub mod files;
mod gpus;
pub mod hwloc;
pub mod nccl_conf;
pub mod process;
mod sysfs;

pub use sysfs::Sysfs;

use crate::node::Node;

/// Brings `node` up to date with what sysfs says now, as far as sysfs is about this node.
pub fn refresh(node: &mut Node, sysfs: &Sysfs) {
    cards::refresh(node, sysfs);
    gpus::refresh(node, sysfs);
    node.sort();
}
