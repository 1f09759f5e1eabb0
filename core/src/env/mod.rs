//! A rank's environment: what nearnic reads from it and writes to it.

mod edit;

pub use crate::library::{self as dialect, lists};
pub use crate::request::{launcher, visible};
pub use crate::vars::{Vars, split_entry};
pub use crate::wrote;
pub use edit::Edit;

/// The choice itself, written on every fabric.
pub const PORTS: &str = "NEARNIC_PORTS";
