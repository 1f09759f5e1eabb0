//! Allocating as much as a job asks for, in a daemon that must outlive the refusal.
//!
//! A few kilobytes of blob can stand for 16 MiB of variables, and Rust aborts the process when an
//! ordinary allocation fails.

use std::collections::TryReserveError;

/// What is left over for the small allocations that cannot fail.
const SPARE_BYTES: usize = 1 << 20;

/// Joins `parts` into a new buffer.
pub(super) fn concat(parts: &[&[u8]]) -> Result<Vec<u8>, TryReserveError> {
    let mut joined = Vec::new();
    joined.try_reserve_exact(parts.iter().map(|part| part.len()).sum())?;
    for part in parts {
        joined.extend_from_slice(part);
    }
    Ok(joined)
}

/// Checks that `bytes` and a little more could be allocated now, before code that cannot fail needs them.
pub fn ensure_room(bytes: usize) -> Result<(), TryReserveError> {
    let mut room = Vec::<u8>::new();
    room.try_reserve_exact(bytes.saturating_add(SPARE_BYTES))?;
    // The compiler may otherwise take an unused allocation to have succeeded.
    std::hint::black_box(&room);
    Ok(())
}
