//! Which of the node's processes the user asked about.

use super::{Member, Process, Processes};
use crate::watch::procfs;
use nearnic_core::request::launcher::Kind;
use nearnic_os::probe::process::is_root;
use std::collections::BTreeSet;
use std::path::PathBuf;

/// All that is set must hold. With nothing set, it is all of the user's jobs.
#[derive(Clone, Default)]
pub struct Selection {
    /// The scheduler's id, or a name in the JOB column.
    pub job: Option<String>,
    pub root: Option<Root>,
    /// As `/proc/PID/cgroup` writes it.
    pub cgroup: Option<PathBuf>,
}

/// The top of a tree of processes.
#[derive(Clone)]
pub enum Root {
    Pid(u32),
    Command {
        /// The process of ours that starts it.
        parent: u32,
        /// When that started, in ticks since boot.
        started: u64,
        /// The Slurm job in which it runs.
        slurm_job: Option<String>,
    },
}

impl Root {
    pub fn command(parent: u32, slurm_job: Option<String>) -> Self {
        Self::Command {
            parent,
            started: procfs::stat(parent).map_or(0, |stat| stat.started),
            slurm_job,
        }
    }
}

impl Selection {
    /// Only root, and only by naming it, sees another user's job.
    pub(super) fn user(&self) -> Option<u32> {
        let is_named =
            self.job.is_some() || self.cgroup.is_some() || matches!(self.root, Some(Root::Pid(_)));
        if is_root() && is_named {
            return None;
        }
        Some(rustix::process::geteuid().as_raw())
    }

    pub(super) fn is_root(&self, pid: u32, parent_id: u32) -> bool {
        match self.root {
            Some(Root::Pid(root)) => pid == root,
            Some(Root::Command { parent, .. }) => parent_id == parent,
            None => false,
        }
    }

    /// The name of the job of a process that no launcher started.
    pub(super) fn unlaunched_job(&self, process: &Process) -> String {
        match self.root {
            Some(Root::Command { .. }) if process.is_in_tree => return "command".into(),
            Some(Root::Pid(root)) if process.is_in_tree => return format!("pid{root}"),
            _ => {}
        }
        if self.cgroup.is_some() {
            return "cgroup".into();
        }
        let claimed = process
            .identity
            .as_ref()
            .and_then(|identity| identity.vars.get("SLURM_JOB_ID"));
        match (process.slurm_job.as_deref().or(claimed), &self.job) {
            (Some(job), _) => job.into(),
            (None, Some(job)) if claims(process, job) => job.clone(),
            // A shell puts each command line into a process group of its own.
            (None, _) => format!("pgid{}", process.stat.group),
        }
    }

    /// Whether the user named processes, so that even an idle one is worth showing.
    pub fn is_explicit(&self) -> bool {
        self.job.is_some() || self.root.is_some() || self.cgroup.is_some()
    }
}

fn claims(process: &Process, id: &str) -> bool {
    process
        .identity
        .as_ref()
        .is_some_and(|identity| identity.claims(id))
}

impl Processes {
    pub(super) fn select(&mut self, mut members: Vec<(u32, Member)>) -> Vec<(u32, Member)> {
        if let Some(root) = &self.selection.root {
            self.keep_tree(&mut members, root);
        }
        if let Some(cgroup) = &self.selection.cgroup {
            members.retain(|(pid, _)| self.all[pid].cgroups.is_within(cgroup));
        }
        if let Some(id) = self.selection.job.clone() {
            self.keep_job(&mut members, &id);
        }
        members
    }

    fn keep_tree(&self, members: &mut Vec<(u32, Member)>, root: &Root) {
        // As one rank's wrapper, `watch` looks at that rank's whole job.
        let mut jobs = BTreeSet::new();
        if self.is_wrapper_of_rank(root) {
            let in_tree = members.iter().filter(|(pid, _)| self.all[pid].is_in_tree);
            jobs.extend(in_tree.map(|(_, member)| member.job.clone()));
        }
        members.retain(|(pid, member)| {
            let process = &self.all[pid];
            process.is_in_tree
                || jobs.contains(&member.job)
                || self.is_started_for_client(process, member, root)
        });
    }

    fn is_wrapper_of_rank(&self, root: &Root) -> bool {
        let Root::Command { parent, .. } = root else {
            return false;
        };
        let identity = self
            .all
            .get(parent)
            .and_then(|parent| parent.identity.as_ref());
        identity.is_some_and(|identity| identity.launcher != Kind::Alone)
    }

    /// A daemon starts the ranks of `srun` or `sbatch`, so they are outside the tree even on this node. They are
    /// taken to be the user's that are younger than the command, in the command's Slurm job if it has one.
    fn is_started_for_client(&self, process: &Process, member: &Member, root: &Root) -> bool {
        let Root::Command {
            started, slurm_job, ..
        } = root
        else {
            return false;
        };
        let identity = &member.identity;
        let is_in_a_job = member.rank.is_some() || identity.vars.get("SLURM_JOB_ID").is_some();
        let is_in_own_job = slurm_job
            .as_ref()
            .is_none_or(|id| member.rank.is_some() && identity.claims(id));
        self.client.is_some() && process.stat.started >= *started && is_in_a_job && is_in_own_job
    }

    /// Anyone can set `SLURM_JOB_ID`. The job's user is the one whose processes the kernel shows in it or, where the
    /// kernel shows none, the one who has claimed it for longest.
    fn keep_job(&mut self, members: &mut Vec<(u32, Member)>, id: &str) {
        let is_proven = |process: &Process| process.slurm_job.as_deref() == Some(id);
        members.retain(|(pid, member)| {
            is_proven(&self.all[pid]) || *member.job == *id || member.identity.claims(id)
        });
        // The daemons in a job's cgroup are root's, and claim nothing.
        let claimants = members
            .iter()
            .map(|(pid, _)| &self.all[pid])
            .filter(|process| claims(process, id));
        let first = claimants.min_by_key(|process| {
            let own_claim = process
                .identity
                .as_ref()
                .and_then(|identity| identity.vars.get("SLURM_JOB_ID"));
            let is_confirmed =
                process.slurm_job.is_some() && process.slurm_job.as_deref() == own_claim;
            (!is_confirmed, process.stat.started)
        });
        let Some(user) = first.map(|process| process.user) else {
            return;
        };
        members.retain(|(pid, _)| {
            let process = &self.all[pid];
            let belongs = is_proven(process) || process.user == user;
            if !belongs {
                self.impostor = Some(process.user);
            }
            belongs
        });
    }
}
