//! NVSHMEM. Its list silently beats a mapping that the job's script sets later, so it is written only
//! on request.

use super::{Conflict, Dialect, VERBS};

pub(super) const DIALECT: Dialect = Dialect {
    library: "nvshmem",
    variable: "NVSHMEM_HCA_LIST",
    by_default: false,
    node_wide: true,
    limit: 48,
    conflicts: CONFLICTS,
    ..VERBS
};

const CONFLICTS: &[Conflict] = &[Conflict {
    variable: "NVSHMEM_HCA_PE_MAPPING",
    with: |_| true,
    why: "NVSHMEM_HCA_PE_MAPPING is set",
}];
