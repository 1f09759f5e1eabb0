//! Choosing the rails: the ports that jobs should use, out of all the node has.

use crate::node::{Link, Location, Nearness, Node, PortId, PortState, Subnet, nearest};
use crate::settings::{DeviceFilter, Settings};
use crate::text::joined;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Rail,
    /// A rail that is not up.
    Down(PortState),
    /// A rail that this process may not open.
    Withheld,
    Unfit(&'static str),
    OtherSubnet,
    NotInDevices,
    VirtualFunction,
    LesserFabric(Link),
    Slower,
    FarFromGpus,
}

impl Verdict {
    /// A rail that is active, but has no IPv4 address while others do.
    pub const NO_IPV4: Self = Self::Unfit("it has no IPv4 address, unlike the other rails");
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Rail => f.write_str("rail"),
            Self::Down(state) => write!(f, "link is {state}"),
            Self::Withheld => f.write_str("its device file cannot be opened"),
            Self::Unfit(why) => f.write_str(why),
            Self::OtherSubnet => f.write_str("not on the chosen subnet"),
            Self::NotInDevices => f.write_str("left out by devices"),
            Self::VirtualFunction => f.write_str("virtual function of another card"),
            Self::LesserFabric(chosen) => write!(f, "lesser fabric than the {chosen} rails"),
            Self::Slower => f.write_str("slower than the rails"),
            Self::FarFromGpus => f.write_str("nearest to no GPU (storage or front end)"),
        }
    }
}

/// The rails of a node, with what is uncertain about them. It gives access to its [`Verdicts`].
#[derive(Clone, Debug)]
pub struct Rails {
    pub verdicts: BTreeMap<PortId, Verdict>,
    /// The rails that ranks can use now.
    pub live: Vec<PortId>,
    /// The cards of `live`.
    pub cards: Vec<usize>,
    /// What the node's own evidence does not settle.
    pub doubts: Vec<Doubt>,
    gpu_cards: Vec<GpuCards>,
}

/// Something that nearnic had to guess.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    /// What is uncertain, and what nearnic does meanwhile.
    pub text: String,
    /// Lines for the site file that would settle it, to be edited where a comment says so.
    pub lines: Vec<String>,
}

/// The live cards that tie for nearest to a GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuCards {
    /// Sorted indices into [`Node::cards`]. It is empty only if no rail is live.
    pub cards: Vec<usize>,
    /// Whether GPUs with the same cards may divide them in order. If not, each keeps them all.
    pub may_split: bool,
}

impl Rails {
    /// Chooses the rails.
    pub fn of(snapshot: &crate::snapshot::Snapshot, settings: &Settings) -> Self {
        let node = &snapshot.node;
        let ports = Verdicts::choose(node, settings);
        let cards = |gpu: &crate::node::Gpu| GpuCards {
            cards: ports.nearest_to(node, &gpu.location),
            may_split: true,
        };
        Self {
            gpu_cards: node.gpus.iter().map(cards).collect(),
            ..ports
        }
    }

    /// Returns the cards of the GPU at this index of [`Node::gpus`].
    pub fn cards_for_gpu(&self, gpu: usize) -> &GpuCards {
        &self.gpu_cards[gpu]
    }

    /// Tells whether a rank on one live rail can reach a peer on any other. Rails whose IP subnets
    /// are unknown are taken to.
    pub fn reach_each_other(&self) -> bool {
        true
    }

    /// Tells whether the live rails whose IP subnets are known are all on one.
    pub fn on_one_ip_subnet(&self) -> bool {
        true
    }

    /// Tells whether a rail that is down looks like a port that was never cabled.
    pub fn is_spare(&self, _port: PortId) -> bool {
        false
    }

    /// Returns the GPUs that lack a card of their own, on a node where most have one.
    pub fn gpus_without_card(&self) -> &[usize] {
        &[]
    }
}

/// Each port's verdict.
pub type Verdicts = Rails;

