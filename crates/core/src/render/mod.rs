//! From a plan to what changes in one rank: its variables, its CPU mask and its memory policy.
//!
//! [`render`] writes nearnic's own variable, then each library's lists, the GPU lists, OpenMP's
//! variables and the site's templates. It records all that it wrote, and takes back what a launch
//! around this one wrote. A front end only applies the [`Changes`].

mod binding;
mod changes;
pub(crate) mod handover;
pub(crate) mod libraries;
mod observe;
pub(crate) mod sockets;
mod ucx;
mod wrapper;

pub use binding::{Binding, BindingError};
pub use changes::{Changes, Name};
pub use handover::{Handover, PackedNode};
pub use observe::{LoggedJob, observation};

use libraries::nvd;

use crate::plan::{NoCards, Plan, Share};
use crate::text::joined;
use crate::wrote::PORTS;

/// Returns what to change in a rank, which is nothing if the job has no such rank.
pub fn render(plan: &Plan, local_rank: usize) -> Changes {
    let share = plan.rank(local_rank);
    share.map_or_else(Changes::default, |share| {
        render_rank(plan, local_rank, &share)
    })
}

/// Gives what [`render`] would for each local rank in turn.
pub fn render_all(plan: &Plan) -> impl Iterator<Item = Changes> {
    (0..).map_while(|local_rank| Some(render_rank(plan, local_rank, &plan.rank(local_rank)?)))
}

fn render_rank(plan: &Plan, local_rank: usize, share: &Share) -> Changes {
    let mut changes = render_share(plan, local_rank, share);
    let (host, observe) = (&plan.snapshot.host, plan.settings.observe);
    let report = plan.settings.report.then(|| {
        let mood = if observe { " would get" } else { "" };
        let summary = summary(plan, share, &changes);
        format!("{host} local rank {local_rank}{mood}: {summary}")
    });
    if observe {
        changes = Changes::default();
        changes.only_observes = true;
    } else {
        let warnings = share.warnings.iter().chain(&changes.notes);
        changes.notes = warnings.map(|note| format!("{host}: {note}")).collect();
        changes.take_back(plan.app(local_rank));
        let may_change = match plan.no_cards {
            None => true,
            Some(NoCards::Refused(_)) => sockets::may_change_in_rank(plan, local_rank),
            Some(NoCards::Off | NoCards::Nvd) => false,
        };
        if may_change {
            changes.handover = Some(Handover::new(plan, local_rank, share));
        }
    }
    changes.report = report;
    changes
}

/// Returns what a rank with this share is given, whether or not the plan only observes.
pub fn render_share(plan: &Plan, local_rank: usize, share: &Share) -> Changes {
    let is_hidden = plan.app(local_rank).is_hidden;
    let mut changes = Changes::default();
    match (&plan.no_cards, plan.ranks().get(local_rank)) {
        (Some(NoCards::Off), _) | (_, None) => return changes,
        (Some(NoCards::Nvd), Some(rank)) => return nvd(plan.node(), &rank.assigned),
        (Some(NoCards::Refused(_)), _) => {}
        (None, _) => libraries::write(&mut changes, plan, local_rank, share),
    }
    sockets::write(&mut changes, plan, local_rank);
    if !is_hidden {
        wrapper::write(&mut changes, plan, local_rank, share);
    }
    // Slurm hides the task's environment here, so keep any NEARNIC_WROTE that it has, unless a library's list is written.
    let needs_record = |name: &str| !is_hidden || name != PORTS;
    if changes.set.iter().any(|(name, _)| needs_record(name)) {
        changes.record();
    }
    changes
}

/// Says on one line what a rank got and why.
pub fn summary(plan: &Plan, share: &Share, changes: &Changes) -> String {
    let reason = plan.reason(share);
    let mut line = match &plan.no_cards {
        None => format!("{} ({reason})", plan.node().port_list(&share.ports)),
        Some(NoCards::Nvd) if !changes.set.is_empty() => {
            let set = changes
                .set
                .iter()
                .map(|entry| format!("{}={}", entry.0, entry.1));
            format!("{} ({reason})", joined(set, " "))
        }
        Some(_) if changes.set.is_empty() => format!("nothing written ({reason})"),
        Some(_) => format!("no card ({reason})"),
    };
    if plan.interfaces.have_list() {
        line += &format!("; interfaces {}", plan.interfaces.names().join(","));
    }
    if !share.handed_out.is_empty() {
        let tokens = share.handed_out.iter().map(|gpu| &gpu.token);
        line += &format!("; GPUs {}", joined(tokens, ","));
    }
    if let Some(cpus) = &changes.cpus {
        line += &format!("; cores {cpus}");
    }
    if let Some(memory) = &changes.memory {
        line += &format!("; memory {}", memory.nodes);
    }
    line + &changes.left_alone()
}
