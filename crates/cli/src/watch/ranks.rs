//! Which rank of which job each process belongs to.
//!
//! A process is of its parent's rank, unless its variables name one that no ancestor's do. Then it is a rank of an
//! inner launch, and the rank around it only launches.

use super::procfs::{self, Stat};
use nearnic_core::request::launcher::{Kind, Launcher};
use nearnic_core::vars::Vars;
use std::collections::HashMap;
use std::rc::Rc;

/// Process ids that were reused between two reads could form a loop.
const MAX_DEPTH: usize = 256;
const COMMAND: &str = "command";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RankId {
    pub job: Rc<str>,
    pub number: usize,
}

/// What a process's variables say of it.
pub struct Identity {
    pub launcher: Kind,
    job: Option<String>,
    number: usize,
    pub local_count: Option<usize>,
    pub vars: Vars,
}

pub struct Process {
    pub stat: Stat,
    /// There is none where its environment is hidden or makes no sense.
    identity: Option<Rc<Identity>>,
    pub is_watcher: bool,
}

/// A process's place in a job.
#[derive(Clone)]
pub struct Member {
    pub rank: RankId,
    pub identity: Rc<Identity>,
    /// The rank whose child launched this one.
    pub outer: Option<Rc<Member>>,
    pub is_of_command: bool,
}

impl Identity {
    fn of(environment: Vec<u8>) -> Option<Self> {
        let entries: Vec<_> = environment.split(|&byte| byte == 0).collect();
        let vars = Vars::from_entries(&entries);
        let launcher = Launcher(|name: &str| vars.get(name).map(String::from));
        let launched = launcher.launched().ok()?;
        let (job, number) = match launched.by {
            Kind::Alone => (launcher.text("SLURM_JOB_ID"), None),
            by => (launcher.job_name(by), launcher.rank()),
        };
        Some(Self {
            launcher: launched.by,
            job,
            number: number.unwrap_or(launched.local_rank),
            local_count: launched.count,
            vars,
        })
    }

    fn is_same(&self, other: &Self) -> bool {
        (self.launcher, &self.job, self.number) == (other.launcher, &other.job, other.number)
    }

    /// The number of ranks on all nodes.
    pub fn job_size(&self) -> Option<usize> {
        let name = match self.launcher {
            Kind::Torchrun => "WORLD_SIZE",
            Kind::Rrun => "RRUN_NRANKS",
            Kind::OpenMpi => "OMPI_COMM_WORLD_SIZE",
            Kind::Hydra | Kind::Pals => "PMI_SIZE",
            Kind::Flux => "FLUX_JOB_SIZE",
            Kind::Slurm => "SLURM_NTASKS",
            Kind::Pmix => return None,
            Kind::Alone => return Some(1),
        };
        self.vars.get(name)?.trim().parse().ok()
    }

    /// Whether the scheduler calls its job `id`, as `squeue` or `qstat` would show it.
    pub fn is_scheduled_as(&self, id: &str) -> bool {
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

impl Process {
    /// Of a rank's processes, the largest is its program, unless that is a wrapper's shell.
    pub fn weight(&self) -> (bool, u64) {
        (!self.stat.name.ends_with("sh"), self.stat.resident_pages)
    }

    /// Its variables, unless it has dropped those of `launcher`.
    pub fn vars_from(&self, launcher: Kind) -> Option<&Vars> {
        let identity = self.identity.as_ref();
        Some(&identity.filter(|it| it.launcher == launcher)?.vars)
    }
}

/// The processes of the last scan.
pub struct Processes {
    user: Option<u32>,
    own_name: Option<String>,
    pub all: HashMap<u32, Process>,
}

impl Processes {
    pub fn of(user: Option<u32>) -> Self {
        Self {
            user,
            own_name: procfs::stat(std::process::id()).map(|stat| stat.name),
            all: HashMap::new(),
        }
    }

    /// Returns the processes that are part of a rank.
    pub fn scan(&mut self) -> Vec<(u32, Member)> {
        let mut before = std::mem::take(&mut self.all);
        for pid in procfs::processes(self.user) {
            let Some(stat) = procfs::stat(pid).filter(|stat| !stat.has_ended) else {
                continue;
            };
            // An exiting process has lost its environment.
            let is_same = |known: &Process| {
                let ((start, place), known) = (stat.image, known.stat.image);
                start == known.0 && (place == known.1 || place == 0)
            };
            let process = match before.remove(&pid).filter(is_same) {
                Some(known) => Process { stat, ..known },
                None => Process {
                    identity: procfs::environment(pid).and_then(Identity::of).map(Rc::new),
                    is_watcher: Some(&stat.name) == self.own_name.as_ref()
                        && procfs::has_argument(pid, "watch"),
                    stat,
                },
            };
            self.all.insert(pid, process);
        }
        let mut pids: Vec<_> = self.all.keys().copied().collect();
        pids.sort_unstable();
        let mut known = HashMap::new();
        let member = |pid| Some((pid, self.member(pid, &mut known, MAX_DEPTH)?));
        pids.into_iter().filter_map(member).collect()
    }

    fn member(
        &self,
        pid: u32,
        known: &mut HashMap<u32, Option<Member>>,
        depth: usize,
    ) -> Option<Member> {
        if let Some(member) = known.get(&pid) {
            return member.clone();
        }
        let process = self.all.get(&pid)?;
        let parent = self.member(process.stat.parent, known, depth.checked_sub(1)?);
        let member = place(process, parent);
        known.insert(pid, member.clone());
        member
    }
}

fn place(process: &Process, parent: Option<Member>) -> Option<Member> {
    let is_command = process.stat.parent == std::process::id();
    let is_of_command = is_command || parent.as_ref().is_some_and(|it| it.is_of_command);
    let inherited = parent.clone().map(|parent| Member {
        is_of_command,
        ..parent
    });
    let Some(identity) = &process.identity else {
        return inherited;
    };
    let mut ancestors = std::iter::successors(parent.as_ref(), |it| it.outer.as_deref());
    let is_launched = identity.launcher != Kind::Alone;
    let job = match &identity.job {
        _ if is_command && !is_launched => COMMAND.into(),
        _ if parent.is_some() && !is_launched => return inherited,
        _ if ancestors.any(|it| it.identity.is_same(identity)) => return inherited,
        Some(name) => name.clone(),
        // Hydra names no job, but one process starts all of a node's ranks.
        None if is_launched => format!("pid{}", process.stat.parent),
        None => return None,
    };
    Some(Member {
        rank: RankId {
            job: job.into(),
            number: identity.number,
        },
        identity: identity.clone(),
        outer: parent.map(Rc::new),
        is_of_command,
    })
}
