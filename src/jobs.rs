//! The table of jobs, which is all that the component's lock guards.
//!
//! A job enters when it is registered or its variables arrive, gathers the host's answers, becomes a [`Launch`] at its
//! first fork, and leaves when it is deregistered. Nothing here reads, waits or plans.
#![forbid(unsafe_code)]

use super::daemon::Daemon;
use super::fork::Launch;
use super::lock::Lock;
use super::peers::{Inquiry, Peers, PeersError, Query, Whereabouts};
use super::planner::Planner;
use super::reader::ReadError;
use super::snapshots::Snapshots;
use nearnic_core::forward::Forwarded;
use nearnic_core::snapshot::Snapshot;
use nearnic_pmix::Value;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;

/// The look that a daemon took for tasks that will call `setup_fork` themselves.
pub type EarlyLook = Result<Arc<Snapshot>, ReadError>;

#[derive(Default)]
pub struct Jobs {
    jobs: BTreeMap<CString, Job>,
    registrations: u64,
}

#[derive(Default)]
struct Job {
    /// Where the job entered. A call from any other process comes from a forked task.
    process: u32,
    forwarded: Arc<Forwarded>,
    /// `None` before registration.
    inquiry: Option<Inquiry>,
    early_look: Option<EarlyLook>,
    launch: Option<Arc<Lock<Launch>>>,
}

/// How a fork goes on.
pub enum Next {
    /// The job is unknown.
    Decline,
    /// The host's answers are on their way.
    Wait,
    Fork {
        launch: Arc<Lock<Launch>>,
        in_task: bool,
    },
}

impl Jobs {
    /// Whatever changes a job makes its next fork plan afresh.
    fn change(&mut self, nspace: &CStr) -> &mut Job {
        let job = self.jobs.entry(nspace.into()).or_default();
        (job.process, job.launch) = (std::process::id(), None);
        job
    }

    pub fn forward(&mut self, nspace: &CStr, forwarded: Forwarded) {
        self.change(nspace).forwarded = Arc::new(forwarded);
    }

    /// Returns the first questions for the host.
    pub fn register<'a>(
        &mut self,
        nspace: &'a CStr,
        early_look: Option<EarlyLook>,
    ) -> Vec<Query<'a>> {
        self.registrations += 1;
        let (inquiry, queries) = Inquiry::start(nspace, self.registrations);
        let job = self.change(nspace);
        (job.inquiry, job.early_look) = (Some(inquiry), early_look);
        queries
    }

    /// Takes an answer, and returns the questions that it leads to.
    pub fn learn<'a>(&mut self, query: &Query<'a>, value: &Value) -> Vec<Query<'a>> {
        let inquiry = self
            .jobs
            .get_mut(query.nspace)
            .and_then(|job| job.inquiry.as_mut());
        inquiry
            .map(|inquiry| inquiry.learn(query, value))
            .unwrap_or_default()
    }

    pub fn whereabouts(&self, nspace: &CStr) -> Option<Whereabouts> {
        self.jobs.get(nspace)?.inquiry.as_ref()?.whereabouts()
    }

    pub fn deregister(&mut self, nspace: &CStr) {
        self.jobs.remove(nspace);
    }

    /// Finds the job's launch, or starts it. It says to wait only to a caller that is still `patient`.
    pub fn launch(&mut self, daemon: &Arc<Daemon>, nspace: &CStr, patient: bool) -> Next {
        let Some(job) = self.jobs.get_mut(nspace) else {
            return Next::Decline;
        };
        // A task makes its own, since another thread may have held the daemon's at the fork.
        let in_task = job.process != std::process::id();
        if !in_task {
            if let Some(launch) = job.launch.clone() {
                return Next::Fork { launch, in_task };
            }
        }
        let peers = match &job.inquiry {
            None => Ok(Peers::default()),
            // A task needs only the list of ranks, and has no thread that could bring more.
            Some(inquiry) if in_task || inquiry.is_complete() => inquiry.so_far(),
            Some(inquiry) if patient && inquiry.may_wait() => return Next::Wait,
            Some(_) => Err(PeersError::Late),
        };
        let early_look = job.early_look.as_ref().map(Result::as_ref);
        let failure = match (&peers, early_look) {
            (Err(error), _) => Some(error.to_string()),
            (_, Some(Err(error))) => Some(error.to_string()),
            _ => None,
        };
        let early_look = early_look.and_then(Result::ok).cloned();
        let planner = Planner::new(
            nspace.to_string_lossy().into_owned(),
            daemon.clone(),
            Snapshots::new(daemon.clone(), in_task, early_look),
            in_task,
            peers.unwrap_or_default(),
            failure,
        );
        let launch = Arc::new(Lock::new(Launch::new(planner, job.forwarded.clone())));
        if !in_task {
            job.launch = Some(launch.clone());
        }
        Next::Fork { launch, in_task }
    }
}
