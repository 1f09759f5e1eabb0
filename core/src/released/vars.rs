//! The variables that bear on a plan, by which released programs compare environments.

use crate::request::visible;
use crate::settings::{Setting, TABLE};
use crate::vars::Vars;
use crate::{library, wrote};
use std::collections::BTreeSet;
use std::sync::LazyLock;

const OTHERS: [&str; 10] = [
    wrote::PORTS,
    wrote::WROTE,
    wrote::GPUS_WERE,
    "SLURMD_TRES_BIND",
    "JAX_LOCAL_DEVICE_IDS",
    "OMP_NUM_THREADS",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY",
];

/// The first release had only names that are known when it is compiled.
pub fn fixed(name: &str) -> Option<&'static str> {
    static NAMES: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
        let aliases = TABLE.iter().filter_map(|it: &Setting| it.alias);
        let gpus = visible::VARIABLES.iter().copied();
        (library::variables()
            .chain(aliases)
            .chain(gpus)
            .chain(OTHERS))
        .collect()
    });
    NAMES.get(name).copied()
}

fn bears_on_plan(name: &str) -> bool {
    name.starts_with("NEARNIC_") || fixed(name).is_some()
}

/// Two environments are equal if they agree on the variables that bear on a plan.
impl PartialEq for Vars {
    fn eq(&self, other: &Self) -> bool {
        let same_bytes = |(name, _)| self.get_os(name) == other.get_os(name);
        self.iter().eq(other.iter()) && self.iter().all(same_bytes)
    }
}

impl Vars {
    /// Tells whether `entries` are as many, and agree on the variables that bear on a plan.
    pub fn is_of(&self, entries: &[impl AsRef<[u8]>]) -> bool {
        let other = Self::from_entries(entries);
        self.names().count() == other.names().count() && *self == other
    }

    /// Lists the variables that bear on a plan, which include all of nearnic's own.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let names = self.names().filter(|name| bears_on_plan(name));
        names.filter_map(|name| Some((name, self.get(name)?)))
    }

    /// Keeps those of [`Self::iter`] whose names `keep` accepts.
    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        self.filtered(|name| bears_on_plan(name) && keep(name))
    }
}
