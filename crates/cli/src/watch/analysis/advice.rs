//! Fixes as command lines of the job's own launcher. PROGRAM stands for the program, and other options stay.

use super::{Job, cpus_per_core};
use nearnic_core::library::{NCCL, UCX};
use nearnic_core::node::Node;
use nearnic_core::request::launcher::Kind;
use nearnic_core::wrote;

impl Job {
    pub(super) fn command(&self, options: &str, wrapper: &str) -> String {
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
        let cpus = cores * cpus_per_core(node);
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
            // Without a count, mpirun would start the inner launcher once for each core.
            Some(Kind::OpenMpi) => {
                let launchers = self.size.unwrap_or(1).div_ceil(self.ranks.len().max(1));
                format!("mpirun -n {launchers} --bind-to none")
            }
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

    fn through_nearnic(&self) -> String {
        match self.launcher {
            Kind::Torchrun => format!("PYTHON_EXEC=nearnic {}", self.command("", "")),
            _ => self.command("", "nearnic exec --"),
        }
    }

    /// Has nearnic give each rank the parts that `assign` names.
    pub(super) fn assigning(&self, assign: &str) -> String {
        let assigned = self.variable("NEARNIC_ASSIGN").unwrap_or_default();
        if assign
            .split(',')
            .all(|part| assigned.contains(part) || assigned.contains("all"))
        {
            return self.looking_for_override();
        }
        match self.launcher {
            Kind::Torchrun => format!("NEARNIC_ASSIGN={assign} {}", self.through_nearnic()),
            _ => self.command(
                self.no_binding(),
                &format!("nearnic exec --assign {assign} --"),
            ),
        }
    }

    /// Has nearnic choose the cards. Where it has, and the library went its own way, each rank is held to its card.
    pub(super) fn with_near_cards(&self) -> String {
        let is_users = |name: &&str| {
            let mut vars = self.ranks.iter().map(|rank| &rank.vars);
            vars.any(|vars| vars.get(name).is_some() && !wrote::is_unchanged(vars, name))
        };
        let own_lists: Vec<_> = [UCX, NCCL].into_iter().filter(is_users).collect();
        if !own_lists.is_empty() || self.variable(wrote::PORTS).is_none() {
            self.unsetting(&own_lists) + &self.through_nearnic()
        } else if self.variable("NEARNIC_PORTS_PER_RANK") != Some("1") {
            format!(
                "export NEARNIC_PORTS_PER_RANK=1; {}",
                self.through_nearnic()
            )
        } else {
            self.looking_for_override()
        }
    }

    fn looking_for_override(&self) -> String {
        "remove the wrapper or option that changes this after nearnic has placed the ranks\n\
         `nearnic verify` in place of the program shows what they get"
            .into()
    }

    pub(super) fn with_local_memory(&self) -> String {
        match self.launcher {
            Kind::Slurm => self.command("--mem-bind=local", ""),
            Kind::Torchrun => format!("numactl --localalloc {}", self.command("", "")),
            _ => self.command("", "numactl --localalloc"),
        }
    }

    pub(super) fn over_rdma(&self) -> String {
        let launch = self.command("", "");
        let uses_ucx = self.variable("OMPI_MCA_pml") == Some("ucx");
        let chose_own_tcp = self
            .variable("OMPI_MCA_pml")
            .or(self.variable("OMPI_MCA_btl"))
            .is_some()
            && !uses_ucx;
        if self.launcher == Kind::OpenMpi && chose_own_tcp {
            self.command("--mca pml ucx", "") + "\nin place of the present choice of pml and btl"
        } else if self.variable("UCX_MODULES").is_some() {
            "unset UCX_MODULES".into()
        } else if self.launcher == Kind::Torchrun {
            format!("NCCL_DEBUG=INFO {launch}\nsays why NCCL uses sockets; Gloo always does")
        } else {
            format!(
                "NCCL_DEBUG=INFO UCX_LOG_LEVEL=info FI_LOG_LEVEL=info {launch}\n\
                 says why the library uses sockets; `ucx_info -d` lists no rc or dc if UCX was built without verbs"
            )
        }
    }

    /// `unset A B; `, for those of `names` that a rank has.
    pub(super) fn unsetting(&self, names: &[&str]) -> String {
        let mut set = names.to_vec();
        set.retain(|name| self.variable(name).is_some());
        if set.is_empty() {
            return String::new();
        }
        format!("unset {}; ", set.join(" "))
    }
}
