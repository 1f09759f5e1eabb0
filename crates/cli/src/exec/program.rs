//! Which program a launcher meant, where it starts `nearnic` in that program's place.

use nearnic_os::program::{find_in, folders_in};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Open MPI and prterun give their agent the name as it was typed. They look for a bare one in the
/// folders of `--path`, then on `PATH`, and then in the working folder.
pub fn find(name: &OsStr) -> PathBuf {
    if std::env::var_os("PMIX_RANK").is_none() || name.as_bytes().contains(&b'/') {
        return name.into();
    }
    let working_folder = vec![PathBuf::new()];
    let folders = [
        folders_in("OMPI_exec_path"),
        folders_in("PATH"),
        working_folder,
    ]
    .concat();
    // A path without a slash would be searched for again.
    let folders = folders.iter().map(|folder| Path::new(".").join(folder));
    find_in(folders, name).unwrap_or_else(|| name.into())
}
