//! The ranks of a job that no launcher numbered, such as the workers of vLLM, Ray or `multiprocessing`.
//!
//! A process becomes a rank when it is first busy or has work on a GPU, and takes the lowest number that no living
//! process of its job has. So programs that a script runs in turn are all rank 0, and are never taken to share a CPU.

use super::record::ProcessUse;
use crate::watch::processes::Member;
use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Default)]
pub struct Workers {
    /// By the process's id.
    numbers: HashMap<u32, usize>,
    /// The processes that had work on a GPU in the last sample.
    pub on_gpus: BTreeSet<u32>,
}

impl Workers {
    /// Returns the workers' numbers, by process. With `shows_idle`, a job without a worker has its largest process
    /// for rank 0.
    pub fn number(
        &mut self,
        uses: &[(&Member, ProcessUse)],
        shows_idle: bool,
    ) -> HashMap<u32, usize> {
        let mut jobs = BTreeMap::<&str, Vec<&ProcessUse>>::new();
        for (member, used) in uses {
            if member.rank.is_none() {
                jobs.entry(&member.job).or_default().push(used);
            }
        }
        let before = std::mem::take(&mut self.numbers);
        let mut stand_ins = Vec::new();
        for processes in jobs.values() {
            let mut taken: BTreeSet<_> = processes
                .iter()
                .filter_map(|used| before.get(&used.pid).copied())
                .collect();
            for used in processes {
                if let Some(&number) = before.get(&used.pid) {
                    self.numbers.insert(used.pid, number);
                } else if used.is_busy() || self.on_gpus.contains(&used.pid) {
                    let number = (0..).find(|number| !taken.contains(number)).unwrap_or(0);
                    taken.insert(number);
                    self.numbers.insert(used.pid, number);
                }
            }
            if taken.is_empty() && shows_idle {
                stand_ins.extend(processes.iter().max_by_key(|used| used.weight()));
            }
        }
        let mut numbers = self.numbers.clone();
        numbers.extend(stand_ins.iter().map(|used: &&ProcessUse| (used.pid, 0)));
        numbers
    }
}
