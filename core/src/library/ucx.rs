//! UCX, under Open MPI, MPICH, NIXL and others.

use super::files::{Files, HOME, Place};
use super::lists::{Mistake, Syntax};
use super::{
    Conflict, Detour, Dialect, Effect, Sources, UCX, VERBS, VERBS_LINKS, first_conflict, is_no,
};
use crate::text::entries;

/// With this on, UCX connects two RoCE ports only if they are on one IP subnet.
const LOCAL_SUBNET: &str = "UCX_IB_ROCE_LOCAL_SUBNET";
const WARNINGS: &str = "UCX_WARN_INVALID_CONFIG";

pub(super) const DIALECT: Dialect = Dialect {
    library: "ucx",
    variable: UCX,
    syntax: Syntax {
        everything: Some("all"),
        is_no_card: is_other_transports,
        mistake,
        ..Syntax::EXACT_NAMES
    },
    files: Some(&Files {
        system: &["/etc/ucx/ucx.conf", "/usr/local/etc/ucx/ucx.conf"],
        own: &[
            Place::Else(
                &Place::Beside("libucs.so.0", "../etc/ucx/ucx.conf"),
                &[Place::Under("CONDA_PREFIX", "etc/ucx/ucx.conf")],
            ),
            Place::Under(HOME, "ucx.conf"),
            Place::Under("UCX_CONFIG_DIR", "ucx.conf"),
            Place::Under("PWD", "ucx.conf"),
            Place::Here("./ucx.conf"),
        ],
        last_line_counts: true,
    }),
    conflicts: CONFLICTS,
    detours: &[
        Detour {
            variable: "UCX_TLS",
            links: VERBS_LINKS,
            is_taken: admits_no_rdma,
            effect: Effect::OffTheFabric("UCX"),
        },
        Detour {
            variable: "UCX_IB_GPU_DIRECT_RDMA",
            links: VERBS_LINKS,
            is_taken: is_no,
            effect: Effect::NoGpuDirect("UCX"),
        },
    ],
    reads: &[
        LOCAL_SUBNET,
        WARNINGS,
        "UCX_IB_ROCE_REACHABILITY_MODE",
        "UCX_MAX_RNDV_RAILS",
        "UCX_MAX_RNDV_LANES",
        "UCX_IB_PCI_BW",
        "UCX_PCI_BW",
    ],
    ruled_out: |vars| first_conflict(CONFLICTS, |name| vars.get(name)),
    ..VERBS
};

const CONFLICTS: &[Conflict] = &[Conflict {
    variable: "UCX_TLS",
    with: admits_no_rdma,
    why: "UCX_TLS admits no RDMA transport",
}];

/// What the user chose for UCX, besides its list.
#[derive(Clone, Debug, PartialEq)]
pub struct Choices {
    pub stays_on_subnet: bool,
    pub sets_warnings: bool,
}

impl Choices {
    pub fn read(sources: &Sources) -> Self {
        Self {
            stays_on_subnet: sources.value(LOCAL_SUBNET).is_some_and(is_yes),
            sets_warnings: sources.value(WARNINGS).is_some(),
        }
    }
}

fn is_yes(value: &str) -> bool {
    let value = value.trim().to_ascii_lowercase();
    matches!(&*value, "1" | "y" | "yes" | "on" | "true")
}

/// Each RDMA transport, and the aliases that stand for it.
const RDMA_TRANSPORTS: &[&[&str]] = &[
    &["rc_verbs", "rc_v", "rc", "ib"],
    &["rc_mlx5", "rc_x", "rc", "ib"],
    &["ud_verbs", "ud_v", "ud", "ib"],
    &["ud_mlx5", "ud_x", "ud", "ib"],
    &["dc_mlx5", "dc_x", "dc", "ib"],
];

/// Whether this value of `UCX_TLS` leaves UCX no use for a card.
fn admits_no_rdma(transports: &str) -> bool {
    let transports = transports.trim().to_ascii_lowercase();
    let denied = transports.strip_prefix('^');
    let list = denied.unwrap_or(&transports);
    let mut rdma = RDMA_TRANSPORTS.iter();
    rdma.all(|names| is_listed(list, names) == denied.is_some())
}

fn is_listed(list: &str, names: &[&str]) -> bool {
    entries(list).any(|entry| entry == "all" || names.contains(&entry.trim_start_matches('\\')))
}

/// UCX also takes TCP interfaces, which have no port, and GPU-initiated devices.
fn is_other_transports(entry: &str) -> bool {
    (!entry.contains(':') && !entry.starts_with("mlx")) || entry.starts_with("cuda")
}

fn mistake(entry: &str, is_card_name: bool) -> Option<Mistake> {
    if entry.contains(['*', '?']) {
        let problem = "matches nothing, since UCX does not expand patterns";
        Some(Mistake::new(
            problem,
            "name each port exactly, as in mlx5_0:1",
        ))
    } else if is_card_name {
        let problem = "has no port, which only UCX 1.21 and later accept";
        Some(Mistake::new(problem, format!("write {entry}:1")))
    } else {
        None
    }
}
