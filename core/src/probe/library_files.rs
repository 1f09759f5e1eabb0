//! The libraries' own configuration files, such as `ucx.conf` and `nccl.conf`.
//!
//! The environment beats all of them, so a variable that nearnic wrote would silently undo one. Each
//! library's files are read from the weakest to the strongest: the system's, and then those that the
//! job's environment leads to. Only the variables that nearnic asks about are kept.

use super::{ProbeError, Whose, files, process};
use crate::library::DIALECTS;
use crate::settings::Settings;
use crate::snapshot::{Configured, Snapshot};
use crate::vars::Vars;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub(super) const NCCL_TOPO_FILE: &str = "NCCL_TOPO_FILE";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// A longer value is cut, since only a path or the fact of a list is of use.
const MAX_VALUE_CHARS: usize = 4096;
const MAX_SEARCHED_FOLDERS: usize = 64;

pub(super) struct Library {
    /// The names in the `libraries` setting that make these files matter.
    names: &'static [&'static str],
    /// The variables that nearnic would write.
    lists: &'static [&'static str],
    /// The variables that it only reads.
    others: &'static [&'static str],
    system_files: &'static [&'static str],
    own_files: fn(&JobPaths) -> Vec<OwnFile>,
    /// Whether a file's last line for a variable counts, and not its first.
    last_line_counts: bool,
}

const LIBRARIES: &[Library] = &[UCX, NCCL, PSM3, LIBFABRIC];

const UCX: Library = Library {
    names: &["ucx"],
    lists: &["UCX_NET_DEVICES"],
    others: &[
        "UCX_TLS",
        "UCX_IB_ROCE_LOCAL_SUBNET",
        "UCX_IB_GPU_DIRECT_RDMA",
        "UCX_WARN_INVALID_CONFIG",
    ],
    system_files: &["/etc/ucx/ucx.conf", "/usr/local/etc/ucx/ucx.conf"],
    own_files: ucx_files,
    last_line_counts: true,
};

pub(super) const NCCL: Library = Library {
    names: &["nccl"],
    lists: &["NCCL_IB_HCA"],
    others: &[
        NCCL_TOPO_FILE,
        "NCCL_IB_DISABLE",
        "NCCL_NET",
        "NCCL_NET_PLUGIN",
        "NCCL_NET_GDR_LEVEL",
        "NCCL_IB_GDR_LEVEL",
        "NCCL_NET_GDR_READ",
        "NCCL_DMABUF_ENABLE",
    ],
    system_files: &["/etc/rccl.conf", "/etc/nccl.conf"],
    own_files: nccl_files,
    last_line_counts: false,
};

const PSM3: Library = Library {
    names: &["psm3"],
    lists: &["PSM3_NIC"],
    others: &["PSM3_HAL", "PSM3_MULTIRAIL_MAP"],
    system_files: &["/etc/psm3.conf"],
    own_files: |_| Vec::new(),
    last_line_counts: false,
};

const LIBFABRIC: Library = Library {
    names: &["opx", "cxi", "efa"],
    lists: &["FI_OPX_HFI_SELECT", "FI_CXI_DEVICE_NAME", "FI_EFA_IFACE"],
    others: &["FI_PROVIDER", "FI_EFA_USE_DEVICE_RDMA"],
    system_files: &["/etc/libfabric.conf", "/opt/amazon/efa/etc/libfabric.conf"],
    own_files: |job| Vec::from_iter(job.beside("libfabric.so.1", "../etc/libfabric.conf")),
    last_line_counts: false,
};

enum OwnFile {
    Readable(PathBuf),
    /// Only the job names it and this process is root, so it is not read. This is its usual name.
    Unseen(&'static str),
}

/// The paths in a job's environment, and whether this process may follow them.
pub(super) struct JobPaths<'a> {
    vars: &'a Vars,
    whose: Whose,
}

impl<'a> JobPaths<'a> {
    pub(super) fn new(vars: &'a Vars, whose: Whose) -> Self {
        Self { vars, whose }
    }

    fn get(&self, variable: &str) -> Option<&'a str> {
        self.vars.get(variable).filter(|path| !path.is_empty())
    }

    /// Tells whether this is a root daemon, and the path is not that of its own environment.
    pub(super) fn is_foreign(&self, variable: &str) -> bool {
        let differs = |path| std::env::var_os(variable).as_deref() != Some(OsStr::new(path));
        self.whose == Whose::Daemon && self.get(variable).is_some_and(differs) && process::is_root()
    }

    pub(super) fn followed(&self, variable: &str) -> Option<&'a str> {
        self.get(variable).filter(|_| !self.is_foreign(variable))
    }

    /// Finds the file at `relative` under the folder that `variable` names.
    fn under(&self, variable: &str, relative: &'static str) -> Option<OwnFile> {
        self.within(variable, self.get(variable)?, relative)
    }

    /// Finds the file at `relative` to the first copy of `library` on the job's search path.
    fn beside(&self, library: &str, relative: &'static str) -> Option<OwnFile> {
        const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
        let folders = self.get(SEARCH_PATH)?.split(':');
        let mut folders = folders.take(MAX_SEARCHED_FOLDERS);
        let folder = folders.find(|folder| Path::new(folder).join(library).exists())?;
        self.within(SEARCH_PATH, folder, relative)
    }

    fn within(&self, variable: &str, folder: &str, relative: &'static str) -> Option<OwnFile> {
        let path = Path::new(folder).join(relative);
        if !self.is_foreign(variable) {
            return Some(OwnFile::Readable(path));
        }
        // Few have such a file, and to assume one would leave every job of a root daemon unplaced.
        let name = relative.rsplit('/').next()?;
        path.exists().then_some(OwnFile::Unseen(name))
    }
}

