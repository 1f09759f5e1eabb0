//! A rank's environment: what nearnic reads from it and writes to it.

pub mod dialect;
mod edit;
pub mod launcher;
pub mod lists;
mod vars;
pub mod visible;
pub mod wrote;

pub use edit::Edit;
pub use vars::{Vars, split_entry};

/// The choice itself, written on every fabric.
pub const PORTS: &str = "NEARNIC_PORTS";
