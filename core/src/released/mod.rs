//! The first release's Rust interface, as thin adapters over today's.
//!
//! Nothing else in the workspace uses these. `tests/released` compiles that release's front ends
//! against them.
#![allow(missing_docs)]

pub mod audit_health;
mod audit_ranks;
pub mod env;
pub mod job;
pub mod machine;
pub mod place;
mod settings;
mod vars;
