//! What in a job's surroundings would keep it from the rails or from GPUDirect.
//!
//! A variable is taken from the environment, as it was before any launch of nearnic's, or else from its library's own
//! file. Device lists are read as their library reads them. The rest are the libraries' detours.

use crate::finding::{Finding, finding};
use nearnic_core::library::{self, DIALECTS, Detour, Dialect, Effect, lists};
use nearnic_core::node::catalog::VGA;
use nearnic_core::node::{GpuVendor, Link, Node, PortId};
use nearnic_core::rails::Rails;
use nearnic_core::settings::unknown_variables;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use nearnic_core::wrote;

const GID_INDICES: [&str; 3] = [
    "NCCL_IB_GID_INDEX",
    "UCX_IB_GID_INDEX",
    "NVSHMEM_IB_GID_INDEX",
];

/// The PCI ids of NVIDIA's SXM modules, which always have NVLink: P100, V100, A100, A800, H100, H800, H20, H200, B200.
const NVLINK_MODULES: &[u16] = &[
    0x15f9, 0x1db1, 0x1db5, 0x1db8, 0x20b0, 0x20b2, 0x20f3, 0x2330, 0x2324, 0x2329, 0x2335, 0x2901,
];

/// Below this, registering a job's buffers is likely to fail.
const ENOUGH_LOCKED_MEMORY: u64 = 1 << 30;

/// A variable's value, and the file that it is from unless it is in the environment.
struct Given<'a> {
    variable: &'static str,
    value: &'a str,
    file: Option<&'a str>,
}

impl<'a> Given<'a> {
    fn find(variable: &'static str, snapshot: &'a Snapshot, vars: &'a Vars) -> Option<Self> {
        let (value, file) = match vars.get(variable) {
            Some(value) => (value, None),
            None => {
                let configured = snapshot.configured(variable)?;
                (configured.value.as_deref()?, Some(configured.file.as_str()))
            }
        };
        Some(Self {
            variable,
            value,
            file,
        })
    }

    fn shown(&self) -> String {
        format!("{}={}", self.variable, quoted(self.value))
    }

    fn place(&self) -> String {
        self.file
            .map_or(String::new(), |file| format!(" (in {})", quoted(file)))
    }

    fn removal(&self) -> String {
        match self.file {
            Some(_) => format!("take {} out of that file", self.variable),
            None => format!("unset {}", self.variable),
        }
    }
}

/// All that is worth saying of `vars`.
pub(crate) fn check(snapshot: &Snapshot, rails: &Rails, vars: &Vars) -> Vec<Finding> {
    let mut findings = off_the_rails(snapshot, rails, vars);
    findings.extend(other_harms(snapshot, rails, vars));
    for message in unknown_variables(vars) {
        findings.push(Finding::note(
            "variables",
            message,
            "`nearnic settings` lists the settings",
        ));
    }
    findings
}

/// The device lists and other values that would keep a library from the rails. Measured bytes can refute these.
pub(crate) fn off_the_rails(snapshot: &Snapshot, rails: &Rails, vars: &Vars) -> Vec<Finding> {
    let (vars, _) = wrote::take_back(vars, |_| false);
    let mut findings = Vec::new();
    for dialect in DIALECTS {
        if let Some(given) = Given::find(dialect.variable, snapshot, &vars) {
            findings.extend(device_list(snapshot, rails, dialect, &given));
        }
    }
    findings.extend(off_the_fabric(snapshot, rails, &vars));
    findings
}

/// The values, other than device lists, that take a library to TCP.
pub(crate) fn off_the_fabric(snapshot: &Snapshot, rails: &Rails, vars: &Vars) -> Vec<Finding> {
    let mut rows = library::detours();
    rows.retain(|row| matches!(row.effect, Effect::OffTheFabric(_)));
    rows.into_iter()
        .filter_map(|row| detour(snapshot, rails, row, vars))
        .collect()
}

/// The values that do harm even while the rails carry the bytes.
pub(crate) fn other_harms(snapshot: &Snapshot, rails: &Rails, vars: &Vars) -> Vec<Finding> {
    let mut rows = library::detours();
    rows.retain(|row| !matches!(row.effect, Effect::OffTheFabric(_)));
    let mut findings: Vec<_> = rows
        .into_iter()
        .filter_map(|row| detour(snapshot, rails, row, vars))
        .collect();
    findings.extend(
        GID_INDICES
            .into_iter()
            .filter_map(|variable| empty_gid_index(snapshot, rails, variable, vars)),
    );
    findings.extend(nvlink_switched_off(snapshot, vars));
    findings
}

