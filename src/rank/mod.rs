//! The half of nearnic that runs inside a rank, while its `PMIx_Init` opens the `preg` components.
//!
//! This is the user's program. Nothing here starts a process or a thread, or takes a lock.
//! It reads only files that the rank's libraries are about to read, and where anything is
//! amiss it changes nothing. The rules are in [`nearnic_core::correction`].

mod cma;
mod loaded;
mod ucx;

use crate::environ;
use nearnic_core::correction::{self, RunningRank};
use nearnic_core::forward::ensure_room;
use nearnic_core::library::ucx::Observed;
use nearnic_core::node::CpuSet;
use nearnic_core::render::Handover;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;
use nearnic_core::wrote;
use nearnic_os::probe::{self, open_mpi, process};
use nearnic_os::say;

/// A plan of the largest node fits in this. Running out of memory half-way would abort the program.
const ROOM_TO_PLAN: usize = 4 << 20;

struct ThisProcess {
    vars: Vars,
    ucx: Option<ucx::Installation>,
}

pub fn correct() -> Option<()> {
    // Servers and tools open these components too.
    std::env::var_os(wrote::NODE)?;
    ensure_room(ROOM_TO_PLAN).ok()?;
    let vars = Vars::from_entries(&process::environment());
    let handover = Handover::received(&vars, &process::hostname())?;
    let ucx = ucx::Installation::find();
    let this = ThisProcess { vars, ucx };
    let mut changes = correction::correct(&handover, &this.vars, &this);
    if let Some(ucx) = &this.ucx {
        ucx.set_load_time_options(&mut changes, &this.vars)?;
    }
    environ::replace_own(&changes)?;
    for line in changes.notes.iter().chain(&changes.report) {
        say(line);
    }
    Some(())
}

impl RunningRank for ThisProcess {
    fn cpus(&self) -> Option<CpuSet> {
        process::binding()
    }

    fn read_library_files(&self, snapshot: &mut Snapshot, settings: &Settings) -> bool {
        if snapshot.reach.is_some() {
            let mut libraries = loaded::libraries();
            libraries.retain(|path| loaded::has_name(path, "libmpi.so"));
            open_mpi::add_parameters(snapshot, &self.vars, &libraries);
        }
        probe::add_library_files(snapshot, settings, &self.vars).is_ok()
    }

    fn observe_ucx(&self) -> Observed {
        let ucx = self.ucx.as_ref();
        Observed {
            cma_is_forbidden: cma::is_forbidden(ucx.is_some()),
            has_verbs: ucx.is_some_and(ucx::Installation::has_verbs),
            knows_distances: ucx.is_some_and(ucx::Installation::knows_distances),
        }
    }
}
