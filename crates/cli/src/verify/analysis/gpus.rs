//! The GPUs that a rank sees, and whether they are still those that nearnic placed it by.

use super::cards::near_ports;
use super::{Facts, RankReport};
use nearnic_core::node::Node;
use nearnic_core::plan::{Basis, GpuEvidence, Plan, Share};
use nearnic_core::rails::far::far_gpu;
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
        match (&actual, &listed) {
            (Err(why), Some(_)) | (_, Some(Err(why))) => {
                self.add_problem("gpus", format!("its GPUs cannot be compared: {why}"))
            }
            (Err(why), None) => {
                self.add_problem("gpus", format!("its GPU cannot be identified: {why}"))
            }
            _ => {}
        }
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
            self.add_problem("gpus", format!("it sees GPUs [{seen}], not [{expected}]"));
        }
        let far = match (actual.first(), &facts.cpus) {
            (Some(&gpu), Some(cpus)) if self.gpus.len() == 1 => far_gpu(node, gpu, cpus),
            _ => None,
        };
        if let Some(far) = &far {
            self.add_note("cores", format!("its GPU is beside cores {}", far.beside));
        }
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
        let near = near_ports(plan, share);
        let is_near = |name| near.iter().any(|&port| plan.node().port_name(port) == name);
        let has_far_card = plan.no_cards.is_none()
            && wrote::is_unchanged(vars, wrote::PORTS)
            && vars
                .get(wrote::PORTS)
                .is_some_and(|list| !entries(list).all(is_near));
        if let Some(list) = wrote::changed(vars).find(|name| GPU_LISTS.contains(name)) {
            let message = format!("{list} was changed after nearnic set it; {ADVICE}");
            if has_far_card || is_far {
                self.add_problem("gpus", message);
            } else {
                self.add_note("gpus", message);
            }
        } else if has_far_card && matches!(share.basis, Basis::Gpus(_, GpuEvidence::OnlyVisible)) {
            let message =
                format!("something may have picked its GPU after nearnic chose its card; {ADVICE}");
            self.add_problem("gpus", message);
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
