//! Steering small messages in UCX 1.18 to 1.21, which pass over ratings for those.
//!
//! UCX sends a small message by the card with the lowest latency, and by the first of several that tie.
//! To each card's latency it adds the distance from one reference device, by default the GPU. So nearnic
//! makes the rank's own card that device, and the distances a few nanoseconds:
//!
//! ```text
//! own card   its neighbour   a card on the other socket
//! + 0 ns     + 8 ns          + 16 ns
//! ```
//!
//! That decides a tie, and yields to the hundreds of nanoseconds that UCX counts for a far NUMA node.
//! It replaces the distances of GPUs, so it is only for a rank without any. An older UCX would take
//! the reference card without the small distances, and stop striping.

pub(super) const REFERENCE_CARD: &str = "UCX_SELECT_DISTANCE_MD";
pub const DISTANCE_OPTIONS: [&str; 2] = ["UCX_DISTANCE_LAT", "UCX_DISTANCE_BW"];

const LATENCIES: &str = "phb:8ns,node:8ns,sys:16ns";
/// Above any card's, so that no stripe is narrowed.
const BANDWIDTH: &str = "10000GBps";

/// Returns the variables that make UCX prefer `card`.
pub fn distances(card: &str) -> [(&'static str, &str); 3] {
    [
        (REFERENCE_CARD, card),
        (DISTANCE_OPTIONS[0], LATENCIES),
        (DISTANCE_OPTIONS[1], BANDWIDTH),
    ]
}
