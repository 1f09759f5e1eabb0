//! From where a rank is to its ports.
//!
//! Cards that were asked for by name are resolved first. The rails are then divided once among
//! the GPUs and once among the ranks' cores, and each rank looks its ports up.

use super::named::{Assignment, grant};
use super::{Basis, GpuEvidence, Plan, Share, Sight, by_cores, ordered};
use crate::node::PortId;
use crate::rails::Refusal;
use crate::request::Ranks;
use crate::settings::Policy;

#[derive(Clone, Default)]
pub struct Cards {
    /// What each entry of `card_order` asks for.
    order: Vec<Vec<PortId>>,
    /// For each known rank; empty unless there are assignments to follow.
    assignments: Vec<Assignment>,
    by_gpu: Vec<Vec<PortId>>,
    /// By local rank; empty unless a rank goes by its cores and its peers' are known.
    by_cores: Vec<Vec<PortId>>,
}

impl Plan {
    /// Finds the cards that `card_order` and the launcher name, and with them the node's ports.
    pub(super) fn resolve_names(&mut self) -> Result<(), Refusal> {
        let (node, rails, ranks) = (&self.snapshot.node, &self.rails, &self.request.ranks);
        if let Some(refusal) = rails.refusal(node, &self.settings) {
            return Err(refusal);
        }
        let order = ordered::resolve(node, rails, &self.settings.card_order)?;
        let mut assignments = Vec::new();
        let has_assignments = ranks.known().iter().any(|rank| !rank.assigned.is_empty());
        if self.settings.policy == Policy::Auto && order.is_empty() && has_assignments {
            for (index, rank) in ranks.known().iter().enumerate() {
                assignments.push(Assignment::resolve(node, rails, &rank.assigned, index));
            }
        }
        let assigned = assignments.iter().map(|assignment| &assignment.ports);
        let mut ports: Vec<_> = assigned.clone().flatten().copied().collect();
        self.follows_launcher = !ports.is_empty();
        if Some(assigned.filter(|ports| !ports.is_empty()).count()) != ranks.count() {
            ports.extend(&rails.live);
        }
        let ordered = order.iter().flatten();
        ports.extend(ordered.filter(|&&port| rails.may_grant(node, port)));
        self.node_ports = sorted(ports);
        (self.cards.order, self.cards.assignments) = (order, assignments);
        Ok(())
    }

    pub(super) fn assignment(&self, local_rank: usize) -> Option<&Assignment> {
        let position = self.request.ranks.position(local_rank);
        self.cards.assignments.get(position)
    }

    pub(super) fn divide_cards(&mut self) {
        self.cards.by_gpu = self.ports_by_gpu();
        let goes_by_cores =
            self.settings.policy == Policy::Cpu || self.sights.iter().any(Sight::names_no_gpu);
        let peers_are_known = matches!(self.request.ranks, Ranks::All(_))
            || self.slot(0).is_some_and(|slot| slot.cpus.is_some())
            // The peers of an unbound rank are taken to be unbound too.
            || self.binding(0).is_none();
        let count = self.request.ranks.count();
        if let Some(count) = count.filter(|_| goes_by_cores && peers_are_known) {
            let bindings: Vec<_> = (0..count).map(|rank| self.binding(rank)).collect();
            self.cards.by_cores = by_cores::with_peers(self.node(), &self.rails, &bindings);
        }
    }

    /// A function of the node alone, so that ranks agree without talking.
    fn ports_by_gpu(&self) -> Vec<Vec<PortId>> {
        let gpus = 0..self.node().gpus.len();
        let ties: Vec<_> = gpus.map(|gpu| self.rails.cards_for_gpu(gpu)).collect();
        let wants: Vec<_> = ties.iter().map(|tie| tie.cards.as_slice()).collect();
        let mut ports = by_cores::divide(&self.rails, &wants);
        for (ports, tie) in ports.iter_mut().zip(&ties).filter(|it| !it.1.may_split) {
            *ports = self.live_on(&tie.cards);
        }
        ports
    }

    /// Returns the ports that a GPU gets, or none if the plan has no cards.
    pub fn ports_of_gpu(&self, gpu: usize) -> &[PortId] {
        self.cards.by_gpu.get(gpu).map_or(&[], Vec::as_slice)
    }

