//! The libraries that talk over IP, as one [`SocketDialect`] each in [`SOCKET_DIALECTS`].
//!
//! A row has the library's variable, the form of its list, and the interfaces that the library takes when
//! it is told nothing. nearnic writes a list only where that choice has a dead end in it.

use super::files::Files;
use super::{Conflict, UCX, libfabric, nccl, ucx};
use crate::node::{Interface, IpNetwork};
use crate::text::{entries, is_plain_name, joined};

/// Open MPI reads a parameter from the variable that has this before its name.
pub const OPEN_MPI_PREFIX: &str = "OMPI_MCA_";
pub const OPEN_MPI_INCLUDE: &str = "OMPI_MCA_btl_tcp_if_include";
pub const OPEN_MPI_EXCLUDE: &str = "OMPI_MCA_btl_tcp_if_exclude";
pub const NCCL_INTERFACES: &str = "NCCL_SOCKET_IFNAME";
pub const GLOO_INTERFACE: &str = "GLOO_SOCKET_IFNAME";
pub const LIBFABRIC_INTERFACE: &str = "FI_TCP_IFACE";

/// Every library, in the order in which their variables are written.
pub const SOCKET_DIALECTS: &[SocketDialect] = &[
    SocketDialect {
        library: "openmpi",
        title: "Open MPI",
        variable: OPEN_MPI_INCLUDE,
        // Most builds have no IPv6, and abort on a name that they do not know. A leading digit starts a subnet.
        accepts: |interface| {
            interface.has_ipv4() && interface.name.starts_with(char::is_alphabetic)
        },
        own_choice: |interfaces, _| those(interfaces, Interface::has_ipv4),
        alternatives: &["OMPI_MCA_opal_btl_tcp_if_include"],
        conflicts: &[
            excluded_by(OPEN_MPI_EXCLUDE),
            excluded_by("OMPI_MCA_opal_btl_tcp_if_exclude"),
            tuned_by("OMPI_MCA_mca_base_envar_file_prefix"),
            tuned_by("OMPI_MCA_mca_base_param_file_prefix"),
        ],
        ..SOCKETS
    },
    SocketDialect {
        library: "ucx",
        title: "UCX",
        variable: UCX,
        accepts: Interface::is_routable,
        own_choice: |interfaces, _| those(interfaces, Interface::is_routable),
        files: ucx::DIALECT.files,
        conflicts: ucx::TCP_CONFLICTS,
        ..SOCKETS
    },
    SocketDialect {
        library: "nccl",
        title: "NCCL",
        variable: NCCL_INTERFACES,
        // Without the `=`, `eth1` also admits `eth10`.
        prefix: "=",
        accepts: has_carrier,
        own_choice: nccl_choice,
        files: Some(&nccl::FILES),
        alternatives: &["NCCL_COMM_ID"],
        ..SOCKETS
    },
    SocketDialect {
        library: "gloo",
        title: "Gloo",
        variable: GLOO_INTERFACE,
        // PyTorch takes several, but hangs unless all ranks have as many.
        takes_one: true,
        own_choice: |interfaces, named| those(interfaces, |interface| Some(interface) == named),
        ..SOCKETS
    },
    SocketDialect {
        library: "ofi-tcp",
        title: "libfabric",
        variable: LIBFABRIC_INTERFACE,
        takes_one: true,
        own_choice: libfabric_choice,
        files: Some(&libfabric::FILES),
        ..SOCKETS
    },
];

/// Gets some interfaces, and the one that has the address of the host's name.
type OwnChoice = for<'a> fn(&[&'a Interface], Option<&Interface>) -> Vec<&'a Interface>;

/// One library, and its variable for choosing IP interfaces.
pub struct SocketDialect {
    /// Its name in the `libraries` setting.
    pub library: &'static str,
    /// Its name in messages.
    pub title: &'static str,
    pub variable: &'static str,
    pub takes_one: bool,
    /// Goes before the list.
    prefix: &'static str,
    /// Tells whether the list may name an interface.
    accepts: fn(&Interface) -> bool,
    /// Returns the interfaces that the library may take when it is told nothing.
    pub own_choice: OwnChoice,
    pub(crate) files: Option<&'static Files>,
    /// Other variables by which a user chooses interfaces.
    pub(super) alternatives: &'static [&'static str],
    pub(super) conflicts: &'static [Conflict],
}

