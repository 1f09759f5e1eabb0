//! How each library wants its devices named. A new variable is one row of [`DIALECTS`].
//!
//! A row says which cards the library drives, how a list of them is written, and which other
//! variables rule it out. [`lists`] reads such lists back, to judge those that others wrote.

mod conflicts;
pub mod lists;

pub(crate) use conflicts::ucx_without_rdma;

use crate::node::{Card, Link, Node, PortId};
use crate::text::{joined, number_after};
use crate::vars::Vars;
use conflicts::Conflict;

/// One library's variable for choosing devices.
pub struct Dialect {
    /// This is its name in the `libraries` setting.
    pub library: &'static str,
    /// This variable holds the list.
    pub variable: &'static str,
    /// It is written without being asked for.
    pub by_default: bool,
    /// The library needs all ranks of a node to see the same cards.
    pub node_wide: bool,
    /// The library takes at most this many entries.
    pub limit: usize,
    drives: fn(&Card, Link) -> bool,
    form: fn(&Node, &[PortId]) -> Option<String>,
    conflicts: &'static [Conflict],
    #[doc(hidden)]
    pub ruled_out: fn(&Vars) -> Option<&'static str>,
}

/// UCX reads its devices from this variable.
pub const UCX: &str = "UCX_NET_DEVICES";
/// NCCL and RCCL read their cards from this variable.
pub const NCCL: &str = "NCCL_IB_HCA";
pub(crate) const PSM3: &str = "PSM3_NIC";
pub(crate) const CRAY_MAP: &str = "MPICH_OFI_NIC_MAPPING";
pub(crate) const CRAY_POLICY: &str = "MPICH_OFI_NIC_POLICY";
const MVAPICH: &str = "MV2_IBA_HCA";

const VERBS: Dialect = Dialect {
    library: "",
    variable: "",
    by_default: true,
    node_wide: false,
    limit: 64,
    drives: |_, link| matches!(link, Link::InfiniBand | Link::Roce),
    form: |node, ports| Some(node.port_list(ports)),
    conflicts: &[],
    ruled_out: |_| None,
};
const OMNI_PATH: Dialect = Dialect {
    drives: |_, link| link == Link::OmniPath,
    form: hfi_unit,
    ..VERBS
};

/// Every library, in the order in which their variables are written.
pub const DIALECTS: &[Dialect] = &[
    Dialect {
        library: "ucx",
        variable: UCX,
        conflicts: conflicts::UCX,
        ruled_out: |vars| conflicts::first(conflicts::UCX, |name| vars.get(name)),
        ..VERBS
    },
    Dialect {
        library: "nccl",
        variable: NCCL,
        node_wide: true,
        limit: 32,
        // Without the `=`, `mlx5_1` also admits `mlx5_10`.
        form: |node, ports| Some(["=", &node.port_list(ports)].concat()),
        ..VERBS
    },
    Dialect {
        library: "nvshmem",
        variable: "NVSHMEM_HCA_LIST",
        node_wide: true,
        limit: 48,
        conflicts: conflicts::NVSHMEM,
        ruled_out: |vars| conflicts::first(conflicts::NVSHMEM, |name| vars.get(name)),
        ..VERBS
    },
    Dialect {
        library: "psm3",
        variable: PSM3,
        drives: psm3_drives,
        form: extended_glob,
        conflicts: conflicts::PSM3,
        ruled_out: |vars| conflicts::first(conflicts::PSM3, |name| vars.get(name)),
        ..VERBS
    },
    Dialect {
        library: "opx",
        variable: "FI_OPX_HFI_SELECT",
        ..OMNI_PATH
    },
    Dialect {
        library: "psm2",
        variable: "HFI_UNIT",
        ..OMNI_PATH
    },
    // These two also narrow what NCCL's libfabric plugin sees, so they are written only on request.
    Dialect {
        library: "cxi",
        variable: "FI_CXI_DEVICE_NAME",
        by_default: false,
        drives: |_, link| link == Link::Slingshot,
        form: cxi_list,
        ..VERBS
    },
    Dialect {
        library: "efa",
        variable: "FI_EFA_IFACE",
        by_default: false,
        drives: |_, link| link == Link::Efa,
        form: |node, ports| Some(card_names(node, ports).join(",")),
        ..VERBS
    },
    // These two have never been seen to act, so they are written only on request.
    Dialect {
        library: "cray-mpich",
        variable: CRAY_MAP,
        by_default: false,
        node_wide: true,
        drives: |_, link| link == Link::Slingshot,
        // It is a table of ranks, and no list of ports.
        form: |_, _| None,
        conflicts: conflicts::CRAY,
        ..VERBS
    },
    Dialect {
        library: "mvapich",
        variable: MVAPICH,
        by_default: false,
        limit: 4,
        form: |node, ports| Some(card_names(node, ports).join(":")),
        ..VERBS
    },
];

