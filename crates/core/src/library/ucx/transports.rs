//! Reading `UCX_TLS`, the list of the transports that UCX may use.

use crate::text::entries;

/// Each RDMA transport, and the aliases that stand for it.
const RDMA_TRANSPORTS: &[&[&str]] = &[
    &["rc_verbs", "rc_v", "rc", "ib"],
    &["rc_mlx5", "rc_x", "rc", "ib"],
    &["ud_verbs", "ud_v", "ud", "ib"],
    &["ud_mlx5", "ud_x", "ud", "ib"],
    &["dc_mlx5", "dc_x", "dc", "ib"],
];

/// The transport for large messages within a node, and its aliases.
pub const CMA: &[&str] = &["cma", "sm", "shm"];

/// The transport by which a GPU posts its own messages, and its alias.
pub const GPU_INITIATED: &[&str] = &["rc_gda", "ib"];

/// Whether this value of `UCX_TLS` leaves UCX no use for a card.
pub fn admits_no_rdma(transports: &str) -> bool {
    !RDMA_TRANSPORTS
        .iter()
        .any(|names| admits(transports, names))
}

/// Tells whether this value of `UCX_TLS` asks for an RDMA transport by name.
pub fn names_rdma(transports: &str) -> bool {
    let names_one = |entry: &str| entry != "all" && !admits_no_rdma(entry);
    !is_deny_list(transports) && entries(transports).any(names_one)
}

pub fn is_deny_list(list: &str) -> bool {
    list.trim().starts_with('^')
}

/// Tells whether a list such as `rc,sm` or `^tcp` admits the thing that has these names.
pub fn admits(transports: &str, names: &[&str]) -> bool {
    let transports = transports.trim().to_ascii_lowercase();
    let denied = transports.strip_prefix('^');
    let is_named = |entry: &str| entry == "all" || names.contains(&entry.trim_start_matches('\\'));
    entries(denied.unwrap_or(&transports)).any(is_named) != denied.is_some()
}
