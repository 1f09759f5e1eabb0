//! What a launch means, decided once. Nothing after [`Job::interpret`] reads a variable.

use super::app::{App, Scope};
use super::{Environment, Ranks, Request};
use crate::node::CpuSet;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use std::sync::Arc;

/// Equal jobs have equal plans. What grows with the ranks is shared, and so compared by address.
#[derive(Clone, PartialEq)]
pub struct Job {
    pub ranks: Arc<Ranks>,
    /// See [`Request::other_numbering`].
    pub other_numbering: Arc<Vec<usize>>,
    /// Local ranks take these in turn; never none.
    pub apps: Vec<App>,
    pub cpus: Option<CpuSet>,
    pub binding_is_chosen: bool,
    pub memory_is_chosen: bool,
    pub keeps_gpu_list: bool,
    pub unconfined: bool,
}

impl Job {
    pub fn interpret(snapshot: &Snapshot, settings: &Settings, request: &Request) -> Self {
        let ranks = Arc::new(request.ranks.clone());
        let other_numbering = Arc::new(request.other_numbering.clone());
        Self::of_ranks(ranks, other_numbering, snapshot, settings, request)
    }

    /// Takes all from `request` but its ranks and their numbering.
    pub fn of_ranks(
        ranks: Arc<Ranks>,
        other_numbering: Arc<Vec<usize>>,
        snapshot: &Snapshot,
        settings: &Settings,
        request: &Request,
    ) -> Self {
        let app = |vars| App::interpret(snapshot, settings, request, vars);
        let alone = |vars| {
            let app = app(vars);
            let scope = app.likely_scope(&snapshot.node, ranks.count());
            vec![App { scope, ..app }]
        };
        let apps = match &request.environment {
            Environment::Shared(vars) => vec![app(Some(vars))],
            Environment::ByRank(all) if !all.is_empty() => all.iter().map(Some).map(app).collect(),
            Environment::Own(vars) => alone(Some(vars)),
            Environment::Hidden | Environment::ByRank(_) => alone(None),
        };
        Self {
            ranks,
            other_numbering,
            apps,
            cpus: request.job_cpus.clone(),
            binding_is_chosen: request.binding_is_chosen,
            memory_is_chosen: request.memory_is_chosen,
            keeps_gpu_list: request.keeps_gpu_list,
            unconfined: request.unconfined,
        }
    }

    pub fn app(&self, local_rank: usize) -> &App {
        &self.apps[local_rank % self.apps.len()]
    }

    /// Whether the rank's peers see the same GPUs, as far as can be told.
    pub fn shares_gpu_list(&self, local_rank: usize) -> bool {
        let (own, next) = (self.app(local_rank), self.app(local_rank + 1));
        own.scope != Scope::Rank && own.gpus() == next.gpus()
    }
}
