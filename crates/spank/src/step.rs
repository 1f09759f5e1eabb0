//! One step on one node: what slurmstepd reads for it, and how each task is then placed.
//!
//! Both read in a child process, since hwloc can crash and a mount can hang, and together they have one
//! time limit. A task that is left untouched says why, unless another has given the same reason.
#![forbid(unsafe_code)]

use nearnic_core::interfaces::Interfaces;
use nearnic_core::request::JobHosts;
use nearnic_core::request::launcher::{Kind, Launched, SrunChoices, Task};
use nearnic_core::settings::{Layer, Layers, Policy, Settings};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_os::probe::{self, Depth, Hardware, hwloc, process};
use nearnic_os::task::{Declined, OwnRank, Placement, hardware, own_task};
use nearnic_os::{Reader, Siblings, Unfinished, in_grandchild_for, reading_limit, say};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

pub struct Step {
    count: usize,
    choices: SrunChoices,
    /// The settings without the job's own variables, which each task reads for itself.
    layers: Layers,
    /// `None` where nearnic is off.
    node: Result<Option<Node>, Declined>,
    topology: Option<PathBuf>,
    time_left: Duration,
    siblings: Siblings,
    ended: AtomicUsize,
}

/// What slurmstepd read.
#[derive(Serialize, Deserialize)]
struct Node {
    /// Present only if the job names a sysfs of its own. Root does not read that, so each task does.
    hardware: Option<Hardware>,
    snapshot: Snapshot,
}

impl Step {
    /// `words` are those of the line in plugstack.conf, and `job` is the step's environment.
    pub fn new(words: &[String], flags: Layer, job: &Vars, count: usize) -> std::io::Result<Self> {
        let deadline = Instant::now() + reading_limit();
        let mut layers = Layers {
            job: Layer::from_vars(job, false),
            flags,
            ..Layers::default()
        };
        let node = read_node(&mut layers, words, job, deadline);
        layers.job = Layer::default();
        Ok(Self {
            count,
            choices: SrunChoices::read(job),
            layers,
            node,
            topology: named_topology(words),
            time_left: deadline.saturating_duration_since(Instant::now()),
            siblings: Siblings::new(count)?,
            ended: AtomicUsize::new(0),
        })
    }

    /// Binds the calling task, and changes its variables through `set_variable`.
    pub fn place(
        &self,
        local_rank: usize,
        vars: &Vars,
        program: &OsStr,
        set_variable: impl FnMut(&str, Option<&str>),
    ) {
        let host = process::hostname();
        let mut placement = match self.plan(local_rank, vars, program) {
            Ok(placement) => placement,
            Err(Declined(cause)) => {
                return self.say_once(&format!("{host}: {cause}; no card is chosen for this job"));
            }
        };
        placement.hand_down_topology(self.topology.as_deref());
        let changes = &placement.changes;
        for message in placement.complaints.iter().chain(&changes.notes) {
            self.say_once(message);
        }
        if let Some(report) = &changes.report {
            say(report);
        }
        // Each rank is refused its own cores, and one example is enough.
        match placement.apply(set_variable) {
            Err(refusal) if self.siblings.is_first_to_say("refused") => {
                say(&format!("{host} local rank {local_rank}: {refusal}"));
            }
            _ => {}
        }
    }

    fn say_once(&self, message: &str) {
        if self.siblings.is_first_to_say(message) {
            say(message);
        }
    }

    pub fn task_ended(&self, step: u32) {
        if self.ended.fetch_add(1, Ordering::Relaxed) + 1 == self.count {
            self.siblings.evict_readers(step);
        }
    }

