//! The [`Request`] of a process that is itself a rank, and must work out what its siblings have.
//!
//! Two things decide it. A CPU mask may be the whole job's, which can be divided, or this rank's own,
//! which is the launcher's default or the user's choice. A GPU list may be the job's or the rank's
//! too. Where that cannot be told, it is taken for the rank's own and the user's choice, and stays.

use super::slurm::{self, SrunChoices};
use super::{Kind, Launched, cpu_list};
use crate::node::CpuSet;
use crate::request::app::without_stale;
use crate::request::{Choice, Environment, Rank, Ranks, Request};
use crate::settings::Layers;
use crate::text::entries;
use crate::vars::Vars;
use crate::wrote;

pub const GPU_LISTS: [&str; 4] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
];

/// What a rank's process can see of itself, besides its environment.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub cpus: CpuSet,
    /// All the machine's CPUs.
    pub online: CpuSet,
    /// It has a memory policy that nearnic did not give it.
    pub has_memory_policy: bool,
    /// Known to be in no cgroup of Slurm's.
    pub unconfined: bool,
    /// The launcher's process, where it was found.
    pub parent: Option<Parent>,
    /// Known only inside slurmstepd.
    pub srun: Option<SrunChoices>,
}

/// The process that started a node's ranks. What a rank has in common with it, all its ranks have.
#[derive(Clone, Debug, Default)]
pub struct Parent {
    pub cpus: CpuSet,
    /// Its environment, unless it is another user's.
    pub vars: Option<Vars>,
    /// Its arguments or its parameter files confine it to a list of CPUs.
    pub has_cpu_list: bool,
}

/// What is known of the CPUs of a node's ranks.
struct Masks {
    /// By local rank, where all are known.
    all: Option<Vec<CpuSet>>,
    job: Option<CpuSet>,
    choice: Choice,
}

impl Task {
    /// Describes the job as this rank sees it. `vars` is the rank's environment.
    pub fn request(&self, launched: Launched, vars: &Vars, layers: &Layers) -> Request {
        let masks = match launched.by {
            Kind::Slurm => self.slurm_masks(launched, vars),
            _ => self.masks(launched, vars),
        };
        let rank = |cpus: &CpuSet| Rank {
            cpus: self.narrowed(cpus),
            assigned: Vec::new(),
        };
        // Each app of an MPMD job may have a list of its own, or an empty one.
        let has_one_app = vars.get("OMPI_NUM_APP_CTX").is_none_or(|apps| apps == "1");
        let is_shared =
            has_one_app && self.shares_gpu_list(launched, &without_stale(vars, false).0);
        Request {
            ranks: match masks.all {
                Some(all) => Ranks::All(all.iter().map(rank).collect()),
                None => Ranks::Own {
                    rank: rank(&self.cpus),
                    count: launched.count,
                },
            },
            environment: if is_shared {
                Environment::Shared(vars.clone())
            } else {
                Environment::Own(vars.clone())
            },
            job_cpus: masks.job.and_then(|cpus| self.narrowed(&cpus)),
            binding_is_chosen: masks.choice.stays(layers),
            memory_is_chosen: self.has_memory_policy || vars.get("SLURM_MEM_BIND").is_some(),
            keeps_gpu_list: vars.get("LOCAL_RANK").is_some(),
            other_numbering: other_numbering(launched, vars).unwrap_or_default(),
            unconfined: self.unconfined,
        }
    }

    /// Returns `cpus`, unless they are all the machine's. Such a mask binds nothing, and would not fit a
    /// replayed machine.
    pub fn narrowed(&self, cpus: &CpuSet) -> Option<CpuSet> {
        (!cpus.includes(&self.online)).then(|| cpus.clone())
    }

    fn slurm_masks(&self, launched: Launched, vars: &Vars) -> Masks {
        let listed = launched.count.and_then(|count| slurm::masks(vars, count));
        // Something after Slurm may have bound the task again, or Slurm may not bind at all.
        let all = listed.filter(|all| all.get(launched.local_rank) == Some(&self.cpus));
        let (job, is_own) = match &all {
            Some(all) => {
                let union = CpuSet::union(all);
                (Some(union), all.iter().any(|cpus| *cpus != self.cpus))
            }
            None if slurm::cpu_choice(vars) == Choice::Bound => (None, true),
            None => (Some(self.cpus.clone()), false),
        };
        let choice = match self.srun {
            _ if is_own && all.is_none() => Choice::Bound,
            Some(srun) => srun.cpus,
            None if is_own => Choice::Bound,
            None => Choice::Default,
        };
        Masks { all, job, choice }
    }

