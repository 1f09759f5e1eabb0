//! One step on one node: what slurmstepd reads for it, and how each task is then placed.
//!
//! Both read in a child process, since hwloc can crash and a mount can hang, and together they have one
//! time limit. If either fails, the tasks run untouched and the first of them says why.
#![forbid(unsafe_code)]

use nearnic_core::probe::process::{self, say};
use nearnic_core::probe::{self, Depth, Hardware, hwloc};
use nearnic_core::request::launcher::{Kind, Launched, Launcher, SrunChoices, Task};
use nearnic_core::settings::{Layer, Layers, Policy, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_os::task::{Declined, Placement, Subject, hardware, own_task};
use nearnic_os::{Claims, FirstOnly, evict_workers, in_child, reading_limit};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

pub struct Step {
    count: usize,
    choices: SrunChoices,
    /// These lack the job's layer, which each task has for itself.
    layers: Layers,
    /// `None` where nearnic is off.
    node: Result<Option<Node>, Declined>,
    topology: Option<PathBuf>,
    time_left: Duration,
    /// The GPUs that nearnic gave to this step and others, if it gives any.
    claims: Option<Claims>,
    busy_gpus: Vec<usize>,
    complainer: Option<FirstOnly>,
    refusal_teller: Option<FirstOnly>,
    ended: AtomicUsize,
}

/// What slurmstepd read.
#[derive(Serialize, Deserialize)]
struct Node {
    /// It is kept only where the job names a sysfs of its own, which root does not read.
    hardware: Option<Hardware>,
    snapshot: Snapshot,
}

impl Step {
    /// `words` are those of the line in plugstack.conf, and `job` is the step's environment.
    pub fn new(words: &[String], flags: Layer, job: &Vars, count: usize) -> Self {
        let deadline = Instant::now() + reading_limit();
        let mut layers = Layers {
            job: Layer::from_vars(job, false),
            flags,
            ..Layers::default()
        };
        let node = read_node(&mut layers, words, job, deadline);
        let gives_gpus = layers
            .resolve()
            .is_ok_and(|it| it.assign.gpus && !it.observe);
        let gpus = match &node {
            Ok(Some(node)) if gives_gpus => node.snapshot.node.gpus.len(),
            _ => 0,
        };
        let path = format!("/run/nearnic-{}.gpus", process::hostname());
        let claims = (gpus > 0)
            .then(|| Claims::open(path.as_ref()).ok())
            .flatten();
        let is_busy = |&gpu: &usize| claims.as_ref().is_some_and(|claims| claims.is_taken(gpu));
        layers.job = Layer::default();
        Self {
            count,
            choices: SrunChoices::of(job),
            layers,
            node,
            topology: named_topology(words),
            time_left: deadline.saturating_duration_since(Instant::now()),
            busy_gpus: (0..gpus).filter(is_busy).collect(),
            claims,
            complainer: FirstOnly::new().ok(),
            refusal_teller: FirstOnly::new().ok(),
            ended: AtomicUsize::new(0),
        }
    }

    /// Binds the calling task, and changes its variables through `set_variable`.
    pub fn place(
        &self,
        local_rank: usize,
        vars: &Vars,
        set_variable: impl FnMut(&str, Option<&str>),
    ) {
        let is_first =
            |once: &Option<FirstOnly>| once.as_ref().map_or(local_rank == 0, FirstOnly::is_first);
        let mut placement = match self.plan(local_rank, vars) {
            Ok(placement) => placement,
            Err(declined) if is_first(&self.complainer) => return say(&declined.to_string()),
            Err(_) => return,
        };
        placement.hand_down_topology(self.topology.as_deref());
        if !placement.complaints.is_empty() && is_first(&self.complainer) {
            placement.complaints.iter().for_each(|line| say(line));
        }
        let changes = &placement.changes;
        changes
            .notes
            .iter()
            .chain(&changes.report)
            .for_each(|line| say(line));
        if let Some(claims) = &self.claims {
            // Without the claim, a later step only knows less.
            placement.gpus.iter().for_each(|&gpu| _ = claims.claim(gpu));
        }
        match placement.apply(set_variable) {
            Err(refusal) if is_first(&self.refusal_teller) => {
                say(&format!(
                    "{} local rank {local_rank}: {refusal}",
                    process::hostname()
                ));
            }
            _ => {}
        }
    }

    /// Cleans up after the last task.
    pub fn task_ended(&self, step: u32) {
        if self.ended.fetch_add(1, Ordering::Relaxed) + 1 != self.count {
            return;
        }
        // slurmstepd outlives its tasks, by long enough for a script's next step to start.
        if let Some(claims) = &self.claims {
            let _ = claims.release();
        }
        // A reader that was late has been complained of.
        if !self.complainer.as_ref().is_some_and(FirstOnly::is_first) {
            evict_workers(Some(step));
        }
    }

    fn plan(&self, local_rank: usize, vars: &Vars) -> Result<Placement, Declined> {
        let node = self.node.as_ref().map_err(Clone::clone)?;
        let layers = Layers {
            job: Layer::from_vars(vars, true),
            ..self.layers.clone()
        };
        let mut settings = layers.resolve().map_err(Declined::because)?;
        if node.is_none() {
            settings.policy = Policy::Off;
        }
        let launched = Launched {
            by: Kind::Slurm,
            local_rank,
            count: Some(self.count),
        };
        let job = Launcher(|name: &str| vars.get(name).map(String::from)).job_name(Kind::Slurm);
        let place = |snapshot, task: Task| {
            let mut request = task.request(launched, vars, &layers);
            // A lone task may be a launcher, which must see all of its GPUs, busy or not.
            if self.count > 1 || settings.assign.by_flag {
                request.busy_gpus.clone_from(&self.busy_gpus);
            }
            let subject = Subject {
                local_rank,
                job: job.as_deref().unwrap_or_default(),
                layers: &layers,
                settings: &settings,
                request,
            };
            Placement::of(snapshot, true, &subject).map_err(Declined::because)
        };
        let Some(node) = node.as_ref().filter(|_| !settings.is_off()) else {
            // It reads nothing, but takes back what an outer launch wrote.
            return place(Snapshot::default(), Task::default());
        };
        let placed = in_child(Instant::now() + self.time_left, || {
            let task = Task {
                // A policy that slurmd was started with is not the user's.
                has_memory_policy: false,
                srun: Some(self.choices),
                ..own_task(vars)
            };
            place(node.as_seen_with(&settings)?, task)
        });
        placed.map_err(|error| Declined::unfinished(error, None))?
    }
}

impl Node {
    fn as_seen_with(&self, settings: &Settings) -> Result<Snapshot, Declined> {
        match &self.hardware {
            Some(hardware) => {
                probe::look(hardware, settings, Depth::Launch).map_err(Declined::because)
            }
            None => Ok(self.snapshot.clone()),
        }
    }
}

/// Fills in the administrator's layers, and looks at the node unless the settings then say off.
fn read_node(
    layers: &mut Layers,
    words: &[String],
    job: &Vars,
    deadline: Instant,
) -> Result<Option<Node>, Declined> {
    let others = words.iter().filter(|word| topology(word).is_none());
    layers.launcher = Layer::from_words("plugstack.conf", others).map_err(Declined::because)?;
    let own = Vars::from_entries(&process::environment());
    layers.launcher.overlay(Layer::from_own_vars(&own));
    // The site file is the lowest layer, so it cannot switch on what another switches off.
    if layers.resolve_leniently().0.is_off() {
        return Ok(None);
    }
    let replay = named_topology(words).or_else(hwloc::replay_requested);
    let look = || {
        let site = probe::site_file().map_err(Declined::because)?;
        let layers = Layers {
            site,
            ..layers.clone()
        };
        let settings = layers.resolve().map_err(Declined::because)?;
        if settings.is_off() {
            return Ok((layers.site, None));
        }
        let hardware = hardware(replay.as_deref())?;
        let snapshot =
            probe::look(&hardware, &settings, Depth::Launch).map_err(Declined::because)?;
        let sysfs = job
            .get("NEARNIC_SYSFS_ROOT")
            .filter(|path| !path.is_empty());
        let is_others = sysfs.is_some_and(|path| Path::new(path) != settings.sysfs_root);
        let hardware = is_others.then_some(hardware);
        Ok::<_, Declined>((layers.site, Some(Node { hardware, snapshot })))
    };
    let answer = in_child(deadline, look);
    let (site, node) = answer.map_err(|error| Declined::unfinished(error, replay.as_deref()))??;
    layers.site = site;
    Ok(node)
}

fn topology(word: &str) -> Option<&str> {
    let (name, path) = word.split_once('=')?;
    name.eq_ignore_ascii_case("topology").then_some(path)
}

fn named_topology(words: &[String]) -> Option<PathBuf> {
    words
        .iter()
        .rev()
        .find_map(|word| topology(word))
        .map(PathBuf::from)
}
