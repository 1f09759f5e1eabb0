//! The time that each job lost to a CPU quota. Its first rank's cgroup stands for all, since a quota is a
//! container's or a job's, and looking for one is slow.

use super::RankId;
use super::record::ProcessUse;
use crate::watch::cgroup::{Cgroups, Quota, Throttling};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

#[derive(Clone, Copy)]
pub struct Throttled {
    /// The quota.
    pub cpus: f64,
    /// Since the last sample.
    pub seconds: f64,
}

struct Meter {
    /// The id and name of the process that was asked. A wrapper may move to a cgroup before it runs the program.
    program: (u32, String),
    quota: Option<(Quota, Throttling)>,
}

#[derive(Default)]
pub struct Quotas(HashMap<Rc<str>, Meter>);

impl Quotas {
    /// Returns the jobs that have a quota.
    pub fn advance(
        &mut self,
        ranks: &BTreeMap<RankId, Vec<ProcessUse>>,
    ) -> HashMap<Rc<str>, Throttled> {
        let (mut before, mut throttled) = (std::mem::take(&mut self.0), HashMap::new());
        for (id, processes) in ranks {
            if self.0.contains_key(&id.job) {
                continue;
            }
            let Some(used) = processes.iter().max_by_key(|used| used.weight()) else {
                continue;
            };
            let (earlier, program) = (
                before.remove(&id.job),
                (used.pid, used.process.stat.name.clone()),
            );
            let is_same_program = earlier
                .as_ref()
                .is_some_and(|meter| meter.program == program);
            let mut quota = earlier.and_then(|meter| meter.quota);
            if let Some((quota, then)) = &mut quota {
                let now = quota.throttling();
                let seconds = quota.seconds_lost(std::mem::replace(then, now), now);
                throttled.insert(
                    id.job.clone(),
                    Throttled {
                        cpus: quota.cpus(),
                        seconds,
                    },
                );
            }
            if !is_same_program {
                quota = Cgroups::read(used.pid).quota().map(|quota| {
                    let throttling = quota.throttling();
                    (quota, throttling)
                });
            }
            self.0.insert(id.job.clone(), Meter { program, quota });
        }
        throttled
    }
}
