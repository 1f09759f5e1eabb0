//! The two warnings that nearnic's variables could add to a job's output. UCX prints them on stdout.
//!
//! Each is switched off only in a job that has no setting of its own for it to be about.

use super::transports::is_deny_list;
use super::{MODULES, TRANSPORTS, UNIFIED_MODE, is_yes};
use crate::library::Sources;

/// Warns of a listed device or transport that UCX lacks.
pub const INVALID_CONFIG: &str = "UCX_WARN_INVALID_CONFIG";
/// Warns of a `UCX_` variable that nothing has read, such as a rating where UCX opens no card.
pub const UNUSED_VARIABLES: &str = "UCX_WARN_UNUSED_ENV_VARS";

/// Every UCX reads these, so the warning of unused variables is never about them.
const ALWAYS_READ: &[&str] = &[
    TRANSPORTS,
    MODULES,
    UNIFIED_MODE,
    INVALID_CONFIG,
    "UCX_LOG_LEVEL",
    "UCX_MAX_EAGER_RAILS",
    "UCX_MAX_RNDV_RAILS",
    "UCX_MEMTYPE_CACHE",
    "UCX_NET_DEVICES",
    "UCX_RNDV_SCHEME",
    "UCX_RNDV_THRESH",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Warning {
    /// The user has switched it off.
    Off,
    /// It could only be about nearnic's variables.
    MaySilence,
    MustStay,
}

impl Warning {
    pub(super) fn of_invalid_config(sources: &Sources) -> Self {
        let lists_transports = sources
            .value(TRANSPORTS)
            .is_some_and(|list| !is_deny_list(list));
        // Such as UCX_SHM_DEVICES, or UCX_MPI_TLS, which only Open MPI's UCX reads.
        let is_other_list = |name: &str| {
            name != TRANSPORTS && (name.ends_with("_DEVICES") || name.ends_with("_TLS"))
        };
        let has_own_list = lists_transports || own_variables(sources).any(is_other_list);
        Self::read(sources, INVALID_CONFIG, has_own_list)
    }

    pub(super) fn of_unused_variables(sources: &Sources) -> Self {
        let may_be_unused = own_variables(sources).any(|name| !ALWAYS_READ.contains(&name));
        Self::read(sources, UNUSED_VARIABLES, may_be_unused)
    }

    fn read(sources: &Sources, switch: &str, may_concern_user: bool) -> Self {
        match sources.value(switch) {
            Some(value) if !is_yes(value) => Self::Off,
            None if sources.vars.is_some() && !may_concern_user => Self::MaySilence,
            _ => Self::MustStay,
        }
    }
}

fn own_variables<'a>(sources: &Sources<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    sources.names().filter(|name| name.starts_with("UCX_"))
}
