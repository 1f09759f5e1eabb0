//! Finding a program, and the exit status for one that cannot be run.

use rustix::fs::{Access, access};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A shell's exit status for a program that it cannot find.
const NOT_FOUND: u8 = 127;
/// A shell's exit status for a program that it finds and cannot run.
const NOT_RUNNABLE: u8 = 126;

/// Returns the folders in a variable such as `PATH`.
pub fn folders_in(variable: &str) -> Vec<PathBuf> {
    match std::env::var_os(variable) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => Vec::new(),
    }
}

/// Returns the first file called `name` in `folders` that this user may run.
pub fn find_in(folders: impl IntoIterator<Item = PathBuf>, name: &OsStr) -> Option<PathBuf> {
    let mut paths = folders.into_iter().map(|folder| folder.join(name));
    paths.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
}

/// Returns the status with which a shell would end, after running `name` failed with `error`.
pub fn failure_status(name: &OsStr, error: &io::Error) -> u8 {
    let is_missing = match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => true,
        // The search also gives this error for a folder on `PATH` that is closed to this user.
        ErrorKind::PermissionDenied if !name.as_bytes().contains(&b'/') => {
            let folders = folders_in("PATH");
            !folders.iter().any(|folder| folder.join(name).is_file())
        }
        _ => false,
    };
    if is_missing { NOT_FOUND } else { NOT_RUNNABLE }
}
