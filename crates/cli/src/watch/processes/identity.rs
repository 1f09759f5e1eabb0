//! What a process's variables say of it.

use nearnic_core::library::{self, DIALECTS};
use nearnic_core::request::launcher::{GPU_LISTS, Kind, Launcher};
use nearnic_core::vars::{Vars, split_entry};
use std::sync::LazyLock;

/// The launchers', schedulers' and libraries' variables begin so. The rest, which module systems make large, is
/// not kept.
const PREFIXES: &str = "CUDA_ FI_ FLUX_ GOMP_ GROUP_ KMP_ LOCAL_ LSB_ MASTER_ MKL_ MPI_ NCCL_ NCPUS NEARNIC_ \
    OMPI_ OMP_ OPENBLAS_ PALS_ PBS_ PMI RANK RRUN_ SLURM_ TORCHELASTIC_ UCX_ WORLD_SIZE";

static KEPT: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let mut kept: Vec<_> = PREFIXES.split(' ').chain(GPU_LISTS).collect();
    kept.extend(DIALECTS.iter().map(|dialect| dialect.variable));
    kept.extend(library::detours().iter().map(|detour| detour.variable));
    kept
});

pub struct Identity {
    pub launcher: Kind,
    pub(super) job: Option<String>,
    /// Counted over all nodes, where the launcher says.
    pub(super) rank: usize,
    local_rank: usize,
    pub local_count: Option<usize>,
    /// The number of ranks on all nodes.
    pub job_size: Option<usize>,
    pub vars: Vars,
}

impl Default for Identity {
    fn default() -> Self {
        Self {
            launcher: Kind::Alone,
            job: None,
            rank: 0,
            local_rank: 0,
            local_count: None,
            job_size: Some(1),
            vars: Vars::default(),
        }
    }
}

impl Identity {
    /// Reads `/proc/PID/environ`. There is no identity in one that a process title has overwritten.
    pub(super) fn parse(environment: &[u8]) -> Option<Self> {
        let (mut entries, mut has_path) = (Vec::new(), false);
        for entry in environment.split(|&byte| byte == 0) {
            let name = split_entry(entry).0;
            has_path |= name == b"PATH";
            if KEPT
                .iter()
                .any(|prefix| name.starts_with(prefix.as_bytes()))
            {
                entries.push(entry);
            }
        }
        let vars = Vars::from_entries(&entries);
        let launcher = Launcher(|name: &str| vars.get(name).map(String::from));
        let launched = launcher.launched().ok()?;
        if launched.by == Kind::Alone {
            return has_path.then(|| Self {
                vars,
                ..Self::default()
            });
        }
        Some(Self {
            launcher: launched.by,
            job: launcher.job_name(launched.by),
            rank: launcher.rank().unwrap_or(launched.local_rank),
            local_rank: launched.local_rank,
            local_count: launched.count,
            job_size: job_size(launched.by, &vars),
            vars,
        })
    }

    /// For a rank that shows no variables: its siblings' job, the first number that they leave free on this node,
    /// and its launcher's variables. Beside ranks 4 and 6, which are local ranks 0 and 2, it is rank 5.
    pub(super) fn beside(
        siblings: &[&Self],
        launcher: Kind,
        step: Option<String>,
        launchers_own: Option<&Self>,
    ) -> Self {
        let sibling = siblings.first();
        let first_here =
            sibling.map_or(0, |sibling| sibling.rank.saturating_sub(sibling.local_rank));
        let mut rank = first_here;
        while siblings.iter().any(|sibling| sibling.rank == rank) {
            rank += 1;
        }
        Self {
            launcher,
            job: step.or_else(|| sibling?.job.clone()),
            rank,
            local_rank: rank - first_here,
            local_count: sibling.and_then(|sibling| sibling.local_count),
            job_size: sibling.and_then(|sibling| sibling.job_size),
            vars: launchers_own
                .map(|own| own.vars.clone())
                .unwrap_or_default(),
        }
    }

    pub(super) fn is_same_rank(&self, other: &Self) -> bool {
        (self.launcher, &self.job, self.rank) == (other.launcher, &other.job, other.rank)
    }

    /// Whether the scheduler calls its job `id`, as `squeue` or `qstat` would show it.
    pub(super) fn claims(&self, id: &str) -> bool {
        let get = |name| self.vars.get(name);
        let pair =
            |first, separator, second| Some(format!("{}{separator}{}", get(first)?, get(second)?));
        let pairs = [
            pair("SLURM_JOB_ID", '.', "SLURM_STEP_ID"),
            pair("SLURM_ARRAY_JOB_ID", '_', "SLURM_ARRAY_TASK_ID"),
        ];
        let plain = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"].map(get);
        let short = get("PBS_JOBID").and_then(|id| id.split('.').next());
        plain.contains(&Some(id)) || short == Some(id) || pairs.contains(&Some(id.into()))
    }
}

fn job_size(launcher: Kind, vars: &Vars) -> Option<usize> {
    let name = match launcher {
        Kind::Torchrun => "WORLD_SIZE",
        Kind::Rrun => "RRUN_NRANKS",
        Kind::OpenMpi => "OMPI_COMM_WORLD_SIZE",
        Kind::Hydra | Kind::Pals => "PMI_SIZE",
        Kind::Flux => "FLUX_JOB_SIZE",
        Kind::Slurm => "SLURM_NTASKS",
        Kind::Pmix | Kind::Alone => return None,
    };
    vars.get(name)?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hydra_rank(rank: usize, local_rank: usize) -> Identity {
        let text =
            format!("PMI_RANK={rank}\0MPI_LOCALRANKID={local_rank}\0MPI_LOCALNRANKS=4\0LMOD=x\0");
        Identity::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn a_rank_without_variables_takes_the_number_that_is_left() {
        assert!(Identity::parse(b"ray::Worker\0\0\0\0").is_none());
        let siblings = [&hydra_rank(4, 0), &hydra_rank(6, 2)];
        let adopted = Identity::beside(&siblings, Kind::Hydra, None, None);
        assert_eq!((adopted.rank, adopted.local_count), (5, Some(4)));
    }

    #[test]
    fn only_what_can_matter_is_kept() {
        let identity = hydra_rank(0, 0);
        let names: Vec<_> = identity.vars.names().collect();
        assert_eq!(names, ["MPI_LOCALNRANKS", "MPI_LOCALRANKID", "PMI_RANK"]);
    }
}
