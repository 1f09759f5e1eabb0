//! How each library wants its devices named. A new variable is one row.

pub mod lists;

use crate::node::{Card, Link, Node, PortId};
use crate::text::{entries, joined, number_after};
use crate::vars::Vars;

pub struct Dialect {
    /// Its name in the `libraries` setting.
    pub library: &'static str,
    pub variable: &'static str,
    pub by_default: bool,
    /// The library needs all ranks of a node to see the same cards.
    pub node_wide: bool,
    /// The most entries the library takes.
    pub limit: usize,
    drives: fn(&Card, Link) -> bool,
    form: fn(&Node, &[PortId]) -> Option<String>,
    /// Why the job's environment rules the variable out, if it does.
    pub ruled_out: fn(&Vars) -> Option<&'static str>,
}

pub const UCX: &str = "UCX_NET_DEVICES";
pub const NCCL: &str = "NCCL_IB_HCA";

const VERBS: Dialect = Dialect {
    library: "",
    variable: "",
    by_default: true,
    node_wide: false,
    limit: 64,
    drives: |_, link| matches!(link, Link::InfiniBand | Link::Roce),
    form: |node, ports| Some(node.port_list(ports)),
    ruled_out: |_| None,
};
const HFI: Dialect = Dialect {
    drives: |_, link| link == Link::OmniPath,
    form: hfi_unit,
    ..VERBS
};
/// These also narrow what NCCL's libfabric plugin sees, so they are written only on request.
const LIBFABRIC: Dialect = Dialect {
    by_default: false,
    ..VERBS
};

#[rustfmt::skip]
pub const DIALECTS: &[Dialect] = &[
    Dialect { library: "ucx", variable: UCX, ruled_out: ucx_without_rdma, ..VERBS },
    Dialect { library: "nccl", variable: NCCL, node_wide: true, limit: 32, form: exact_list, ..VERBS },
    Dialect { library: "nvshmem", variable: "NVSHMEM_HCA_LIST", limit: 16, ruled_out: nvshmem_mapped, ..VERBS },
    Dialect { library: "psm3", variable: "PSM3_NIC", drives: psm3_drives, form: extended_glob, ..VERBS },
    Dialect { library: "opx", variable: "FI_OPX_HFI_SELECT", ..HFI },
    Dialect { library: "psm2", variable: "HFI_UNIT", ..HFI },
    Dialect { library: "cxi", variable: "FI_CXI_DEVICE_NAME", drives: |_, link| link == Link::Slingshot, form: cxi_list, ..LIBFABRIC },
    Dialect { library: "efa", variable: "FI_EFA_IFACE", drives: |_, link| link == Link::Efa, form: card_list, ..LIBFABRIC },
];

impl Dialect {
    pub fn drives(&self, node: &Node, port: PortId) -> bool {
        (self.drives)(&node.cards[port.card], node.port(port).link)
    }

    /// `None` where the library drives none of `ports`, or has no way to name them.
    pub fn value(&self, node: &Node, ports: &[PortId]) -> Option<String> {
        let mut ports: Vec<_> = ports
            .iter()
            .copied()
            .filter(|&port| self.drives(node, port))
            .collect();
        if ports.len() > self.limit {
            // Evenly, so that every part of the machine keeps some.
            ports = (0..self.limit)
                .map(|index| ports[index * ports.len() / self.limit])
                .collect();
        }
        if ports.is_empty() {
            None
        } else {
            (self.form)(node, &ports)
        }
    }
}

fn card_names<'a>(node: &'a Node, ports: &[PortId]) -> Vec<&'a str> {
    ports
        .chunk_by(|a, b| a.card == b.card)
        .map(|ports| node.cards[ports[0].card].name.as_str())
        .collect()
}

fn card_list(node: &Node, ports: &[PortId]) -> Option<String> {
    Some(card_names(node, ports).join(","))
}

/// Without the `=`, `mlx5_1` also admits `mlx5_10`.
fn exact_list(node: &Node, ports: &[PortId]) -> Option<String> {
    let mut list = node.port_list(ports);
    list.insert(0, '=');
    Some(list)
}

fn extended_glob(node: &Node, ports: &[PortId]) -> Option<String> {
    match card_names(node, ports).as_slice() {
        [only] => Some((*only).into()),
        names => Some(format!("@({})", names.join("|"))),
    }
}

/// One unit number, which only the driver's own name tells. With several, the library's choice is the better.
fn hfi_unit(node: &Node, ports: &[PortId]) -> Option<String> {
    let card = Some(ports[0].card).filter(|&card| ports.iter().all(|port| port.card == card))?;
    Some(
        node.cards[card]
            .all_names()
            .find_map(|name| number_after("hfi1_", name))?
            .to_string(),
    )
}

/// A replayed machine has only the interface's name, which carries the device's number.
fn cxi_list(node: &Node, ports: &[PortId]) -> Option<String> {
    let number = |name: &str| {
        name.trim_start_matches(char::is_alphabetic)
            .parse::<u32>()
            .ok()
    };
    let numbers: Option<Vec<_>> = card_names(node, ports).into_iter().map(number).collect();
    Some(joined(
        numbers?.iter().map(|number| format!("cxi{number}")),
        ",",
    ))
}

fn psm3_drives(card: &Card, link: Link) -> bool {
    link == Link::OmniPath || (link == Link::Roce && card.id.is_some_and(|id| id.vendor == 0x8086))
}

fn nvshmem_mapped(vars: &Vars) -> Option<&'static str> {
    vars.get("NVSHMEM_HCA_PE_MAPPING")
        .map(|_| "NVSHMEM_HCA_PE_MAPPING is set")
}

/// Each RDMA transport of UCX, and the aliases that stand for it.
const UCX_RDMA: &[&[&str]] = &[
    &["rc_verbs", "rc_v", "rc", "ib"],
    &["rc_mlx5", "rc_x", "rc", "ib"],
    &["ud_verbs", "ud_v", "ud", "ib"],
    &["ud_mlx5", "ud_x", "ud", "ib"],
    &["dc_mlx5", "dc_x", "dc", "ib"],
];

/// Listing RDMA ports takes TCP's devices away, which would leave such a job with no network.
fn ucx_without_rdma(vars: &Vars) -> Option<&'static str> {
    let tls = vars.get("UCX_TLS")?.trim().to_ascii_lowercase();
    let denied = tls.strip_prefix('^');
    let listed = |names: &&[&str]| {
        entries(denied.unwrap_or(&tls))
            .any(|entry| entry == "all" || names.contains(&entry.trim_start_matches('\\')))
    };
    let admitted = UCX_RDMA
        .iter()
        .any(|names| listed(names) != denied.is_some());
    (!admitted).then_some("UCX_TLS admits no RDMA transport")
}
