//! Each library's list of IP interfaces, unless its own choice is sound or the user has chosen.

use super::{Changes, ucx};
use crate::library::sockets::{OPEN_MPI_EXCLUDE, OPEN_MPI_INCLUDE};
use crate::library::{ListChoice, UCX};
use crate::plan::Plan;
use crate::text::is_plain_name;

pub fn write(changes: &mut Changes, plan: &Plan, local_rank: usize) {
    let Some(reach) = &plan.snapshot.reach else {
        return;
    };
    let (settings, choices) = (&plan.settings, &plan.app(local_rank).libraries);
    // UCX has one list for cards and interfaces, so one without cards would take them away.
    let has_cards = reach.has_rdma_devices || !plan.node().cards.is_empty();
    let ucx_uses_cards = has_cards && choices.ucx.may_use_rdma;
    for (dialect, choice) in choices.interface_lists() {
        let variable = dialect.variable;
        if !settings.libraries.wants_sockets(dialect) || (variable == UCX && ucx_uses_cards) {
            continue;
        }
        let Some(list) = plan.interfaces.list_for(dialect) else {
            continue;
        };
        changes.left.retain(|(name, _)| name != variable);
        if !choice.allows_writing(settings.overwrite) {
            changes.leave(variable, choice.to_string());
        } else if variable == OPEN_MPI_INCLUDE && !reach.knows_open_mpi {
            // A script or a parameter file may yet choose interfaces, and Open MPI refuses to have both lists.
            changes.leave(variable, "it is set when Open MPI starts");
        } else if variable == UCX {
            ucx::write_interfaces(changes, plan, &choices.ucx);
        } else if variable == OPEN_MPI_INCLUDE && *choice == ListChoice::Free {
            match open_mpi_exclusion(plan) {
                Some(exclusion) => changes.put(OPEN_MPI_EXCLUDE, exclusion),
                None => changes.put(variable, dialect.value(&list)),
            }
        } else {
            changes.put(variable, dialect.value(&list));
        }
    }
}

/// Ranks that a job spawns inherit Open MPI's variables, also on hosts whose interfaces have other names. Open MPI
/// aborts there on a name that it should use, but passes over one that it should leave out. So it is told what to
/// leave out, unless it would misread a name: it takes `eth1` to mean `eth10` too.
fn open_mpi_exclusion(plan: &Plan) -> Option<String> {
    const ITS_DEFAULT: &str = "127.0.0.1/8,sppp";
    let mut exclusion = String::from(ITS_DEFAULT);
    for interface in &plan.snapshot.interfaces {
        let name = &interface.name;
        if !interface.is_configured() || !plan.interfaces.rules_out(name) {
            continue;
        }
        let hides_another = plan
            .interfaces
            .usable()
            .any(|usable| usable.name.starts_with(name));
        if hides_another || !is_plain_name(name) || !name.starts_with(char::is_alphabetic) {
            return None;
        }
        exclusion.extend([",", name]);
    }
    Some(exclusion)
}

/// Tells whether a rank may have a list to write or to take back when it starts.
pub fn may_change_in_rank(plan: &Plan, local_rank: usize) -> bool {
    // A hidden environment may have the `interfaces` setting.
    let may_have_setting = plan.app(local_rank).is_hidden && plan.interfaces.names().len() > 1;
    may_have_setting || plan.interfaces.have_list()
}
