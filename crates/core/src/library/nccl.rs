//! NCCL, and AMD's RCCL, which reads the same variables.

use super::files::{Files, Place};
use super::lists::Syntax;
use super::{Detour, Dialect, EVERY_LINK, Effect, NCCL, VERBS, VERBS_LINKS};
use crate::node::Link;

pub const TOPO_FILE: &str = "NCCL_TOPO_FILE";

pub(super) const DIALECT: Dialect = Dialect {
    library: "nccl",
    variable: NCCL,
    node_wide: true,
    limit: 32,
    // Without the `=`, `mlx5_1` also admits `mlx5_10`.
    form: |node, ports| Some(["=", &node.port_list(ports)].concat()),
    syntax: Syntax {
        matches_prefixes: true,
        has_rail_and_plane: true,
        ..Syntax::EXACT_NAMES
    },
    files: Some(&FILES),
    detours: DETOURS,
    reads: &[TOPO_FILE, "NCCL_NET_GDR_READ", "NCCL_DMABUF_ENABLE"],
    ..VERBS
};

pub const FILES: Files = Files {
    system: &["/etc/rccl.conf", "/etc/nccl.conf"],
    own: &[Place::Else(
        &Place::Named("NCCL_CONF_FILE"),
        &[Place::Dotfile(".rccl.conf"), Place::Dotfile(".nccl.conf")],
    )],
    last_line_counts: false,
    has_sections: false,
};

const DETOURS: &[Detour] = &[
    // NCCL reaches EFA and Slingshot through a plugin, whatever this is.
    Detour {
        variable: "NCCL_IB_DISABLE",
        links: VERBS_LINKS,
        is_taken: |value| value.parse().is_ok_and(|number: i64| number != 0),
        effect: Effect::OffTheFabric("NCCL"),
    },
    Detour {
        variable: "NCCL_NET",
        links: EVERY_LINK,
        is_taken: |value| value == "socket",
        effect: Effect::OffTheFabric("NCCL"),
    },
    Detour {
        variable: "NCCL_NET_PLUGIN",
        links: &[Link::Efa, Link::Slingshot],
        is_taken: |value| value == "none",
        effect: Effect::OffTheFabric("NCCL"),
    },
    gpudirect_level("NCCL_NET_GDR_LEVEL"),
    gpudirect_level("NCCL_IB_GDR_LEVEL"),
];

const fn gpudirect_level(variable: &'static str) -> Detour {
    Detour {
        variable,
        links: EVERY_LINK,
        is_taken: |level| matches!(level, "0" | "loc"),
        effect: Effect::NoGpuDirect("NCCL"),
    }
}