    fn masks(&self, launched: Launched, vars: &Vars) -> Masks {
        let parents = self.parent.as_ref().map(|parent| &parent.cpus);
        let is_inherited = launched.by == Kind::Alone
            || parents == Some(&self.cpus)
            || self.narrowed(&self.cpus).is_none();
        let choice = match stated_choice(launched.by, vars) {
            _ if self.has_cpu_list(launched.by, vars) => Choice::Bound,
            Some(choice) => choice,
            None if is_inherited => Choice::Default,
            None => Choice::Bound,
        };
        let job = if is_inherited {
            Some(&self.cpus)
        } else {
            parents.filter(|cpus| cpus.includes(&self.cpus))
        };
        // Ranks that nothing has bound all have the launcher's mask.
        let all_have_this_mask = is_inherited && choice != Choice::Bound;
        Masks {
            all: match launched.count {
                Some(count) if all_have_this_mask => Some(vec![self.cpus.clone(); count]),
                _ => None,
            },
            job: job.cloned(),
            choice,
        }
    }

    /// Tells whether PRRTE or Open MPI was confined to some CPUs. Its ranks may be unbound all the same.
    fn has_cpu_list(&self, launcher: Kind, vars: &Vars) -> bool {
        let shows_list = |parent: &Parent| {
            parent.has_cpu_list
                || parent
                    .vars
                    .as_ref()
                    .is_some_and(cpu_list::is_in_environment)
        };
        matches!(launcher, Kind::OpenMpi | Kind::Pmix)
            && (cpu_list::is_in_environment(vars) || self.parent.as_ref().is_some_and(shows_list))
    }

    /// Tells whether all the node's ranks have this rank's list of GPUs, so that they can divide it.
    fn shares_gpu_list(&self, launched: Launched, vars: &Vars) -> bool {
        let lists = |vars: &Vars| GPU_LISTS.map(|name| vars.get(name).map(str::to_owned));
        let own = lists(vars);
        let shortest = own.iter().flatten().map(|list| entries(list).count()).min();
        if launched.by == Kind::Slurm {
            let binds = |rule: &str| rule.contains("gpu") && !rule.ends_with("none");
            let on_node = vars.get("SLURM_GPUS_ON_NODE");
            // `--accel-bind` and wrappers shorten the list, and set nothing else.
            let is_whole = match (
                shortest,
                on_node.and_then(|count| count.parse::<usize>().ok()),
            ) {
                (Some(listed), Some(on_node)) => listed >= on_node,
                (Some(_), None) => self.srun.is_some(),
                (None, _) => true,
            };
            return is_whole && !vars.get("SLURMD_TRES_BIND").is_some_and(binds);
        }
        let parents = self.parent.as_ref().and_then(|parent| parent.vars.as_ref());
        // torchrun gives a worker the whole list, or with `--virtual-local-rank` one GPU.
        shortest.is_none_or(|listed| launched.by == Kind::Torchrun && listed > 1)
            || parents.is_some_and(|parents| lists(parents) == own)
    }
}

/// What Hydra and Open MPI 4 pass on of their command lines. The other launchers pass on nothing.
fn stated_choice(by: Kind, vars: &Vars) -> Option<Choice> {
    let parameter = |name| {
        let value = vars.get(&format!("OMPI_MCA_{name}"));
        value.map(str::to_ascii_lowercase)
    };
    match by {
        Kind::Hydra if vars.get("HYDRA_USER_PROVIDED_BINDING") == Some("1") => Some(Choice::Bound),
        // The component has asked PMIx.
        Kind::OpenMpi | Kind::Pmix if wrote::has_default_binding(vars) => Some(Choice::Default),
        Kind::OpenMpi => {
            let lists = [
                "orte_rankfile",
                "rmaps_rank_file_path",
                "rmaps_base_cpus_per_rank",
            ];
            let mapping = parameter("rmaps_base_mapping_policy");
            let names_cpus = lists.into_iter().any(|name| parameter(name).is_some())
                || mapping.is_some_and(|mapping| mapping.contains("pe="));
            match parameter("hwloc_base_binding_policy") {
                _ if names_cpus => Some(Choice::Bound),
                Some(policy) if policy.starts_with("none") => Some(Choice::Unbound),
                Some(_) => Some(Choice::Bound),
                None if parameter("orte_bound_at_launch").is_some() => Some(Choice::Default),
                None => None,
            }
        }
        _ => None,
    }
}

/// Open MPI 5's local ranks need not rise with the ranks. A rank knows its own place among them only
/// if the job has one node, and takes the others to be in theirs.
fn other_numbering(launched: Launched, vars: &Vars) -> Option<Vec<usize>> {
    let number = |name| vars.get(name)?.parse::<usize>().ok();
    let count = launched.count?;
    if launched.by != Kind::OpenMpi || number("OMPI_COMM_WORLD_SIZE")? != count {
        return None;
    }
    let rank = number("OMPI_COMM_WORLD_RANK").filter(|&rank| rank < count)?;
    let mut places: Vec<_> = (0..count).collect();
    places.swap(launched.local_rank, rank);
    Some(places)
}
