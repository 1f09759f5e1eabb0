//! Who a process is, by the variables that its launcher set.
//!
//! Launchers nest, and an inner one leaves most of an outer one's variables in place. So each is asked
//! in turn, the usual inner ones first, and one whose variables another launcher contradicts is passed over.

mod command;
pub mod cpu_list;
mod slurm;
mod task;
#[cfg(test)]
mod tests;

pub use command::{AGENT, is_nearnic_agent, launcher_in, starts_with_nearnic};
pub use slurm::SrunChoices;
pub use task::GPU_LISTS;
pub use task::{Parent, Task};

use super::MAX_LOCAL_RANKS;
use crate::text::{joined, quoted};
use crate::vars::Vars;

/// A process's place on its node.
#[derive(Debug, PartialEq)]
pub struct Identity {
    /// Its number among the node's ranks, from 0.
    pub local_rank: usize,
    /// How many ranks share the node, where the launcher says.
    pub count: Option<usize>,
}

/// What started a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// torchrun, or another that sets `LOCAL_RANK`, by which the program picks its GPU.
    Torchrun,
    /// The launcher of RAPIDS.
    Rrun,
    /// The `mpirun` of Open MPI 4 or 5.
    OpenMpi,
    /// The `mpiexec` of MPICH and its relatives.
    Hydra,
    /// HPE's `mpiexec`.
    Pals,
    Flux,
    /// Plain `prterun`, or another PMIx host that gives no local rank.
    Pmix,
    Slurm,
    /// No launcher: a shell, or a batch script.
    Alone,
}

impl Kind {
    /// The variables by which the launcher tells its ranks apart, and its launches.
    pub fn rank_variables(self) -> &'static [&'static str] {
        match self {
            Self::Torchrun => &["LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"],
            Self::Rrun => &["RRUN_RANK", "RRUN_NRANKS"],
            Self::OpenMpi => &["OMPI_COMM_WORLD_LOCAL_RANK", "PMIX_NAMESPACE"],
            Self::Hydra => &["MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
            Self::Pals => &["PALS_RANKID", "PALS_APID"],
            Self::Flux => &["FLUX_TASK_LOCAL_ID", "FLUX_JOB_ID"],
            Self::Pmix => &["PMIX_RANK", "PMIX_NAMESPACE"],
            Self::Slurm => &["SLURM_LOCALID", "SLURM_JOB_ID", "SLURM_STEP_ID"],
            Self::Alone => &[],
        }
    }
}

/// Returns a text that identifies a rank: it stays the same through wrappers, and any launch changes
/// it. There is none under Hydra, which names no job, so that two of its launches can look the same.
pub(crate) fn identity(vars: &Vars) -> Option<String> {
    const NAMES: &str = "LOCAL_RANK LOCAL_WORLD_SIZE TORCHELASTIC_RUN_ID RRUN_RANK \
        OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS \
        PALS_APID PALS_LOCAL_RANKID PMI_LOCAL_RANK FLUX_JOB_ID FLUX_TASK_LOCAL_ID \
        SLURM_JOB_ID SLURM_STEP_ID SLURM_LOCALID";
    let get = |name| vars.get(name).unwrap_or("-");
    let is_set = |name| vars.get(name).is_some();
    if is_set("MPI_LOCALRANKID") && (is_set("PMI_FD") || is_set("PMI_PORT")) {
        return None;
    }
    // Slurm's PMIx plugin may set these after the SPANK plugin has run.
    let is_from_slurm = get("PMIX_NAMESPACE").starts_with("slurm");
    let pmix =
        ["PMIX_NAMESPACE", "PMIX_RANK"].map(|name| if is_from_slurm { "-" } else { get(name) });
    Some(joined(NAMES.split(' ').map(get).chain(pmix), ","))
}

/// A process as its innermost launcher counts it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launched {
    pub by: Kind,
    /// The process's number among the node's ranks, from 0.
    pub local_rank: usize,
    /// How many ranks share the node, where the launcher says.
    pub count: Option<usize>,
}

/// Why a launcher's variables make no sense.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LauncherError {
    #[error("{0}={value} is not a number", value = quoted(.1))]
    NotANumber(&'static str, String),
    #[error("{0} local ranks are more than {MAX_LOCAL_RANKS}")]
    TooMany(usize),
    #[error("the launcher says local rank {0} of {1}")]
    OutOfRange(usize, usize),
}

/// Reads a launcher's variables through a function that looks one up.
pub struct Launcher<F>(pub F);

/// A local rank, and perhaps the count.
type Found = Result<Option<(usize, Option<usize>)>, LauncherError>;