/// What a row has unless it says otherwise.
const SOCKETS: SocketDialect = SocketDialect {
    library: "",
    title: "",
    variable: "",
    takes_one: false,
    prefix: "",
    accepts: |interface| has_carrier(interface) && interface.is_configured(),
    own_choice: |_, _| Vec::new(),
    files: None,
    alternatives: &[],
    conflicts: &[],
};

impl SocketDialect {
    pub fn accepts(&self, interface: &Interface) -> bool {
        is_plain_name(&interface.name) && (self.accepts)(interface)
    }

    pub fn value(&self, interfaces: &[&Interface]) -> String {
        let names = interfaces.iter().map(|interface| &interface.name);
        [self.prefix, &joined(names, ",")].concat()
    }

    /// All of the library's variables that nearnic reads.
    pub fn variables(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.variable)
            .chain(self.alternatives.iter().copied())
            .chain(self.conflicts.iter().map(|conflict| conflict.variable))
    }

    /// Returns the interfaces that the library takes where `value` looks up its variables, or `None` if
    /// those name no interface and exclude none.
    pub fn chosen_by<'a, 'v>(
        &self,
        interfaces: &[&'a Interface],
        value: impl Fn(&str) -> Option<&'v str>,
    ) -> Option<Vec<&'a Interface>> {
        let is_open_mpi = self.variable == OPEN_MPI_INCLUDE;
        let (list, excluding, is_exact) = match (value(self.variable), value(OPEN_MPI_EXCLUDE)) {
            (Some("" | "all"), _) => return None,
            (Some(list), _) => {
                let rest = list.trim_start_matches('^');
                let is_exact = rest.starts_with(self.prefix);
                (rest.trim_start_matches('='), rest != list, is_exact)
            }
            (None, Some(list)) if is_open_mpi => (list, true, false),
            (None, _) => return None,
        };
        let names = |entry: &str, interface: &Interface| match IpNetwork::parse(entry) {
            Some(subnet) => (interface.all_addresses()).any(|own| subnet.contains(own.address)),
            None if is_exact => interface.name == entry,
            None => interface.name.starts_with(entry),
        };
        Some(those(interfaces, |interface| {
            let is_listed = entries(list).any(|entry| names(entry, interface));
            (self.accepts)(interface) && is_listed != excluding
        }))
    }
}

const fn excluded_by(variable: &'static str) -> Conflict {
    Conflict {
        variable,
        with: |_| true,
        why: "btl_tcp_if_exclude is set, and Open MPI refuses both",
    }
}

const fn tuned_by(variable: &'static str) -> Conflict {
    Conflict {
        variable,
        with: |files| !files.is_empty(),
        why: "a tuning file may choose interfaces",
    }
}

fn those<'a>(
    interfaces: &[&'a Interface],
    is_taken: impl Fn(&Interface) -> bool,
) -> Vec<&'a Interface> {
    let mut taken = interfaces.to_vec();
    taken.retain(|interface| is_taken(interface));
    taken
}

fn has_carrier(interface: &Interface) -> bool {
    !interface.lacks_carrier
}

/// NCCL goes by the start of a name. It takes all those of the first kind that the node has.
fn nccl_choice<'a>(interfaces: &[&'a Interface], _: Option<&Interface>) -> Vec<&'a Interface> {
    let kind = |interface: &Interface| match &interface.name {
        name if name.starts_with("ib") => 0,
        name if name.starts_with("docker") => 2,
        name if name.starts_with("lo") => 3,
        name if name.starts_with("virbr") => 4,
        _ => 1,
    };
    let running = those(interfaces, has_carrier);
    let first_kind = running.iter().map(|interface| kind(interface)).min();
    those(&running, |interface| Some(kind(interface)) == first_kind)
}

/// libfabric offers the fastest first, and IPv4 before IPv6. Its releases break further ties differently.
fn libfabric_choice<'a>(interfaces: &[&'a Interface], _: Option<&Interface>) -> Vec<&'a Interface> {
    let rank = |interface: &Interface| (interface.speed_mbps, interface.has_ipv4());
    let running = those(interfaces, has_carrier);
    let best = running.iter().map(|interface| rank(interface)).max();
    those(&running, |interface| Some(rank(interface)) == best)
}
