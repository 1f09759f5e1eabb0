//! Correcting a rank's variables from inside the rank, when its program starts PMIx.
//!
//! A front end plans before any wrapper or job script has run. By now those may have moved the rank,
//! changed its GPUs or set variables of their own. So the rank plans once more, from the [`Handover`]:
//!
//! ```text
//! mpirun --bind-to core        rank 1 is on socket 0    NEARNIC_PORTS=mlx5_1:1
//! taskset -c 40 ./app          the wrapper moves it
//! MPI_Init                     it is on socket 1        NEARNIC_PORTS=mlx5_2:1
//! ```
//!
//! Only the libraries' variables change, and only those that still hold what nearnic wrote, or nothing.

use crate::library::sockets::OPEN_MPI_EXCLUDE;
use crate::library::ucx::{self, Observed, Steering};
use crate::library::{CRAY_MAP, DIALECTS, SOCKET_DIALECTS};
use crate::node::CpuSet;
use crate::plan::{Basis, Plan, Share};
use crate::render::handover::hash_gpu_variables;
use crate::render::{Changes, Handover, libraries, sockets, summary};
use crate::request::{Environment, Rank, Ranks, Request};
use crate::settings::{Assign, Layer, Layers, SettingError, Settings, unknown_variables};
use crate::snapshot::Snapshot;
use crate::vars::Vars;
use crate::wrote::{self, PORTS, WROTE};

/// What a rank can find out about itself.
pub trait RunningRank {
    /// `None` if it may run on all CPUs.
    fn cpus(&self) -> Option<CpuSet>;
    /// Reads the libraries' own files into `snapshot`, and tells whether that worked.
    fn read_library_files(&self, snapshot: &mut Snapshot, settings: &Settings) -> bool;
    fn observe_ucx(&self) -> Observed;
}

/// Returns what must change in the rank that has `vars`, which is often nothing.
pub fn correct(handover: &Handover, vars: &Vars, rank: &impl RunningRank) -> Changes {
    let Ok(planned_with) = resolve(handover, Layer::default()) else {
        return Changes::default();
    };
    let (mut changes, mut notes) = (Changes::default(), Vec::new());
    match resolve(handover, Layer::from_vars(vars, false)) {
        Ok(settings) if settings.observe => {}
        Ok(settings) => {
            changes = plan_changes(handover, vars, rank, &planned_with, settings);
            notes = unknown_variables(vars);
        }
        Err(error) => notes.push(format!("{error}; no card is chosen for this job")),
    }
    // Slurm hid the variables from the front end, so nothing has been said of them yet.
    if handover.gpu_variables.is_none() && vars.get("SLURM_PROCID") == Some("0") {
        changes.notes = notes;
    }
    changes
}

fn plan_changes(
    handover: &Handover,
    vars: &Vars,
    rank: &impl RunningRank,
    planned_with: &Settings,
    settings: Settings,
) -> Changes {
    let ours = correctable(vars, &settings);
    if settings.is_off() || needs_unread_cards(planned_with, &settings) {
        return difference(vars, &ours, Changes::default());
    }
    let mut snapshot = Snapshot::clone(&handover.snapshot);
    if !rank.read_library_files(&mut snapshot, &settings) {
        return Changes::default();
    }
    let has_same_settings = settings == *planned_with;
    let mut plan = plan_again(
        handover,
        snapshot,
        settings,
        users_vars(vars, &ours),
        rank.cpus(),
    );
    let local_rank = handover.local_rank;
    let Some(mut share) = plan.rank(local_rank) else {
        return difference(vars, &ours, Changes::default());
    };
    let has_cards = plan.no_cards.is_none();
    if has_cards && has_same_settings {
        // The front end knew all the node's ranks, and so has the better answer while its premises hold.
        plan.node_ports = handover.ports_in(&handover.node_ports);
        if premises_hold(handover, vars, &plan, &share) {
            share = plan.with_ports(local_rank, share, handover.ports_in(&handover.ports));
        }
    }
    if has_cards && plan.app(local_rank).libraries.ucx.steering == Steering::Allowed {
        plan.add_observation(rank.observe_ucx());
    }
    let mut wanted = Changes::default();
    if has_cards {
        libraries::write(&mut wanted, &plan, local_rank, &share);
    }
    if !plan.settings.compat_nvd {
        sockets::write(&mut wanted, &plan, local_rank);
    }
    let line = summary(&plan, &share, &wanted);
    let mut changes = difference(vars, &ours, wanted);
    if plan.settings.report && changes != Changes::default() {
        let host = &plan.snapshot.host;
        changes.report = Some(format!(
            "{host} local rank {local_rank}, as it starts: {line}"
        ));
    }
    changes
}

