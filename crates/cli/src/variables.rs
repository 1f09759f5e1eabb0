//! What in a job's surroundings would keep it from the rails or from GPUDirect.
//!
//! A variable is taken from the environment, as it was before any launch of nearnic's, or else from its library's own
//! file. Device lists are read as their library reads them. The rest are the libraries' detours.

use crate::finding::Finding;
use nearnic_core::library::{self, DIALECTS, Detour, Dialect, Effect, lists};
use nearnic_core::node::{GpuVendor, PortId};
use nearnic_core::rails::Verdicts;
use nearnic_core::settings::{CONFIG, Setting};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::text::quoted;
use nearnic_core::vars::Vars;
use nearnic_core::wrote;

/// Variables of ours that are no settings.
const OTHER_VARIABLES: &[&str] = &[
    "NEARNIC_TOPOLOGY",
    "NEARNIC_GPU_AWARE_MPI",
    "NEARNIC_READING_LIMIT",
    CONFIG,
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

pub(crate) fn check(snapshot: &Snapshot, rails: &Verdicts, vars: &Vars) -> Vec<Finding> {
    let (vars, _) = wrote::take_back(vars, |_| false);
    let mut findings = Vec::new();
    for dialect in DIALECTS {
        if let Some(given) = Given::find(dialect.variable, snapshot, &vars) {
            findings.extend(device_list(snapshot, rails, dialect, &given));
        }
    }
    findings.extend(detours(snapshot, rails, &vars));
    findings.extend(vars.names().filter_map(misspelt));
    findings
}

/// The values that take a library off the fabric, or off GPUDirect.
pub(crate) fn detours(snapshot: &Snapshot, rails: &Verdicts, vars: &Vars) -> Vec<Finding> {
    let rows = library::detours().into_iter();
    rows.filter_map(|row| detour(snapshot, rails, row, vars))
        .collect()
}

fn device_list(
    snapshot: &Snapshot,
    rails: &Verdicts,
    dialect: &Dialect,
    given: &Given,
) -> Vec<Finding> {
    let (node, place) = (&snapshot.node, given.place());
    let reading = lists::read(dialect, node, given.value);
    if !reading.traps.is_empty() {
        let finding =
            |(trap, fix): (String, String)| Finding::problem("variables", trap + &place, fix);
        return reading.traps.into_iter().map(finding).collect();
    }
    let (live, dead): (Vec<PortId>, Vec<_>) =
        reading.ports.iter().partition(|&&port| node.is_live(port));
    let (on_rails, strays): (Vec<PortId>, Vec<_>) =
        live.iter().partition(|port| rails.live.contains(port));
    let has_rails = rails.live.iter().any(|&port| dialect.drives(node, port));
    let is_all = dialect.admits_everything(given.value);
    let fix = format!("{} and let nearnic choose", given.removal());
    let (shown, variable) = (given.shown() + &place, dialect.variable);
    let problem = |message: String| vec![Finding::problem("variables", message, &fix)];
    if !dead.is_empty() && !given.value.starts_with('^') && !is_all {
        let dead = node.port_list(&dead);
        problem(format!(
            "{variable}{place} names {dead}, which cannot be used now"
        ))
    } else if has_rails && on_rails.is_empty() {
        problem(format!("{shown} admits no rail"))
    } else if has_rails && !strays.is_empty() && !is_all {
        let (why, strays) = (rails.verdicts[&strays[0]], node.port_list(&strays));
        problem(format!("{shown} admits {strays} beside the rails: {why}"))
    } else if !dialect.node_wide && rails.cards.len() > 1 {
        let message = format!("{shown} is kept for every rank, wherever it runs");
        vec![Finding::note("variables", message, fix)]
    } else {
        Vec::new()
    }
}

fn detour(snapshot: &Snapshot, rails: &Verdicts, row: &Detour, vars: &Vars) -> Option<Finding> {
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

fn misspelt(variable: &str) -> Option<Finding> {
    let name = variable.strip_prefix("NEARNIC_")?;
    let is_known = Setting::of_variable(variable).is_some()
        || wrote::is_bookkeeping(variable)
        || OTHER_VARIABLES.contains(&variable);
    (!is_known).then(|| {
        let nearest = Setting::nearest(&name.to_ascii_lowercase()).variable;
        let fix = format!("the nearest is {nearest}; `nearnic settings` lists them");
        Finding::note(
            "variables",
            format!("{} is no setting", quoted(variable)),
            fix,
        )
    })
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
    if snapshot.replayed {
        // The limit is not that of the machine that is replayed.
        Finding::note("memlock", message, fix)
    } else {
        Finding::problem("memlock", message, fix)
    }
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
