//! Which program a launcher meant, where it starts `nearnic` in that program's place.

use rustix::fs::{Access, access};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};

/// Open MPI and prterun give their agent the name as it was typed. They look for a bare one in the
/// folders of `--path`, then on `PATH`, and then in the working folder.
pub fn find(name: &OsStr) -> PathBuf {
    if std::env::var_os("PMIX_RANK").is_none() || name.as_bytes().contains(&b'/') {
        return name.into();
    }
    let lists = ["OMPI_exec_path", "PATH"]
        .into_iter()
        .filter_map(std::env::var_os);
    let folders = lists.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
    // An empty folder is the working one, and a path without a slash would be searched for again.
    let mut paths = folders
        .chain([PathBuf::new()])
        .map(|it| Path::new(".").join(it).join(name));
    let found = paths.find(|path| access(path, Access::EXEC_OK).is_ok() && path.is_file());
    found.unwrap_or_else(|| name.into())
}

/// torchrun starts a worker as `$PYTHON_EXEC -u SCRIPT`, with no room for a subcommand. If that is how
/// this process was started, returns the command line that runs the worker with torchrun's own Python.
pub fn python_worker() -> Option<Vec<OsString>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    arguments.first().filter(|first| *first == "-u")?;
    std::env::var_os("TORCHELASTIC_RUN_ID").and(std::env::var_os("PYTHON_EXEC"))?;
    // The name that it was started by, since a virtual environment's Python is a link to another.
    let torchrun = std::fs::read(format!("/proc/{}/cmdline", parent_id())).ok()?;
    let python = OsStr::from_bytes(torchrun.split(|&byte| byte == 0).next()?);
    let start = ["nearnic", "exec", "--"].map(OsString::from).into_iter();
    Some(start.chain([python.into()]).chain(arguments).collect())
}
