//! Telling that a rank's environment is that of the rank before it, but for its number.
//!
//! A launcher forks after each rank, so every page that the next one's planning writes is copied again. Reading
//! each environment afresh would cost a launch more than all the rest.
#![forbid(unsafe_code)]

use nearnic_core::vars::{Vars, split_entry};
use nearnic_core::wrote::WROTE;

/// No plan depends on these, unless an outer launch has left its record.
const RANK_NUMBERS: [&[u8]; 6] = [
    b"PMIX_RANK",
    b"PMIX_ID",
    b"OMPI_COMM_WORLD_RANK",
    b"OMPI_COMM_WORLD_LOCAL_RANK",
    b"OMPI_COMM_WORLD_NODE_RANK",
    b"OMPI_MCA_ess_base_vpid",
];

/// An environment, and what was read from it.
pub struct ReadEnvironment {
    /// With a NUL between them.
    entries: Vec<u8>,
    pub vars: Vars,
}

impl ReadEnvironment {
    pub fn new(environment: &[&[u8]]) -> Self {
        Self {
            entries: environment.join(&0),
            vars: Vars::from_entries(environment),
        }
    }

    pub fn also_serves(&self, environment: &[&[u8]]) -> bool {
        let mut earlier = self.entries.split(|&byte| byte == 0);
        let is_alike = |entry: &&[u8]| {
            let name = split_entry(entry).0;
            earlier.next().is_some_and(|earlier| {
                earlier == *entry
                    || (RANK_NUMBERS.contains(&name) && split_entry(earlier).0 == name)
            })
        };
        environment.iter().all(is_alike)
            && earlier.next().is_none()
            && self.vars.get(WROTE).is_none()
    }
}
