//! What Slurm's variables say of a task and its siblings.

use super::{Found, Launcher};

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
