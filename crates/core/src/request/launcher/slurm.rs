//! What Slurm's variables say of a task and its siblings.

use super::{Found, Launcher};
use crate::node::CpuSet;
use crate::request::Choice;
use crate::text::entries;
use crate::vars::Vars;

const CPU_BIND: &str = "SLURM_CPU_BIND";

/// Batch scripts, the extern step and interactive shells have step numbers from here up.
const FIRST_SPECIAL_STEP: usize = 0xffff_fff0;

impl<F: Fn(&str) -> Option<String>> Launcher<F> {
    pub(super) fn slurm(&self) -> Found {
        let Some(rank) = self.number("SLURM_LOCALID")? else {
            return Ok(None);
        };
        let step_layout = self.text("SLURM_STEP_TASKS_PER_NODE");
        // A batch script is told that it is task 0 of all those that the job asked for.
        let is_script = match self.known("SLURM_STEP_ID") {
            Some(step) => step >= FIRST_SPECIAL_STEP,
            None => rank == 0 && step_layout.is_none() && self.text("SLURM_JOB_ID").is_some(),
        };
        if is_script {
            return Ok(None);
        }
        let layout = step_layout.or_else(|| self.text("SLURM_TASKS_PER_NODE"));
        let node = self.number("SLURM_NODEID")?.unwrap_or(0);
        let count = match layout.and_then(|layout| tasks_on(&layout, node)) {
            None if self.number("SLURM_NNODES")? == Some(1) => self.number("SLURM_NTASKS")?,
            None => self.number("SLURM_NTASKS_PER_NODE")?,
            count => count,
        };
        Ok(Some((rank, count)))
    }
}

/// Slurm writes `4(x2),3` for two nodes of four tasks and one of three.
fn tasks_on(layout: &str, mut node: usize) -> Option<usize> {
    for run in layout.trim().split(',') {
        let (tasks, nodes) = run
            .trim_end_matches(')')
            .split_once("(x")
            .unwrap_or((run, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(later) => node = later,
            None => return tasks.parse().ok(),
        }
    }
    None
}

/// What the user asked srun for. It shows only before the tasks are forked: Slurm then replaces the
/// request with masks, in which its default looks like any other binding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SrunChoices {
    pub(super) cpus: Choice,
}

impl SrunChoices {
    /// Reads a step's environment as slurmstepd received it.
    pub fn read(step: &Vars) -> Self {
        Self {
            cpus: cpu_choice(step),
        }
    }
}

/// The words are not held to Slurm's list, since 22.05 writes such as `quiet,corescores`.
pub(super) fn cpu_choice(vars: &Vars) -> Choice {
    let mut words = entries(vars.get(CPU_BIND).unwrap_or_default());
    match words.find(|word| !["q", "quiet", "v", "verbose"].contains(word)) {
        None => Choice::Default,
        Some(word) if word.starts_with("no") => Choice::Unbound,
        Some(_) => Choice::Bound,
    }
}

/// Returns the CPUs of each of `count` local tasks, where Slurm lists them. A short list wraps, so
/// `mask_cpu:0x3*2,0xc` gives four tasks 0-1, 0-1, 2-3 and 0-1.
pub(super) fn masks(vars: &Vars, count: usize) -> Option<Vec<CpuSet>> {
    let (kind, list) = vars.get(CPU_BIND)?.split_once(':')?;
    let read = match kind.rsplit(',').next()? {
        "mask_cpu" => mask,
        "map_cpu" => single_cpu,
        _ => return None,
    };
    let mut masks = Vec::new();
    for entry in entries(list) {
        let (cpus, times) = entry.split_once('*').unwrap_or((entry, "1"));
        let times = times.parse::<usize>().ok()?.min(count - masks.len());
        masks.extend(std::iter::repeat_n(read(cpus)?, times));
    }
    let wrapped = masks.iter().cycle().take(count).cloned();
    (!masks.is_empty()).then(|| wrapped.collect())
}

/// Reads one hexadecimal number of any length.
fn mask(text: &str) -> Option<CpuSet> {
    let mut cpus = Vec::new();
    let digits = text.trim_start_matches("0x").chars().rev();
    for (place, digit) in digits.enumerate() {
        let bits = digit.to_digit(16)?;
        let set = (0..4).filter(|bit| (bits >> bit) & 1 == 1);
        cpus.extend(set.map(|bit| place * 4 + bit));
    }
    Some(cpus.into_iter().collect())
}

fn single_cpu(text: &str) -> Option<CpuSet> {
    let cpu = match text.strip_prefix("0x") {
        Some(digits) => usize::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let cpus = CpuSet::from_iter([cpu.ok()?]);
    // A number that no CPU can have is dropped.
    if cpus.is_empty() { None } else { Some(cpus) }
}
