//! UCX, under Open MPI, MPICH, NIXL and others.

mod distances;
mod rating;
mod sections;
mod transports;
mod warnings;

pub use distances::{DISTANCE_OPTIONS, distances};
pub use rating::ratings;
pub use sections::{Filter, Processor};
pub use warnings::{INVALID_CONFIG, UNUSED_VARIABLES, Warning};

use super::files::{Files, HOME, Place};
use super::lists::{Mistake, Syntax};
use super::{Conflict, Detour, Dialect, Effect, Sources, UCX, VERBS, VERBS_LINKS, is_no};
use transports::{CMA, GPU_INITIATED, admits, admits_no_rdma, names_rdma};

const TRANSPORTS: &str = "UCX_TLS";
/// With this on, UCX connects two RoCE ports only if they are on one IP subnet.
const LOCAL_SUBNET: &str = "UCX_IB_ROCE_LOCAL_SUBNET";
/// From UCX 1.19 on, `local_subnet` here does the same.
const REACHABILITY: &str = "UCX_IB_ROCE_REACHABILITY_MODE";
/// The plugins that UCX loads. Without `ib` it has no use for a card.
const MODULES: &str = "UCX_MODULES";
/// With this on, UCX aborts unless all ranks have the same devices, and rate them alike. A rank on a node
/// without nearnic, or with a dead rail, would not.
const UNIFIED_MODE: &str = "UCX_UNIFIED_MODE";
pub const RATINGS: &str = "UCX_IB_PCI_BW";
/// UCX takes this where [`RATINGS`] is not set.
const SHORT_RATINGS: &str = "UCX_PCI_BW";

/// All that nearnic may write for UCX besides its list.
pub(crate) const BESIDES_LIST: [&str; 6] = [
    RATINGS,
    distances::REFERENCE_CARD,
    DISTANCE_OPTIONS[0],
    DISTANCE_OPTIONS[1],
    INVALID_CONFIG,
    UNUSED_VARIABLES,
];

/// Options that UCX reads as it is loaded, and not as it starts, each with its default.
pub const LOAD_TIME_OPTIONS: [(&str, &str); 3] = [
    (DISTANCE_OPTIONS[0], "phb:300ns,node:300ns,sys:500ns"),
    (DISTANCE_OPTIONS[1], "auto"),
    (UNUSED_VARIABLES, "y"),
];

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
        has_sections: true,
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
        RATINGS,
        SHORT_RATINGS,
        distances::REFERENCE_CARD,
        INVALID_CONFIG,
        UNUSED_VARIABLES,
        // `links` connects with these, as UCX would.
        "UCX_IB_TRAFFIC_CLASS",
        "UCX_IB_PKEY",
        "UCX_IB_SL",
    ],
    ..VERBS
};

const CONFLICTS: &[Conflict] = &[
    Conflict {
        variable: TRANSPORTS,
        with: admits_no_rdma,
        why: "UCX_TLS admits no RDMA transport",
    },
    UNIFIED,
    Conflict {
        variable: MODULES,
        with: |modules| !admits(modules, &["ib"]),
        why: "UCX_MODULES leaves out ib",
    },
];

/// Beside these, a list of only IP interfaces would do harm, or nothing.
pub(super) const TCP_CONFLICTS: &[Conflict] = &[
    Conflict {
        variable: TRANSPORTS,
        with: |transports| !admits(transports, &["tcp"]),
        why: "UCX_TLS does not admit tcp",
    },
    UNIFIED,
];

const UNIFIED: Conflict = Conflict {
    variable: UNIFIED_MODE,
    with: is_yes,
    why: "UCX_UNIFIED_MODE needs the same devices in all ranks",
};

/// What the user chose for UCX, besides its list.
#[derive(Clone, Debug, PartialEq)]
pub struct Choices {
    pub stays_on_subnet: bool,
    pub steering: Steering,
    /// The job is known to have a UCX that opens RDMA cards, or is warned already if it has not.
    pub expects_verbs: bool,
    pub may_use_rdma: bool,
    pub may_use_gpu_initiated: bool,
    /// The job's UCX is known to take [`distances`], and the user has set none of them.
    pub takes_distances: bool,
    pub invalid_config: Warning,
    pub unused_variables: Warning,
    sets_distances: bool,
}

/// Whether nearnic may tell UCX which cards to prefer. Not even `overwrite` replaces the user's rating.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Steering {
    Allowed,
    /// The user rated the cards.
    ByUser,
    /// Without CMA a node's ranks reach each other through the cards, and through the switch if they prefer
    /// different ones.
    Harmful,
    /// The environment is hidden, and may hold a rating.
    Unknown,
}

/// What only the running rank can find out about its UCX.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Observed {
    /// The kernel refuses to let one process copy from another.
    pub cma_is_forbidden: bool,
    /// Its UCX has the module for RDMA cards, and the rank can see their device files.
    pub has_verbs: bool,
    /// Its UCX is 1.18 or later.
    pub knows_distances: bool,
}

impl Choices {
    pub fn read(sources: &Sources) -> Self {
        let mode = sources.value(REACHABILITY).unwrap_or_default().trim();
        let transports = sources.value(TRANSPORTS).unwrap_or("all");
        let modules = sources.value(MODULES).unwrap_or("all");
        let is_set = |name| sources.value(name).is_some();
        let steering = if is_set(RATINGS) || is_set(SHORT_RATINGS) {
            Steering::ByUser
        } else if !admits(transports, CMA) || !admits(modules, &["cma"]) {
            Steering::Harmful
        } else if sources.vars.is_none() {
            Steering::Unknown
        } else {
            Steering::Allowed
        };
        // UCX's own `ucx.conf` sets a distance on AMD's processors. Without a GPU, that one has no effect.
        let exports_distance = sources.names().any(|name| DISTANCE_OPTIONS.contains(&name));
        Self {
            stays_on_subnet: sources.value(LOCAL_SUBNET).is_some_and(is_yes)
                || mode.eq_ignore_ascii_case("local_subnet"),
            steering,
            expects_verbs: names_rdma(transports) || sources.names().any(is_read_by_verbs),
            may_use_rdma: !admits_no_rdma(transports) && admits(modules, &["ib"]),
            may_use_gpu_initiated: admits(transports, GPU_INITIATED),
            takes_distances: false,
            invalid_config: Warning::of_invalid_config(sources),
            unused_variables: Warning::of_unused_variables(sources),
            sets_distances: exports_distance || is_set(distances::REFERENCE_CARD),
        }
    }

    pub(crate) fn add(&mut self, observed: Observed) {
        if observed.cma_is_forbidden && self.steering == Steering::Allowed {
            self.steering = Steering::Harmful;
        }
        self.expects_verbs |= observed.has_verbs;
        self.takes_distances = observed.knows_distances && !self.sets_distances;
    }
}

/// Tells whether only UCX's RDMA transports read this variable.
fn is_read_by_verbs(name: &str) -> bool {
    let prefixes = ["UCX_IB_", "UCX_RC_", "UCX_DC_", "UCX_UD_"];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn is_yes(value: &str) -> bool {
    let value = value.trim().to_ascii_lowercase();
    matches!(&*value, "1" | "y" | "yes" | "on" | "true")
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
