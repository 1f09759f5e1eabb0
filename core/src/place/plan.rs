//! One job on one node: what its ranks share, and the rule that locates each.

use super::assigned::{Assignment, grant};
use super::{Basis, GpuEvidence, Placement, Rails, Ranks, Refusal, cores, handout, ordered};
use crate::env::visible::{Visibility, VisibleGpu};
use crate::node::{CpuSet, Node, PortId};
use crate::settings::{Policy, Settings};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

pub struct Plan {
    pub node: Node,
    pub settings: Settings,
    pub rails: Rails,
    /// What a library that needs one list for the whole node gets.
    pub node_ports: Vec<PortId>,
    /// The launcher assigned cards, and no policy overrules it.
    pub follows_launcher: bool,
    ranks: Arc<Ranks>,
    card_order: Vec<Vec<PortId>>,
    /// For each known rank; empty unless [`Policy::Auto`] has assignments to follow.
    assignments: Vec<Assignment>,
    gpu_ports: OnceCell<Vec<Vec<PortId>>>,
    core_ports: OnceCell<Vec<Vec<PortId>>>,
    handouts: RefCell<HashMap<Vec<usize>, Vec<usize>>>,
}

impl Plan {
    pub fn new(node: Node, settings: Settings, ranks: Arc<Ranks>) -> Result<Self, Refusal> {
        let rails = Rails::choose(&node, &settings);
        if let Some(refusal) = rails.refusal(&node, &settings) {
            return Err(refusal);
        }
        let card_order = ordered::resolve(&node, &rails, &settings.card_order)?;
        let mut assignments = Vec::new();
        if settings.policy == Policy::Auto
            && card_order.is_empty()
            && ranks.known().iter().any(|r| !r.assigned.is_empty())
        {
            let known = ranks.known().iter().enumerate();
            assignments
                .extend(known.map(|(index, rank)| {
                    Assignment::resolve(&node, &rails, &rank.assigned, index)
                }));
        }
        let mut node_ports: Vec<_> = assignments
            .iter()
            .flat_map(|assignment| &assignment.ports)
            .copied()
            .collect();
        let follows_launcher = !node_ports.is_empty();
        let all_assigned = Some(
            assignments
                .iter()
                .filter(|assignment| !assignment.ports.is_empty())
                .count(),
        ) == ranks.count();
        if !all_assigned {
            node_ports.extend(&rails.live);
        }
        node_ports.extend(
            card_order
                .iter()
                .flatten()
                .filter(|&&port| rails.may_grant(&node, port)),
        );
        node_ports.sort_unstable();
        node_ports.dedup();
        let (gpu_ports, core_ports, handouts) = Default::default();
        Ok(Self {
            node,
            settings,
            rails,
            node_ports,
            follows_launcher,
            ranks,
            card_order,
            assignments,
            gpu_ports,
            core_ports,
            handouts,
        })
    }

    /// `local_rank` must be one that the plan's [`Ranks`] has. Without `may_hand_out`, `assign_gpus` does nothing.
    pub fn place(
        &self,
        local_rank: usize,
        visibility: &Visibility,
        may_hand_out: bool,
    ) -> Placement {
        let assignment = self.assignments.get(self.ranks.position(local_rank));
        let mut warnings = assignment
            .map(|assignment| assignment.warnings.clone())
            .unwrap_or_default();
        let hands_out = may_hand_out
            && self.settings.assign_gpus
            && assignment.is_none_or(|given| given.gpus.is_empty());
        let handed_out = if hands_out {
            self.hand_out(local_rank, visibility)
        } else {
            None
        };
        let basis = self.locate(local_rank, assignment, visibility, handed_out.as_ref());
        if let (
            Basis::Gpus(_, GpuEvidence::Widened(_)),
            Visibility::Unsure {
                why, named: true, ..
            },
        ) = (&basis, visibility)
        {
            warnings.push(format!("{why}, so the choice of cards is widened"));
        }
        let mut ports = match &basis {
            Basis::CardOrder => {
                let wanted = &self.card_order[local_rank % self.card_order.len()];
                grant(
                    &self.node,
                    &self.rails,
                    wanted,
                    local_rank / self.card_order.len(),
                    &mut warnings,
                )
            }
            Basis::RoundRobin => ordered::round_robin(
                &self.rails,
                local_rank,
                self.settings.ports_per_rank.unwrap_or(1),
            ),
            Basis::Block => match self.ranks.count() {
                Some(count) => ordered::block(&self.rails, local_rank, count),
                None => self.rails.live.clone(),
            },
            Basis::Assigned => assignment
                .map(|assignment| assignment.ports.clone())
                .unwrap_or_default(),
            Basis::Gpus(gpus, _) => gpus
                .iter()
                .flat_map(|&gpu| self.gpu_ports(gpu))
                .copied()
                .collect(),
            Basis::Cores(cpus) => self.core_ports(local_rank, Some(cpus)),
            Basis::Unbound => self.core_ports(local_rank, None),
            Basis::UnknownDevice => self.rails.live.clone(),
        };
        ports.sort_unstable();
        ports.dedup();
        self.limit(&mut ports, local_rank, &basis);
        Placement {
            ports,
            basis,
            handed_out,
            warnings,
        }
    }

