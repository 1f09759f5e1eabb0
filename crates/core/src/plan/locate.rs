//! Locating a rank: which evidence decides its cards. The first that applies counts: an order or
//! a policy, what the launcher assigned, the GPUs that `assign` gave it, those it sees, its cores.

use super::named::Assignment;
use super::{Basis, GpuEvidence, Plan};
use crate::request::app::distinct;
use crate::request::visible::{Visibility, VisibleGpu};
use crate::settings::Policy;

impl Plan {
    pub(super) fn locate(&self, local_rank: usize, warnings: &mut Vec<String>) -> Basis {
        let given = self.assignment(local_rank);
        warnings.extend(
            given
                .iter()
                .flat_map(|given| given.warnings.iter().cloned()),
        );
        let slot = self.slot(local_rank).filter(|slot| !slot.gpus.is_empty());
        let by_cores = || match self.binding(local_rank) {
            Some(cpus) => Basis::Cores(cpus.clone()),
            None => Basis::Unbound,
        };
        match (self.settings.policy, given, slot) {
            _ if !self.settings.card_order.is_empty() => Basis::CardOrder,
            (Policy::RoundRobin, ..) => Basis::RoundRobin,
            (Policy::Block, ..) => Basis::Block,
            (Policy::Cpu, ..) => by_cores(),
            (_, Some(given), _) if !given.ports.is_empty() => Basis::Assigned,
            (_, Some(given), _) if !given.gpus.is_empty() => {
                Basis::Gpus(given.gpus.clone(), GpuEvidence::Launcher)
            }
            (_, _, Some(slot)) if slot.narrows => {
                Basis::Gpus(distinct(&slot.gpus), GpuEvidence::HandedOut)
            }
            (_, _, Some(slot)) if self.job.keeps_gpu_list => {
                Basis::Gpus(distinct(&slot.gpus), GpuEvidence::Assumed)
            }
            (_, Some(given), _) if !given.warnings.is_empty() => Basis::UnknownDevice,
            _ => match self.by_visibility(local_rank, warnings) {
                Some(basis) => basis,
                // Its accelerator may be beside any card, wherever its cores are.
                None if self.snapshot.has_unknown_accelerators() => Basis::UnknownDevice,
                None => by_cores(),
            },
        }
    }

    fn by_visibility(&self, local_rank: usize, warnings: &mut Vec<String>) -> Option<Basis> {
        let app = self.app(local_rank);
        let devices = match &app.visibility {
            Visibility::Known { gpus, .. } => gpus,
            Visibility::Unsure { among, why, named } => {
                if *named {
                    warnings.push(format!("{why}, so the choice of cards is widened"));
                }
                let among = if among.is_empty() {
                    (0..self.node().gpus.len()).collect()
                } else {
                    among.clone()
                };
                return Some(Basis::Gpus(among, GpuEvidence::Widened(why.clone())));
            }
        };
        let (first, count) = (devices.first()?.index, devices.len());
        if self.settings.policy == Policy::Gpu {
            let gpu = devices[local_rank % count].index;
            Some(Basis::Gpus(vec![gpu], GpuEvidence::Policy))
        } else if app.names_no_gpu() {
            None
        } else if devices.iter().all(|device| device.index == first) {
            Some(Basis::Gpus(vec![first], GpuEvidence::OnlyVisible))
        } else if Some(count) == self.job.ranks.count() && self.job.shares_gpu_list(local_rank) {
            Some(self.by_local_rank(local_rank, devices))
        } else {
            Some(Basis::Gpus(distinct(devices), GpuEvidence::AllVisible))
        }
    }

    pub(super) fn assignment(&self, local_rank: usize) -> Option<&Assignment> {
        let position = self.job.ranks.position(local_rank);
        self.named.assignments.get(position)
    }

    /// A program counts by the launcher's variable, or by its rank among those on its node.
    fn by_local_rank(&self, local_rank: usize, devices: &[VisibleGpu]) -> Basis {
        let gpu = |number: usize| devices[number % devices.len()].index;
        let other = self.job.other_numbering.get(local_rank);
        match other.filter(|&&other| gpu(other) != gpu(local_rank)) {
            None => Basis::Gpus(vec![gpu(local_rank)], GpuEvidence::Assumed),
            Some(&other) => Basis::Gpus(
                vec![gpu(local_rank), gpu(other)],
                GpuEvidence::Widened(format!(
                    "it is local rank {local_rank} to the launcher, and {other} in the order of ranks"
                )),
            ),
        }
    }
}
