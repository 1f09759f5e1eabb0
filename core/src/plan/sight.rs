//! What a rank's environment shows: its variables without an outer launch's, and its GPUs.

use crate::node::Node;
use crate::request::visible::{self, Visibility, VisibleGpu, visibility};
use crate::request::{Environment, Request};
use crate::vars::Vars;
use crate::wrote;

/// Slurm sets this where it gives each task GPUs of its own.
const SLURM_GPU_BINDING: &str = "SLURMD_TRES_BIND";

#[derive(Clone)]
pub struct Sight {
    /// `None` where the environment is hidden.
    pub vars: Option<Vars>,
    /// The variables that an outer launch wrote, which `vars` has as they were before.
    pub outer: Vec<String>,
    pub visibility: Visibility,
    /// The GPU list is likely the rank's own, so it says nothing of its peers'.
    pub is_private: bool,
}

impl Sight {
    /// One for each environment that ranks take in turn; never none.
    pub fn all(node: &Node, request: &Request) -> Vec<Self> {
        let of = |vars| Self::of(node, request, vars);
        match &request.environment {
            Environment::Shared(vars) => vec![of(Some(vars))],
            Environment::Own(vars) => {
                let mut sight = of(Some(vars));
                sight.is_private = sight.looks_private(node, request.ranks.count());
                vec![sight]
            }
            Environment::ByRank(all) if !all.is_empty() => {
                all.iter().map(|vars| of(Some(vars))).collect()
            }
            Environment::Hidden | Environment::ByRank(_) => {
                let mut sight = of(None);
                sight.is_private = sight.looks_private(node, request.ranks.count());
                vec![sight]
            }
        }
    }

    fn of(node: &Node, request: &Request, given: Option<&Vars>) -> Self {
        let keep = |name: &str| request.keeps_gpu_list && visible::VARIABLES.contains(&name);
        let (vars, outer) = given.map(|vars| wrote::take_back(vars, keep)).unzip();
        let unseen = Vars::default();
        Self {
            visibility: visibility(node, vars.as_ref().unwrap_or(&unseen), request.unconfined),
            vars,
            outer: outer.unwrap_or_default(),
            is_private: false,
        }
    }

    pub fn looks_private(&self, node: &Node, ranks: Option<usize>) -> bool {
        let (seen, all) = match &self.visibility {
            Visibility::Unsure { named, .. } => return *named && ranks != Some(1),
            Visibility::Known { gpus, .. } => (
                gpus.len(),
                node.gpus.iter().map(|it| it.id.tiles()).sum::<usize>(),
            ),
        };
        let is_narrow = seen > 0 && distinct(self.gpus()).len() < node.gpus.len();
        let bound_by_slurm = self.get(SLURM_GPU_BINDING).is_some();
        // With too few GPUs for each rank to have such a list of its own, they share it.
        let could_all_differ = seen * ranks.unwrap_or(0) <= all;
        is_narrow && ranks != Some(1) && (seen == 1 || bound_by_slurm || could_all_differ)
    }

    /// A node's only GPU says nothing of a rank, unless the rank names it.
    pub fn names_no_gpu(&self) -> bool {
        match &self.visibility {
            Visibility::Known { gpus, narrowed } => gpus
                .iter()
                .all(|gpu| !narrowed && gpu.index == gpus[0].index),
            Visibility::Unsure { .. } => false,
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.vars.as_ref()?.get(name)
    }

    /// The devices that the rank is known to see, in its runtime's order.
    pub fn gpus(&self) -> &[VisibleGpu] {
        match &self.visibility {
            Visibility::Known { gpus, .. } => gpus,
            Visibility::Unsure { .. } => &[],
        }
    }
}

/// The node's GPUs among `devices`, of which a GPU's tiles are several.
pub fn distinct(devices: &[VisibleGpu]) -> Vec<usize> {
    let mut gpus: Vec<_> = devices.iter().map(|device| device.index).collect();
    gpus.dedup();
    gpus
}
