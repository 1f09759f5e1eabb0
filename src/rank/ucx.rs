//! The UCX that this rank will use: what it can do, and the options that it has read already.
//!
//! A program that links UCX has it loaded before `main`. Open MPI may instead load it just after
//! `PMIx_Init`, through a plugin of its own.

mod search;

use super::loaded::{self, has_name};
use nearnic_core::library::ucx::{DISTANCE_OPTIONS, LOAD_TIME_OPTIONS, UNUSED_VARIABLES};
use nearnic_core::render::Changes;
use nearnic_core::vars::Vars;
use nearnic_os::shared_library::has_string;
use std::path::{Path, PathBuf};

/// UCX's base library, which reads its options.
const LIBRARY: &str = "libucs.so.0";

pub struct Installation {
    /// The files of [`LIBRARY`]. There are several where it is not certain which one will be loaded.
    files: Vec<PathBuf>,
    is_loaded: bool,
}

impl Installation {
    pub fn find() -> Option<Self> {
        let libraries = loaded::libraries();
        // A wheel's copy has a hash in its name, as in libucs-1a2b3c4d.so.0.
        let is_ucx = |path: &&PathBuf| has_name(path, "libucs.so") || has_name(path, "libucs-");
        let mut files: Vec<_> = libraries.iter().filter(is_ucx).cloned().collect();
        let is_loaded = !files.is_empty();
        if !is_loaded {
            let open_mpi = libraries.iter().find(|path| has_name(path, "libmpi.so"))?;
            files = search::for_open_mpi(open_mpi);
        }
        (!files.is_empty()).then_some(Self { files, is_loaded })
    }

    pub fn has_verbs(&self) -> bool {
        let has_module = |file: &PathBuf| file.with_file_name("ucx/libuct_ib.so.0").exists();
        self.files.iter().all(has_module) && Path::new("/dev/infiniband").exists()
    }

    pub fn knows_distances(&self) -> bool {
        let option = short_name(DISTANCE_OPTIONS[0]);
        match &self.files[..] {
            // A wheel's copy is no sign of what Open MPI will load.
            [file] if self.is_loaded => has_name(file, LIBRARY) && loaded::has_option(file, option),
            _ if self.is_loaded => false,
            files => files.iter().all(|file| has_string(file, option)),
        }
    }

    /// Tells a UCX that is loaded of the `changes` that it would otherwise miss.
    pub fn set_load_time_options(&self, changes: &mut Changes, vars: &Vars) -> Option<()> {
        if !self.is_loaded {
            return Some(());
        }
        for (name, default) in LOAD_TIME_OPTIONS {
            let is_removed = changes.unset.iter().any(|unset| unset == name);
            let value = if is_removed {
                Some(default)
            } else {
                changes.get(name)
            };
            for (file, value) in self.files.iter().zip(value.into_iter().cycle()) {
                loaded::set_option(file, short_name(name), value)?;
            }
        }
        // It has not read these from the environment, and would warn of them there.
        if changes.value_after(UNUSED_VARIABLES, vars) != Some("n") {
            changes
                .set
                .retain(|(name, _)| !DISTANCE_OPTIONS.contains(&&**name));
        }
        Some(())
    }
}

/// UCX's own name for an option.
fn short_name(variable: &str) -> &str {
    variable.trim_start_matches("UCX_")
}
