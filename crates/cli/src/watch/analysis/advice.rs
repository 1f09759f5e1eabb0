//! Fixes as command lines of the job's own launcher. PROGRAM stands for the program, and other options stay.

use super::Job;
use nearnic_core::node::Node;
use nearnic_core::request::launcher::Kind;

impl Job {
    fn command(&self, options: &str, wrapper: &str) -> String {
        let name = match self.launcher {
            Kind::OpenMpi => "mpirun",
            Kind::Hydra | Kind::Pals => "mpiexec",
            Kind::Pmix => "prterun",
            Kind::Slurm => "srun",
            Kind::Flux => "flux run",
            Kind::Rrun => "rrun",
            Kind::Torchrun => "torchrun",
            Kind::Alone => "",
        };
        let ranks = match (self.launcher, self.size) {
            (Kind::Torchrun, _) => format!("--nproc-per-node {}", self.ranks.len()),
            (Kind::Alone, _) | (_, None) => String::new(),
            (_, Some(size)) => format!("-n {size}"),
        };
        let words = [name, &ranks, options, wrapper, "PROGRAM"];
        let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
        words.join(" ")
    }

    /// Gives each rank so many cores of its own.
    pub(super) fn with_cores(&self, node: &Node, cores: usize) -> String {
        let cpus = cores * node.cores.first().map_or(1, |core| core.iter().count());
        let options = match self.launcher {
            Kind::OpenMpi | Kind::Pmix => format!("--map-by slot:PE={cores} --bind-to core"),
            Kind::Hydra => format!("-bind-to core:{cores}"),
            Kind::Pals => format!("--depth {cpus} --cpu-bind depth"),
            Kind::Slurm => format!("--cpus-per-task={cpus} --cpu-bind=cores"),
            Kind::Flux => format!("--cores-per-task={cores} -o cpu-affinity=per-task"),
            Kind::Torchrun | Kind::Rrun | Kind::Alone => {
                return self.widened(cpus * self.ranks.len());
            }
        };
        self.command(&options, "")
    }

    /// These launchers bind nothing, so their ranks have what the launcher itself was given.
    fn widened(&self, cpus: usize) -> String {
        let outer = match self.outer_launcher {
            Some(Kind::Slurm) => format!("srun --cpus-per-task={cpus} --cpu-bind=none"),
            Some(Kind::OpenMpi) => "mpirun --bind-to none".into(),
            _ => format!("taskset -c {}", self.allotment.cpus),
        };
        format!("{outer} {}", self.command("", ""))
    }

    fn no_binding(&self) -> &'static str {
        match self.launcher {
            Kind::OpenMpi | Kind::Pmix => "--bind-to none",
            Kind::Hydra => "-bind-to none",
            Kind::Pals => "--cpu-bind none",
            Kind::Slurm => "--cpu-bind=none",
            Kind::Flux => "-o cpu-affinity=off",
            Kind::Torchrun | Kind::Rrun | Kind::Alone => "",
        }
    }

    pub(super) fn unbound(&self) -> String {
        match self.no_binding() {
            "" => self.widened(self.allotment.cpus_beyond(0)),
            options => self.command(options, ""),
        }
    }

    /// Has nearnic choose the cards, and the parts that `assign` names.
    pub(super) fn placed(&self, assign: &str) -> String {
        match (self.launcher, assign) {
            (Kind::Torchrun, "") => format!("PYTHON_EXEC=nearnic {}", self.command("", "")),
            (Kind::Torchrun, _) => format!("NEARNIC_ASSIGN={assign} {}", self.placed("")),
            (_, "") => self.command("", "nearnic exec --"),
            _ => self.command(
                self.no_binding(),
                &format!("nearnic exec --assign {assign} --"),
            ),
        }
    }

    pub(super) fn with_local_memory(&self) -> String {
        match self.launcher {
            Kind::Slurm => self.command("--mem-bind=local", ""),
            Kind::Torchrun => format!("numactl --localalloc {}", self.command("", "")),
            _ => self.command("", "numactl --localalloc"),
        }
    }

    pub(super) fn over_rdma(&self) -> String {
        match self.launcher {
            Kind::OpenMpi => {
                self.command("--mca pml ucx", "") + "\nto fail rather than use Open MPI's own TCP"
            }
            Kind::Torchrun => format!(
                "NCCL_DEBUG=INFO {}\nsays why NCCL uses sockets; Gloo always does",
                self.command("", "")
            ),
            _ => format!(
                "NCCL_DEBUG=INFO UCX_LOG_LEVEL=info FI_LOG_LEVEL=info {}\nsays why the library uses sockets",
                self.command("", "")
            ),
        }
    }

    /// `unset A B; `, for those of `names` that a rank has.
    pub(super) fn unsetting(&self, names: &[&str]) -> String {
        let is_set = |name: &&str| self.ranks.iter().any(|rank| rank.vars.get(name).is_some());
        let set: Vec<_> = names.iter().copied().filter(is_set).collect();
        match set.is_empty() {
            true => String::new(),
            false => format!("unset {}; ", set.join(" ")),
        }
    }
}
