//! What one node cannot tell, in words, with the lines for the site file that would settle it.

use super::reach::Reach;
use super::{Rails, Verdict, cards_of, names_cards};
use crate::node::PortId;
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

/// Cards that a step kept or dropped without proof, and why that may be wrong.
pub(super) type Guess = (Vec<usize>, &'static str);

impl Rails {
    /// Words what had to be guessed. Only a diagnosis asks for that. The arguments are those of [`Self::find`].
    pub fn doubts(&self, snapshot: &Snapshot, settings: &Settings) -> Vec<Doubt> {
        Doubts {
            snapshot,
            rails: self,
        }
        .all(settings)
    }
}

struct Doubts<'a> {
    snapshot: &'a Snapshot,
    rails: &'a Rails,
}

impl Doubts<'_> {
    fn all(&self, settings: &Settings) -> Vec<Doubt> {
        if self.rails.live.is_empty() {
            return Vec::new();
        }
        let mut doubts = Vec::new();
        for guess in &self.rails.guesses {
            doubts.extend(self.guess(guess, true));
            doubts.extend(self.guess(guess, false));
        }
        if !names_cards(settings) {
            let found = [self.withheld(), self.shared_lid(), self.apart()];
            doubts.extend(found.into_iter().flatten());
        }
        if settings.card_order.is_empty() && matches!(settings.policy, Policy::Auto | Policy::Gpu) {
            doubts.extend(self.unpaired());
        }
        doubts
    }

    fn names(&self, cards: impl IntoIterator<Item = usize>) -> String {
        let name = |card: usize| &self.snapshot.node.cards[card].name;
        joined(cards.into_iter().map(name), ",")
    }

    fn doubt(&self, text: String, comment: &str, setting: &str, value: &str) -> Doubt {
        let host = &self.snapshot.host;
        let hosts = if is_plain_name(host) { host } else { "*" };
        let lines = vec![
            "[[nodes]]".into(),
            format!("hosts = \"{hosts}\""),
            format!("# {comment}"),
            format!("{setting} = \"{value}\""),
        ];
        Doubt { text, lines }
    }

    fn devices(&self, text: String, comment: &str, ports: &[PortId]) -> Doubt {
        let node = &self.snapshot.node;
        let is_whole = |port: &PortId| node.cards[port.card].ports.len() == 1;
        let list = if ports.iter().all(is_whole) {
            self.names(cards_of(ports))
        } else {
            node.port_list(ports)
        };
        self.doubt(text, comment, "devices", &list)
    }

    /// Words a guess, for those of its cards that are used or for the others. Cards that are dead, or
    /// that a setting leaves out anyway, are not named.
    fn guess(&self, (cards, why): &Guess, are_used: bool) -> Option<Doubt> {
        let (node, rails) = (&self.snapshot.node, self.rails);
        let matters = |&card: &usize| {
            node.ports_of(card).any(|port| rails.may_grant(node, port))
                && rails.live_on(card).is_empty() != are_used
        };
        let names = self.names(cards.iter().copied().filter(matters));
        if names.is_empty() {
            return None;
        }
        let (outcome, comment) = if are_used {
            ("used", format!("Remove any of {names} that is no rail."))
        } else {
            ("not used", format!("Add any of {names} that is a rail."))
        };
        let text = format!("{names}: {outcome}, on a guess; {why}");
        Some(self.devices(text, &comment, &rails.all()))
    }

    fn withheld(&self) -> Option<Doubt> {
        let mut withheld = self.rails.all();
        withheld.retain(|port| self.rails.verdicts[port] == Verdict::Withheld);
        if withheld.is_empty() {
            return None;
        }
        let names = self.names(cards_of(&withheld));
        let text = format!(
            "{names} cannot be opened here; if other nodes can open theirs, the nodes' lists differ, which can hang NCCL"
        );
        let comment = "Give this list to all the job's nodes.";
        Some(self.devices(text, comment, &self.rails.live))
    }

    fn shared_lid(&self) -> Option<Doubt> {
        let [one, other] = self.rails.shared_lid?;
        let [first, second] = [one, other].map(|port| self.snapshot.node.port_name(port));
        let text = format!(
            "{first} and {second} have one LID, so they are on two fabrics with one prefix; nothing is written"
        );
        let mut ports = self.rails.all();
        ports.retain(|&port| port != other);
        let comment = "Keep the ports of the one fabric that jobs should use.";
        Some(self.devices(text, comment, &ports))
    }

    fn apart(&self) -> Option<Doubt> {
        if self.rails.reach != Reach::Apart {
            return None;
        }
        let live = self.rails.live.iter();
        let subnet = |port: &PortId| self.snapshot.subnet(*port);
        let subnets: BTreeSet<_> = live.clone().filter_map(subnet).collect();
        // The subnet with the default route is the likeliest to be the front end's.
        let is_default = |port: &PortId| self.snapshot.node.port(*port).details.has_default_route;
        let (_, advised) =
            (live.filter_map(|port| Some((is_default(port), subnet(port)?)))).min()?;
        let text = format!(
            "the rails' subnets ({}) have no routes to each other, and one node cannot tell which reach its peers",
            joined(&subnets, ", ")
        );
        let comment = "Only if some subnets do not reach the other nodes: name one that does.";
        Some(self.doubt(text, comment, "subnet", &advised.to_string()))
    }

    fn unpaired(&self) -> Option<Doubt> {
        let gpus = self.rails.gpu_cards.iter();
        let is_paired =
            |&card: &usize| self.snapshot.node.cards[card].details.data_direct.is_some();
        if gpus.clone().all(|own| own.may_split) || self.rails.cards.iter().all(is_paired) {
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