fn ucx_files(job: &JobPaths) -> Vec<OwnFile> {
    let installed = job
        .beside("libucs.so.0", "../etc/ucx/ucx.conf")
        .or_else(|| job.under("CONDA_PREFIX", "etc/ucx/ucx.conf"));
    let folders = ["HOME", "UCX_CONFIG_DIR", "PWD"].map(|folder| job.under(folder, "ucx.conf"));
    // Not every launcher keeps PWD true.
    let here = (job.whose == Whose::Task).then(|| OwnFile::Readable("./ucx.conf".into()));
    let files = [installed].into_iter().chain(folders).chain([here]);
    files.flatten().collect()
}

fn nccl_files(job: &JobPaths) -> Vec<OwnFile> {
    let mut files: Vec<_> = match (job.followed("NCCL_CONF_FILE"), job.followed("HOME")) {
        (Some(file), _) => vec![OwnFile::Readable(file.into())],
        (None, Some(home)) => [".rccl.conf", ".nccl.conf"]
            .map(|name| OwnFile::Readable(Path::new(home).join(name)))
            .into(),
        (None, None) => Vec::new(),
    };
    if job.is_foreign("NCCL_CONF_FILE") || (files.is_empty() && job.is_foreign("HOME")) {
        files.push(OwnFile::Unseen("nccl.conf"));
    }
    files
}

/// Tells whether the settings let nearnic write this library's variable.
pub(super) fn is_written(settings: &Settings, library: &str) -> bool {
    let mut dialects = DIALECTS.iter();
    dialects.any(|dialect| dialect.library == library && settings.libraries.wants(dialect))
}

/// Tells for each library whether a launch reads its files.
pub(super) fn wanted(settings: &Settings) -> impl Iterator<Item = bool> {
    let is_wanted = |library: &Library| library.names.iter().any(|name| is_written(settings, name));
    LIBRARIES.iter().map(is_wanted)
}

/// Lays the system's files, a job's, or both, over what the snapshot has.
pub(super) fn read(
    snapshot: &mut Snapshot,
    settings: &Settings,
    with_system: bool,
    job: Option<&JobPaths>,
) -> Result<(), ProbeError> {
    for (library, is_wanted) in LIBRARIES.iter().zip(wanted(settings)) {
        if !snapshot.full_depth && (!is_wanted || snapshot.node.cards.is_empty()) {
            continue;
        }
        let system = library.system_files.iter().filter(|_| with_system);
        let system = system.map(|path| OwnFile::Readable(path.into()));
        for file in system.chain(job.into_iter().flat_map(library.own_files)) {
            match file {
                OwnFile::Readable(path) => library.read(&path, snapshot)?,
                OwnFile::Unseen(name) => library.assume(name, snapshot),
            }
        }
    }
    Ok(())
}

impl Library {
    pub(super) fn read(&self, path: &Path, snapshot: &mut Snapshot) -> Result<(), ProbeError> {
        let text = match files::read_text(path, MAX_FILE_BYTES) {
            Ok(text) => text,
            // The library would get nothing from it either.
            Err(error) if files::is_absence(&error) => return Ok(()),
            Err(error) => return Err(ProbeError::unreadable(path, &error)),
        };
        let mut found = BTreeMap::new();
        for (name, value) in text.lines().filter_map(assignment) {
            let is_asked = self.lists.contains(&name) || self.others.contains(&name);
            if is_asked && (self.last_line_counts || !found.contains_key(name)) {
                found.insert(name, value);
            }
        }
        for (name, value) in found {
            let configured = Configured {
                value: Some(value.chars().take(MAX_VALUE_CHARS).collect()),
                file: path.to_string_lossy().into_owned(),
            };
            snapshot.library_variables.insert(name.into(), configured);
        }
        Ok(())
    }

    fn assume(&self, file: &str, snapshot: &mut Snapshot) {
        for &variable in self.lists {
            let entry = snapshot.library_variables.entry(variable.into());
            entry.or_insert_with(|| Configured {
                value: None,
                file: file.into(),
            });
        }
    }
}

/// Splits `NAME = value # comment`. UCX also takes a colon, and a semicolon for the comment.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once(['=', ':'])?;
    let mut marks = value.match_indices(['#', ';']).map(|(at, _)| at);
    let comment = marks.find(|&at| value[..at].ends_with(char::is_whitespace));
    Some((name.trim(), value[..comment.unwrap_or(value.len())].trim()))
}
