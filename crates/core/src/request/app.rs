//! What one environment says: the GPUs that its ranks see, and what their user has chosen.

use super::launcher::{GPU_LISTS, identity};
use super::narrowing::Narrowing;
use super::visible::{self, Visibility, VisibleGpu, visibility};
use super::{Request, level_zero};
use crate::library::{Choices, Sources};
use crate::node::Node;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::vars::Vars;
use crate::wrote;

pub const THREADS: &str = "OMP_NUM_THREADS";
pub const PLACES: &str = "OMP_PLACES";
pub const PROC_BIND: &str = "OMP_PROC_BIND";
pub const JAX_DEVICES: &str = "JAX_LOCAL_DEVICE_IDS";

#[derive(Clone, PartialEq)]
pub struct App {
    /// The environment cannot be seen, as in Slurm's PMIx hook.
    pub is_hidden: bool,
    pub visibility: Visibility,
    /// What `assign` may hand out, which leaves out a GPU for the monitor.
    pub devices: Vec<VisibleGpu>,
    /// The same, with whole cards cut into their tiles.
    pub tiles: Vec<VisibleGpu>,
    /// The entries of a list of MIG instances whose GPUs cannot be found.
    pub instances: Vec<String>,
    pub has_gpu_list: bool,
    pub scope: Scope,
    pub narrowing: Option<Narrowing>,
    pub libraries: Choices,
    /// The user has set these of OpenMP's, JAX's and the templates' variables.
    pub already_set: Vec<String>,
    /// The user places threads in a way that OpenMP's variables would contradict.
    pub places_threads: bool,
    pub runs_one_thread: bool,
    /// What an earlier placement wrote, each with the value that it gets back.
    pub stale: Vec<(String, Option<String>)>,
}

/// Who has a GPU list.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Job,
    /// Several ranks, but other apps may have other lists.
    App,
    /// Likely one rank alone, so it says nothing of its peers'.
    Rank,
}

/// Returns `vars` without what an earlier placement wrote, and the names that differ.
///
/// A narrowed GPU list is all that a launch inside the rank may use, so only placing the same rank
/// again gets the wider one back.
pub fn without_stale(vars: &Vars, keeps_gpu_list: bool) -> (Vars, Vec<String>) {
    let stays = has_narrowed_list(vars)
        && (keeps_gpu_list || !wrote::is_for_this_rank(vars, identity(vars).as_deref()));
    let is_of_list = |name: &str| visible::VARIABLES.contains(&name) || name == wrote::GPUS_WERE;
    wrote::take_back(vars, |name| stays && is_of_list(name))
}

/// The first list in the record is the one within which the others count.
fn has_narrowed_list(vars: &Vars) -> bool {
    let first = wrote::recorded(vars).find(|(name, _)| GPU_LISTS.contains(name));
    first.is_some_and(|(_, is_unchanged)| is_unchanged)
}

impl App {
    pub fn interpret(
        snapshot: &Snapshot,
        settings: &Settings,
        request: &Request,
        given: Option<&Vars>,
    ) -> Self {
        let node = &snapshot.node;
        let fresh = given.map(|vars| without_stale(vars, request.keeps_gpu_list));
        let (vars, stale) = fresh.unwrap_or_default();
        let is_set = |name: &&str| vars.get(name).is_some();
        let visibility = visibility(node, &vars, request.unconfined);
        let devices = visible::for_ranks(snapshot, &vars, &visibility);
        let any_gpu = match &visibility {
            Visibility::Known { gpus, .. } => gpus.first().map(|gpu| gpu.index),
            Visibility::Unsure { among, .. } => among.first().copied(),
        };
        let writable = [THREADS, PLACES, PROC_BIND, JAX_DEVICES].into_iter();
        let writable = writable.chain(settings.env.names());
        let earlier_value = |name: String| {
            let value = vars.get(&name).map(String::from);
            (name, value)
        };
        let gets_list_back = stale.iter().any(|name| GPU_LISTS.contains(&name.as_str()));
        // Slurm sets the first where it gives each task GPUs of its own.
        let is_ranks_own = is_set(&"SLURMD_TRES_BIND")
            || (given.is_some_and(has_narrowed_list) && !gets_list_back);
        Self {
            is_hidden: given.is_none(),
            visibility,
            tiles: level_zero::split(node, devices.clone(), usize::MAX, &vars),
            devices,
            instances: visible::unplaced_instances(node, &vars),
            has_gpu_list: GPU_LISTS.iter().any(is_set),
            scope: match request.environment {
                super::Environment::Own(_) if is_ranks_own => Scope::Rank,
                _ => Scope::Job,
            },
            narrowing: any_gpu.map(|gpu| Narrowing::for_gpu(node, gpu, &vars)),
            libraries: Choices::read(&Sources {
                vars: given.and(Some(&vars)),
                files: &snapshot.library_variables,
            }),
            already_set: writable.filter(is_set).map(String::from).collect(),
            places_threads: ["GOMP_CPU_AFFINITY", "KMP_AFFINITY"].iter().any(is_set),
            runs_one_thread: vars.get(THREADS).map(str::trim) == Some("1"),
            stale: stale.into_iter().map(earlier_value).collect(),
        }
    }

    /// Guesses who else has the list, where the launcher does not say. A list that Slurm or nearnic
    /// narrowed for the rank has been marked as its own already.
    pub fn likely_scope(&self, node: &Node, ranks: Option<usize>) -> Scope {
        let is_private = match &self.visibility {
            _ if ranks == Some(1) => false,
            Visibility::Unsure { named, .. } => *named,
            Visibility::Known { gpus, .. } => {
                let devices: usize = node.gpus.iter().map(|gpu| gpu.id.tiles()).sum();
                let is_narrow = !gpus.is_empty() && distinct(gpus).len() < node.gpus.len();
                // With too few GPUs for each rank to have such a list of its own, they share it.
                let could_all_differ = gpus.len() * ranks.unwrap_or(0) <= devices;
                is_narrow && (gpus.len() == 1 || self.scope == Scope::Rank || could_all_differ)
            }
        };
        if is_private { Scope::Rank } else { Scope::App }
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

    pub fn sees_no_gpu(&self) -> bool {
        matches!(&self.visibility, Visibility::Known { gpus, .. } if gpus.is_empty())
    }

    /// The devices that the rank is known to see, in its runtime's order.
    pub fn gpus(&self) -> &[VisibleGpu] {
        match &self.visibility {
            Visibility::Known { gpus, .. } => gpus,
            Visibility::Unsure { .. } => &[],
        }
    }

    pub fn has_set(&self, name: &str) -> bool {
        self.already_set.iter().any(|set| set == name)
    }
}

/// The node's GPUs among `devices`, of which a GPU's tiles are several.
pub fn distinct(devices: &[VisibleGpu]) -> Vec<usize> {
    let mut gpus: Vec<_> = devices.iter().map(|device| device.index).collect();
    gpus.dedup();
    gpus
}