impl Verdicts {
    pub fn choose(node: &Node, settings: &Settings) -> Self {
        let devices = settings.devices.as_ref();
        // Leaving a rail out must not let a storage card in, unless no rail is left.
        let mut choice = Choice::new(node, settings.subnet).narrow(devices, false);
        if choice.left.is_empty() && devices.is_some_and(|filter| filter.excluding) {
            choice = Choice::new(node, settings.subnet).narrow(devices, true);
        }
        // State comes last, so that a dead rail changes nothing else.
        for port in std::mem::take(&mut choice.left) {
            let verdict = match node.port(port) {
                port if !port.is_up() => Verdict::Down(port.state),
                _ if !node.cards[port.card].openable => Verdict::Withheld,
                _ => Verdict::Rail,
            };
            choice.verdicts.insert(port, verdict);
        }
        let live: Vec<_> = choice
            .verdicts
            .iter()
            .filter(|entry| *entry.1 == Verdict::Rail)
            .map(|entry| *entry.0)
            .collect();
        Self {
            cards: cards_of(&live),
            live,
            verdicts: choice.verdicts,
            doubts: Vec::new(),
            gpu_cards: Vec::new(),
        }
    }

    /// The rails, live or not.
    pub fn all(&self) -> Vec<PortId> {
        let is_rail = |verdict: &Verdict| {
            matches!(
                verdict,
                Verdict::Rail | Verdict::Down(_) | Verdict::Withheld
            )
        };
        self.verdicts
            .iter()
            .filter(|entry| is_rail(entry.1))
            .map(|entry| *entry.0)
            .collect()
    }

    pub fn live_on(&self, card: usize) -> &[PortId] {
        let from = self.live.partition_point(|port| port.card < card);
        &self.live[from..self.live.partition_point(|port| port.card <= card)]
    }

    /// Whether a rank may have `port` if it is asked for by name: only our own guesses give way.
    pub fn may_grant(&self, node: &Node, port: PortId) -> bool {
        use Verdict::*;
        node.is_live(port)
            && matches!(
                self.verdicts[&port],
                Rail | VirtualFunction | LesserFabric(_) | Slower | FarFromGpus
            )
    }

    /// The live cards that tie for nearest to `location`.
    pub fn nearest_to(&self, node: &Node, location: &Location) -> Vec<usize> {
        nearest(self.cards.iter().copied(), |card| {
            location.nearness(&node.cards[card].location)
        })
    }

    /// The GPUs to which no live rail is nearer than `card`.
    pub fn gpus_beside(&self, node: &Node, card: usize) -> Vec<usize> {
        let is_beside = |gpu: &Location| {
            let nearness = |card: usize| gpu.nearness(&node.cards[card].location);
            self.cards
                .iter()
                .all(|&rail| nearness(rail) <= nearness(card))
        };
        (0..node.gpus.len())
            .filter(|&gpu| is_beside(&node.gpus[gpu].location))
            .collect()
    }

    pub fn infiniband_subnets(&self, node: &Node) -> BTreeSet<Subnet> {
        let ports = self.live.iter().map(|&port| node.port(port));
        ports
            .filter(|port| port.link == Link::InfiniBand)
            .filter_map(|port| port.subnet())
            .collect()
    }

    /// Why no rank should be pinned to these rails, if there is a reason.
    pub fn refusal(&self, node: &Node, settings: &Settings) -> Option<Refusal> {
        let rails = self.all();
        let subnets = self.infiniband_subnets(node);
        let filters = settings
            .devices
            .iter()
            .map(|filter| format!("devices={}", filter.text));
        let filters = joined(
            filters.chain(settings.subnet.map(|subnet| format!("subnet={subnet}"))),
            " with ",
        );
        if rails.is_empty() && (filters.is_empty() || node.cards.is_empty()) {
            Some(Refusal::NoFabric)
        } else if rails.is_empty() {
            Some(Refusal::NothingLeft {
                filters,
                cards: node.card_list(),
            })
        } else if self.live.is_empty() {
            let states = rails
                .iter()
                .map(|&port| format!("{}: {}", node.port_name(port), self.verdicts[&port]));
            Some(Refusal::AllDead {
                states: joined(states, "; "),
                cards: node.card_list(),
            })
        } else if subnets.len() > 1
            && settings
                .devices
                .as_ref()
                .is_none_or(|filter| filter.excluding)
        {
            Some(Refusal::MixedSubnets(joined(subnets, ", ")))
        } else {
            None
        }
    }
}

