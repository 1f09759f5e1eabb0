//! A port's counters of errors: how far they have risen, and when that is too far.

use crate::node::{Node, PortId};
use crate::snapshot::{Counters, PortDetails, Snapshot};
use crate::text::{joined, printable};

const LINK_DOWNS: &str = "link_downed";

/// A link goes down once or twice while a node boots and is configured.
const TOO_MANY_LINK_DOWNS: u64 = 3;

/// The counts at which `ibqueryerrors` suggests a look at the cable. Other errors can be a job's own doing.
const CABLE_ERRORS: &[(&str, u64)] = &[
    ("symbol_error", 10),
    ("link_error_recovery", 10),
    ("local_link_integrity_errors", 10),
    ("excessive_buffer_overrun_errors", 10),
    ("port_rcv_errors", 10),
    ("port_rcv_remote_physical_errors", 100),
    ("rx_icrc_encapsulated", 10),
    ("rx_errors", 10),
    ("rx_crc_errors", 10),
];

fn limit(counter: &str) -> Option<u64> {
    let mut limits = CABLE_ERRORS
        .iter()
        .chain(&[(LINK_DOWNS, TOO_MANY_LINK_DOWNS)]);
    limits.find(|row| row.0 == counter).map(|row| row.1)
}

pub(super) fn is_too_many(&(counter, count): &(&str, u64)) -> bool {
    limit(counter).is_some_and(|limit| count >= limit)
}

/// Returns the errors and lost links that `now` has beyond `before`. A counter that fell was reset, and counts whole.
pub fn counted_since<'a>(before: Option<&Counters>, now: &'a Counters) -> Vec<(&'a str, u64)> {
    let since = |now: u64, before: Option<u64>| now.checked_sub(before.unwrap_or(0)).unwrap_or(now);
    let downs = now.link_downs.map(|downs| {
        (
            LINK_DOWNS,
            since(downs, before.and_then(|before| before.link_downs)),
        )
    });
    let errors = now.errors.iter().map(|(name, &count)| {
        let before = before.and_then(|before| before.errors.get(name).copied());
        (name.as_str(), since(count, before))
    });
    downs
        .into_iter()
        .chain(errors)
        .filter(|entry| entry.1 > 0)
        .collect()
}

/// `link_downed=3, symbol_error=12`
pub(super) fn count_list(counts: &[(impl AsRef<str>, u64)]) -> String {
    let entries = counts
        .iter()
        .map(|(name, count)| format!("{}={count}", name.as_ref()));
    printable(&joined(entries, ", "))
}

/// Tells whether a count says something of the link, and not only of the jobs that used it.
pub(super) fn is_worth_saying(&(counter, count): &(&str, u64)) -> bool {
    match limit(counter) {
        Some(limit) => counter != LINK_DOWNS || count >= limit,
        None => counter == "port_xmit_discards",
    }
}

/// The details that `snapshot` has of a port of `node`, which is the same machine at another time.
pub(super) fn same_port<'a>(
    snapshot: &'a Snapshot,
    node: &Node,
    port: PortId,
) -> Option<&'a PortDetails> {
    let card = snapshot.cards.get(&node.cards[port.card].name)?;
    card.ports.get(&node.port(port).number)
}
