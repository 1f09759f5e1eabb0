//! Finding the UCX that Open MPI is about to load, without loading it.
#![forbid(unsafe_code)]

use super::LIBRARY;
use nearnic_os::shared_library::Needs;
use std::path::{Path, PathBuf};

/// Open MPI's plugin for UCX, from the folder of `libmpi.so`: as Open MPI installs it, and as Debian does.
const PLUGINS: [&str; 2] = [
    "openmpi/mca_pml_ucx.so",
    "openmpi/lib/openmpi3/mca_pml_ucx.so",
];

/// Returns each file that the loader might take for that plugin.
pub fn for_open_mpi(libmpi: &Path) -> Vec<PathBuf> {
    let mut plugins = PLUGINS.iter().map(|plugin| libmpi.with_file_name(plugin));
    let plugin = plugins.find(|plugin| plugin.exists());
    let Some(needs) = plugin.as_deref().and_then(Needs::read) else {
        return Vec::new();
    };
    needs.find(
        LIBRARY,
        &std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default(),
    )
}