impl<F: Fn(&str) -> Option<String>> Launcher<F> {
    /// Finds the innermost launcher. Without one, a process is the only rank of its node.
    pub fn launched(&self) -> Result<Launched, LauncherError> {
        type Ask<F> = fn(&Launcher<F>) -> Found;
        let launchers: [(Kind, Ask<F>); 9] = [
            (Kind::Torchrun, Self::torchrun),
            (Kind::Rrun, Self::rrun),
            (Kind::OpenMpi, Self::open_mpi),
            (Kind::Hydra, Self::hydra),
            (Kind::Flux, Self::flux),
            (Kind::Pals, Self::pals),
            (Kind::Pmix, Self::plain_pmix),
            (Kind::Slurm, Self::slurm),
            // Scripts often set this alone, from one of the above.
            (Kind::Torchrun, |this| {
                this.pair("LOCAL_RANK", "LOCAL_WORLD_SIZE")
            }),
        ];
        for (by, ask) in launchers {
            match ask(self)? {
                None => {}
                Some((_, Some(count))) if count > MAX_LOCAL_RANKS => {
                    return Err(LauncherError::TooMany(count));
                }
                Some((local_rank, Some(count))) if local_rank >= count => {
                    return Err(LauncherError::OutOfRange(local_rank, count));
                }
                Some((local_rank, count)) => {
                    return Ok(Launched {
                        by,
                        local_rank,
                        count,
                    });
                }
            }
        }
        Ok(Launched {
            by: Kind::Alone,
            local_rank: 0,
            count: Some(1),
        })
    }

    pub fn identity(&self) -> Result<Identity, String> {
        let Launched {
            local_rank, count, ..
        } = self.launched().map_err(|error| error.to_string())?;
        Ok(Identity { local_rank, count })
    }

    /// The rank in the whole job.
    pub fn rank(&self) -> Option<usize> {
        let own: &[_] = match self.launched().map(|launched| launched.by) {
            Ok(Kind::Torchrun) => return self.known("RANK"),
            Ok(Kind::OpenMpi) => &["OMPI_COMM_WORLD_RANK"],
            Ok(Kind::Hydra) => return self.known("PMI_RANK").or(self.known("PMI_ID")),
            Ok(Kind::Flux) => return self.known("FLUX_TASK_RANK"),
            Ok(Kind::Pals) => &["PALS_RANKID", "PMI_RANK"],
            _ => &[],
        };
        let others = &["RRUN_RANK", "PMIX_RANK", "SLURM_PROCID"];
        own.iter().chain(others).find_map(|name| self.known(name))
    }

    /// A name that the ranks of this launch share, and no other launch on the node has.
    /// There is none where someone only set a rank by hand.
    pub fn job_name(&self, by: Kind) -> Option<String> {
        let names: &[_] = match by {
            Kind::Torchrun => &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
            Kind::OpenMpi | Kind::Pmix => &["PMIX_NAMESPACE"],
            Kind::Pals => &["PALS_APID"],
            Kind::Flux => &["FLUX_JOB_ID"],
            Kind::Slurm => &["SLURM_JOB_ID", "SLURM_STEP_ID"],
            Kind::Rrun | Kind::Hydra | Kind::Alone => return None,
        };
        let parts: Option<Vec<_>> = names.iter().map(|name| self.text(name)).collect();
        Some(parts?.join("."))
    }

    /// The value of a variable, unless it is blank.
    pub fn text(&self, name: &str) -> Option<String> {
        (self.0)(name).filter(|text| !text.trim().is_empty())
    }

    fn number(&self, name: &'static str) -> Result<Option<usize>, LauncherError> {
        let parse = |text: String| match text.trim().parse::<u32>() {
            Ok(number) => Ok(number as usize),
            Err(_) => Err(LauncherError::NotANumber(name, text)),
        };
        self.text(name).map(parse).transpose()
    }

    /// Reads a number that is only a hint, so a value that is no number counts as unset.
    fn known(&self, name: &'static str) -> Option<usize> {
        self.number(name).ok()?
    }

    fn pair(&self, rank: &'static str, count: &'static str) -> Found {
        let Some(rank) = self.number(rank)? else {
            return Ok(None);
        };
        Ok(Some((rank, self.number(count)?)))
    }

    fn torchrun(&self) -> Found {
        let found = match self.pair("LOCAL_RANK", "LOCAL_WORLD_SIZE")? {
            Some((0, Some(count))) => Some((self.real_worker(count).unwrap_or(0), Some(count))),
            found => found.filter(|found| found.1.is_some()),
        };
        // A script may only have copied its launcher's numbers, and then that launcher bound it.
        let sources = [Self::open_mpi, Self::hydra, Self::pals, Self::slurm];
        let is_copy = self.text("TORCHELASTIC_RUN_ID").is_none()
            && sources.iter().any(|ask| ask(self) == Ok(found));
        Ok(if is_copy { None } else { found })
    }

