//! What each node has, and whether the nodes of a cluster agree.
//!
//! Each daemon makes a [`Record`] of its node. The head gathers them in an [`Archive`], which it
//! checks for disagreements and can write to a file.

mod agreement;
mod archive;
mod hostlist;
mod record;

#[doc(hidden)]
pub use agreement::{Agreement, NodeRails, Rail, agree};
pub use archive::{Archive, read_file};
pub use hostlist::{hostlist, whole_hostlist};
pub use record::{CardRecord, PortRecord, Record, RecordError};
