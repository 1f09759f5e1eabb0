//! The settings that name cards: `devices` and `card_order`.

use super::invalid::Invalid;
use super::pattern::{self, Pattern};
use crate::node::{Card, Node, PciAddress, Port};
use crate::text::{is_plain_name, joined, printable};

/// One entry of `card_order`.
#[derive(Clone, Debug, PartialEq)]
pub struct CardEntry {
    pub card: CardRef,
    /// After a card's number, ports count from 0, as in HP-MPI. After a name, this is the port's own number.
    pub port: Option<u32>,
}

/// How `card_order` names a card.
#[derive(Clone, Debug, PartialEq)]
pub enum CardRef {
    /// Its place among the rails' cards, from 0.
    Number(usize),
    /// Its name or its PCI address.
    Name(String),
}

/// The `CARD[:PORT]` entries of a list, which may have spaces around its colons.
fn cards_and_ports(list: &str) -> Result<Vec<(String, Option<u32>)>, Invalid> {
    let list = joined(list.split(':').map(str::trim), ":");
    let parsed: Vec<_> = pattern::split(&list)
        .map(card_and_port)
        .collect::<Result<_, _>>()?;
    if parsed.is_empty() {
        return Err(Invalid::NoCard);
    }
    Ok(parsed)
}

fn card_and_port(entry: &str) -> Result<(String, Option<u32>), Invalid> {
    // A PCI address has colons of its own.
    if PciAddress::parse(entry).is_some() {
        return Ok((entry.into(), None));
    }
    match entry.rsplit_once(':') {
        None => Ok((entry.into(), None)),
        Some((card, "*")) => Ok((card.into(), None)),
        Some((card, port)) => {
            let port = port.parse().map_err(|_| Invalid::part(port, "port"))?;
            Ok((card.into(), Some(port)))
        }
    }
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
    order.map_err(|cause| {
        cause.with_advice(Invalid::form("a list such as 0,1:1 or mlx5_0,mlx5_1:1"))
    })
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
    fn matches_card(&self, card: &Card) -> bool {
        match &self.cards {
            Cards::Named(pattern) => card.all_names().any(|name| pattern.matches(name)),
            Cards::At(address) => card.location.address == Some(*address),
        }
    }

    fn matches_port(&self, card: &Card, port: &Port) -> bool {
        self.port.is_none_or(|number| number == port.number) && self.matches_card(card)
    }
}

impl DeviceFilter {
    /// Tells whether the setting lets this port be a rail.
    pub fn admits(&self, card: &Card, port: &Port) -> bool {
        let is_listed = self
            .entries
            .iter()
            .any(|entry| entry.matches_port(card, port));
        is_listed != self.excluding
    }

    /// Tells whether the setting could admit a port of this card, before its ports are read.
    pub fn may_admit(&self, card: &Card) -> bool {
        let mut naming = self.entries.iter().filter(|entry| entry.matches_card(card));
        if self.excluding {
            // An entry with a port leaves the card's other ports in.
            naming.all(|entry| entry.port.is_some())
        } else {
            naming.next().is_some()
        }
    }

    /// Lists the entries that match no port of this node, which are likely misspelt.
    pub fn unmatched(&self, node: &Node) -> Vec<&str> {
        let matches = |entry: &DeviceEntry| {
            let mut ports = node.port_ids();
            ports.any(|id| entry.matches_port(&node.cards[id.card], node.port(id)))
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
        entries: entries.map_err(|cause| cause.with_advice(Invalid::form(example)))?,
    })
}
