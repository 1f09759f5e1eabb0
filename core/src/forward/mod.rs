//! Carrying variables from the launch node to every rank.

pub mod blob;
pub mod carrier;
mod harvest;
mod store;

pub use harvest::harvest;
pub use store::Forwarded;

/// One variable as `NAME=value` bytes, which need not be UTF-8.
pub type Entry = Vec<u8>;
