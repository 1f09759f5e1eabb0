//! The logic that nearnic's PMIx component, SPANK plugin and command share.
//!
//! Three plain values go in, one plan comes out, and nothing in between touches the system:
//!
//! ```text
//! nearnic-os -------> Snapshot   the node
//! Layers::resolve --> Settings   every place that gives one, folded once
//! the front end ----> Request    what it saw of the job's ranks on this node
//!
//! plan(&Snapshot, &Settings, &Request) -> Plan
//! render(&Plan, local_rank) -> Changes
//! ```
//!
//! The modules are listed here in the order in which they may import each other.
#![forbid(unsafe_code)]

pub mod text;

pub mod node;

pub mod vars;

pub mod library;
pub mod wrote;

pub mod settings;

pub mod snapshot;

pub mod interfaces;
pub mod rails;
pub mod request;

pub mod plan;

pub mod render;

pub mod correction;

pub mod forward;
pub mod inventory;
