//! The logic that nearnic's PMIx component, SPANK plugin and command share.
//!
//! ```text
//! probe -> Node -> Rails -> Placement(rank) -> Edit
//! ```
//!
//! Only [`probe`] reads the system, and only [`machine`] and [`job`] call it. The rest is pure.
#![forbid(unsafe_code)]

pub mod audit;
pub mod env;
pub mod forward;
pub mod inventory;
pub mod job;
pub mod library;
pub mod machine;
pub mod node;
pub mod place;
pub mod probe;
pub mod rails;
mod released;
pub mod request;
pub mod settings;
pub mod snapshot;
pub mod text;
pub mod vars;
pub mod wrote;