/// What is wrong with a device list, whichever rank has it.
pub(crate) enum ListFault {
    /// The library reads it otherwise than its author meant. Each has a message and a fix.
    Traps(Vec<(String, String)>),
    /// It names these ports, which cannot be used now.
    Dead(Vec<PortId>),
    /// It admits only these, if any, and none is a rail.
    NoRail(Vec<PortId>),
    /// It admits these beside the rails.
    Strays(Vec<PortId>),
}

/// Reads a device list as its library does. Returns the live ports that it admits, and its worst fault.
pub(crate) fn judge_list(
    node: &Node,
    rails: &[PortId],
    dialect: &Dialect,
    value: &str,
) -> (Vec<PortId>, Option<ListFault>) {
    let reading = lists::read(dialect, node, value);
    let (live, dead): (Vec<PortId>, Vec<_>) =
        reading.ports.iter().partition(|&&port| node.is_live(port));
    let (on_rails, strays): (Vec<PortId>, Vec<_>) =
        live.iter().partition(|port| rails.contains(port));
    let has_rails = rails.iter().any(|&port| dialect.drives(node, port));
    let admits_all = dialect.admits_everything(value);
    let names_ports = !value.starts_with('^') && !admits_all;
    let fault = if !reading.traps.is_empty() {
        Some(ListFault::Traps(reading.traps))
    } else if names_ports && !dead.is_empty() {
        Some(ListFault::Dead(dead))
    } else if has_rails && on_rails.is_empty() {
        Some(ListFault::NoRail(strays))
    } else if has_rails && !strays.is_empty() && !admits_all {
        Some(ListFault::Strays(strays))
    } else {
        None
    };
    (live, fault)
}

/// Such a list takes nothing away, so it suits every rank.
pub(crate) fn has_every_rail(
    node: &Node,
    rails: &[PortId],
    dialect: &Dialect,
    listed: &[PortId],
) -> bool {
    rails
        .iter()
        .all(|&port| listed.contains(&port) || !dialect.drives(node, port))
}

fn device_list(
    snapshot: &Snapshot,
    rails: &Rails,
    dialect: &Dialect,
    given: &Given,
) -> Vec<Finding> {
    let (node, place) = (&snapshot.node, given.place());
    let fix = format!("{} and let nearnic choose", given.removal());
    let (shown, variable) = (given.shown() + &place, dialect.variable);
    let (listed, fault) = judge_list(node, &rails.live, dialect, given.value);
    let message = match fault {
        Some(ListFault::Traps(traps)) => {
            let finding =
                |(trap, fix): (String, String)| Finding::problem("variables", trap + &place, fix);
            return traps.into_iter().map(finding).collect();
        }
        Some(ListFault::Dead(ports)) => format!(
            "{variable}{place} names {}, which cannot be used now",
            node.port_list(&ports)
        ),
        Some(ListFault::NoRail(_)) => format!("{shown} admits no rail"),
        Some(ListFault::Strays(ports)) => {
            let why = rails.verdicts[&ports[0]];
            format!(
                "{shown} admits {} beside the rails: {why}",
                node.port_list(&ports)
            )
        }
        None if dialect.node_wide || rails.cards.len() < 2 => return Vec::new(),
        None if has_every_rail(node, &rails.live, dialect, &listed)
            && !dialect.admits_everything(given.value) =>
        {
            return Vec::new();
        }
        None => {
            let message = format!("{shown} is kept for every rank, wherever it runs");
            return vec![Finding::note("variables", message, fix)];
        }
    };
    vec![Finding::problem("variables", message, fix)]
}

