//! One job's state in the daemon, and its ranks' forks.
#![forbid(unsafe_code)]

use super::environ::Environ;
use super::peers::Peers;
use crate::pmix::sys::pmix_rank_t;
use nearnic_core::env::Edit;
use nearnic_core::forward::{Forwarded, carrier};
use nearnic_core::job::Job;
use nearnic_core::machine::{Machine, Vantage};
use nearnic_core::place::{Rank, Ranks};
use nearnic_core::probe::process::{self, hostname};
use std::sync::Arc;

#[derive(Default)]
pub struct JobState {
    pub forwarded: Forwarded,
    /// `None` before registration, and after giving up on the answers.
    pub peers: Option<Peers>,
    /// Made at the first fork.
    job: Option<Job>,
    /// Whether the ranks' environments hold prun's carrier, once a fork has shown it.
    carried: Option<bool>,
}

#[derive(Default)]
pub struct Forked {
    pub changed: bool,
    pub in_task: bool,
    /// For the user, once the lock is released.
    pub messages: Vec<String>,
}

impl JobState {
    pub fn register(&mut self, peers: Peers) {
        (self.peers, self.job) = (Some(peers), None);
    }

    /// `None` if the caller, being `patient`, should wait for the host's answers and call again.
    pub fn fork(
        &mut self,
        machine: &Arc<Machine>,
        rank: pmix_rank_t,
        environ: &mut Environ,
        patient: bool,
    ) -> Option<Forked> {
        let mut forked = Forked {
            in_task: self.peers.as_ref().is_some_and(Peers::in_forked_child),
            ..Forked::default()
        };
        match &self.peers {
            Some(peers) if forked.in_task => {
                let rank = Rank {
                    cpus: process::binding(),
                    assigned: Vec::new(),
                };
                let ranks = Ranks::Own {
                    rank,
                    count: Some(peers.count()),
                };
                self.job = Some(Job::new(machine.clone(), ranks, Vantage::HiddenTask));
            }
            _ if self.job.is_some() => {}
            Some(peers) if peers.is_complete() => {
                self.job = Some(Job::new(
                    machine.clone(),
                    Ranks::All(peers.facts.clone()),
                    Vantage::Daemon,
                ));
            }
            Some(peers) if patient && peers.may_wait() => return None,
            Some(_) => {
                forked.messages.push(format!(
                    "{}: PMIx did not describe the job's ranks in time; no card is chosen",
                    hostname()
                ));
                self.peers = None;
            }
            None => {}
        }

        let mut entries = environ.entries();
        let length = entries.len();
        let carried = *self.carried.get_or_insert_with(|| {
            let Some(decoded) = carrier::decode(&entries) else {
                return false;
            };
            match decoded {
                Ok(variables) => {
                    self.forwarded = Forwarded::new(variables, &process::environment())
                }
                Err(cause) => forked.messages.push(format!(
                    "{}: {} is unusable: {cause}",
                    hostname(),
                    carrier::VARIABLE
                )),
            }
            true
        });
        self.forwarded.merge_into(&mut entries);

        let local_rank = self.peers.as_ref().and_then(|peers| peers.local_rank(rank));
        let launch = self
            .job
            .as_mut()
            .zip(local_rank)
            .and_then(|(job, local_rank)| job.launch(local_rank, &entries));
        if let Some(launch) = &launch {
            forked.messages.extend(
                launch
                    .messages(!forked.in_task || local_rank == Some(0))
                    .map(String::from),
            );
            log::debug!("rank {rank}: {}", launch.summary());
        }
        let (wanted, edit) = match &launch {
            Some(launch) if launch.untouched => (&environ.entries(), &*launch.edit),
            Some(launch) => (&entries, &*launch.edit),
            None => (&entries, &Edit::default()),
        };
        let changes = environ.changes(length, wanted, edit, carried.then_some(carrier::VARIABLE));
        forked.changed = changes.is_some_and(|changes| environ.publish(changes));
        Some(forked)
    }
}
