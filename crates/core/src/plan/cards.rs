//! From where a rank is to its ports.
//!
//! The rails are divided once among the GPUs and once among the ranks' cores, and each rank looks
//! its ports up.

use super::assign::Division;
use super::named::grant;
use super::{Basis, GpuEvidence, Plan, Share, binding, by_cores, ordered};
use crate::node::{Node, PortId};
use crate::rails::Rails;
use crate::request::app::{App, Scope};
use crate::request::{Job, Ranks};
use crate::settings::{Policy, Settings};
use crate::snapshot::Snapshot;

#[derive(Clone, Default)]
pub struct Cards {
    by_gpu: Vec<Vec<PortId>>,
    /// By local rank; empty unless a rank goes by its cores and its peers' are known.
    by_cores: Vec<Vec<PortId>>,
}

impl Cards {
    pub fn divide(
        snapshot: &Snapshot,
        rails: &Rails,
        settings: &Settings,
        job: &Job,
        division: Option<&Division>,
    ) -> Self {
        let node = &snapshot.node;
        let binding = |local_rank| binding(node, job, division, local_rank);
        let goes_by_cores =
            settings.policy == Policy::Cpu || job.apps.iter().any(App::names_no_gpu);
        let peers_are_known = matches!(*job.ranks, Ranks::All(_))
            || division.is_some_and(|division| division.slot(0).cpus.is_some())
            // The peers of an unbound rank are taken to be unbound too.
            || binding(0).is_none();
        let count = if goes_by_cores && peers_are_known {
            job.ranks.count()
        } else {
            None
        };
        let bindings: Vec<_> = (0..count.unwrap_or(0)).map(binding).collect();
        let order = dealing_order(snapshot, settings);
        Self {
            by_gpu: ports_by_gpu(node, rails, &order),
            by_cores: by_cores::with_peers(node, rails, &order, &bindings),
        }
    }
}

/// Neighbours in this order go to one rank. If it asks for several ports, they are of different adapters.
fn dealing_order(snapshot: &Snapshot, settings: &Settings) -> Vec<usize> {
    let cards: Vec<_> = (0..snapshot.node.cards.len()).collect();
    match settings.ports_per_rank {
        Some(2..) => adapters_in_turn(snapshot, &cards, |card| card),
        _ => cards,
    }
}

/// Each adapter's first item, then each one's second. Another adapter doubles a rank's bandwidth,
/// and another port of the same one adds little, since they share a PCI link.
fn adapters_in_turn<T: Copy>(snapshot: &Snapshot, items: &[T], card: fn(T) -> usize) -> Vec<T> {
    let adapter = |&item: &T| snapshot.adapter(card(item)).ok_or(card(item));
    let adapters: Vec<_> = items.iter().map(adapter).collect();
    let mut places: Vec<_> = (0..items.len()).collect();
    places.sort_by_cached_key(|&at| {
        adapters[..at]
            .iter()
            .filter(|adapter| **adapter == adapters[at])
            .count()
    });
    places.into_iter().map(|at| items[at]).collect()
}

/// A function of the node alone, so that ranks agree without talking.
fn ports_by_gpu(node: &Node, rails: &Rails, order: &[usize]) -> Vec<Vec<PortId>> {
    let ties: Vec<_> = (0..node.gpus.len())
        .map(|gpu| rails.cards_for_gpu(gpu))
        .collect();
    let wants = ties.iter().map(|tie| tie.cards.clone()).collect();
    let mut ports = by_cores::divide(rails, order, wants);
    for (ports, tie) in ports.iter_mut().zip(&ties).filter(|pair| !pair.1.may_split) {
        *ports = live_on(rails, &tie.cards);
    }
    ports
}

fn live_on(rails: &Rails, cards: &[usize]) -> Vec<PortId> {
    let ports = cards.iter().flat_map(|&card| rails.live_on(card));
    ports.copied().collect()
}

impl Plan {
    /// Returns the ports that a GPU gets, or none if the plan has no cards.
    pub fn ports_of_gpu(&self, gpu: usize) -> &[PortId] {
        self.cards.by_gpu.get(gpu).map_or(&[], Vec::as_slice)
    }

    /// Whether this plan gives every rank's ports, and not only those of the rank that asks.
    pub fn knows_peers(&self) -> bool {
        let needs_peers_cores = self.cards.by_cores.is_empty()
            && matches!(self.locate(0, &mut Vec::new()), Basis::Cores(_));
        let is_whole = matches!(*self.job.ranks, Ranks::All(_))
            || self
                .division
                .as_ref()
                .is_none_or(|division| division.is_by_local_rank);
        match self.job.ranks.count() {
            Some(1) => true,
            Some(_) => is_whole && !needs_peers_cores && self.app(0).scope != Scope::Rank,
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
        let ports = match (basis, with_peers, self.job.ranks.count()) {
            (Basis::CardOrder, ..) => {
                let order = &self.named.order;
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
            (Basis::Cores(cpus), ..) => by_cores::by_own_cores(
                node,
                rails,
                &dealing_order(&self.snapshot, &self.settings),
                cpus,
            ),
            (Basis::Block | Basis::Unbound | Basis::UnknownDevice, ..) => rails.live.clone(),
        };
        match (sorted(ports), most) {
            (ports, Some(most)) if most < ports.len() => limited(
                adapters_in_turn(&self.snapshot, &ports, |port| port.card),
                most,
                local_rank,
                basis,
            ),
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
        sorted(live_on(rails, &cards))
    }
}

pub fn sorted(mut ports: Vec<PortId>) -> Vec<PortId> {
    ports.sort_unstable();
    ports.dedup();
    ports
}

/// Applies `ports_per_rank`. Ranks that hold the same wide list keep different parts of it.
fn limited(mut ports: Vec<PortId>, most: usize, local_rank: usize, basis: &Basis) -> Vec<PortId> {
    if let Basis::Gpus(_, GpuEvidence::AllVisible | GpuEvidence::Widened(_))
    | Basis::UnknownDevice = basis
    {
        let start = local_rank * most % ports.len();
        ports.rotate_left(start);
    }
    ports.truncate(most);
    sorted(ports)
}
