//! libfabric's providers for Omni-Path, Slingshot and EFA.
//!
//! A list for the last two also narrows what NCCL's libfabric plugin sees, so it is written only on
//! request.

use super::files::{Files, Place};
use super::psm::hfi_unit;
use super::{Detour, Dialect, EVERY_LINK, Effect, VERBS, card_names, is_no};
use crate::node::{Card, Link, Node, PortId};
use crate::text::{entries, joined};

pub(super) const FILES: Files = Files {
    system: &["/etc/libfabric.conf", "/opt/amazon/efa/etc/libfabric.conf"],
    own: &[Place::Beside("libfabric.so.1", "../etc/libfabric.conf")],
    last_line_counts: false,
    has_sections: false,
};

const PROVIDER: Dialect = Dialect {
    files: Some(&FILES),
    detours: &[
        Detour {
            variable: "FI_PROVIDER",
            links: EVERY_LINK,
            is_taken: is_only_sockets,
            effect: Effect::OffTheFabric("libfabric"),
        },
        Detour {
            variable: "I_MPI_OFI_PROVIDER",
            links: EVERY_LINK,
            is_taken: is_only_sockets,
            effect: Effect::OffTheFabric("Intel MPI"),
        },
        Detour {
            variable: "FI_EFA_USE_DEVICE_RDMA",
            links: &[Link::Efa],
            is_taken: is_no,
            effect: Effect::NoGpuDirect("libfabric"),
        },
    ],
    ..VERBS
};

pub(super) const OPX_DIALECT: Dialect = Dialect {
    library: "opx",
    variable: "FI_OPX_HFI_SELECT",
    drives: |_, link| link == Link::OmniPath,
    form: hfi_unit,
    ..PROVIDER
};

pub(super) const CXI_DIALECT: Dialect = Dialect {
    library: "cxi",
    variable: "FI_CXI_DEVICE_NAME",
    by_default: false,
    drives: |_, link| link == Link::Slingshot,
    form: cxi_list,
    ..PROVIDER
};

pub(super) const EFA_DIALECT: Dialect = Dialect {
    library: "efa",
    variable: "FI_EFA_IFACE",
    by_default: false,
    drives: |_, link| link == Link::Efa,
    form: |node, ports| Some(card_names(node, ports).join(",")),
    ..PROVIDER
};

/// A replayed machine has only the interface's name, which carries the device's number.
pub fn cxi_number(card: &Card) -> Option<u32> {
    let digits = card.name.trim_start_matches(char::is_alphabetic);
    digits.parse().ok()
}

fn cxi_list(node: &Node, ports: &[PortId]) -> Option<String> {
    let numbers = ports.iter().map(|port| cxi_number(&node.cards[port.card]));
    let names: Option<Vec<_>> = numbers
        .map(|number| Some(format!("cxi{}", number?)))
        .collect();
    Some(joined(names?, ","))
}

fn is_only_sockets(providers: &str) -> bool {
    const SOCKETS: [&str; 4] = ["tcp", "sockets", "udp", "net"];
    const HELPERS: [&str; 3] = ["shm", "ofi_rxm", "ofi_rxd"];
    entries(providers).any(|name| SOCKETS.contains(&name))
        && entries(providers).all(|name| SOCKETS.contains(&name) || HELPERS.contains(&name))
}
