//! Who a process is, by the variables its launcher set.

use super::MAX_LOCAL_RANKS;
use crate::text::quoted;

#[derive(Debug, PartialEq)]
pub struct Identity {
    pub local_rank: usize,
    /// How many ranks share the node, where the launcher says.
    pub count: Option<usize>,
}

pub struct Launcher<F>(pub F);

type Found = Result<Option<(usize, Option<usize>)>, String>;

impl<F: Fn(&str) -> Option<String>> Launcher<F> {
    /// Launchers nest, and the inner ones leave the outer ones' variables, so the innermost is asked first.
    pub fn identity(&self) -> Result<Identity, String> {
        let launchers: [&dyn Fn() -> Found; 9] = [
            &|| {
                Ok(self
                    .pair("LOCAL_RANK", "LOCAL_WORLD_SIZE")?
                    .filter(|found| found.1.is_some()))
            },
            &|| self.rrun(),
            &|| self.pair("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
            &|| self.pair("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
            &|| self.flux(),
            &|| self.plain_pmix(),
            &|| self.slurm(),
            // Scripts often set this alone, from one of the above.
            &|| self.pair("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
            &|| Ok(Some((0, Some(1)))),
        ];
        let (local_rank, count) = launchers
            .iter()
            .find_map(|ask| ask().transpose())
            .transpose()?
            .unwrap_or_default();
        match count {
            Some(count) if count > MAX_LOCAL_RANKS => Err(format!(
                "{count} local ranks are more than {MAX_LOCAL_RANKS}"
            )),
            Some(count) if local_rank >= count => Err(format!(
                "the launcher says local rank {local_rank} of {count}"
            )),
            _ => Ok(Identity { local_rank, count }),
        }
    }

    /// The rank in the whole job.
    pub fn rank(&self) -> Option<usize> {
        ["RRUN_RANK", "PMIX_RANK", "SLURM_PROCID"]
            .into_iter()
            .find_map(|name| self.number(name).ok()?)
    }

    fn number(&self, name: &str) -> Result<Option<usize>, String> {
        let text = (self.0)(name).filter(|text| !text.trim().is_empty());
        let parse = |text: String| {
            text.trim()
                .parse::<u32>()
                .map_err(|_| format!("{name}={} is not a number", quoted(&text)))
        };
        Ok(text.map(parse).transpose()?.map(|number| number as usize))
    }

    fn pair(&self, rank: &str, count: &str) -> Found {
        let Some(rank) = self.number(rank)? else {
            return Ok(None);
        };
        Ok(Some((rank, self.number(count)?)))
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
        let nodes = self
            .number("SLURM_STEP_NUM_NODES")?
            .filter(|&nodes| nodes > 1);
        Ok(Some(
            match size
                .zip(nodes)
                .map(|(size, nodes)| size.div_ceil(nodes).max(1))
            {
                Some(count) => (rank % count, Some(count)),
                None => (rank, size),
            },
        ))
    }

    /// Flux gives no local size; it follows only where the ranks divide evenly.
    fn flux(&self) -> Found {
        let Some((rank, size)) = self.pair("FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE")? else {
            return Ok(None);
        };
        let even = size
            .zip(self.number("FLUX_JOB_NNODES")?)
            .filter(|&(size, nodes)| nodes > 0 && size % nodes == 0);
        Ok(Some((
            rank,
            even.map(|(size, nodes)| size / nodes)
                .filter(|&count| rank < count),
        )))
    }

    /// Plain prterun sets no local rank; the rank still takes turns correctly on a node filled in order.
    fn plain_pmix(&self) -> Found {
        let from_slurm = (self.0)("PMIX_NAMESPACE")
            .map_or((self.0)("SLURM_LOCALID").is_some(), |name| {
                name.starts_with("slurm")
            });
        Ok(self
            .number("PMIX_RANK")?
            .filter(|_| !from_slurm)
            .map(|rank| (rank, None)))
    }

    fn slurm(&self) -> Found {
        let Some(rank) = self.number("SLURM_LOCALID")? else {
            return Ok(None);
        };
        let layout =
            (self.0)("SLURM_STEP_TASKS_PER_NODE").or_else(|| (self.0)("SLURM_TASKS_PER_NODE"));
        let node = self.number("SLURM_NODEID")?.unwrap_or(0);
        let count = match layout.and_then(|layout| tasks_on(&layout, node)) {
            None if self.number("SLURM_NNODES")? == Some(1) => self.number("SLURM_NTASKS")?,
            None => self.number("SLURM_NTASKS_PER_NODE")?,
            count => count,
        };
        Ok(Some((rank, count)))
    }
}

/// Slurm writes `4(x2),3` for two nodes of four tasks and one of three.
fn tasks_on(layout: &str, mut node: usize) -> Option<usize> {
    for run in layout.trim().split(',') {
        let (tasks, nodes) = run
            .trim_end_matches(')')
            .split_once("(x")
            .unwrap_or((run, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(later) => node = later,
            None => return tasks.parse().ok(),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(environment: &str) -> Result<(usize, Option<usize>), String> {
        let get = |name: &str| {
            environment
                .split(' ')
                .find_map(|entry| entry.strip_prefix(&format!("{name}=")))
                .map(String::from)
        };
        Launcher(get)
            .identity()
            .map(|identity| (identity.local_rank, identity.count))
    }

    #[test]
    fn each_launcher_and_the_innermost_of_several() {
        let srun = "SLURM_LOCALID=2 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),3 SLURM_PROCID=10 SLURM_NTASKS=11";
        for (environment, expected) in [
            (String::new(), (0, Some(1))),
            (srun.into(), (2, Some(3))),
            (
                format!("{srun} PMIX_RANK=10 PMIX_NAMESPACE=slurm.pmix.1.0"),
                (2, Some(3)),
            ),
            (
                format!("{srun} PMIX_RANK=5 PMIX_NAMESPACE=prterun-n1-7@1"),
                (5, None),
            ),
            (
                format!("{srun} LOCAL_RANK=7 LOCAL_WORLD_SIZE=8"),
                (7, Some(8)),
            ),
            (format!("{srun} LOCAL_RANK=2"), (2, Some(3))),
            (
                format!("{srun} OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=6"),
                (1, Some(6)),
            ),
            (format!("{srun} RRUN_RANK=10 RRUN_NRANKS=11"), (2, Some(3))),
            (
                "RRUN_RANK=5 RRUN_NRANKS=8 SLURM_STEP_NUM_NODES=2".into(),
                (1, Some(4)),
            ),
            ("RRUN_RANK=5 RRUN_NRANKS=8".into(), (5, Some(8))),
            ("MPI_LOCALRANKID=3 MPI_LOCALNRANKS=4".into(), (3, Some(4))),
            (
                "FLUX_TASK_LOCAL_ID=1 FLUX_JOB_SIZE=8 FLUX_JOB_NNODES=2".into(),
                (1, Some(4)),
            ),
            (
                "FLUX_TASK_LOCAL_ID=1 FLUX_JOB_SIZE=7 FLUX_JOB_NNODES=2".into(),
                (1, None),
            ),
        ] {
            assert_eq!(identity(&environment), Ok(expected), "{environment}");
        }
    }

    #[test]
    fn nonsense_is_named() {
        assert_eq!(
            identity("SLURM_LOCALID=x").unwrap_err(),
            "SLURM_LOCALID=\"x\" is not a number"
        );
        assert_eq!(
            identity("LOCAL_RANK=4 LOCAL_WORLD_SIZE=4").unwrap_err(),
            "the launcher says local rank 4 of 4"
        );
        assert!(
            identity("LOCAL_RANK=0 LOCAL_WORLD_SIZE=70000")
                .unwrap_err()
                .contains("65535")
        );
    }
}
