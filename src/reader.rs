//! All of the component's reading, under a deadline.
//!
//! A launch has one [`Budget`] for everything that it reads. A reader that outlasts it is left to wait, and
//! until it comes back no other is sent after the same files. So readers do not pile up, and only the
//! first job waits for a dead mount.
#![forbid(unsafe_code)]

use super::lock::Lock;
use nearnic_core::settings::Settings;
use nearnic_os::probe::{self, PathVariables, ProbeError};
use nearnic_os::{Reader, Unfinished, in_grandchild, reading_limit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::time::{Duration, Instant};

/// With so many readers hanging, no other starts.
const MAX_HANGING: usize = 64;

#[derive(Clone, Debug, thiserror::Error)]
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

#[derive(Clone, Copy, PartialEq)]
pub enum Process {
    /// PRRTE or Open MPI 4. They reap every child, and pass over one that is not theirs.
    Launcher,
    /// It might mistake our child for one of its ranks, so we reap that ourselves.
    OtherHost,
    Slurmstepd,
    /// A task of Slurm's, about to run its program.
    Task,
}

/// What a reader is sent after.
#[derive(Clone)]
pub enum Files {
    Site,
    Node(Box<Settings>),
    /// Those that these variables of a job lead to.
    Job(PathVariables),
}

impl Files {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Site => "the site file",
            Self::Node(_) => "the node",
            Self::Job(_) => "the files in the job's paths",
        }
    }

    fn are_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Site, Self::Site) => true,
            (Self::Node(one), Self::Node(other)) => probe::same_look(one, other),
            (Self::Job(one), Self::Job(other)) => one == other,
            _ => false,
        }
    }
}

pub struct Readers {
    process: Process,
    /// slurmstepd keeps no reader, and lives for one step only.
    hanging: Lock<Vec<(Files, Option<Reader>)>>,
}

impl Readers {
    pub fn new(process: Process) -> Self {
        Self {
            process,
            hanging: Lock::default(),
        }
    }

    /// Does `work`, which reads each of `stages` in turn, and calls its argument between two of them.
    pub fn read<T: Serialize + DeserializeOwned>(
        &self,
        stages: &[Files],
        budget: &mut Budget,
        work: impl FnOnce(&mut dyn FnMut()) -> Result<T, ProbeError>,
    ) -> Result<T, ReadError> {
        self.refuse_what_hangs(stages)?;
        let started = Instant::now();
        let deadline = started + reading_limit().saturating_sub(budget.0);
        let mut stage = 0;
        let outcome = match self.process {
            Process::Task => in_grandchild(deadline, || work(&mut || {})),
            _ => Reader::start(|answers| {
                let result = work(&mut || answers.send(&None::<()>));
                answers.send(&Some(result));
            })
            .and_then(|reader| self.follow(reader, deadline, stages, &mut stage)),
        };
        budget.0 += started.elapsed();
        Ok(outcome.map_err(|error| ReadError::Unfinished(stages[stage].name(), error))??)
    }

    fn refuse_what_hangs(&self, stages: &[Files]) -> Result<(), ReadError> {
        self.hanging.with(|hanging| {
            hanging.retain(|(_, reader)| reader.as_ref().is_none_or(Reader::hangs));
            let is_full = hanging.len() >= MAX_HANGING;
            let mut hung = hanging.iter().map(|(files, _)| files);
            let hung =
                hung.find(|hung| is_full || stages.iter().any(|files| files.are_same_as(hung)));
            match hung {
                Some(files) => Err(ReadError::StillHangs(files.name())),
                None => Ok(()),
            }
        })
    }

    /// Waits for the reader's result, and counts in `stage` how far it has come.
    fn follow<T: DeserializeOwned>(
        &self,
        mut reader: Reader,
        deadline: Instant,
        stages: &[Files],
        stage: &mut usize,
    ) -> Result<T, Unfinished> {
        loop {
            match reader.answer(deadline) {
                Ok(Some(result)) => {
                    if self.process == Process::Launcher {
                        reader.leave_to_host();
                    }
                    return Ok(result);
                }
                Ok(None) => *stage += 1,
                Err(Unfinished::Late) => break,
                Err(error) => return Err(error),
            }
        }
        let kept = if self.process == Process::Slurmstepd {
            reader.evict();
            None
        } else {
            Some(reader)
        };
        let hung = (stages[*stage].clone(), kept);
        self.hanging.with(|hanging| hanging.push(hung));
        Err(Unfinished::Late)
    }
}
