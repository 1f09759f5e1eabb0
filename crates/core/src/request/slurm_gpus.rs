//! Which GPUs the ordinals of a Slurm task count, where its device cgroup cannot be seen.
//!
//! Slurm counts from 0 within the GPUs that it gave if it constrains devices, and across the node
//! if it does not. Its own lists of the step's GPUs often allow only one of those readings.
//!
//! A step with GPUs 4 and 5 whose task has `0,1` must be constrained, and one whose task has `4,5`
//! cannot be. With GPUs 1 and 2, a task's `1` could be either GPU.

use crate::text::entries;
use crate::vars::Vars;

pub const JOB: &str = "SLURM_JOB_ID";
pub const STEP_GPUS: &str = "SLURM_STEP_GPUS";
pub const JOB_GPUS: &str = "SLURM_JOB_GPUS";
pub const GPUS_ON_NODE: &str = "SLURM_GPUS_ON_NODE";

pub enum Counted {
    /// The ordinals count these GPUs.
    Exactly(Vec<usize>),
    /// They name some of these.
    Among(Vec<usize>),
}

fn numbers(list: &str) -> Option<Vec<usize>> {
    entries(list).map(|entry| entry.parse().ok()).collect()
}

/// `all` are the node's GPUs in their runtime's order, and `list` the task's own.
pub fn counted(all: &[usize], list: &str, vars: &Vars, unconfined: bool) -> Counted {
    use Counted::{Among, Exactly};
    let Some(ordinals) = numbers(list).filter(|ordinals| !ordinals.is_empty()) else {
        return Exactly(all.to_vec());
    };
    let from_zero = ordinals.iter().all(|&ordinal| ordinal < ordinals.len());
    let may_be_renumbered = from_zero && !unconfined;
    let Some(mut given) = vars.get(STEP_GPUS).or(vars.get(JOB_GPUS)).and_then(numbers) else {
        let may_be_any = may_be_renumbered && vars.get(JOB).is_some() && ordinals.len() < all.len();
        return if may_be_any {
            Among(all.to_vec())
        } else {
            Exactly(all.to_vec())
        };
    };
    given.sort_unstable();
    // Where each task has a cgroup of its own, Slurm tells them all the step's first GPUs.
    let on_node = vars.get(GPUS_ON_NODE).and_then(|count| count.parse().ok());
    if may_be_renumbered && on_node > Some(given.len()) {
        return Among(all.to_vec());
    }
    let gpus: Option<Vec<_>> = given.iter().map(|&gpu| all.get(gpu).copied()).collect();
    let Some(gpus) = gpus else {
        return Among(all.to_vec());
    };
    let may_be_constrained = ordinals.iter().all(|&ordinal| ordinal < given.len());
    let may_be_global = ordinals.iter().all(|ordinal| given.contains(ordinal));
    let readings_differ = || ordinals.iter().any(|&ordinal| given[ordinal] != ordinal);
    if !may_be_constrained {
        return Exactly(all.to_vec());
    }
    // A task may be constrained further than the step or job that the list describes.
    let may_have_fewer = may_be_renumbered && ordinals.len() < given.len();
    if may_have_fewer || (may_be_global && readings_differ()) {
        Among(gpus)
    } else {
        Exactly(gpus)
    }
}