    fn locate(
        &self,
        rank: usize,
        given: Option<&Assignment>,
        visibility: &Visibility,
        own: Option<&VisibleGpu>,
    ) -> Basis {
        let by_cores = || {
            self.binding(rank)
                .map_or(Basis::Unbound, |cpus| Basis::Cores(cpus.clone()))
        };
        match (self.settings.policy, given, own) {
            _ if !self.card_order.is_empty() => Basis::CardOrder,
            (Policy::RoundRobin, ..) => Basis::RoundRobin,
            (Policy::Block, ..) => Basis::Block,
            (Policy::Cpu, ..) => by_cores(),
            (_, Some(given), _) if !given.ports.is_empty() => Basis::Assigned,
            (_, Some(given), _) if !given.gpus.is_empty() => {
                Basis::Gpus(given.gpus.clone(), GpuEvidence::Launcher)
            }
            (_, _, Some(gpu)) => Basis::Gpus(vec![gpu.index], GpuEvidence::HandedOut),
            (_, Some(given), _) if !given.warnings.is_empty() => Basis::UnknownDevice,
            _ => self
                .by_visibility(rank, visibility)
                .unwrap_or_else(by_cores),
        }
    }

    fn by_visibility(&self, local_rank: usize, visibility: &Visibility) -> Option<Basis> {
        let (gpus, narrowed) = match visibility {
            Visibility::Known { gpus, narrowed } => (gpus, *narrowed),
            Visibility::Unsure { among, why, .. } => {
                let among = if among.is_empty() {
                    (0..self.node.gpus.len()).collect()
                } else {
                    among.clone()
                };
                return Some(Basis::Gpus(among, GpuEvidence::Widened(why.clone())));
            }
        };
        let in_turn = |evidence| {
            Some(Basis::Gpus(
                vec![gpus[local_rank % gpus.len()].index],
                evidence,
            ))
        };
        match gpus.len() {
            0 => None,
            _ if self.settings.policy == Policy::Gpu => in_turn(GpuEvidence::Policy),
            1 if narrowed => in_turn(GpuEvidence::OnlyVisible),
            1 => None,
            // With too few GPUs for each rank to have such a list of its own, they share it.
            count if Some(count) == self.ranks.count() && count * count > self.node.gpus.len() => {
                in_turn(GpuEvidence::Assumed)
            }
            _ => Some(Basis::Gpus(
                gpus.iter().map(|gpu| gpu.index).collect(),
                GpuEvidence::AllVisible,
            )),
        }
    }

    fn binding(&self, local_rank: usize) -> Option<&CpuSet> {
        self.node.binding(self.ranks.get(local_rank)?.cpus.as_ref())
    }

    fn hand_out(&self, local_rank: usize, visibility: &Visibility) -> Option<VisibleGpu> {
        let Visibility::Known { gpus, .. } = visibility else {
            return None;
        };
        let indices = Some(gpus)
            .filter(|gpus| gpus.len() > 1)?
            .iter()
            .map(|gpu| gpu.index)
            .collect();
        let mut handouts = self.handouts.borrow_mut();
        let dealt = handouts.entry(indices).or_insert_with_key(|gpus| {
            handout::hand_out(&self.node, gpus, &self.ranks, local_rank)
        });
        Some(gpus[dealt[self.ranks.position(local_rank)]].clone())
    }

    /// A function of the node alone, so that ranks agree without talking.
    fn gpu_ports(&self, gpu: usize) -> &[PortId] {
        &self.gpu_ports.get_or_init(|| {
            let near: Vec<_> = self
                .node
                .gpus
                .iter()
                .map(|gpu| self.rails.nearest_to(&self.node, &gpu.location))
                .collect();
            cores::divide(
                &self.rails,
                &near.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            )
        })[gpu]
    }

    fn core_ports(&self, local_rank: usize, cpus: Option<&CpuSet>) -> Vec<PortId> {
        let count = match (&*self.ranks, cpus) {
            (Ranks::All(ranks), _) => ranks.len(),
            (_, Some(cpus)) => return cores::by_own_cores(&self.node, &self.rails, cpus),
            (Ranks::Own { count: None, .. }, None) => return self.rails.live.clone(),
            // The peers of an unbound rank are taken to be unbound too.
            (
                Ranks::Own {
                    count: Some(count), ..
                },
                None,
            ) => *count,
        };
        let all = self.core_ports.get_or_init(|| {
            cores::with_peers(
                &self.node,
                &self.rails,
                &(0..count)
                    .map(|rank| self.binding(rank))
                    .collect::<Vec<_>>(),
            )
        });
        all[local_rank].clone()
    }

    /// Applies `ports_per_rank`. Ranks that hold the same wide list keep different parts of it.
    fn limit(&self, ports: &mut Vec<PortId>, local_rank: usize, basis: &Basis) {
        let Some(most) = self
            .settings
            .ports_per_rank
            .filter(|&most| most < ports.len())
        else {
            return;
        };
        ports.sort_by_key(|port| (port.port, port.card));
        if matches!(
            basis,
            Basis::Gpus(_, GpuEvidence::AllVisible | GpuEvidence::Widened(_))
                | Basis::UnknownDevice
        ) {
            let start = local_rank * most % ports.len();
            ports.rotate_left(start);
        }
        ports.truncate(most);
        ports.sort_unstable();
    }

    /// Every port that would serve the rank as well as those it got.
    pub fn equally_near(&self, placement: &Placement) -> Vec<PortId> {
        let (node, rails) = (&self.node, &self.rails);
        let cards = match &placement.basis {
            Basis::Gpus(gpus, _) => gpus
                .iter()
                .flat_map(|&gpu| rails.nearest_to(node, &node.gpus[gpu].location))
                .collect(),
            Basis::Cores(cpus) => cores::near_cards(node, rails, Some(cpus)),
            Basis::Unbound | Basis::UnknownDevice => rails.cards.clone(),
            Basis::CardOrder | Basis::RoundRobin | Basis::Block | Basis::Assigned => {
                return placement.ports.clone();
            }
        };
        rails
            .live
            .iter()
            .copied()
            .filter(|port| cards.contains(&port.card))
            .collect()
    }
}