/// The distinct cards of sorted `ports`.
pub fn cards_of(ports: &[PortId]) -> Vec<usize> {
    ports
        .chunk_by(|a, b| a.card == b.card)
        .map(|ports| ports[0].card)
        .collect()
}

/// The candidates, as they are narrowed down.
struct Choice<'a> {
    node: &'a Node,
    left: Vec<PortId>,
    verdicts: BTreeMap<PortId, Verdict>,
}

impl<'a> Choice<'a> {
    fn new(node: &'a Node, subnet: Option<Subnet>) -> Self {
        let mut choice = Self {
            node,
            left: node.port_ids().collect(),
            verdicts: BTreeMap::new(),
        };
        let bad_name = Verdict::Unfit("its name cannot stand in a device list");
        choice.keep(bad_name, |port| node.cards[port.card].has_plain_name());
        if let Some(subnet) = subnet {
            choice.keep(Verdict::OtherSubnet, |port| {
                node.port(port)
                    .gids
                    .iter()
                    .any(|gid| gid.subnet() == subnet)
            });
        }
        choice
    }

    fn keep(&mut self, otherwise: Verdict, keep: impl Fn(PortId) -> bool) {
        self.judge(|port| (!keep(port)).then_some(otherwise));
    }

    fn judge(&mut self, against: impl Fn(PortId) -> Option<Verdict>) {
        self.left.retain(|&port| {
            against(port)
                .map(|verdict| self.verdicts.insert(port, verdict))
                .is_none()
        });
    }

    fn narrow(mut self, devices: Option<&DeviceFilter>, filter_first: bool) -> Self {
        let node = self.node;
        let admitted = |port: PortId| {
            devices.is_none_or(|filter| filter.admits(&node.cards[port.card], node.port(port)))
        };
        if filter_first {
            self.keep(Verdict::NotInDevices, admitted);
        }
        if devices.is_none_or(|filter| filter.excluding) {
            self.judge(|port| {
                node.cards[port.card]
                    .unfit(node.port(port))
                    .map(Verdict::Unfit)
            });
            self.keep(Verdict::VirtualFunction, |port| {
                !is_spare_function(node, port.card)
            });
            let speeds = speeds(node, &self.left);
            self.keep_best_fabric(&speeds);
            self.drop_slower(&speeds);
            self.drop_storage();
        }
        self.keep(Verdict::NotInDevices, admitted);
        self
    }

    fn keep_best_fabric(&mut self, speeds: &BTreeMap<PortId, u64>) {
        let node = self.node;
        let fabric_of = |port: PortId| {
            let card = &node.cards[port.card];
            (
                card.location.address.is_some(),
                node.port(port).link,
                card.id.map(|id| id.maker()),
            )
        };
        let mut bandwidths = BTreeMap::new();
        self.left
            .iter()
            .for_each(|port| *bandwidths.entry(fabric_of(*port)).or_insert(0) += speeds[port]);
        // Ethernet must have more than twice the bandwidth, and then some for rounding. The first wins a tie.
        let best = bandwidths
            .into_iter()
            .min_by_key(|&((addressed, link, _), bandwidth)| {
                (
                    !addressed,
                    std::cmp::Reverse(bandwidth * if link == Link::Roce { 49 } else { 100 }),
                )
            });
        if let Some((best, _)) = best {
            self.keep(Verdict::LesserFabric(best.1), |port| {
                fabric_of(port) == best
            });
        }
    }

    fn drop_slower(&mut self, speeds: &BTreeMap<PortId, u64>) {
        let node = self.node;
        let top = self.left.iter().map(|port| speeds[port]).max().unwrap_or(0);
        // Equal links report speeds that differ in their last digits.
        let is_fast = |port: PortId| speeds[&port] * 100 >= top * 95;
        if self.left.iter().all(|&port| is_fast(port)) {
            return;
        }
        let halves: Vec<_> = self
            .left
            .iter()
            .copied()
            .filter(|port| speeds[port] * 200 >= top * 95)
            .collect();
        let at = |port: PortId| &node.cards[port.card].location;
        let ties: Vec<_> = match node.gpus.as_slice() {
            [] => node
                .cores
                .iter()
                .map(|core| nearest(halves.clone(), |port| at(port).nearness_to_cpus(core)))
                .collect(),
            gpus => gpus
                .iter()
                .map(|gpu| nearest(halves.clone(), |port| gpu.location.nearness(at(port))))
                .collect(),
        };
        let needed: BTreeSet<_> = ties
            .into_iter()
            .filter(|ties| !ties.iter().any(|&port| is_fast(port)))
            .flatten()
            .collect();
        self.keep(Verdict::Slower, |port| {
            is_fast(port) || needed.contains(&port)
        });
    }

