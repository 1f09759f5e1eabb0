//! Which ports each rank gets, and why. docs/placement.md has the rules.

mod assigned;
mod cores;
mod handout;
mod ordered;
mod plan;
mod reason;
pub mod spread;

pub use crate::rails::{Rails, Refusal, Verdict};
pub use plan::Plan;
pub use reason::{Basis, GpuEvidence, Placement};

pub use crate::request::{MAX_LOCAL_RANKS, Rank, Ranks};
