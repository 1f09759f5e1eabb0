//! Telling a job's work from what only starts it or waits for it.

use crate::watch::procfs;
use nearnic_core::request::launcher::Kind;

/// The processes whose children are ranks, by the start of their names. `slurmstepd` is known by its title.
const STARTERS: [(&str, Kind); 9] = [
    ("hydra_pmi_proxy", Kind::Hydra),
    ("mpirun", Kind::OpenMpi),
    ("mpiexec", Kind::OpenMpi),
    ("orterun", Kind::OpenMpi),
    ("orted", Kind::OpenMpi),
    ("prte", Kind::OpenMpi),
    ("torchrun", Kind::Torchrun),
    ("pt_elastic", Kind::Torchrun),
    ("flux-shell", Kind::Flux),
];
/// These have a daemon start the ranks, usually on other nodes.
const CLIENTS: &str = "aprun bsub flux jsrun prun qsub salloc sbatch srun ssh";
const OTHER_LAUNCHERS: &str = "hydra_bstrap_pr palsd rrun slurmstepd";
const WRAPPERS: &str = "ash bash csh dash fish ksh sh tcsh zsh \
    nohup perf script setpriv starter starter-suid strace su sudo tee time timeout tini unshare xargs";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Program,
    /// A shell, or a tool such as `timeout`. Its time counts for its rank, but it is no rank by itself.
    Wrapper,
    Launcher,
    /// `nearnic watch`.
    Watcher,
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

pub fn is_client(name: &str) -> bool {
    is_among(name, CLIENTS)
}

pub fn starter_kind(name: &str) -> Option<Kind> {
    let starter = STARTERS.iter().find(|(start, _)| name.starts_with(start))?;
    Some(starter.1)
}

impl Role {
    /// `own_name` is that of this process.
    pub fn find(pid: u32, name: &str, own_name: &str) -> Self {
        if name == own_name && procfs::arguments(pid).iter().any(|word| word == "watch") {
            return Self::Watcher;
        }
        if starter_kind(name).is_some() || is_client(name) || is_among(name, OTHER_LAUNCHERS) {
            return Self::Launcher;
        }
        // A script has a name of its own, but its shell is the file that runs.
        let file = procfs::executable_name(pid);
        if is_among(name, WRAPPERS) || file.is_some_and(|file| is_among(&file, WRAPPERS)) {
            return Self::Wrapper;
        }
        Self::Program
    }
}
