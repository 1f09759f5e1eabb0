//! Choosing the rails: the ports that jobs should use, out of all that the node has.
//!
//! `steps.rs` drops ports, each for a reason. What remains is matched to the GPUs, and what had to
//! be guessed becomes a [`Doubt`]. docs/placement.md has the rules.

mod doubts;
pub mod far;
mod front_end;
mod gpus;
mod reach;
mod speed;
mod steps;
mod storage;
mod verdicts;

pub use doubts::Doubt;
pub use verdicts::{Refusal, Verdict};

use crate::node::{Link, Nearness, Node, PortId, PortState};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use doubts::Guess;
use reach::Reach;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// The rails of a node, each GPU's among them, and what is uncertain.
#[derive(Clone, Debug)]
pub struct Rails {
    pub verdicts: BTreeMap<PortId, Verdict>,
    /// The rails that ranks can use now.
    pub live: Vec<PortId>,
    /// The cards of `live`.
    pub cards: Vec<usize>,
    guesses: Vec<Guess>,
    gpu_cards: Vec<GpuCards>,
    gpus_without_card: Vec<usize>,
    spares: BTreeSet<PortId>,
    reach: Reach,
    others_in_reach: Vec<PortId>,
    /// Two live ports with one LID, which cannot be on one subnet.
    shared_lid: Option<[PortId; 2]>,
}

/// The live cards that tie for nearest to a GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuCards {
    /// Sorted indices into [`Node::cards`]. It is empty only if no rail is live.
    pub cards: Vec<usize>,
    /// Whether GPUs with the same cards may divide them in order. If not, each keeps them all.
    pub may_split: bool,
    /// How near they are. It is `None` for a Data Direct pair, which no place can match.
    nearness: Option<Nearness>,
}

impl Rails {
    pub fn find(snapshot: &Snapshot, settings: &Settings) -> Self {
        let choice = steps::choose(snapshot, settings);
        let live = choice
            .verdicts
            .iter()
            .filter(|(_, verdict)| **verdict == Verdict::Rail);
        let live: Vec<_> = live.map(|(&port, _)| port).collect();
        let cards = cards_of(&live);
        let address = |gpu: &usize| snapshot.node.gpus[*gpu].location.address;
        let lacks_card = |gpu: &usize| choice.gpus_without_card.contains(&address(gpu));
        let mut rails = Self {
            gpu_cards: gpu_cards(snapshot, &cards),
            gpus_without_card: (0..snapshot.node.gpus.len()).filter(lacks_card).collect(),
            reach: Reach::among(snapshot, &live),
            shared_lid: shared_lid(snapshot, &live),
            verdicts: choice.verdicts,
            live,
            cards,
            guesses: choice.guesses,
            // These two follow from the others.
            spares: BTreeSet::new(),
            others_in_reach: Vec::new(),
        };
        rails.spares = spares(snapshot, &rails);
        rails.others_in_reach = others_in_reach(snapshot, settings, &rails);
        rails
    }

    /// `gpu` is an index into [`Node::gpus`].
    pub fn cards_for_gpu(&self, gpu: usize) -> &GpuCards {
        &self.gpu_cards[gpu]
    }

    /// Returns the GPUs to which no live rail is nearer than `card`.
    pub fn gpus_beside(&self, node: &Node, card: usize) -> Vec<usize> {
        let is_beside = |&gpu: &usize| {
            let own = &self.gpu_cards[gpu];
            let nearness = || node.gpus[gpu].location.nearness(&node.cards[card].location);
            own.cards.binary_search(&card).is_ok()
                || own.nearness.is_some_and(|best| nearness() >= best)
        };
        (0..node.gpus.len()).filter(is_beside).collect()
    }

    /// Tells whether a rank on one live rail can reach a peer on any other. Rails whose IP subnets
    /// are unknown are taken to.
    pub fn reach_each_other(&self) -> bool {
        matches!(self.reach, Reach::OneSubnet | Reach::Routed)
    }

    /// Tells whether the live rails whose IP subnets are known are all on one.
    pub fn on_one_ip_subnet(&self) -> bool {
        self.reach == Reach::OneSubnet
    }

    /// Returns the live ports that are no rails, and that the kernel's addresses or routes show to reach
    /// the rails. NCCL weighs each card itself, and gains from these where a GPU's own rail is dead or far.
    pub fn others_in_reach(&self) -> &[PortId] {
        &self.others_in_reach
    }

    /// Tells whether a rail that is down looks like a port that was never cabled.
    pub fn is_spare(&self, port: PortId) -> bool {
        self.spares.contains(&port)
    }

    /// Returns the GPUs that lack a card of their own, on a node where most have one.
    pub fn gpus_without_card(&self) -> &[usize] {
        &self.gpus_without_card
    }
}

/// Tells whether `devices` lists the cards to use, which settles every guess.
fn names_cards(settings: &Settings) -> bool {
    (settings.devices.as_ref()).is_some_and(|filter| !filter.excluding)
}

