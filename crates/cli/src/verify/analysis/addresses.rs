//! The IP addresses on which a rank's libraries would listen, and which of them another rank would connect to.

use nearnic_core::library::sockets::{
    GLOO_INTERFACE, LIBFABRIC_INTERFACE, NCCL_INTERFACES, OPEN_MPI_INCLUDE,
};
use nearnic_core::library::{SOCKET_DIALECTS, SocketDialect, Sources, UCX};
use nearnic_core::node::{Interface, IpNetwork};
use nearnic_core::plan::Plan;
use nearnic_core::request::launcher::Kind;
use nearnic_core::vars::Vars;
use nearnic_core::wrote;
use serde::{Deserialize, Serialize};

/// A node with more is a container host, whose first few show what there is to show.
const MAX_PER_LIBRARY: usize = 16;

/// One address that one library would give its peers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listening {
    pub library: String,
    pub interface: String,
    pub address: IpNetwork,
    /// The library gives no other, so every peer must reach this one.
    pub is_only_one: bool,
    /// The job is likely to use this library.
    pub matters: bool,
}

impl Listening {
    /// A library with several addresses pairs them with its peer's. One that has no partner is never used.
    pub fn would_be_tried_by(&self, own: &[Listening]) -> bool {
        let is_partner = |own: &Listening| {
            let is_alike =
                own.interface == self.interface || own.address.contains(self.address.address);
            own.library == self.library && is_alike
        };
        self.is_only_one || own.iter().any(is_partner)
    }
}

/// `plan` is the rank's as it now is, and `vars` are its variables.
pub fn listening(plan: &Plan, vars: &Vars, launcher: Kind) -> Vec<Listening> {
    let is_users = |dialect: &SocketDialect| {
        listed_for(dialect, plan, vars).is_some() && !wrote::is_unchanged(vars, dialect.variable)
    };
    let has_rails = !plan.rails.live.is_empty();
    // Whoever chose interfaces for one library has said which one the job uses.
    let user_has_chosen = !has_rails && SOCKET_DIALECTS.iter().any(is_users);
    let mut all = Vec::new();
    for dialect in SOCKET_DIALECTS {
        if !could_run(dialect, plan, launcher, has_rails) {
            continue;
        }
        let mut taken = taken_by(dialect, plan, vars);
        // Beside rails, NCCL uses IP only to start, and on its first interface.
        let is_only_one = dialect.takes_one || has_rails;
        if dialect.variable == NCCL_INTERFACES {
            taken.sort_by_key(|interface| (!interface.has_ipv4(), interface.index));
        }
        taken.truncate(if is_only_one { 1 } else { MAX_PER_LIBRARY });
        for interface in taken {
            let first = interface.main_addresses().first().copied();
            // An fe80:: address means nothing without the interface of whoever connects.
            let Some(address) = first.filter(|own| own.address.is_ipv4() || !own.is_link_local())
            else {
                continue;
            };
            all.push(Listening {
                library: dialect.title.into(),
                interface: interface.name.clone(),
                address,
                is_only_one,
                matters: !user_has_chosen || is_users(dialect),
            });
        }
    }
    all
}

/// Tells whether a job of this launcher could use the library over IP on this node.
fn could_run(dialect: &SocketDialect, plan: &Plan, launcher: Kind, has_rails: bool) -> bool {
    match dialect.variable {
        GLOO_INTERFACE => true,
        NCCL_INTERFACES => !plan.node().gpus.is_empty(),
        _ if has_rails => false,
        OPEN_MPI_INCLUDE => launcher != Kind::Hydra,
        LIBFABRIC_INTERFACE => launcher == Kind::Hydra,
        _ => true,
    }
}

/// The interfaces that the rank's variables or files choose for the library, if they choose any.
fn listed_for<'a>(
    dialect: &SocketDialect,
    plan: &'a Plan,
    vars: &Vars,
) -> Option<Vec<&'a Interface>> {
    let sources = Sources {
        vars: Some(vars),
        files: &plan.snapshot.library_variables,
    };
    plan.interfaces
        .chosen_by(dialect, |name| sources.value(name))
}

fn taken_by<'a>(dialect: &SocketDialect, plan: &'a Plan, vars: &Vars) -> Vec<&'a Interface> {
    let interfaces = &plan.interfaces;
    let chosen = listed_for(dialect, plan, vars);
    // This command is no Open MPI program, so nearnic has not written the list that it would give one.
    let is_placed = vars.get(wrote::NODE).is_some();
    let is_written_later = dialect.variable == OPEN_MPI_INCLUDE
        && is_placed
        && plan.settings.libraries.wants_sockets(dialect);
    let later = if is_written_later {
        interfaces.list_for(dialect)
    } else {
        None
    };
    let mut taken = chosen
        .or(later)
        .unwrap_or_else(|| interfaces.own_choice(dialect));
    // UCX keeps the loopback for the ranks of one node, and passes over bridges.
    if dialect.variable != GLOO_INTERFACE {
        taken.retain(|interface| !interface.is_loopback());
    }
    if dialect.variable == UCX {
        taken.retain(|interface| !interface.bridge);
    }
    taken
}
