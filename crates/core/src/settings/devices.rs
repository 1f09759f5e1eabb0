//! The settings that name cards: `devices` and `card_order`.

use super::invalid::Invalid;
use super::pattern::{self, Pattern};
use crate::node::{Card, Node, PciAddress, Port};
use crate::text::{is_plain_name, joined, printable};

/// One entry of `card_order`.
#[derive(Clone, Debug, PartialEq)]
pub struct CardEntry {
    pub card: CardRef,
    /// It counts from 0 after a number, as HP-MPI does, and is the port's own number after a name.
    pub port: Option<u32>,
}

/// How `card_order` names a card.
#[derive(Clone, Debug, PartialEq)]
pub enum CardRef {
    /// It counts the rails' cards from 0.
    Number(usize),
    /// Or a PCI address.
    Name(String),
}

/// The `CARD[:PORT]` entries of a list, which may have spaces around its colons.
fn cards_and_ports(list: &str) -> Result<Vec<(String, Option<u32>)>, Invalid> {
    let list = joined(list.split(':').map(str::trim), ":");
    let entry = |entry: &str| match entry.rsplit_once(':') {
        _ if PciAddress::parse(entry).is_some() => Ok((entry.into(), None)),
        None => Ok((entry.into(), None)),
        Some((card, "*")) => Ok((card.into(), None)),
        Some((card, port)) => match port.parse() {
            Ok(port) => Ok((card.into(), Some(port))),
            Err(_) => Err(Invalid::part(port, "port")),
        },
    };
    let parsed: Vec<_> = pattern::split(&list).map(entry).collect::<Result<_, _>>()?;
    if parsed.is_empty() {
        return Err(Invalid::NoCard);
    }
    Ok(parsed)
}

pub fn card_order(text: &str) -> Result<Vec<CardEntry>, Invalid> {
    let entry = |(card, port): (String, _)| {
        let is_name = is_plain_name(&card) && !card.starts_with('-');
        let card = match card.parse() {
            Ok(number) => CardRef::Number(number),
            Err(_) if is_name || PciAddress::parse(&card).is_some() => CardRef::Name(card),
            Err(_) => return Err(Invalid::part(&card, "card")),
        };
        Ok(CardEntry { card, port })
    };
    let order = cards_and_ports(text).and_then(|list| list.into_iter().map(entry).collect());
    order.map_err(|cause| cause.with(Invalid::form("a list such as 0,1:1 or mlx5_0,mlx5_1:1")))
}

/// The `devices` setting.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceFilter {
    /// The list for messages, with any line breaks spelled out.
    pub text: String,
    /// The list names the cards to leave out.
    pub excluding: bool,
    entries: Vec<DeviceEntry>,
}

#[derive(Clone, Debug, PartialEq)]
struct DeviceEntry {
    text: String,
    cards: Cards,
    port: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
enum Cards {
    Named(Pattern),
    At(PciAddress),
}

impl DeviceEntry {
    fn names(&self, card: &Card) -> bool {
        match &self.cards {
            Cards::Named(pattern) => card.all_names().any(|name| pattern.matches(name)),
            Cards::At(address) => card.location.address == Some(*address),
        }
    }

    fn lists(&self, card: &Card, port: &Port) -> bool {
        self.port.is_none_or(|number| number == port.number) && self.names(card)
    }
}

impl DeviceFilter {
    /// Tells whether the setting lets this port be a rail.
    pub fn admits(&self, card: &Card, port: &Port) -> bool {
        self.entries.iter().any(|entry| entry.lists(card, port)) != self.excluding
    }

    /// Tells whether the setting could admit a port of this card, before its ports are read.
    pub fn may_admit(&self, card: &Card) -> bool {
        let mut naming = self.entries.iter().filter(|entry| entry.names(card));
        match self.excluding {
            true => naming.all(|entry| entry.port.is_some()),
            false => naming.next().is_some(),
        }
    }

    /// Lists the entries that match no port of this node, which are likely misspelt.
    pub fn unmatched(&self, node: &Node) -> Vec<&str> {
        let matches = |entry: &DeviceEntry| {
            let mut ports = node.port_ids();
            ports.any(|id| entry.lists(&node.cards[id.card], node.port(id)))
        };
        let unmatched = self.entries.iter().filter(|entry| !matches(entry));
        unmatched.map(|entry| entry.text.as_str()).collect()
    }
}

pub fn filter(text: &str) -> Result<DeviceFilter, Invalid> {
    let negated = text.strip_prefix('^');
    // NCCL users write a leading = for exact names, which ours always are.
    let list = negated.unwrap_or(text).trim_start().trim_start_matches('=');
    let entry = |(name, port): (String, Option<u32>)| {
        let cards = match PciAddress::parse(&name) {
            Some(address) => Cards::At(address),
            None => Cards::Named(Pattern::parse(&name)?),
        };
        let text = port.map_or(name.clone(), |port| format!("{name}:{port}"));
        Ok(DeviceEntry { text, cards, port })
    };
    let entries = cards_and_ports(list).and_then(|list| list.into_iter().map(entry).collect());
    let example = "a list such as mlx5_0,mlx5_1:1 or mlx5_[0-3],0000:c1:00.0 or ^mlx5_bond_*";
    Ok(DeviceFilter {
        text: printable(text),
        excluding: negated.is_some(),
        entries: entries.map_err(|cause| cause.with(Invalid::form(example)))?,
    })
}
