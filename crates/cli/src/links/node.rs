//! Reading this node's rails, and opening them.

use super::Args;
use super::verbs::{Options, Port, Verbs};
use crate::Failure;
use crate::doctor::checks::counters::RETRANSMITS;
use crate::inputs::Inputs;
use crate::links::analysis::Host;
use nearnic_core::node::{Link, PortId};
use nearnic_core::plan::MemoryPolicy;
use nearnic_core::rails::Rails;
use nearnic_core::snapshot::Snapshot;
use nearnic_os::probe::{Depth, process};
use std::path::{Path, PathBuf};

/// One for each of the host's rails; `None` for those that are down.
pub type OpenRails = Vec<Option<OpenRail>>;

pub struct OpenRail {
    pub port: Port,
    /// The port's `hw_counters` in sysfs.
    counters: PathBuf,
}

impl OpenRail {
    /// How often the port has sent packets again so far, if its driver counts that.
    pub fn retransmits(&self) -> Option<u64> {
        let read = |name| {
            let text = std::fs::read_to_string(self.counters.join(name)).ok()?;
            text.trim().parse::<u64>().ok()
        };
        let counts = RETRANSMITS.iter().filter_map(read);
        counts.reduce(u64::saturating_add)
    }
}

/// A node that cannot take part says why in its description, so that the others need not wait for it.
pub fn open(args: &Args) -> (Host, OpenRails) {
    // Only the full reading has the PCI links above each card.
    let depth = if args.quick {
        Depth::Launch
    } else {
        Depth::Full
    };
    let read = Inputs::load(&args.site).and_then(|inputs| inputs.look(depth));
    let (snapshot, settings) = match read {
        Ok(read) => read,
        Err(failure) => {
            let host = Host {
                name: process::hostname(),
                trouble: Some(failure.into_cause()),
                ..Host::default()
            };
            return (host, Vec::new());
        }
    };
    let (mut host, ports) = Host::describe(&snapshot, &Rails::find(&snapshot, &settings));
    if args.quick || host.rails.iter().all(|rail| rail.fault.is_some()) {
        return (host, Vec::new());
    }
    let open = open_rails(&snapshot, &settings.sysfs_root, &ports, &mut host);
    let open = open.unwrap_or_else(|failure| {
        host.trouble = Some(failure.into_cause());
        Vec::new()
    });
    (host, open)
}

fn open_rails(
    snapshot: &Snapshot,
    sysfs: &Path,
    ports: &[PortId],
    host: &mut Host,
) -> Result<OpenRails, Failure> {
    let node = &snapshot.node;
    let mut links = ports.iter().map(|&port| node.port(port).link);
    if let Some(link) = links.find(|link| matches!(link, Link::Efa | Link::Slingshot)) {
        let cause = format!("{link} has no reliable connections (RC); only --quick works there");
        return Err(cause.into());
    }
    let options = Options::read(|name| {
        let in_file = || snapshot.configured(name)?.value.clone();
        std::env::var(name).ok().or_else(in_file)
    })?;
    let verbs = Verbs::load().map_err(|error| format!("cannot load libibverbs: {error}"))?;
    let mut open = Vec::new();
    for (&id, rail) in ports.iter().zip(&mut host.rails) {
        if rail.fault.is_some() {
            open.push(None);
            continue;
        }
        let card = &node.cards[id.card];
        let memory = node
            .numa_node_of(&card.location)
            .map(|numa_node| MemoryPolicy {
                nodes: [numa_node].into_iter().collect(),
                strict: false,
            });
        // A job that may not use that memory is measured from the memory that it has.
        let _ = nearnic_os::bind(None, memory.as_ref());
        let port = verbs.open(&card.name, node.port(id), &options);
        let port = port.map_err(|error| error.on(&rail.name))?;
        if port.is_software {
            // Its pace is the CPU's, whatever its interface's speed.
            rail.link_mbps = None;
        }
        rail.mtu = Some(port.mtu_bytes());
        let (name, number) = (&card.name, node.port(id).number);
        let counters = sysfs.join(format!(
            "class/infiniband/{name}/ports/{number}/hw_counters"
        ));
        open.push(Some(OpenRail { port, counters }));
    }
    Ok(open)
}
