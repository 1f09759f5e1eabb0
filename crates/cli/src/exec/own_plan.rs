//! A rank's plan where no plugin has made one.

use super::{launcher, own_task};
use crate::Failure;
use crate::inputs::{self, Machine};
use crate::site::{NO_FABRIC, SiteArgs};
use nearnic_core::request::JobHosts;
use nearnic_core::request::launcher::{Kind, Launched, Task};
use nearnic_core::settings::{Layer, Layers};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_os::probe::{self, Depth, hwloc, process};
use nearnic_os::process_limit::limit_in_the_way;
use nearnic_os::task::{self, Declined, OwnRank, Placement};
use nearnic_os::{Unfinished, in_child_for, in_grandchild_for, reading_limit, say};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::os::unix::process::parent_id;
use std::path::Path;

/// What this process does once it has planned.
#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    /// So it must be left with no child, not even a stuck one.
    RunsProgram,
    /// It plans for `nearnic-agent`, which has checked that there is room for a reader.
    Exits,
}

/// Why a rank is not placed.
#[derive(Serialize, Deserialize)]
enum Trouble {
    NoMachine(Declined),
    Other(Declined),
}

impl<E: Into<Declined>> From<E> for Trouble {
    fn from(cause: E) -> Self {
        Self::Other(cause.into())
    }
}

/// Plans, and says what there is to say. It fails only for a machine that the user must put right.
pub fn placement(
    site: &SiteArgs,
    program: &OsStr,
    afterwards: Afterwards,
) -> Result<Placement, Failure> {
    let vars = Vars::from_entries(&process::environment());
    let launched = match launcher().launched() {
        Ok(launched) => launched,
        Err(cause) => {
            say(&format!("{cause}; no card is chosen for this rank"));
            return Ok(Placement::default());
        }
    };
    match plan(site, launched, &vars, program, afterwards)? {
        Ok(mut placement) => {
            tell_user(&placement, launched);
            hand_down_flags(&mut placement, site, &vars);
            Ok(placement)
        }
        Err(Trouble::NoMachine(Declined(cause)))
            if launched.by == Kind::Alone || site.topology.is_some() =>
        {
            Err(cause.into())
        }
        // Each rank says so itself, since it cannot know whether the others have the same trouble.
        Err(Trouble::NoMachine(Declined(cause)) | Trouble::Other(Declined(cause))) => {
            let (host, rank) = (process::hostname(), launched.local_rank);
            say(&format!(
                "{host}: {cause}; no card is chosen for local rank {rank}"
            ));
            Ok(Placement::default())
        }
    }
}

/// The outer error is a flag that cannot be used, and the inner one leaves the rank unplaced.
fn plan(
    site: &SiteArgs,
    launched: Launched,
    vars: &Vars,
    program: &OsStr,
    afterwards: Afterwards,
) -> Result<Result<Placement, Trouble>, Failure> {
    let given = Layers {
        job: Layer::from_own_vars(vars),
        flags: site.settings.0.clone(),
        ..Layers::default()
    };
    // No file can switch on what these switch off, so none is read.
    if given.resolve().is_ok_and(|settings| settings.is_off()) {
        return Ok(place(
            &given,
            None,
            None,
            launched,
            &Task::default(),
            vars,
            program,
        ));
    }
    if afterwards == Afterwards::RunsProgram {
        if let Err(crowded) = check_process_limit(launched) {
            return Ok(Err(crowded.into()));
        }
    }
    // The reader has none of our descriptors, so it can open no pipe of the shell's.
    let is_plain = |path: &&Path| !path.starts_with("/dev") && path.is_file();
    let flagged = site.topology.as_deref().filter(is_plain);
    let named = match flagged {
        Some(_) => None,
        None => Machine::named(site)?,
    };
    let replay = flagged.map(Into::into).or_else(hwloc::replay_requested);
    let (replay, parent) = (replay.as_deref(), parent_id());
    let read_and_place = || {
        let layers = inputs::layers(site, vars, named.as_ref().and_then(Machine::capture));
        let layers = layers.map_err(|failure| Declined(failure.into_cause()))?;
        let task = own_task(launched, parent, vars);
        place(&layers, named, replay, launched, &task, vars, program)
    };
    let planned = match afterwards {
        Afterwards::RunsProgram => in_grandchild_for(reading_limit(), read_and_place),
        Afterwards::Exits => in_child_for(reading_limit(), read_and_place),
    };
    Ok(planned.unwrap_or_else(|error| match error {
        Unfinished::Crashed if flagged.is_some() => {
            Err(Trouble::NoMachine(Declined::unfinished(error, replay)))
        }
        _ => Err(Declined::unfinished(error, replay).into()),
    }))
}

fn check_process_limit(launched: Launched) -> Result<(), Declined> {
    // A launcher that gives no count is taken to fill the node.
    let cpus = || process::online_cpus().unwrap_or_default().iter().count();
    match limit_in_the_way(launched.count.unwrap_or_else(cpus)) {
        Some(limit) => Err(Declined(format!(
            "{limit} leaves too few processes to read the node"
        ))),
        None => Ok(()),
    }
}

fn place(
    layers: &Layers,
    named: Option<Machine>,
    replay: Option<&Path>,
    launched: Launched,
    task: &Task,
    vars: &Vars,
    program: &OsStr,
) -> Result<Placement, Trouble> {
    let settings = &layers.resolve()?;
    let rank = OwnRank {
        launched,
        vars,
        program,
        layers,
        settings,
    };
    let hardware = match named {
        _ if settings.is_off() => {
            return Ok(Placement::plan(&rank, task, Snapshot::default(), false)?);
        }
        Some(Machine::Captured(mut snapshot)) => {
            // Its interfaces are another machine's, and a wrong name would stop the program.
            snapshot.reach = None;
            return Ok(Placement::plan(&rank, task, snapshot, false)?);
        }
        Some(Machine::Hardware(hardware)) => hardware,
        None => task::hardware(replay).map_err(Trouble::NoMachine)?,
    };
    let mut snapshot = probe::look(&hardware, settings, Depth::Launch)?;
    probe::add_reach(
        &mut snapshot,
        settings,
        &JobHosts::from_vars(vars, launched),
    )?;
    Ok(Placement::plan(&rank, task, snapshot, true)?)
}

/// Only the first rank prints what concerns the whole job. A rank without a card always says why.
fn tell_user(placement: &Placement, launched: Launched) {
    let is_agent = matches!(launched.by, Kind::OpenMpi | Kind::Pmix);
    let is_first = launched.local_rank == 0;
    if is_first || placement.has_no_card {
        placement.complaints.iter().for_each(|line| say(line));
    }
    let changes = &placement.changes;
    for line in changes.notes.iter().chain(&changes.report) {
        say(line);
    }
    // An agent runs in every job of a site, so it must be silent on a node without cards.
    if placement.has_nothing_to_place && is_first && !is_agent {
        say(NO_FABRIC);
    }
}

/// The flags are for this launch and its `verify`. Like a site file's values, they are recorded as
/// nearnic's own, so that a plugin under a launcher inside this rank passes them over.
fn hand_down_flags(placement: &mut Placement, site: &SiteArgs, vars: &Vars) {
    let flags = Layers {
        site: site.settings.0.clone(),
        ..Layers::default()
    };
    placement.changes.hand_down(&flags, vars);
    placement.hand_down_topology(site.topology.as_deref().filter(|path| path.is_file()));
}
