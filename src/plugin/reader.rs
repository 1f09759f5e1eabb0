//! All of the component's reading, under a deadline.
//!
//! A launch has one [`Budget`] for everything that it reads. A read that outlasts it is abandoned, and while that one
//! hangs no other starts: helpers cannot pile up, and later jobs do not wait for the same dead mount.
#![forbid(unsafe_code)]

use super::lock::Lock;
use nearnic_core::probe::ProbeError;
use nearnic_os::{Helper, Unfinished, evict_workers, in_child, reading_limit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::time::{Duration, Instant};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Failed(#[from] ProbeError),
    #[error("reading {0} {1}")]
    Unfinished(&'static str, Unfinished),
    #[error("an earlier read of {0} took too long, and still hangs")]
    StillHangs(&'static str),
}

/// The time that a launch has spent reading.
#[derive(Default)]
pub struct Budget(Duration);

/// The kind of process that reads. Slurm's do so in a forked copy: they change their user, which waits for a [`Helper`].
#[derive(Clone, Copy, PartialEq)]
pub enum Process {
    Daemon,
    Slurmstepd,
    Task,
}

pub struct Reader {
    process: Process,
    abandoned: Lock<Vec<Abandoned>>,
}

struct Abandoned {
    what: &'static str,
    still_hangs: Box<dyn Fn() -> bool + Send>,
}

impl Reader {
    pub fn new(process: Process) -> Self {
        Self {
            process,
            abandoned: Lock::default(),
        }
    }

    /// Does `work`, which reads `what`, and takes the time from `budget`.
    pub fn read<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        what: &'static str,
        budget: &mut Budget,
        work: impl FnOnce() -> Result<T, ProbeError> + Send + 'static,
    ) -> Result<T, ReadError> {
        self.read_beside(what, budget, work, || {})
    }

    /// Is [`Self::read`], but calls `meanwhile` if there is a helper to wait for.
    pub fn read_beside<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        what: &'static str,
        budget: &mut Budget,
        work: impl FnOnce() -> Result<T, ProbeError> + Send + 'static,
        meanwhile: impl FnOnce(),
    ) -> Result<T, ReadError> {
        let hanging = self.abandoned.with(|abandoned| {
            abandoned.retain(|read| (read.still_hangs)());
            abandoned.first().map(|read| read.what)
        });
        if let Some(earlier) = hanging {
            return Err(ReadError::StillHangs(earlier));
        }
        let started = Instant::now();
        let deadline = started + reading_limit().saturating_sub(budget.0);
        let abandon = |still_hangs| {
            self.abandoned
                .with(|all| all.push(Abandoned { what, still_hangs }))
        };
        let outcome = if self.process != Process::Daemon {
            // Nothing tells when that copy ends, but such a host lives for one step only.
            in_child(deadline, work).inspect_err(|error| {
                if matches!(error, Unfinished::Late) {
                    abandon(Box::new(|| true));
                    if self.process == Process::Slurmstepd {
                        evict_workers(None);
                    }
                }
            })
        } else {
            Helper::start(work).and_then(|helper| {
                meanwhile();
                let outcome = helper.wait(deadline);
                if matches!(outcome, Err(Unfinished::Late)) {
                    abandon(Box::new(move || {
                        matches!(helper.wait(started), Err(Unfinished::Late))
                    }));
                }
                outcome
            })
        };
        budget.0 += started.elapsed();
        Ok(outcome.map_err(|error| ReadError::Unfinished(what, error))??)
    }
}
