//! Which processes are the job's, and which rank each belongs to.
//!
//! The kernel says what the job is: a tree of processes, a cgroup, or what a `slurmstepd` started ([`Selection`]). The
//! launchers' variables only label its processes ([`identity`]), and are not needed.
//!
//! A process is of its parent's rank, unless its variables name one that no ancestor's do. Then it is a rank of an
//! inner launch, and the rank around it only launches:
//!
//! ```text
//! slurmstepd
//!   torchrun      SLURM_PROCID=0          rank 0 of the step, which only launches
//!     python      SLURM_PROCID=0 RANK=1   rank 1 of torchrun's job
//!       python    the same                its data loader, so rank 1 too
//! ```

mod identity;
mod roles;
mod selection;

pub use identity::Identity;
pub use roles::Role;
pub use selection::{Root, Selection};

use super::cgroup::Cgroups;
use super::procfs::{self, Stat};
use nearnic_core::request::launcher::Kind;
use nearnic_core::vars::Vars;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

/// Process ids that were reused between two reads could form a loop.
const MAX_DEPTH: usize = 256;

pub struct Process {
    pub stat: Stat,
    pub role: Role,
    user: u32,
    /// There is none where its variables are hidden, overwritten or senseless.
    identity: Option<Rc<Identity>>,
    /// Read only where the selection asks for a job or a cgroup.
    cgroups: Cgroups,
    /// The Slurm job to which its cgroup or an ancestor assigns it. No user can forge this.
    slurm_job: Option<String>,
    /// It stays so when its parent ends.
    is_in_tree: bool,
    /// It is a launcher whose first rank had lost its variables, so the job goes by this process's id.
    names_job: bool,
}

/// A process's place in a job.
#[derive(Clone)]
pub struct Member {
    pub job: Rc<str>,
    /// There is none without a launcher.
    pub rank: Option<usize>,
    pub identity: Rc<Identity>,
    /// The member whose child launched this one.
    pub outer: Option<Rc<Member>>,
}

impl Process {
    /// Its variables, unless it has dropped those of `launcher`.
    pub fn vars_from(&self, launcher: Kind) -> Option<&Vars> {
        let identity = self.identity.as_ref()?;
        (identity.launcher == launcher).then_some(&identity.vars)
    }
}

/// The processes of the last scan.
pub struct Processes {
    selection: Selection,
    own_name: String,
    pub all: BTreeMap<u32, Process>,
    /// The name of a launcher in the tree that has its ranks started by a daemon, such as `srun`.
    pub client: Option<String>,
    /// A user whose processes claim the selected job, and were left out.
    pub impostor: Option<u32>,
}

impl Processes {
    pub fn new(selection: Selection) -> Self {
        let own = procfs::stat(std::process::id());
        Self {
            selection,
            own_name: own.map(|stat| stat.name).unwrap_or_default(),
            all: BTreeMap::new(),
            client: None,
            impostor: None,
        }
    }

    /// Returns the selected processes.
    pub fn scan(&mut self) -> Vec<(u32, Member)> {
        let mut before = std::mem::take(&mut self.all);
        let mut new = Vec::new();
        for (pid, user) in procfs::processes(self.selection.user()) {
            let Some(stat) = procfs::stat(pid) else {
                continue;
            };
            if stat.has_ended || stat.is_kernel_thread {
                continue;
            }
            let known = before
                .remove(&pid)
                .filter(|known| known.stat.started == stat.started);
            let process = match known {
                Some(known) if stat.runs_same_program_as(&known.stat) => Process { stat, ..known },
                earlier => {
                    new.push((stat.started, pid));
                    self.read(pid, user, stat, earlier)
                }
            };
            self.all.insert(pid, process);
        }
        // Parents come first, and a launcher's ranks in their order.
        new.sort_unstable();
        for (_, pid) in new {
            self.inherit(pid);
            self.adopt(pid);
        }
        let mut placed = HashMap::new();
        let mut members = Vec::new();
        for &pid in self.all.keys() {
            if let Some(member) = self.member(pid, &mut placed, MAX_DEPTH) {
                members.push((pid, member));
            }
        }
        self.select(members)
    }

    /// `earlier` is the same process before it ran another program.
    fn read(&self, pid: u32, user: u32, stat: Stat, earlier: Option<Process>) -> Process {
        let mut identity = procfs::environment(pid)
            .and_then(|bytes| Identity::parse(&bytes))
            .map(Rc::new);
        let mut is_in_tree = false;
        if let Some(earlier) = earlier {
            identity = identity.or(earlier.identity);
            is_in_tree = earlier.is_in_tree;
        }
        let mut cgroups = Cgroups::default();
        if self.selection.job.is_some() || self.selection.cgroup.is_some() {
            cgroups = Cgroups::read(pid);
        }
        Process {
            role: Role::find(pid, &stat.name, &self.own_name),
            stat,
            user,
            identity,
            slurm_job: cgroups.slurm_job(),
            cgroups,
            is_in_tree,
            names_job: false,
        }
    }