    /// `--virtual-local-rank` tells every worker that it is 0, but its error file is in a folder with its number.
    fn real_worker(&self, count: usize) -> Option<usize> {
        let file = self.text("TORCHELASTIC_ERROR_FILE");
        let folder = file.and_then(|file| file.rsplit('/').nth(1)?.parse().ok());
        if let Some(worker) = folder.filter(|&worker| worker < count) {
            return Some(worker);
        }
        // Where every node has as many workers, the job-wide rank shows it too.
        if self.known("WORLD_SIZE")? != self.known("GROUP_WORLD_SIZE")? * count {
            return None;
        }
        self.known("RANK")?.checked_rem(count)
    }

    /// rrun gives only job-wide numbers. Under Slurm it passes each task through, or starts as many on every node.
    fn rrun(&self) -> Found {
        let Some((rank, size)) = self.pair("RRUN_RANK", "RRUN_NRANKS")? else {
            return Ok(None);
        };
        if size.is_some()
            && size == self.number("SLURM_NTASKS")?
            && Some(rank) == self.number("SLURM_PROCID")?
        {
            return self.slurm();
        }
        let nodes = self.number("SLURM_STEP_NUM_NODES")?;
        Ok(Some(match size.zip(nodes.filter(|&nodes| nodes > 1)) {
            Some((size, nodes)) => {
                let count = size.div_ceil(nodes).max(1);
                (rank % count, Some(count))
            }
            None => (rank, size),
        }))
    }

    /// A Flux instance clears the PMIx variables that it started under, but not Open MPI's.
    fn open_mpi(&self) -> Found {
        let namespace = self.text("PMIX_NAMESPACE");
        let is_from_flux = namespace.is_none() || namespace == self.text("FLUX_JOB_ID");
        if self.text("FLUX_TASK_LOCAL_ID").is_some() && is_from_flux {
            return Ok(None);
        }
        self.pair("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE")
    }

    /// A Flux instance does not clear Hydra's variables either. Both set `PMI_RANK` and `PMI_SIZE`, so those show which came last.
    fn hydra(&self) -> Found {
        let pmi = [self.known("PMI_RANK"), self.known("PMI_SIZE")];
        let flux = [self.known("FLUX_TASK_RANK"), self.known("FLUX_JOB_SIZE")];
        let differs = |(pmi, flux): (&Option<usize>, _)| pmi.zip(flux).is_some_and(|(a, b)| a != b);
        if self.text("FLUX_TASK_LOCAL_ID").is_some() && !pmi.iter().zip(flux).any(differs) {
            return Ok(None);
        }
        self.pair("MPI_LOCALRANKID", "MPI_LOCALNRANKS")
    }

    /// Flux gives no local size; it follows only where the ranks divide evenly.
    fn flux(&self) -> Found {
        let Some((rank, size)) = self.pair("FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE")? else {
            return Ok(None);
        };
        let count = size
            .zip(self.number("FLUX_JOB_NNODES")?)
            .filter(|&(size, nodes)| nodes > 0 && size % nodes == 0)
            .map(|(size, nodes)| size / nodes);
        Ok(Some((rank, count.filter(|&count| rank < count))))
    }

    /// srun sets some of these too on Cray systems, and knows more about its tasks.
    fn pals(&self) -> Found {
        let found = match self.pair("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE")? {
            Some((rank, None)) => Some((rank, self.number("PMI_LOCAL_SIZE")?)),
            None => self.pair("PMI_LOCAL_RANK", "PMI_LOCAL_SIZE")?,
            found => found,
        };
        let is_from_srun = |&(rank, count): &(usize, Option<usize>)| {
            let task = self.slurm().ok().flatten();
            task.is_some_and(|task| task.0 == rank && (count.is_none() || task.1 == count))
        };
        Ok(found.filter(|found| !is_from_srun(found)))
    }

    /// Plain prterun sets no local rank; the rank still takes turns correctly on a node filled in order.
    fn plain_pmix(&self) -> Found {
        let from_slurm = match self.text("PMIX_NAMESPACE") {
            Some(name) => name.starts_with("slurm"),
            None => self.text("SLURM_LOCALID").is_some(),
        };
        let rank = self.number("PMIX_RANK")?;
        if from_slurm {
            return Ok(None);
        }
        Ok(rank.map(|rank| (rank, None)))
    }
}