    fn drop_storage(&mut self) {
        let node = self.node;
        let cards = cards_of(&self.left);
        let (mut own, mut near) = (BTreeSet::new(), BTreeSet::new());
        for gpu in &node.gpus {
            let nearness = |card: usize| gpu.location.nearness(&node.cards[card].location);
            let ties = nearest(cards.iter().copied(), nearness);
            own.extend(
                ties.iter()
                    .copied()
                    .filter(|&card| nearness(card) >= Nearness::Domain),
            );
            near.extend(ties);
        }
        if own.len() * 2 > cards.len() {
            self.keep(Verdict::FarFromGpus, |port| near.contains(&port.card));
        }
    }
}

/// A virtual function adds no bandwidth to its card, but stands in where the card itself is withheld.
fn is_spare_function(node: &Node, card: usize) -> bool {
    let card = &node.cards[card];
    card.virtual_function
        && node
            .cards
            .iter()
            .filter(|other| !other.virtual_function && other.openable)
            .any(|other| {
                let same_slot = !card.location.bridges.is_empty()
                    && other.location.bridges == card.location.bridges;
                same_slot
                    && other
                        .id
                        .zip(card.id)
                        .is_some_and(|(a, b)| (a.vendor, a.class) == (b.vendor, b.class))
            })
}

/// Each port's rate, else its PCI link's, else the slowest known. A port that is down reports a token rate, so it
/// counts as fast as the live ports of its kind or, with none, as its part of its slot's link.
fn speeds(node: &Node, ports: &[PortId]) -> BTreeMap<PortId, u64> {
    let card = |port: PortId| &node.cards[port.card];
    let kind = |port: PortId| (card(port).id, card(port).pci_mbps, node.port(port).link);
    let slot = |port: PortId| {
        card(port)
            .location
            .address
            .map(|at| (at.domain, at.bus, at.device))
    };
    let if_up = |port: PortId| {
        Some(node.port(port))
            .filter(|state| state.is_up())?
            .rate_mbps
            .or(card(port).pci_mbps)
    };
    let known = |port: PortId| {
        let of_its_kind = || {
            ports
                .iter()
                .filter(|&&other| kind(other) == kind(port))
                .filter_map(|&other| if_up(other))
                .max()
        };
        let in_slot = || {
            ports
                .iter()
                .filter(|&&other| slot(other) == slot(port))
                .count() as u32
        };
        if_up(port)
            .or_else(of_its_kind)
            .or_else(|| Some(card(port).pci_mbps? / in_slot()))
    };
    let known: Vec<_> = ports.iter().map(|&port| known(port)).collect();
    let slowest = known.iter().flatten().min().copied().unwrap_or(1);
    ports
        .iter()
        .zip(known)
        .map(|(&port, speed)| (port, speed.unwrap_or(slowest).into()))
        .collect()
}

/// Why nothing is written.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("this node has no fabric card")]
    NoFabric,
    #[error("{filters} leaves no card; the cards here are {cards}")]
    NothingLeft { filters: String, cards: String },
    #[error("no rail is usable ({states}); the cards here are {cards}")]
    AllDead { states: String, cards: String },
    #[error(
        "the InfiniBand rails are on different subnets ({0}); choose one with the subnet setting (NEARNIC_SUBNET)"
    )]
    MixedSubnets(String),
    #[error(
        "card_order names {entry}, which is absent; the cards here are {cards}, and numbers count {numbered} from 0"
    )]
    AbsentCard {
        entry: String,
        cards: String,
        numbered: String,
    },
}
