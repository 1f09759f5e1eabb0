//! What each node has, and whether the nodes of a cluster agree.
//!
//! Each daemon makes a [`Record`] of its node. The head gathers them in an [`Archive`], which it
//! checks for disagreements and can write to a file.

mod addresses;
mod agreement;
mod archive;
mod comparison;
mod hostlist;
mod node_map;
mod own_order;
mod record;

pub use addresses::{Addresses, job_subnets};
pub use agreement::{Agreement, NodeRails, Rail, agree};
pub use archive::{Archive, read_file, short_name};
pub use comparison::Comparison;
pub use hostlist::{hostlist, whole_hostlist};
pub use node_map::hosts_in;
pub use own_order::may_order_cards;
pub use record::{CardRecord, Delivery, PortRecord, Record, RecordError};