    fn live_on(&self, cards: &[usize]) -> Vec<PortId> {
        let ports = cards.iter().flat_map(|&card| self.rails.live_on(card));
        ports.copied().collect()
    }

    /// Whether this plan gives every rank's ports, and not only those of the rank that asks.
    pub fn knows_peers(&self) -> bool {
        let needs_peers_cores = self.cards.by_cores.is_empty()
            && matches!(self.locate(0, &mut Vec::new()), Basis::Cores(_));
        let is_whole = matches!(self.request.ranks, Ranks::All(_))
            || self.division.as_ref().is_none_or(|it| it.is_by_local_rank);
        match self.request.ranks.count() {
            Some(1) => true,
            Some(_) => is_whole && !needs_peers_cores && !self.sight(0).is_private,
            None => false,
        }
    }

    pub(super) fn ports(
        &self,
        local_rank: usize,
        basis: &Basis,
        warnings: &mut Vec<String>,
    ) -> Vec<PortId> {
        if self.no_cards.is_some() {
            return Vec::new();
        }
        let (node, rails, most) = (self.node(), &self.rails, self.settings.ports_per_rank);
        let with_peers = self.cards.by_cores.get(local_rank);
        let ports = match (basis, with_peers, self.request.ranks.count()) {
            (Basis::CardOrder, ..) => {
                let order = &self.cards.order;
                let (wanted, turn) = (&order[local_rank % order.len()], local_rank / order.len());
                grant(node, rails, wanted, turn, warnings)
            }
            (Basis::RoundRobin, ..) => ordered::round_robin(rails, local_rank, most.unwrap_or(1)),
            (Basis::Block, _, Some(count)) => ordered::block(rails, local_rank, count),
            (Basis::Assigned, ..) => {
                let given = self.assignment(local_rank);
                given.map_or(Vec::new(), |given| given.ports.clone())
            }
            (Basis::Gpus(gpus, _), ..) => {
                let ports = gpus.iter().flat_map(|&gpu| self.ports_of_gpu(gpu));
                ports.copied().collect()
            }
            (Basis::Cores(_) | Basis::Unbound, Some(ports), _) => ports.clone(),
            (Basis::Cores(cpus), ..) => by_cores::by_own_cores(node, rails, cpus),
            (Basis::Block | Basis::Unbound | Basis::UnknownDevice, ..) => rails.live.clone(),
        };
        match (sorted(ports), most) {
            (ports, Some(most)) if most < ports.len() => limited(ports, most, local_rank, basis),
            (ports, _) => ports,
        }
    }

    /// Lists every port that would serve a rank as well as those it got.
    pub fn equally_near(&self, share: &Share) -> Vec<PortId> {
        let (node, rails) = (self.node(), &self.rails);
        let cards = match &share.basis {
            _ if self.no_cards.is_some() => Vec::new(),
            Basis::Gpus(gpus, _) => {
                let ties = gpus.iter().map(|&gpu| rails.cards_for_gpu(gpu));
                ties.flat_map(|tie| tie.cards.to_vec()).collect()
            }
            Basis::Cores(cpus) => by_cores::near_cards(node, rails, Some(cpus)),
            Basis::Unbound | Basis::UnknownDevice => rails.cards.clone(),
            Basis::CardOrder | Basis::RoundRobin | Basis::Block | Basis::Assigned => {
                return share.ports.clone();
            }
        };
        sorted(self.live_on(&cards))
    }
}

pub fn sorted(mut ports: Vec<PortId>) -> Vec<PortId> {
    ports.sort_unstable();
    ports.dedup();
    ports
}

/// Applies `ports_per_rank`. Ranks that hold the same wide list keep different parts of it.
fn limited(mut ports: Vec<PortId>, most: usize, local_rank: usize, basis: &Basis) -> Vec<PortId> {
    ports.sort_by_key(|port| (port.port, port.card));
    if let Basis::Gpus(_, GpuEvidence::AllVisible | GpuEvidence::Widened(_))
    | Basis::UnknownDevice = basis
    {
        let start = local_rank * most % ports.len();
        ports.rotate_left(start);
    }
    ports.truncate(most);
    sorted(ports)
}
