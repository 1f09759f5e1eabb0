//! Cray MPICH and MVAPICH. Neither has been seen to act, so they are written only on request.

use super::lists::Syntax;
use super::{Conflict, Dialect, VERBS, card_names};
use crate::node::Link;

pub const CRAY_MAP: &str = "MPICH_OFI_NIC_MAPPING";
pub const CRAY_POLICY: &str = "MPICH_OFI_NIC_POLICY";

pub(super) const CRAY_DIALECT: Dialect = Dialect {
    library: "cray-mpich",
    variable: CRAY_MAP,
    by_default: false,
    node_wide: true,
    drives: |_, link| link == Link::Slingshot,
    form: |_, _| None,
    syntax: Syntax {
        is_table_of_ranks: true,
        ..Syntax::EXACT_NAMES
    },
    alternatives: &[CRAY_POLICY],
    conflicts: &[Conflict {
        variable: "MPICH_OFI_NUM_NICS",
        with: |_| true,
        why: "MPICH_OFI_NUM_NICS is set",
    }],
    ..VERBS
};

/// Only MVAPICH2 reads this. MVAPICH 4 runs on UCX, and follows its list.
pub(super) const MVAPICH_DIALECT: Dialect = Dialect {
    library: "mvapich",
    variable: "MV2_IBA_HCA",
    by_default: false,
    limit: 4,
    form: |node, ports| Some(card_names(node, ports).join(":")),
    syntax: Syntax {
        separator: ':',
        ..Syntax::EXACT_NAMES
    },
    ..VERBS
};
