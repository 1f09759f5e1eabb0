//! Judging a rank by a `Launch`, which is now `RankReport::of`.

use super::job::Launch;
use crate::audit::ranks::{Facts, RankReport};

impl RankReport {
    #[doc(hidden)]
    pub fn new(rank: usize, host: String, launch: &Launch, facts: &Facts) -> Self {
        let mut report = Self {
            rank,
            host,
            ..Self::default()
        };
        report.check_cores(facts.cpus.as_ref(), facts.expected_cpus.as_ref());
        match &launch.placement {
            Ok((plan, placement)) => report.check_devices(&plan.today, &placement.share(), facts),
            Err(why) if launch.complaints.is_empty() => {
                report.notes.push(format!("cards not checked: {why}"));
            }
            Err(why) => report.problems.push((*why).into()),
        }
        report
    }
}