    fn plan(&self, local_rank: usize, vars: &Vars, program: &OsStr) -> Result<Placement, Declined> {
        let node = self.node.as_ref().map_err(Clone::clone)?;
        let layers = Layers {
            job: Layer::from_vars(vars, true),
            ..self.layers.clone()
        };
        let mut settings = layers.resolve()?;
        if node.is_none() {
            settings.policy = Policy::Off;
        }
        let rank = OwnRank {
            launched: Launched {
                by: Kind::Slurm,
                local_rank,
                count: Some(self.count),
            },
            vars,
            program,
            layers: &layers,
            settings: &settings,
        };
        let node = match node {
            Some(node) if !settings.is_off() => node,
            // This reads nothing, but takes back what an outer launch wrote.
            _ => return Placement::plan(&rank, &Task::default(), Snapshot::default(), false),
        };
        let found = &node.snapshot.node;
        let has_devices = !found.cards.is_empty() || !found.gpus.is_empty();
        let has_list = Interfaces::judge(&node.snapshot, &settings).have_list();
        if !has_devices && !has_list && node.hardware.is_none() {
            // No file or device of the task's matters here, so it needs no reader.
            return Placement::plan(&rank, &self.task(vars), node.snapshot.clone(), false);
        }
        let placed = in_grandchild_for(self.time_left, || {
            (self.siblings).reading(local_rank, || self.read_and_plan(&rank, node))
        });
        placed.map_err(|error| Declined::unfinished(error, None))?
    }

    fn task(&self, vars: &Vars) -> Task {
        Task {
            // A policy that slurmd was started with is not the user's.
            has_memory_policy: false,
            srun: Some(self.choices),
            ..own_task(vars)
        }
    }

    fn read_and_plan(&self, rank: &OwnRank, node: &Node) -> Result<Placement, Declined> {
        let snapshot = match &node.hardware {
            Some(hardware) => look(hardware, rank.settings, rank.vars)?,
            None => node.snapshot.clone(),
        };
        Placement::plan(rank, &self.task(rank.vars), snapshot, true)
    }
}

/// Fills in the administrator's layers, and reads the node unless the settings then say off.
fn read_node(
    layers: &mut Layers,
    words: &[String],
    job: &Vars,
    deadline: Instant,
) -> Result<Option<Node>, Declined> {
    let others = words.iter().filter(|word| topology(word).is_none());
    layers.launcher = Layer::from_words("plugstack.conf", others)?;
    let own = Vars::from_entries(&process::environment());
    layers.launcher.overlay(Layer::from_own_vars(&own));
    // The site file is the lowest layer, so it cannot switch on what another switches off.
    if layers.resolve_leniently().0.is_off() {
        return Ok(None);
    }
    let replay = named_topology(words).or_else(hwloc::replay_requested);
    let replay = replay.as_deref();
    let reader = Reader::start(|answers| answers.send(&read_as_root(layers, replay, job)));
    let answer = reader.and_then(|mut reader| {
        let answer = reader.answer::<Result<_, Declined>>(deadline);
        if matches!(answer, Err(Unfinished::Late)) {
            reader.evict();
        }
        answer
    });
    let node;
    (layers.site, node) = answer.map_err(|error| Declined::unfinished(error, replay))??;
    Ok(node)
}

/// Returns the site file's layer, and the node.
fn read_as_root(
    layers: &Layers,
    replay: Option<&Path>,
    job: &Vars,
) -> Result<(Layer, Option<Node>), Declined> {
    let layers = Layers {
        site: probe::site_file()?,
        ..layers.clone()
    };
    let settings = layers.resolve()?;
    if settings.is_off() {
        return Ok((layers.site, None));
    }
    let hardware = hardware(replay)?;
    let snapshot = look(&hardware, &settings, job)?;
    let sysfs = job
        .get("NEARNIC_SYSFS_ROOT")
        .filter(|path| !path.is_empty());
    let is_jobs_own = sysfs.is_some_and(|path| Path::new(path) != settings.sysfs_root);
    let hardware = is_jobs_own.then_some(hardware);
    Ok((layers.site, Some(Node { hardware, snapshot })))
}

fn look(hardware: &Hardware, settings: &Settings, job: &Vars) -> Result<Snapshot, Declined> {
    let mut snapshot = probe::look(hardware, settings, Depth::Launch)?;
    probe::add_reach(&mut snapshot, settings, &JobHosts::of_slurm_step(job))?;
    Ok(snapshot)
}

fn topology(word: &str) -> Option<&str> {
    let (name, path) = word.split_once('=')?;
    name.eq_ignore_ascii_case("topology").then_some(path)
}

fn named_topology(words: &[String]) -> Option<PathBuf> {
    let last = words.iter().rev().find_map(|word| topology(word));
    last.map(PathBuf::from)
}
