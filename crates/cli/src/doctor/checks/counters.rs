//! Counters of errors: how far they have risen, and when that is too far.

use nearnic_core::node::{Counters, Link, Node, Port, PortDetails, PortId};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::{joined, printable};

pub(crate) const LINK_DOWNS: &str = "link_downed";

/// Each counter of a fault, the count that is worth a look, and the rise in an hour that makes a node unfit. The first
/// figures for InfiniBand are those of `ibqueryerrors`. Other errors can be a job's own doing.
const LIMITS: &[(&str, u64, Option<u64>)] = &[
    // A link goes down once or twice while a node boots, and once for each reboot of its switch.
    (LINK_DOWNS, 3, Some(5)),
    // InfiniBand allows a sound link 120 in an hour.
    ("symbol_error", 10, Some(120)),
    ("link_error_recovery", 10, Some(10)),
    ("local_link_integrity_errors", 10, Some(10)),
    ("excessive_buffer_overrun_errors", 10, Some(10)),
    ("port_rcv_errors", 10, Some(100)),
    // Another link damaged these packets.
    ("port_rcv_remote_physical_errors", 100, None),
    ("rx_icrc_encapsulated", 10, Some(100)),
    ("rx_errors", 10, Some(100)),
    ("rx_crc_errors", 10, Some(100)),
    ("pcie_correctable", 100, Some(1000)),
    ("pcie_nonfatal", 10, Some(10)),
    ("pcie_fatal", 1, Some(2)),
];

/// Congestion, a peer's cable and a killed job raise these too, so they never make a node unfit.
pub(crate) const RETRANSMITS: &[&str] = &[
    "roce_adp_retrans",
    "packet_seq_err",
    "local_ack_timeout_err",
    "to_retransmits",
    "seq_err_naks_rcvd",
    "rcvd_seq_err",
    "completer_retry_err",
    "implied_nak_seq_err",
    "sq_num_oos",
    "sq_num_to",
];
const FEW_RETRANSMITS: u64 = 100;
const BYTES_FOR_EACH_RETRANSMIT: u64 = 10 << 20;

fn limit(counter: &str) -> Option<u64> {
    LIMITS.iter().find(|row| row.0 == counter).map(|row| row.1)
}

pub(crate) fn hourly_limit(counter: &str) -> Option<u64> {
    LIMITS.iter().find(|row| row.0 == counter)?.2
}

/// A counter that fell was reset, and counts whole.
pub(crate) fn rise(before: Option<u64>, now: u64) -> u64 {
    now.checked_sub(before.unwrap_or(0)).unwrap_or(now)
}

/// A RoCE port's counts of retransmits, if they are many for the bytes that it has sent.
pub(crate) fn many_retransmits(port: &Port) -> Option<Vec<(&str, u64)>> {
    let counters = &port.details.counters;
    let mut counts = counted_since(None, counters);
    counts.retain(|count| RETRANSMITS.contains(&count.0));
    let most = counts.iter().map(|count| count.1).max()?;
    let usual = counters.sent_bytes.unwrap_or(0) / BYTES_FOR_EACH_RETRANSMIT;
    (port.link == Link::Roce && most >= usual.max(FEW_RETRANSMITS)).then_some(counts)
}

pub(crate) fn is_too_many(&(counter, count): &(&str, u64)) -> bool {
    limit(counter).is_some_and(|limit| count >= limit)
}

/// Returns the errors and lost links that `now` has beyond `before`.
pub fn counted_since<'a>(before: Option<&Counters>, now: &'a Counters) -> Vec<(&'a str, u64)> {
    let downs = now.link_downs.map(|downs| {
        (
            LINK_DOWNS,
            rise(before.and_then(|before| before.link_downs), downs),
        )
    });
    let errors = now.errors.iter().map(|(name, &count)| {
        let before = before.and_then(|before| before.errors.get(name).copied());
        (name.as_str(), rise(before, count))
    });
    downs
        .into_iter()
        .chain(errors)
        .filter(|entry| entry.1 > 0)
        .collect()
}

/// `link_downed=3, symbol_error=12`
pub(crate) fn count_list(counts: &[(impl AsRef<str>, u64)]) -> String {
    let entries = counts
        .iter()
        .map(|(name, count)| format!("{}={count}", name.as_ref()));
    printable(&joined(entries, ", "))
}

/// Tells whether a count says something of the link, and not only of the jobs that used it.
pub(crate) fn is_worth_saying(&(counter, count): &(&str, u64)) -> bool {
    match limit(counter) {
        Some(limit) => counter != LINK_DOWNS || count >= limit,
        None => counter == "port_xmit_discards",
    }
}

/// The details that `snapshot` has of a port of `node`, which is the same machine at another time.
pub(crate) fn same_port<'a>(
    snapshot: &'a Snapshot,
    node: &Node,
    port: PortId,
) -> Option<&'a PortDetails> {
    let (name, number) = (&node.cards[port.card].name, node.port(port).number);
    let card = snapshot.node.cards.iter().find(|card| card.name == *name)?;
    card.port_numbered(number)?.known_details()
}