/// Returns the distinct cards of sorted `ports`.
pub fn cards_of(ports: &[PortId]) -> Vec<usize> {
    let cards = ports.chunk_by(|a, b| a.card == b.card);
    cards.map(|ports| ports[0].card).collect()
}

/// Tells whether a GPU may be wired to another card than its nearest, as by Data Direct.
fn may_be_crosswise(snapshot: &Snapshot) -> bool {
    let mut gpus = snapshot.node.gpus.iter();
    !snapshot.data_direct.is_empty() || gpus.any(|gpu| gpu.id.is_wired_crosswise())
}

fn gpu_cards(snapshot: &Snapshot, live: &[usize]) -> Vec<GpuCards> {
    let node = &snapshot.node;
    let functions = snapshot.data_direct.iter();
    let gpu_of: HashMap<_, _> = functions.map(|at| (at.address, at.gpu)).collect();
    let mut paired: HashMap<_, Vec<usize>> = HashMap::new();
    for &card in live {
        let function = snapshot.node.cards[card].details.data_direct;
        if let Some(&gpu) = function.and_then(|function| gpu_of.get(&function)) {
            paired.entry(Some(gpu)).or_default().push(card);
        }
    }
    let may_cross = may_be_crosswise(snapshot);
    let places: Vec<_> = node.gpus.iter().map(|gpu| &gpu.location).collect();
    let ties = gpus::ties(node, live, &places).into_iter().zip(places);
    let cards = ties.map(|(tie, place)| {
        let pair = paired.get(&place.address);
        GpuCards {
            // Order says nothing of which GPU a card is wired to, unless they share a switch.
            may_split: pair.is_some() || !may_cross || tie.cards.len() < 2 || tie.is_on_switch(),
            nearness: pair.is_none().then_some(tie.nearness),
            cards: pair.cloned().unwrap_or(tie.cards),
        }
    });
    cards.collect()
}

/// A port is taken for uncabled if its adapter has a live port, no adapter of its kind has that same
/// port live, and nothing shows that it was ever in use.
fn spares(snapshot: &Snapshot, rails: &Rails) -> BTreeSet<PortId> {
    let node = &snapshot.node;
    let mut down = BTreeSet::from_iter(rails.all());
    down.retain(|port| rails.verdicts[port] == Verdict::Down(PortState::Down));
    if down.is_empty() {
        return down;
    }
    let address = |port: PortId| node.cards[port.card].location.address;
    let adapter = |port: PortId| address(port).map(|address| address.slot());
    let position = |port: PortId| {
        let function = address(port).map(|address| address.function);
        (node.cards[port.card].id, function, node.port(port).number)
    };
    let live = || node.port_ids().filter(|&port| node.port(port).is_up());
    let adapters: HashSet<_> = live().filter_map(adapter).collect();
    let positions: HashSet<_> = rails.live.iter().copied().map(position).collect();
    down.retain(|&port| {
        let was_used = match node.port(port).link {
            Link::Roce => node.port(port).is_routable(),
            _ => snapshot.node.port(port).details.counters.link_downs > Some(0),
        };
        let has_live_twin = adapter(port).is_some_and(|adapter| adapters.contains(&adapter));
        has_live_twin && !positions.contains(&position(port)) && !was_used
    });
    down
}

fn others_in_reach(snapshot: &Snapshot, settings: &Settings, rails: &Rails) -> Vec<PortId> {
    let node = &snapshot.node;
    // The last of several rails does not show whether the others, which peers still have, were on its subnet.
    if rails.live.len() < 2 && rails.all().len() > 1 {
        return Vec::new();
    }
    let is_wanted = |port: PortId| {
        // A virtual function adds no bandwidth, and another maker's card may not talk to the rails.
        let is_like_rails = matches!(
            rails.verdicts[&port],
            Verdict::Slower | Verdict::FarFromGpus | Verdict::FRONT_END | Verdict::DEFAULT_ROUTE
        );
        is_like_rails && node.is_live(port) && is_in_devices(node, settings, port)
    };
    let mut others: Vec<_> = node.port_ids().collect();
    others.retain(|&port| is_wanted(port) && reach::reaches_rails(snapshot, port, &rails.live));
    others
}

/// Tells whether the `devices` setting, if there is one, lets a port be used.
fn is_in_devices(node: &Node, settings: &Settings, port: PortId) -> bool {
    let filter = settings.devices.as_ref();
    filter.is_none_or(|filter| filter.admits(&node.cards[port.card], node.port(port)))
}

/// Virtual functions may borrow their port's LID, so they prove nothing.
fn shared_lid(snapshot: &Snapshot, live: &[PortId]) -> Option<[PortId; 2]> {
    let mut holders = HashMap::new();
    for &port in live {
        if snapshot.node.cards[port.card].virtual_function {
            continue;
        }
        let Some(lid) = snapshot.node.port(port).details.lid else {
            continue;
        };
        if let Some(earlier) = holders.insert(lid, port) {
            return Some([earlier, port]);
        }
    }
    None
}
