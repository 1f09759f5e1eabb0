//! UCX, under Open MPI, MPICH, NIXL and others.

mod rating;

pub use rating::ratings;

use super::files::{Files, HOME, Place};
use super::lists::{Mistake, Syntax};
use super::{Conflict, Detour, Dialect, Effect, Sources, UCX, VERBS, VERBS_LINKS, is_no};
use crate::text::entries;

const TRANSPORTS: &str = "UCX_TLS";
/// With this on, UCX connects two RoCE ports only if they are on one IP subnet.
const LOCAL_SUBNET: &str = "UCX_IB_ROCE_LOCAL_SUBNET";
/// From UCX 1.19 on, `local_subnet` here does the same.
const REACHABILITY: &str = "UCX_IB_ROCE_REACHABILITY_MODE";
const RNDV_RAILS: &str = "UCX_MAX_RNDV_RAILS";
/// The older name of [`RNDV_RAILS`].
const RNDV_LANES: &str = "UCX_MAX_RNDV_LANES";
pub const RATINGS: &str = "UCX_IB_PCI_BW";
/// UCX takes this where [`RATINGS`] is not set.
const SHORT_RATINGS: &str = "UCX_PCI_BW";
/// UCX warns in every rank of a listed device that it lacks. Most builds lack the GPU-initiated
/// ones, and later releases pass over bridges.
pub const WARNINGS: &str = "UCX_WARN_INVALID_CONFIG";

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
            variable: TRANSPORTS,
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
        REACHABILITY,
        RNDV_RAILS,
        RNDV_LANES,
        RATINGS,
        SHORT_RATINGS,
        WARNINGS,
    ],
    ..VERBS
};

const CONFLICTS: &[Conflict] = &[Conflict {
    variable: TRANSPORTS,
    with: admits_no_rdma,
    why: "UCX_TLS admits no RDMA transport",
}];

/// What the user chose for UCX, besides its list.
#[derive(Clone, Debug, PartialEq)]
pub struct Choices {
    pub stays_on_subnet: bool,
    pub sets_warnings: bool,
    /// The most cards that one message may use.
    pub stripes: usize,
    pub rating: Rating,
}

/// Whether the cards are nearnic's to rate. Not even `overwrite` replaces the user's rating.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rating {
    Free,
    Users,
    /// Without CMA a node's ranks reach each other through the cards, and through the switch if they prefer
    /// different ones.
    Harmful,
    /// The environment is hidden, and may hold one.
    Unknown,
}

impl Choices {
    pub fn read(sources: &Sources) -> Self {
        let mode = sources.value(REACHABILITY).unwrap_or_default().trim();
        let rails = sources.value(RNDV_RAILS).or(sources.value(RNDV_LANES));
        let lacks_cma = sources.value(TRANSPORTS).is_some_and(|it| !admits(it, CMA));
        Self {
            stays_on_subnet: sources.value(LOCAL_SUBNET).is_some_and(is_yes)
                || mode.eq_ignore_ascii_case("local_subnet"),
            sets_warnings: sources.value(WARNINGS).is_some(),
            // `inf` is valid too, and whatever else UCX makes of a value, every rail is enough.
            stripes: rails.map_or(2, |rails| rails.trim().parse().unwrap_or(usize::MAX)),
            rating: match sources.value(RATINGS).or(sources.value(SHORT_RATINGS)) {
                Some(_) => Rating::Users,
                None if lacks_cma => Rating::Harmful,
                None if sources.vars.is_none() => Rating::Unknown,
                None => Rating::Free,
            },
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

/// The transport for large messages within a node, and its aliases.
const CMA: &[&str] = &["cma", "sm", "shm"];

/// Whether this value of `UCX_TLS` leaves UCX no use for a card.
fn admits_no_rdma(transports: &str) -> bool {
    !RDMA_TRANSPORTS
        .iter()
        .any(|names| admits(transports, names))
}

fn admits(transports: &str, names: &[&str]) -> bool {
    let transports = transports.trim().to_ascii_lowercase();
    let denied = transports.strip_prefix('^');
    let is_named = |entry: &str| entry == "all" || names.contains(&entry.trim_start_matches('\\'));
    entries(denied.unwrap_or(&transports)).any(is_named) != denied.is_some()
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
