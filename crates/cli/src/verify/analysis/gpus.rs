//! The GPUs that a rank sees, and whether they are still those that nearnic placed it by.

use super::{Facts, RankReport};
use nearnic_core::node::Node;
use nearnic_core::plan::{Basis, GpuEvidence, Plan, Share};
use nearnic_core::request::launcher::GPU_LISTS;
use nearnic_core::request::visible::{Visibility, visibility};
use nearnic_core::text::entries;
use nearnic_core::vars::Vars;
use nearnic_core::wrote;

const ADVICE: &str = "remove the wrapper or TaskProlog line that does so";

impl RankReport {
    /// Also tells whether the rank's cores are far from its one GPU.
    pub(super) fn check_gpus(&mut self, plan: &Plan, share: &Share, facts: &Facts) -> bool {
        let node = plan.node();
        let seen = |vars| match visibility(node, vars, facts.unconfined) {
            Visibility::Known { gpus, .. } => Ok(gpus.iter().map(|gpu| gpu.index).collect()),
            Visibility::Unsure { why, .. } => Err::<Vec<_>, _>(why),
        };
        let (actual, listed) = (seen(facts.vars), facts.expected_gpus.as_ref().map(seen));
        // A check that cannot be made is no pass.
        self.problems.extend(match (&actual, &listed) {
            (Err(why), Some(_)) | (_, Some(Err(why))) => {
                Some(format!("its GPUs cannot be compared: {why}"))
            }
            (Err(why), None) => Some(format!("its GPU cannot be identified: {why}")),
            _ => None,
        });
        let Ok(actual) = actual else { return false };
        self.gpus = addresses(node, &actual);
        let expected = match (listed, &share.basis) {
            (Some(listed), _) => listed.ok(),
            _ if !share.handed_out.is_empty() => {
                Some(share.handed_out.iter().map(|gpu| gpu.index).collect())
            }
            (_, Basis::Gpus(gpus, GpuEvidence::Launcher)) => {
                Some(gpus.clone()).filter(|gpus| !gpus.iter().all(|gpu| actual.contains(gpu)))
            }
            _ => None,
        };
        let expected = expected.map(|gpus| addresses(node, &gpus));
        if let Some(expected) = expected.filter(|expected| *expected != self.gpus) {
            let (seen, expected) = (self.gpus.join(" "), expected.join(" "));
            self.problems
                .push(format!("it sees GPUs [{seen}], not [{expected}]"));
        }
        let only = actual.first().filter(|_| self.gpus.len() == 1);
        let beside = only.and_then(|&gpu| node.gpus[gpu].location.cpus());
        let is_far = |beside: &_| {
            facts
                .cpus
                .as_ref()
                .is_some_and(|cpus| !cpus.intersects(beside))
        };
        let far = beside.filter(|beside| is_far(beside));
        self.notes
            .extend(far.map(|cpus| format!("its GPU is beside cores {cpus}")));
        far.is_some()
    }

    /// A line that picks the GPU after nearnic has run leaves the rank beside another GPU's card.
    pub(super) fn check_later_changes(
        &mut self,
        plan: &Plan,
        share: &Share,
        vars: &Vars,
        is_far: bool,
    ) {
        let near = plan.equally_near(share);
        let is_near = |name| near.iter().any(|&port| plan.node().port_name(port) == name);
        let given = vars
            .get(wrote::PORTS)
            .filter(|_| wrote::is_unchanged(vars, wrote::PORTS));
        let has_far_card =
            plan.no_cards.is_none() && given.is_some_and(|list| !entries(list).all(is_near));
        if let Some(list) = wrote::changed(vars).find(|name| GPU_LISTS.contains(name)) {
            let finding = format!("{list} was changed after nearnic set it; {ADVICE}");
            match has_far_card || is_far {
                true => self.problems.push(finding),
                false => self.notes.push(finding),
            }
        } else if has_far_card && matches!(share.basis, Basis::Gpus(_, GpuEvidence::OnlyVisible)) {
            self.problems.push(format!(
                "something may have picked its GPU after nearnic chose its card; {ADVICE}"
            ));
        }
    }
}

fn addresses(node: &Node, gpus: &[usize]) -> Vec<String> {
    let addresses = gpus
        .iter()
        .filter_map(|&gpu| node.gpus[gpu].location.address);
    let mut addresses: Vec<_> = addresses.collect();
    addresses.sort_unstable();
    // A GPU's tiles have one address.
    addresses.dedup();
    addresses.iter().map(ToString::to_string).collect()
}
