//! Each port's bytes and new errors, for `watch` and `traffic`.

use crate::Failure;
use crate::node_state::NodeState;
use crate::output::{Table, or_empty};
use crate::traffic::analysis::{PortTraffic, Traffic};
use crate::watch::analysis::size;
use nearnic_core::text::joined;
use nearnic_os::probe::Depth;
use std::time::Duration;

/// The kernel answers from a cache of a port's `hw_counters` for 10 ms, counted in ticks of up to 10 ms.
const COUNTER_CACHE: Duration = Duration::from_millis(25);

/// Looks at the node again, and subtracts the counters of `before`.
pub fn since(before: &NodeState) -> Result<Traffic, Failure> {
    std::thread::sleep(COUNTER_CACHE);
    let (after, _) = before.inputs.look(Depth::Full)?;
    Ok(Traffic::between(&before.snapshot, &after, &before.rails))
}

pub fn cells(port: &PortTraffic, bytes: fn(u64) -> String) -> [String; 5] {
    let errors = port.errors.iter();
    [
        port.name.clone(),
        if port.rail { "yes" } else { "no" }.into(),
        or_empty(port.sent_bytes.map(bytes)),
        or_empty(port.received_bytes.map(bytes)),
        joined(errors.map(|(name, count)| format!("{name}={count}")), " "),
    ]
}

/// Each port comes with its host, which may be blank.
pub fn table<'a>(ports: impl Iterator<Item = (&'a str, &'a PortTraffic)>) -> String {
    let mut table = Table::new(&["host", "port", "rail", "sent", "received", "new_errors"]);
    for (host, port) in ports {
        table.row([host.into()].into_iter().chain(cells(port, size)), None);
    }
    table.aligned()
}