impl Dialect {
    /// Tells whether the library can use this port.
    pub fn drives(&self, node: &Node, port: PortId) -> bool {
        (self.drives)(&node.cards[port.card], node.port(port).link)
    }

    /// Writes a list. There is none where the library drives none of `ports`, or cannot name them.
    pub fn value(&self, node: &Node, ports: &[PortId]) -> Option<String> {
        match self.usable(node, ports, self.limit).as_slice() {
            [] => None,
            ports => (self.form)(node, ports),
        }
    }

    /// At most `room` of the ports that it drives, taken evenly so that every socket keeps some.
    pub(crate) fn usable(&self, node: &Node, ports: &[PortId], room: usize) -> Vec<PortId> {
        let mut ports = ports.to_vec();
        ports.retain(|&port| self.drives(node, port));
        match ports.len() {
            count if count > room => (0..room).map(|it| ports[it * count / room]).collect(),
            _ => ports,
        }
    }

    /// Says why the job's other variables, which `value` looks up, rule this one out, if they do.
    pub fn conflict<'a>(&self, value: impl Fn(&str) -> Option<&'a str>) -> Option<&'static str> {
        conflicts::first(self.conflicts, value)
    }
}

pub(crate) fn card_names<'a>(node: &'a Node, ports: &[PortId]) -> Vec<&'a str> {
    let cards = ports.chunk_by(|a, b| a.card == b.card);
    cards.map(|on| &*node.cards[on[0].card].name).collect()
}

fn extended_glob(node: &Node, ports: &[PortId]) -> Option<String> {
    match card_names(node, ports).as_slice() {
        [only] => Some((*only).into()),
        names => Some(format!("@({})", names.join("|"))),
    }
}

/// One unit number, which only the driver's own name tells. With several, the library chooses better.
fn hfi_unit(node: &Node, ports: &[PortId]) -> Option<String> {
    let card = Some(ports[0].card).filter(|&card| ports.iter().all(|port| port.card == card))?;
    let mut names = node.cards[card].all_names();
    let unit = names.find_map(|name| number_after("hfi1_", name))?;
    Some(unit.to_string())
}

/// A replayed machine has only the interface's name, which carries the device's number.
pub(crate) fn cxi_number(card: &Card) -> Option<u32> {
    let digits = card.name.trim_start_matches(char::is_alphabetic);
    digits.parse().ok()
}

fn cxi_list(node: &Node, ports: &[PortId]) -> Option<String> {
    let name = |port: &PortId| Some(format!("cxi{}", cxi_number(&node.cards[port.card])?));
    let names: Option<Vec<_>> = ports.iter().map(name).collect();
    Some(joined(names?, ","))
}

fn psm3_drives(card: &Card, link: Link) -> bool {
    link == Link::OmniPath || (link == Link::Roce && card.id.is_some_and(|id| id.vendor == 0x8086))
}
