//! Carrying variables from the launch node to every rank.
//!
//! The head picks them with [`harvest`] and packs them into a [`blob`], which under `prun` also
//! travels in the [`carrier`] variable. Each node unpacks them into a [`Forwarded`], and merges that
//! into each rank's environment.

pub mod blob;
pub mod carrier;
mod harvest;
mod memory;
mod store;

pub use harvest::harvest;
pub use memory::ensure_room;
pub use store::Forwarded;

/// One variable as `NAME=value` bytes, which need not be UTF-8.
pub type Entry = Vec<u8>;

/// Why forwarded variables cannot be unpacked.
#[derive(Debug, thiserror::Error)]
pub enum ForwardError {
    /// The blob is damaged, or over a limit.
    #[error(transparent)]
    Blob(#[from] blob::BlobError),
    /// What should hold a blob holds something else.
    #[error("it is not an encoded blob")]
    NotABlob,
    /// The blob may be sound, but this process cannot hold its variables.
    #[error("there is not enough memory for its variables")]
    NoMemory(#[from] std::collections::TryReserveError),
}
