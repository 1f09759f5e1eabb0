//! What each node has, and whether the nodes of a cluster agree.
//!
//! Each daemon makes a [`Record`] of its node. The head gathers them in an [`Archive`], which it
//! checks for disagreements and can write to a file.

mod agreement;
mod archive;
mod comparison;
mod hostlist;
mod node_map;
mod record;

pub use archive::{Archive, read_file};
pub use hostlist::{hostlist, whole_hostlist};
pub use record::{CardRecord, PortRecord, Record, RecordError};
pub use {
    agreement::{Agreement, NodeRails, Rail, agree},
    archive::short_name,
    comparison::Comparison,
    node_map::hosts_in,
    record::Delivery,
};
