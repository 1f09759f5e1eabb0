//! The variables beside which a library's device list would do harm, or nothing.

use crate::text::entries;

pub struct Conflict {
    variable: &'static str,
    with: fn(&str) -> bool,
    why: &'static str,
}

pub const UCX: &[Conflict] = &[Conflict {
    variable: "UCX_TLS",
    with: ucx_without_rdma,
    why: "UCX_TLS admits no RDMA transport",
}];

/// A list would disable the mapping.
pub const NVSHMEM: &[Conflict] = &[Conflict {
    variable: "NVSHMEM_HCA_PE_MAPPING",
    with: |_| true,
    why: "NVSHMEM_HCA_PE_MAPPING is set",
}];

/// PSM3 aborts where its list leaves out a card of the map, or where its devices are interfaces.
pub const PSM3: &[Conflict] = &[
    Conflict {
        variable: "PSM3_MULTIRAIL_MAP",
        with: |_| true,
        why: "PSM3_MULTIRAIL_MAP is set",
    },
    Conflict {
        variable: "PSM3_HAL",
        with: |hal| !["", "any", "verbs"].contains(&&*hal.trim().to_ascii_lowercase()),
        why: "PSM3_HAL is not verbs",
    },
];

pub const CRAY: &[Conflict] = &[Conflict {
    variable: "MPICH_OFI_NUM_NICS",
    with: |_| true,
    why: "MPICH_OFI_NUM_NICS is set",
}];

pub fn first<'a>(
    conflicts: &[Conflict],
    value: impl Fn(&str) -> Option<&'a str>,
) -> Option<&'static str> {
    let applies = |conflict: &&Conflict| value(conflict.variable).is_some_and(conflict.with);
    conflicts.iter().find(applies).map(|conflict| conflict.why)
}

/// Each RDMA transport of UCX, and the aliases that stand for it.
const UCX_RDMA: &[&[&str]] = &[
    &["rc_verbs", "rc_v", "rc", "ib"],
    &["rc_mlx5", "rc_x", "rc", "ib"],
    &["ud_verbs", "ud_v", "ud", "ib"],
    &["ud_mlx5", "ud_x", "ud", "ib"],
    &["dc_mlx5", "dc_x", "dc", "ib"],
];

/// Whether this value of `UCX_TLS` leaves UCX no use for a card.
pub fn ucx_without_rdma(transports: &str) -> bool {
    let transports = transports.trim().to_ascii_lowercase();
    let denied = transports.strip_prefix('^');
    let is_listed = |names: &[&str]| {
        let mut listed = entries(denied.unwrap_or(&transports));
        listed.any(|entry| entry == "all" || names.contains(&entry.trim_start_matches('\\')))
    };
    let is_admitted = |names: &&[&str]| is_listed(names) != denied.is_some();
    !UCX_RDMA.iter().any(is_admitted)
}
