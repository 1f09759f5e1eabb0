//! A rank's real CPU mask, memory policy and number of threads, against those that it should have.

use super::{RankReport, Running};
use nearnic_core::node::CpuSet;
use nearnic_core::plan::{MemoryPolicy, Plan, Share};
use nearnic_core::render::Binding;
use nearnic_core::text::{entries, joined, quoted};
use nearnic_core::vars::Vars;
use nearnic_core::wrote;

const THREADS: &str = "OMP_NUM_THREADS";

impl RankReport {
    pub(super) fn check_binding(&mut self, plan: &Plan, share: &Share, running: &Running) {
        let (facts, vars) = (&running.facts, running.facts.vars);
        let recorded = vars.get(wrote::BINDING).or(vars.get(wrote::BOUND));
        let meant = match recorded.map(Binding::from_variable) {
            Some(Ok(binding)) => binding,
            Some(Err(error)) => {
                self.add_problem("cores", error.to_string());
                Binding::default()
            }
            None => Binding {
                cpus: if share.rebinds {
                    share.cpus.clone()
                } else {
                    None
                },
                memory: share.memory.clone(),
            },
        };
        let expected = [&facts.expected_cpus, &meant.cpus, &running.launcher_cpus];
        self.check_cores(facts.cpus.as_ref(), expected.into_iter().flatten().next());

        self.memory = running.memory.as_ref().map(describe);
        // Before Linux 5.15 only one node can be preferred, and the default stands in for several.
        let stands_in = |meant: &MemoryPolicy| {
            running.memory.is_none() && !meant.strict && meant.nodes.iter().count() > 1
        };
        let wrong =
            |meant: &MemoryPolicy| Some(meant) != running.memory.as_ref() && !stands_in(meant);
        if let Some(meant) = meant.memory.filter(wrong) {
            let real = self.memory.as_deref().unwrap_or("the default");
            let problem = format!("its memory policy is {real}, not {}", describe(&meant));
            self.add_problem("memory", problem);
        }

        let first_level = vars.get(THREADS).and_then(|list| entries(list).next());
        self.threads = first_level.and_then(|count| count.parse().ok());
        if plan.settings.assign.threads {
            self.check_threads(share, facts.cpus.as_ref(), vars);
        }
    }

    fn check_cores(&mut self, real: Option<&CpuSet>, expected: Option<&CpuSet>) {
        self.cores = joined(real, "");
        if let Some(expected) = expected.filter(|&expected| Some(expected) != real) {
            let problem = format!("its cores are {}, not {expected}", self.cores);
            self.add_problem("cores", problem);
        }
    }

    fn check_threads(&mut self, share: &Share, cpus: Option<&CpuSet>, vars: &Vars) {
        let cpus = cpus.map_or(usize::MAX, |cpus| cpus.iter().count());
        let is_changed = wrote::changed(vars).any(|name| name == THREADS);
        let problem = match (vars.get(THREADS), self.threads) {
            (None, _) if is_changed || share.threads.is_some() => "is not set".into(),
            (Some(value), None) => format!("is {}, which is no number", quoted(value)),
            (_, Some(count)) if count > cpus => {
                format!("is {count}, more than its cores {}", self.cores)
            }
            _ => return,
        };
        self.add_problem("cores", format!("{THREADS} {problem}"));
    }
}

fn describe(policy: &MemoryPolicy) -> String {
    let mode = if policy.strict { "bind" } else { "prefer" };
    format!("{mode} {}", policy.nodes)
}
