//! Each library's list of IP interfaces, unless its own choice is sound or the user has chosen.

use super::{Changes, ucx};
use crate::library::UCX;
use crate::library::sockets::OPEN_MPI_INCLUDE;
use crate::plan::Plan;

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
            // A script or a parameter file may yet exclude interfaces, and Open MPI refuses to have both lists.
            changes.leave(variable, "it is set when Open MPI starts");
        } else if variable == UCX {
            ucx::write_interfaces(changes, plan, &choices.ucx);
        } else {
            changes.put(variable, dialect.value(&list));
        }
    }
}

/// Tells whether a rank may have a list to write or to take back when it starts.
pub fn may_change_in_rank(plan: &Plan, local_rank: usize) -> bool {
    // A hidden environment may have the `interfaces` setting.
    let may_have_setting = plan.app(local_rank).is_hidden && plan.interfaces.names().len() > 1;
    may_have_setting || plan.interfaces.have_list()
}