fn resolve(handover: &Handover, job: Layer) -> Result<Settings, SettingError> {
    let layers = Layers {
        site: handover.settings.clone(),
        job,
        ..Layers::default()
    };
    let mut settings = layers.resolve()?;
    // GPUs and cores have been given out by now.
    settings.assign = Assign::default();
    Ok(settings)
}

/// A launch reads nothing of a card that `devices` leaves out, and reads subnets only for `subnet`.
fn needs_unread_cards(planned_with: &Settings, settings: &Settings) -> bool {
    let has_other_devices =
        planned_with.devices.is_some() && planned_with.devices != settings.devices;
    has_other_devices || (planned_with.subnet.is_none() && settings.subnet.is_some())
}

/// The variables that the rank may set or remove.
fn correctable(vars: &Vars, settings: &Settings) -> Vec<&'static str> {
    // Cray's map is of all the node's ranks, which one rank cannot know.
    let lists = DIALECTS.iter().map(|dialect| dialect.variable);
    let mut names: Vec<_> = lists.filter(|&name| name != CRAY_MAP).collect();
    names.extend(ucx::BESIDES_LIST);
    names.push(OPEN_MPI_EXCLUDE);
    for dialect in SOCKET_DIALECTS {
        if !names.contains(&dialect.variable) {
            names.push(dialect.variable);
        }
    }
    let users: Vec<_> = wrote::changed(vars).chain(settings.env.names()).collect();
    names.retain(|name| !users.contains(name));
    names.push(PORTS);
    names
}

/// The environment as the user made it. A variable of nearnic's that the user removed counts as set, to nothing.
fn users_vars(vars: &Vars, ours: &[&str]) -> Vars {
    let mut written: Vec<_> = wrote::unchanged(vars)
        .filter(|name| ours.contains(name))
        .collect();
    written.extend([WROTE, wrote::NODE]);
    let mut entries = Vec::new();
    for name in vars.names().filter(|name| !written.contains(name)) {
        entries.push([name, "=", vars.get(name).unwrap_or_default()].concat());
    }
    // Of two entries with one name, the first counts.
    for name in wrote::changed(vars) {
        if name.starts_with("UCX_") && !name.starts_with("UCX_WARN_") {
            entries.push(format!("{name}="));
        }
    }
    Vars::from_entries(&entries)
}

fn plan_again(
    handover: &Handover,
    snapshot: Snapshot,
    settings: Settings,
    vars: Vars,
    cpus: Option<CpuSet>,
) -> Plan {
    let rank = Rank {
        cpus,
        assigned: handover.assigned.clone(),
    };
    let request = Request {
        ranks: Ranks::Own {
            rank,
            count: handover.local_ranks,
        },
        environment: Environment::Own(vars),
        unconfined: handover.unconfined,
        ..Request::default()
    };
    Plan::new(snapshot.into(), settings, request)
}

/// Tells whether what chose the rank's ports is as the front end assumed.
fn premises_hold(handover: &Handover, vars: &Vars, plan: &Plan, share: &Share) -> bool {
    if handover.gpu_variables != Some(hash_gpu_variables(|name| vars.get(name))) {
        return false;
    }
    // A rank may move among the cores beside its cards, as OpenMP moves its first thread.
    let goes_by_cores = matches!(share.basis, Basis::Cores(_) | Basis::Unbound);
    !goes_by_cores
        || plan.cards_near(handover.cpus.as_ref()) == plan.cards_near(share.cpus.as_ref())
}

/// What turns `vars` into `wanted`, among the variables that are `ours`.
fn difference(vars: &Vars, ours: &[&'static str], wanted: Changes) -> Changes {
    let mut changes = Changes::default();
    let written: Vec<_> = wrote::unchanged(vars).collect();
    for &name in ours {
        let is_written = name == PORTS || written.contains(&name);
        match (vars.get(name), wanted.get(name)) {
            (old, Some(new)) if old != Some(new) => changes.put(name, new.into()),
            (Some(_), None) if is_written => changes.unset.push(name.into()),
            _ => {}
        }
    }
    if changes == Changes::default() {
        return changes;
    }
    let mut record = wrote::without(vars, |name| ours.contains(&name));
    for &name in ours {
        if let Some(value) = wanted.get(name) {
            wrote::note(&mut record, name, value);
        }
    }
    changes.put(WROTE, record);
    changes
}
