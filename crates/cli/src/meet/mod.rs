//! How the ranks of a job meet: through PMIx, else the older PMI, else a socket that one node's ranks share.
//!
//! Every call has a deadline. [`Meeting::exchange`] and [`Meeting::barrier`] can be repeated, and all ranks must make the
//! same calls in the same order. A rank reads only the ranks that it names, so it does no more work in a larger job.

mod client;
mod neighbours;
mod pmi;

pub use client::{Client, ConnectError, number_in};

use crate::exec::launcher;
use nearnic_core::request::launcher::Kind;
use neighbours::Neighbours;
use pmi::Pmi;
use std::io;
use std::path::Path;
use std::time::Duration;

/// What each of some ranks sent, with `None` for the silent.
pub type Messages = Vec<Option<Vec<u8>>>;

/// Every rank's report, in the one rank that prints. The others get nothing.
pub type Gathered = Option<Messages>;

/// Why an exchange failed. The ranks cannot meet again after it.
#[derive(Debug)]
pub enum Missed {
    /// These did not come, and this rank is the one to say so.
    Ranks(Vec<usize>),
    /// Some did not come, and another rank says so.
    Reported,
    /// The launcher does not tell who is missing.
    Unknown(io::Error),
}

enum Channel {
    Pmix(Box<Client>),
    Pmi(Pmi),
    Node(Neighbours),
}

pub struct Meeting {
    channel: Channel,
    /// Launchers cache what a key held, so each exchange has a key of its own.
    step: usize,
}

impl Meeting {
    /// `None` where this process has no way to other ranks.
    pub fn join(libpmix: Option<&Path>, limit: Duration) -> Result<Option<Self>, ConnectError> {
        let launched = launcher().launched().ok();
        let by = launched.map(|launched| launched.by);
        // The workers of these inherit the PMIx identity of the task that started them all.
        let client = match by {
            Some(Kind::Torchrun | Kind::Hydra) => None,
            _ => Client::connect(libpmix, limit)?,
        };
        let pmi = || (by != Some(Kind::Torchrun)).then(Pmi::inherited).flatten();
        let channel = (client.map(|client| Channel::Pmix(client.into())))
            .or_else(|| pmi().map(Channel::Pmi))
            .or_else(|| Neighbours::find(launched?).map(Channel::Node));
        Ok(channel.map(|channel| Self { channel, step: 0 }))
    }

    pub fn pmix(&self) -> Option<&Client> {
        match &self.channel {
            Channel::Pmix(client) => Some(client),
            _ => None,
        }
    }

    /// Whether it reaches only this node's ranks. They then go by their local ranks, and can only [`gather`](Self::gather).
    pub fn is_one_node(&self) -> bool {
        matches!(self.channel, Channel::Node(_))
    }

    pub fn rank(&self) -> usize {
        match &self.channel {
            Channel::Pmix(client) => client.rank(),
            Channel::Pmi(pmi) => pmi.rank,
            Channel::Node(neighbours) => neighbours.local_rank,
        }
    }

    pub fn size(&self) -> usize {
        match &self.channel {
            Channel::Pmix(client) => client.size(),
            Channel::Pmi(pmi) => pmi.size,
            Channel::Node(neighbours) => neighbours.count,
        }
    }

    /// Offers `message`, waits for all ranks to offer theirs, and returns those of the ranks in `from`.
    pub fn exchange(
        &mut self,
        message: &[u8],
        from: &[usize],
        limit: Duration,
    ) -> Result<Messages, Missed> {
        self.step += 1;
        match &mut self.channel {
            Channel::Pmix(client) => client.exchange(self.step, message, from, limit),
            Channel::Pmi(pmi) => pmi
                .exchange(self.step, message, from, limit)
                .map_err(Missed::Unknown),
            Channel::Node(_) => Err(one_node_only()),
        }
    }

    pub fn barrier(&mut self, limit: Duration) -> Result<(), Missed> {
        self.step += 1;
        match &mut self.channel {
            Channel::Pmix(client) => client.barrier(self.step, limit),
            Channel::Pmi(pmi) => pmi.barrier(limit).map_err(Missed::Unknown),
            Channel::Node(_) => Err(one_node_only()),
        }
    }

    /// The last exchange: the lowest rank that reported gets every rank's report, even if some are silent.
    pub fn gather(&mut self, report: &[u8], limit: Duration) -> io::Result<Gathered> {
        self.step += 1;
        match &mut self.channel {
            Channel::Pmix(client) => Ok(client.gather(self.step, report, limit)),
            Channel::Pmi(pmi) => {
                let prints = pmi.rank == 0;
                let from = Vec::from_iter(0..if prints { pmi.size } else { 0 });
                let reports = pmi.exchange(self.step, report, &from, limit)?;
                Ok(prints.then_some(reports))
            }
            Channel::Node(neighbours) => neighbours.gather(report, limit),
        }
    }

    /// Is [`Self::gather`], after each rank has seen the first report of the rank `from`, and `revise` has made
    /// its last report. If a rank is silent, the first reports are gathered.
    pub fn compare_and_gather(
        &mut self,
        report: &[u8],
        from: usize,
        limit: Duration,
        revise: impl FnOnce(Option<Vec<u8>>) -> Vec<u8>,
    ) -> io::Result<Gathered> {
        self.step += 1;
        let mut seen = match &mut self.channel {
            Channel::Pmix(client) => match client.compare(self.step, report, &[from], limit) {
                Ok(seen) => seen,
                Err(gathered) => return Ok(gathered),
            },
            Channel::Pmi(pmi) => pmi.exchange(self.step, report, &[from], limit)?,
            Channel::Node(_) => Vec::new(),
        };
        self.gather(&revise(seen.pop().flatten()), limit)
    }

    /// Asks the launcher to kill all ranks. srun would otherwise wait for ever for one that is stopped.
    pub fn end_job(self) {
        match self.channel {
            Channel::Pmix(client) => client.end_job(),
            Channel::Pmi(pmi) => pmi.end_job(),
            Channel::Node(_) => {}
        }
    }

    /// Launchers take a rank that ends without this for one that crashed.
    pub fn leave(self) {
        match self.channel {
            Channel::Pmix(client) => client.leave(),
            Channel::Pmi(pmi) => pmi.leave(),
            Channel::Node(_) => {}
        }
    }
}

fn one_node_only() -> Missed {
    Missed::Unknown(io::Error::other("the launcher serves neither PMIx nor PMI"))
}
