//! What became of each port, and why there may be no rails to use.

use super::{Rails, names_cards};
use crate::node::{Link, Location, Node, PortId, PortState, Subnet, nearest};
use crate::settings::Settings;
use crate::text::joined;
use std::collections::BTreeSet;
use std::fmt;

/// Whether a port is a rail. It displays as the reason.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// A rail that ranks can use now.
    Rail,
    /// A rail that is not up.
    Down(PortState),
    /// A rail that this process may not open.
    Withheld,
    /// It can carry no job, for this reason.
    Unfit(&'static str),
    OtherSubnet,
    NotInDevices,
    /// It shares the link of a card that can be used itself.
    VirtualFunction,
    /// The rails are on this better fabric.
    LesserFabric(Link),
    Slower,
    /// The GPUs have cards of their own, and this is none of them.
    FarFromGpus,
}

impl Verdict {
    /// A rail that is active, but has no IPv4 address while others do.
    pub const NO_IPV4: Self = Self::Unfit("it has no IPv4 address, unlike the other rails");
    /// A rail whose card has left the PCI bus.
    pub const GONE: Self = Self::Unfit("its card has left the bus");
    /// A DPU's port, beside cards that are better taken for rails.
    pub const FRONT_END: Self = Self::Unfit("BlueField beside the rails (storage or front end)");
    pub(crate) const DEFAULT_ROUTE: Self = Self::Unfit("on the default route's card (front end)");

    /// Tells whether the port is a rail, working or not.
    pub fn is_rail(self) -> bool {
        matches!(
            self,
            Self::Rail | Self::Down(_) | Self::Withheld | Self::NO_IPV4 | Self::GONE
        )
    }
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

impl Rails {
    /// Returns the rails, live or not.
    pub fn all(&self) -> Vec<PortId> {
        let rails = self.verdicts.iter().filter(|entry| entry.1.is_rail());
        rails.map(|entry| *entry.0).collect()
    }

    pub fn live_on(&self, card: usize) -> &[PortId] {
        let from = self.live.partition_point(|port| port.card < card);
        &self.live[from..self.live.partition_point(|port| port.card <= card)]
    }

    /// Tells whether a rank may have `port` if it is asked for by name. That overrules nearnic's own
    /// guesses, but not a setting or a dead link.
    pub fn may_grant(&self, node: &Node, port: PortId) -> bool {
        use Verdict::*;
        match self.verdicts[&port] {
            Rail | VirtualFunction | LesserFabric(_) | Slower | FarFromGpus => node.is_live(port),
            Verdict::FRONT_END | Verdict::DEFAULT_ROUTE => node.is_live(port),
            _ => false,
        }
    }

    /// Returns the live cards that tie for nearest to `location`. For a GPU, ask
    /// [`Self::cards_for_gpu`], which also knows Data Direct.
    pub fn nearest_to(&self, node: &Node, location: &Location) -> Vec<usize> {
        nearest(self.cards.iter().copied(), |card| {
            location.nearness(&node.cards[card].location)
        })
    }

    pub fn infiniband_subnets(&self, node: &Node) -> BTreeSet<Subnet> {
        let ports = self.live.iter().map(|&port| node.port(port));
        ports
            .filter(|port| port.link == Link::InfiniBand)
            .filter_map(|port| port.subnet())
            .collect()
    }

    /// Says why no rank should be pinned to these rails, if there is a reason.
    pub fn refusal(&self, node: &Node, settings: &Settings) -> Option<Refusal> {
        if !self.live.is_empty() {
            let subnets = self.infiniband_subnets(node);
            if names_cards(settings) {
                return None;
            }
            if subnets.len() > 1 {
                return Some(Refusal::MixedSubnets(joined(subnets, ", ")));
            }
            let [one, other] = self.shared_lid?.map(|port| node.port_name(port));
            return Some(Refusal::MixedSubnets(format!(
                "{one} and {other} have one LID"
            )));
        }
        let (rails, cards) = (self.all(), node.card_list());
        if !rails.is_empty() {
            let state = |&port| format!("{}: {}", node.port_name(port), self.verdicts[&port]);
            let states = joined(rails.iter().map(state), "; ");
            return Some(Refusal::AllDead { states, cards });
        }
        let devices = settings.devices.iter();
        let devices = devices.map(|filter| format!("devices={}", filter.text));
        let subnet = settings.subnet.map(|subnet| format!("subnet={subnet}"));
        let filters = joined(devices.chain(subnet), " with ");
        Some(if filters.is_empty() || node.cards.is_empty() {
            Refusal::NoFabric
        } else {
            Refusal::NothingLeft { filters, cards }
        })
    }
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
    /// Ranks on different rails could not reach each other.
    #[error(
        "the InfiniBand rails are on different subnets ({0}); choose one with the subnet or devices setting (NEARNIC_SUBNET, NEARNIC_DEVICES)"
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