/// A container's addresses are at other places in the table than its host's, and every connection then fails.
fn empty_gid_index(
    snapshot: &Snapshot,
    rails: &Rails,
    variable: &'static str,
    vars: &Vars,
) -> Option<Finding> {
    let (node, given) = (&snapshot.node, Given::find(variable, snapshot, vars)?);
    let index: u32 = given.value.trim().parse().ok()?;
    let mut lacking = rails.live.clone();
    lacking.retain(|&id| {
        let port = node.port(id);
        port.link == Link::Roce
            && !port.gids.is_empty()
            && port.gids.iter().all(|gid| gid.index != index)
    });
    let best = node.port(*lacking.first()?).best_gid()?.index;
    let message = format!(
        "{}{} names no GID of {}",
        given.shown(),
        given.place(),
        node.port_list(&lacking)
    );
    let fix = format!(
        "{}\nand the library finds the right one, which is {best} here",
        given.removal()
    );
    Some(Finding::problem("variables", message, fix))
}

/// Desktop cards often need this, and have no such link to lose.
fn nvlink_switched_off(snapshot: &Snapshot, vars: &Vars) -> Option<Finding> {
    let gpus = snapshot.node.gpus.iter();
    if gpus
        .filter(|gpu| gpu.id.class != VGA && gpu.vendor != GpuVendor::Intel)
        .count()
        < 2
    {
        return None;
    }
    let is_off = |given: &Given| {
        let value = given.value.trim();
        match given.variable {
            "NCCL_P2P_DISABLE" => value.parse().is_ok_and(|number: i64| number != 0),
            _ => value == "0" || value.eq_ignore_ascii_case("LOC"),
        }
    };
    let variables = ["NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL"].into_iter();
    let given = variables
        .filter_map(|variable| Given::find(variable, snapshot, vars))
        .find(is_off)?;
    let message = format!(
        "{}{} takes NCCL off NVLink and every other direct path between this node's GPUs",
        given.shown(),
        given.place()
    );
    // Without NVLink, the direct path may be broken by ACS, and then the value is needed.
    let has_nvlink = snapshot
        .node
        .gpus
        .iter()
        .any(|gpu| gpu.vendor == GpuVendor::Nvidia && NVLINK_MODULES.contains(&gpu.id.device));
    Some(finding(has_nvlink, "variables", message, &given.removal()))
}

fn detour(snapshot: &Snapshot, rails: &Rails, row: &Detour, vars: &Vars) -> Option<Finding> {
    let node = &snapshot.node;
    let given = Given::find(row.variable, snapshot, vars)?;
    let on_fabric = rails
        .live
        .iter()
        .any(|&port| row.links.contains(&node.port(port).link));
    let effect = match row.effect {
        Effect::OffTheFabric(library) => format!("takes {library} off the fabric"),
        Effect::NoGpuDirect(_) if node.gpus.is_empty() => return None,
        Effect::NoGpuDirect(library) => format!("turns GPUDirect RDMA off for {library}"),
    };
    let message = format!("{}{} {effect}", given.shown(), given.place());
    (on_fabric && (row.is_taken)(&given.value.trim().to_ascii_lowercase()))
        .then(|| Finding::problem("variables", message, given.removal()))
}

pub(crate) fn locked_memory(snapshot: &Snapshot) -> Finding {
    let limit = match snapshot.locked_memory {
        None => return Finding::ok("memlock", "locked memory is unlimited"),
        Some(limit) => limit,
    };
    if limit >= ENOUGH_LOCKED_MEMORY {
        return Finding::ok(
            "memlock",
            format!("locked memory is limited to {} MiB", limit >> 20),
        );
    }
    let message = format!(
        "locked memory is limited to {} KiB, too little for RDMA",
        limit >> 10
    );
    let fix = "set memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity for slurmd";
    // A replayed machine has a limit of its own.
    finding(!snapshot.replayed, "memlock", message, fix)
}

pub(crate) fn gpudirect(snapshot: &Snapshot) -> Option<Finding> {
    let remedy = match snapshot.node.gpus.first()?.vendor {
        GpuVendor::Nvidia => "load nvidia_peermem",
        _ => "install the driver's peer-memory support",
    };
    Some(match &snapshot.peer_memory {
        Some(path) => Finding::ok("gpudirect", format!("GPUDirect RDMA is available ({path})")),
        None => Finding::note(
            "gpudirect",
            "GPUDirect RDMA is unknown: no peer-memory module, and dmabuf leaves no trace",
            format!("if NCCL_DEBUG=INFO shows no GDRDMA, {remedy}"),
        ),
    })
}