    /// Gives a new process what follows from its parent.
    fn inherit(&mut self, pid: u32) {
        let parent_id = self.all[&pid].stat.parent;
        let parent = self.all.get(&parent_id);
        let is_in_tree = parent.is_some_and(|parent| parent.is_in_tree)
            || self.selection.is_root(pid, parent_id);
        let mut slurm_job = parent.and_then(|parent| parent.slurm_job.clone());
        if slurm_job.is_none() && self.selection.job.is_some() {
            let step = self.slurm_step(parent_id);
            slurm_job = step.and_then(|step| Some(step.split_once('.')?.0.to_owned()));
        }
        let Some(process) = self.all.get_mut(&pid) else {
            return;
        };
        process.is_in_tree |= is_in_tree;
        process.slurm_job = process.slurm_job.take().or(slurm_job);
        if process.is_in_tree && roles::is_client(&process.stat.name) {
            self.client = Some(process.stat.name.clone());
        }
    }

    /// The step that a `slurmstepd` serves, as in `77.0` or `77.batch`. A user's scan does not list that daemon.
    fn slurm_step(&self, pid: u32) -> Option<String> {
        let listed = self.all.get(&pid);
        if listed.is_some_and(|process| process.stat.name != "slurmstepd")
            || procfs::owner(pid)? != 0
        {
            return None;
        }
        let title = procfs::arguments(pid).into_iter().next()?;
        let step = title
            .strip_prefix("slurmstepd: [")?
            .split([']', ' '])
            .next()?;
        Some(step.to_owned())
    }

    /// A launcher's child that shows no variables is a rank: setting a process title overwrites them.
    fn adopt(&mut self, pid: u32) {
        let process = &self.all[&pid];
        let parent_id = process.stat.parent;
        if process.identity.is_some()
            || process.role != Role::Program
            || procfs::is_between_programs(pid)
        {
            return;
        }
        let parent = self.all.get(&parent_id);
        let (launcher, step) =
            match parent.and_then(|parent| roles::starter_kind(&parent.stat.name)) {
                Some(launcher) => (launcher, None),
                None => match self.slurm_step(parent_id) {
                    Some(step) if step.ends_with(|last: char| last.is_ascii_digit()) => {
                        (Kind::Slurm, Some(step))
                    }
                    _ => return,
                },
            };
        let children = self
            .all
            .values()
            .filter(|other| other.stat.parent == parent_id);
        let siblings: Vec<&Identity> = children
            .filter(|child| child.role != Role::Launcher)
            .filter_map(|child| child.identity.as_deref())
            .filter(|identity| identity.launcher == launcher)
            .collect();
        let launchers_own = parent.and_then(|parent| parent.identity.as_deref());
        let identity = Identity::beside(&siblings, launcher, step, launchers_own);
        if identity.job.is_none() {
            self.all
                .entry(parent_id)
                .and_modify(|parent| parent.names_job = true);
        }
        let identity = Some(Rc::new(identity));
        self.all
            .entry(pid)
            .and_modify(|process| process.identity = identity);
    }

    fn member(
        &self,
        pid: u32,
        placed: &mut HashMap<u32, Option<Member>>,
        depth: usize,
    ) -> Option<Member> {
        if let Some(member) = placed.get(&pid) {
            return member.clone();
        }
        let process = self.all.get(&pid)?;
        let parent = self.member(process.stat.parent, placed, depth.checked_sub(1)?);
        let member = self.place(process, parent);
        placed.insert(pid, Some(member.clone()));
        Some(member)
    }

    fn place(&self, process: &Process, parent: Option<Member>) -> Member {
        let identity = process.identity.clone().unwrap_or_default();
        let is_launched = identity.launcher != Kind::Alone;
        if let Some(parent) = &parent {
            let mut ancestors =
                std::iter::successors(Some(parent), |member| member.outer.as_deref());
            let is_inherited =
                !is_launched || ancestors.any(|member| member.identity.is_same_rank(&identity));
            if is_inherited && parent.rank.is_some() {
                return parent.clone();
            }
        }
        if !is_launched {
            return Member {
                job: self.selection.unlaunched_job(process).into(),
                rank: None,
                identity,
                outer: None,
            };
        }
        let launcher = self.all.get(&process.stat.parent);
        let job = match &identity.job {
            Some(name) if !launcher.is_some_and(|launcher| launcher.names_job) => name.clone(),
            // Hydra names no job either, but one process starts all of a node's ranks.
            _ => format!("pid{}", process.stat.parent),
        };
        Member {
            job: job.into(),
            rank: Some(identity.rank),
            identity,
            outer: parent.map(Rc::new),
        }
    }
}
