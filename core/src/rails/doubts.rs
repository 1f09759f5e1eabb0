//! What one node cannot tell, in words, with the lines for the site file that would settle it.
//!
//! The steps note each [`Guess`] as they make it. One that changed nothing, because it is about no
//! card or about cards that are dead or left out anyway, is not worth a [`Doubt`].

use super::reach::Reach;
use super::{Rails, Verdict, cards_of, names_cards};
use crate::node::{Node, PortId};
use crate::settings::{Policy, Settings};
use crate::snapshot::Snapshot;
use crate::text::{is_plain_name, joined};
use std::collections::{BTreeSet, HashMap};

/// Something that nearnic had to guess.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    /// What is uncertain, and what nearnic does meanwhile.
    pub text: String,
    /// Lines for the site file that would settle it, to be edited as their comment says.
    pub lines: Vec<String>,
}

/// A step's guess about some cards.
pub(super) enum Guess {
    /// These are kept, though they are on no GPU's switch as other rails are.
    Uneven(Vec<usize>),
    /// These are kept as the cards of GPUs that are missing.
    MissingGpu(Vec<usize>),
    /// These are dropped, though they are built like the rails and the node seems incomplete.
    Storage(Vec<usize>),
    /// These are dropped as DPUs, though their boards are unknown.
    BlueFields(Vec<usize>),
}

struct Writer<'a> {
    snapshot: &'a Snapshot,
    node: &'a Node,
    rails: &'a Rails,
}

pub(super) fn of(
    snapshot: &Snapshot,
    settings: &Settings,
    rails: &Rails,
    guesses: &[Guess],
) -> Vec<Doubt> {
    let writer = Writer {
        snapshot,
        node: &snapshot.node,
        rails,
    };
    let mut doubts: Vec<_> = guesses
        .iter()
        .filter_map(|guess| writer.guess(guess))
        .collect();
    if !names_cards(settings) {
        doubts.extend(writer.withheld());
        doubts.extend(writer.shared_lid());
        doubts.extend(writer.apart());
    }
    if settings.card_order.is_empty() && matches!(settings.policy, Policy::Auto | Policy::Gpu) {
        doubts.extend(writer.unpaired());
    }
    doubts
}

impl Writer<'_> {
    fn names(&self, cards: impl IntoIterator<Item = usize>) -> String {
        joined(
            cards.into_iter().map(|card| &self.node.cards[card].name),
            ",",
        )
    }

    fn doubt(&self, text: String, comment: &str, setting: &str, value: &str) -> Doubt {
        let host = &self.snapshot.host;
        let hosts = if is_plain_name(host) { host } else { "*" };
        let lines = [
            "[[nodes]]".into(),
            format!("hosts = \"{hosts}\""),
            format!("# {comment}"),
            format!("{setting} = \"{value}\""),
        ];
        Doubt {
            text,
            lines: lines.into(),
        }
    }

    fn devices(&self, text: String, comment: &str, ports: &[PortId]) -> Doubt {
        let is_whole = |port: &PortId| self.node.cards[port.card].ports.len() == 1;
        let list = match ports.iter().all(is_whole) {
            true => self.names(cards_of(ports)),
            false => self.node.port_list(ports),
        };
        self.doubt(text, comment, "devices", &list)
    }

    fn guess(&self, guess: &Guess) -> Option<Doubt> {
        let (cards, why, are_kept) = match guess {
            Guess::Uneven(cards) => (
                cards,
                "other rails share a switch with a GPU, so this may be storage",
                true,
            ),
            Guess::MissingGpu(cards) => (
                cards,
                "a GPU seems to be missing there, but this may be storage",
                true,
            ),
            Guess::Storage(cards) => (
                cards,
                "the node seems to lack a card or a GPU, so this may be a rail",
                false,
            ),
            Guess::BlueFields(cards) => (
                cards,
                "a BlueField on an unknown board may be a SuperNIC",
                false,
            ),
        };
        let matters = |&card: &usize| match are_kept {
            true => !self.rails.live_on(card).is_empty(),
            false => self.node.ports_of(card).any(|port| self.node.is_live(port)),
        };
        let names = self.names(cards.iter().copied().filter(matters));
        if names.is_empty() || self.rails.live.is_empty() {
            return None;
        }
        let (outcome, comment) = match are_kept {
            true => ("used", format!("Remove any of {names} that is no rail.")),
            false => ("not used", format!("Add any of {names} that is a rail.")),
        };
        let text = format!("{names}: {outcome}, on a guess; {why}");
        Some(self.devices(text, &comment, &self.rails.all()))
    }

    fn withheld(&self) -> Option<Doubt> {
        let withheld = self.rails.verdicts.iter();
        let withheld = withheld.filter(|(_, verdict)| **verdict == Verdict::Withheld);
        let withheld: Vec<_> = withheld.map(|(&port, _)| port).collect();
        if withheld.is_empty() || self.rails.live.is_empty() {
            return None;
        }
        let text = format!(
            "{} cannot be opened here; if other nodes can open theirs, the nodes' lists differ, which can hang NCCL",
            self.names(cards_of(&withheld))
        );
        Some(self.devices(
            text,
            "Give this list to all the job's nodes.",
            &self.rails.live,
        ))
    }

    fn shared_lid(&self) -> Option<Doubt> {
        let [one, other] = self.rails.shared_lid?;
        let [first, second] = [one, other].map(|port| self.node.port_name(port));
        let text = format!(
            "{first} and {second} have one LID, so they are on two fabrics with one prefix; nothing is written"
        );
        let mut ports = self.rails.all();
        ports.retain(|&port| port != other);
        Some(self.devices(
            text,
            "Keep the ports of the one fabric that jobs should use.",
            &ports,
        ))
    }

    fn apart(&self) -> Option<Doubt> {
        let live = self
            .rails
            .live
            .iter()
            .filter(|_| self.rails.reach == Reach::Apart);
        let subnets: BTreeSet<_> = live
            .filter_map(|&port| self.snapshot.subnet(port))
            .collect();
        let first = subnets.first()?;
        let text = format!(
            "the rails' subnets ({}) have no routes to each other, and one node cannot tell which reach its peers",
            joined(&subnets, ", ")
        );
        let comment = "Only if some subnets do not reach the other nodes: name one that does.";
        Some(self.doubt(text, comment, "subnet", &first.to_string()))
    }

    fn unpaired(&self) -> Option<Doubt> {
        let gpus = (0..self.node.gpus.len()).map(|gpu| self.rails.cards_for_gpu(gpu));
        let all_pairs_read =
            (self.rails.cards.iter()).all(|&card| self.snapshot.card(card).data_direct.is_some());
        if gpus.clone().all(|own| own.may_split) || all_pairs_read {
            return None;
        }
        // The known wiring is crosswise, so each tie is dealt from its end.
        let mut dealt = HashMap::new();
        let order = gpus.filter_map(|own| {
            let turn = dealt.entry(&own.cards).or_insert(0);
            *turn += 1;
            own.cards.iter().rev().cycle().nth(*turn - 1).copied()
        });
        let text = "which card is each GPU's cannot be read (Data Direct's pairs are in VPD, which only root on the host can read), so each GPU gets all that tie";
        let comment = "A guess at each GPU's card, for one rank on each in order. Check it with `nearnic topo` as root.";
        Some(self.doubt(text.into(), comment, "card_order", &self.names(order)))
    }
}
