//! What nearnic knows of each communication library, as one [`Dialect`] in [`DIALECTS`].
//!
//! A row has all of it: the variable, the cards that it drives, the syntax and limit of its list, the
//! library's own files, the variables that rule a list out and the values that slow a job.
//! [`sockets`] has the rows for IP interfaces. `Choices` is what a user chose for the libraries, and [`lists`] reads lists that others wrote.

mod choices;
pub mod files;
mod libfabric;
pub mod lists;
mod mpich;
mod nccl;
mod nvshmem;
mod psm;
pub mod sockets;
pub mod ucx;

pub use choices::Sources;
pub(crate) use choices::{Choices, ListChoice};
pub use libfabric::cxi_number;
pub use mpich::{CRAY_MAP, CRAY_POLICY};
pub use nccl::{FILES as NCCL_FILES, TOPO_FILE as NCCL_TOPO_FILE};
pub use psm::PSM3;
pub use sockets::{SOCKET_DIALECTS, SocketDialect};

use crate::node::{Card, Link, Node, PortId};
use files::Files;
use lists::Syntax;

/// UCX reads its devices from this variable.
pub const UCX: &str = "UCX_NET_DEVICES";
/// NCCL and RCCL read their cards from this variable.
pub const NCCL: &str = "NCCL_IB_HCA";

/// Every library, in the order in which their variables are written.
pub const DIALECTS: &[Dialect] = &[
    ucx::DIALECT,
    nccl::DIALECT,
    nvshmem::DIALECT,
    psm::PSM3_DIALECT,
    libfabric::OPX_DIALECT,
    psm::PSM2_DIALECT,
    libfabric::CXI_DIALECT,
    libfabric::EFA_DIALECT,
    mpich::CRAY_DIALECT,
    mpich::MVAPICH_DIALECT,
];

/// One library, and its variable for choosing devices.
pub struct Dialect {
    /// Its name in the `libraries` setting.
    pub library: &'static str,
    /// Holds the list.
    pub variable: &'static str,
    /// Written without being asked for.
    pub by_default: bool,
    /// The library needs all ranks of a node to see the same cards.
    pub node_wide: bool,
    /// The most entries that the library takes.
    pub limit: usize,
    drives: fn(&Card, Link) -> bool,
    form: fn(&Node, &[PortId]) -> Option<String>,
    syntax: Syntax,
    pub(crate) files: Option<&'static Files>,
    /// Other variables by which a user chooses devices.
    alternatives: &'static [&'static str],
    conflicts: &'static [Conflict],
    detours: &'static [Detour],
    /// The rest of the library's variables that nearnic reads.
    reads: &'static [&'static str],
}

/// What a row has unless it says otherwise.
const VERBS: Dialect = Dialect {
    library: "",
    variable: "",
    by_default: true,
    node_wide: false,
    limit: 64,
    drives: |_, link| VERBS_LINKS.contains(&link),
    form: |node, ports| Some(node.port_list(ports)),
    syntax: Syntax::EXACT_NAMES,
    files: None,
    alternatives: &[],
    conflicts: &[],
    detours: &[],
    reads: &[],
};

const VERBS_LINKS: &[Link] = &[Link::InfiniBand, Link::Roce];
const EVERY_LINK: &[Link] = &[
    Link::InfiniBand,
    Link::Roce,
    Link::OmniPath,
    Link::Efa,
    Link::Slingshot,
];

/// A variable beside which the library's list would do harm, or nothing, even under `overwrite`.
struct Conflict {
    variable: &'static str,
    with: fn(&str) -> bool,
    why: &'static str,
}

/// A variable that can take a library's traffic the slow way.
pub struct Detour {
    pub variable: &'static str,
    /// The fabrics on which it does.
    pub links: &'static [Link],
    /// Gets the value trimmed and in lower case.
    pub is_taken: fn(&str) -> bool,
    pub effect: Effect,
}

pub enum Effect {
    /// This library falls back on TCP.
    OffTheFabric(&'static str),
    /// This library copies GPU memory through the host.
    NoGpuDirect(&'static str),
}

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
            count if count > room => (0..room).map(|place| ports[place * count / room]).collect(),
            _ => ports,
        }
    }

    /// Says why the job's other variables, which `value` looks up, rule this one out, if they do.
    pub fn conflict<'a>(&self, value: impl Fn(&str) -> Option<&'a str>) -> Option<&'static str> {
        first_conflict(self.conflicts, value)
    }

    /// All of the library's variables that nearnic reads.
    fn variables(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.variable)
            .chain(self.alternatives.iter().chain(self.reads).copied())
            .chain(self.conflicts.iter().map(|conflict| conflict.variable))
            .chain(self.detours.iter().map(|detour| detour.variable))
    }
}

/// Each once, though libfabric's providers share theirs.
pub fn detours() -> Vec<&'static Detour> {
    let mut detours: Vec<&Detour> = Vec::new();
    for detour in DIALECTS.iter().flat_map(|dialect| dialect.detours) {
        if detours
            .iter()
            .all(|known| known.variable != detour.variable)
        {
            detours.push(detour);
        }
    }
    detours
}

pub(crate) fn card_names<'a>(node: &'a Node, ports: &[PortId]) -> Vec<&'a str> {
    let cards = ports.chunk_by(|a, b| a.card == b.card);
    cards.map(|on| &*node.cards[on[0].card].name).collect()
}

fn first_conflict<'a>(
    conflicts: &[Conflict],
    value: impl Fn(&str) -> Option<&'a str>,
) -> Option<&'static str> {
    let mut conflicts = conflicts.iter();
    let found = conflicts.find(|conflict| value(conflict.variable).is_some_and(conflict.with));
    found.map(|conflict| conflict.why)
}

fn is_no(value: &str) -> bool {
    matches!(value, "0" | "n" | "no" | "off" | "false")
}
