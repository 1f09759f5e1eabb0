//! What a user chose for the libraries, read once from a rank's environment and their files.

use super::files::Configured;
use super::{
    Conflict, DIALECTS, Dialect, SOCKET_DIALECTS, SocketDialect, first_conflict, psm, ucx,
};
use crate::text::entries;
use crate::vars::Vars;
use std::collections::BTreeMap;
use std::fmt;

const VLLM_SELECTION: &str = "VLLM_NIC_SELECTION_VARS";

/// Where a library finds its variables.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    /// `None` where the environment is hidden, as in Slurm's PMIx hook.
    pub vars: Option<&'a Vars>,
    pub files: &'a BTreeMap<String, Configured>,
}

impl<'a> Sources<'a> {
    /// The value that the library will take: the environment beats its files.
    pub fn value(&self, name: &str) -> Option<&'a str> {
        let from_vars = self.vars.and_then(|vars| vars.get(name));
        from_vars.or_else(|| self.files.get(name)?.value.as_deref())
    }

    /// The names in the environment.
    pub fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.vars.into_iter().flat_map(Vars::names)
    }
}

/// It holds that a list is set and not the list, so ranks with different lists share a plan.
#[derive(Clone, Debug, PartialEq)]
pub struct Choices {
    /// In the order of [`DIALECTS`].
    lists: [ListChoice; DIALECTS.len()],
    /// In the order of [`SOCKET_DIALECTS`].
    interface_lists: [ListChoice; SOCKET_DIALECTS.len()],
    pub ucx: ucx::Choices,
    /// `PSM3_MULTIRAIL` has each rank stripe over several cards.
    pub psm3_stripes: bool,
}

/// Whether a library's list is nearnic's to write. It is shown as the reason to leave it alone.
#[derive(Clone, Debug, PartialEq)]
pub enum ListChoice {
    Free,
    /// Not even `overwrite` writes it, for this reason.
    RuledOut(&'static str),
    Hidden,
    InEnvironment,
    /// The user chose devices through this other variable.
    Alternative(&'static str),
    /// A file sets it, or may; this says which.
    InFile(String),
}

impl Choices {
    pub fn read(sources: &Sources) -> Self {
        Self {
            lists: std::array::from_fn(|row| {
                let row = &DIALECTS[row];
                ListChoice::read(row.variable, row.alternatives, row.conflicts, sources)
            }),
            interface_lists: std::array::from_fn(|row| {
                let row = &SOCKET_DIALECTS[row];
                ListChoice::read(row.variable, row.alternatives, row.conflicts, sources)
            }),
            ucx: ucx::Choices::read(sources),
            psm3_stripes: psm::stripes(sources),
        }
    }

    pub fn lists(&self) -> impl Iterator<Item = (&'static Dialect, &ListChoice)> {
        DIALECTS.iter().zip(&self.lists)
    }

    pub fn interface_lists(&self) -> impl Iterator<Item = (&'static SocketDialect, &ListChoice)> {
        SOCKET_DIALECTS.iter().zip(&self.interface_lists)
    }
}

impl ListChoice {
    fn read(
        variable: &str,
        alternatives: &[&'static str],
        conflicts: &[Conflict],
        sources: &Sources,
    ) -> Self {
        if let Some(why) = first_conflict(conflicts, |name| sources.value(name)) {
            return Self::RuledOut(why);
        }
        let Some(vars) = sources.vars else {
            return Self::Hidden;
        };
        let mut alternatives = alternatives.iter();
        if vars.get(variable).is_some() {
            Self::InEnvironment
        } else if is_left_to_vllm(variable, vars) {
            Self::Alternative(VLLM_SELECTION)
        } else if let Some(name) = alternatives.find(|name| sources.value(name).is_some()) {
            Self::Alternative(name)
        } else if let Some(configured) = sources.files.get(variable) {
            Self::InFile(configured.to_string())
        } else {
            Self::Free
        }
    }

    pub fn allows_writing(&self, overwrite: bool) -> bool {
        match self {
            Self::Free => true,
            Self::RuledOut(_) => false,
            _ => overwrite,
        }
    }
}

/// vLLM puts each worker's card in front of whatever these variables hold, so a list of nearnic's would
/// undo that map. An entry is a variable and a suffix for the card, as in `UCX_NET_DEVICES:1`.
fn is_left_to_vllm(variable: &str, vars: &Vars) -> bool {
    let mut named = entries(vars.get(VLLM_SELECTION).unwrap_or_default());
    named.any(|entry| entry.split(':').next() == Some(variable))
}

impl fmt::Display for ListChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Free => f.write_str("not set"),
            Self::RuledOut(why) => f.write_str(why),
            Self::Hidden => f.write_str(
                "the job's environment is hidden here; see the SPANK plugin or overwrite",
            ),
            Self::InEnvironment => f.write_str("already set"),
            Self::Alternative(variable) => write!(f, "{variable} is set"),
            Self::InFile(place) => f.write_str(place),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choices(entries: &[&str]) -> Choices {
        Choices::read(&Sources {
            vars: Some(&Vars::from_entries(entries)),
            files: &BTreeMap::new(),
        })
    }

    #[test]
    fn ranks_that_differ_only_in_their_lists_chose_alike() {
        let first = choices(&["UCX_NET_DEVICES=mlx5_0:1", "NCCL_NET=IB"]);
        assert_eq!(first, choices(&["UCX_NET_DEVICES=mlx5_1:1"]));
        assert_ne!(first, choices(&[]));
        assert_ne!(first, choices(&["UCX_NET_DEVICES=mlx5_0:1", "UCX_TLS=tcp"]));
        assert_ne!(first, choices(&["UCX_NET_DEVICES=mlx5_0:1", "UCX_TLS=rc"]));
    }
}
