//! What each node has, and whether the nodes of a cluster agree.

mod archive;
mod hostlist;
mod record;

pub use archive::Archive;
pub use hostlist::hostlist;
pub use record::{CardRecord, PortRecord, Record, RecordError};
