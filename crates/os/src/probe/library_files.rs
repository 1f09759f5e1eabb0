//! The libraries' own configuration files, such as `ucx.conf` and `nccl.conf`.
//!
//! The environment beats all of them, so a variable that nearnic wrote would silently undo one. Each
//! library's files are read from the weakest to the strongest: the system's, and then those that the
//! job's environment leads to. Only the variables that nearnic asks about are kept.

use super::nobody::as_nobody;
use super::{ProbeError, Whose, files, process, ucx_sections};
use nearnic_core::library::DIALECTS;
use nearnic_core::library::files::{self as library, Files, HOME, Place, SEARCH_PATH};
use nearnic_core::library::ucx::Filter;
use nearnic_core::settings::Settings;
use nearnic_core::snapshot::{Configured, Snapshot};
use nearnic_core::vars::Vars;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub(super) use nearnic_core::library::NCCL_TOPO_FILE;

const MAX_FILE_BYTES: u64 = 1 << 20;

enum OwnFile {
    Readable(PathBuf),
    /// Only the job names it and this process is root, so it is not read. This is what to call it.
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

    fn get(&self, variable: &str) -> Option<&'a OsStr> {
        self.vars.get_os(variable).filter(|path| !path.is_empty())
    }

    /// Tells whether this is a root daemon, and the path is not that of its own environment.
    pub(super) fn is_foreign(&self, variable: &str) -> bool {
        let path = self.get(variable);
        self.whose == Whose::Daemon
            && path.is_some()
            && path != std::env::var_os(variable).as_deref()
            && process::is_root()
    }

    pub(super) fn followed(&self, variable: &str) -> Option<&'a OsStr> {
        if self.is_foreign(variable) {
            None
        } else {
            self.get(variable)
        }
    }

    fn files(&self, place: &Place) -> Vec<OwnFile> {
        let file = match *place {
            Place::Named(variable) => {
                if self.is_foreign(variable) {
                    Some(OwnFile::Unseen(variable))
                } else {
                    self.get(variable)
                        .map(|path| OwnFile::Readable(path.into()))
                }
            }
            Place::Dotfile(name) => {
                if self.is_foreign(HOME) {
                    Some(OwnFile::Unseen(name.trim_start_matches('.')))
                } else {
                    self.under(HOME, self.get(HOME).map(Path::new), name)
                }
            }
            Place::Under(variable, path) => {
                self.under(variable, self.get(variable).map(Path::new), path)
            }
            Place::Beside(library, path) => {
                self.under(SEARCH_PATH, self.folder_of(library).as_deref(), path)
            }
            Place::Here(path) => {
                (self.whose == Whose::Task).then(|| OwnFile::Readable(path.into()))
            }
            Place::Else(first, others) => match self.files(first).pop() {
                None => return others.iter().flat_map(|place| self.files(place)).collect(),
                file => file,
            },
        };
        Vec::from_iter(file)
    }

    fn folder_of(&self, library: &str) -> Option<PathBuf> {
        let mut folders = std::env::split_paths(self.get(SEARCH_PATH)?);
        if !self.is_foreign(SEARCH_PATH) {
            return folders.find(|folder| folder.join(library).exists());
        }
        let may_hold_it = |folder: &PathBuf| may_exist(&folder.join(library));
        as_nobody(|| folders.find(may_hold_it)).ok()?
    }

    /// The file at `relative` in a folder that came from `variable`.
    fn under(
        &self,
        variable: &str,
        folder: Option<&Path>,
        relative: &'static str,
    ) -> Option<OwnFile> {
        let path = folder?.join(relative);
        if !self.is_foreign(variable) {
            return Some(OwnFile::Readable(path));
        }
        // Few have such a file, and to assume one would leave every job of a root daemon unplaced.
        let name = relative.rsplit('/').next()?;
        let may_be_there = as_nobody(|| may_exist(&path)).unwrap_or(true);
        may_be_there.then_some(OwnFile::Unseen(name))
    }
}

/// A folder that cannot be searched may hold anything.
fn may_exist(path: &Path) -> bool {
    match path.metadata() {
        Ok(_) => true,
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    }
}

/// Tells whether the settings let nearnic write this library's variable.
pub(super) fn is_written(settings: &Settings, library: &str) -> bool {
    let mut dialects = DIALECTS.iter();
    dialects.any(|dialect| dialect.library == library && settings.libraries.wants(dialect))
}

/// Tells for each library whether a launch reads its files.
pub(super) fn wanted(settings: &Settings) -> impl Iterator<Item = bool> {
    (library::all().into_iter()).map(|files| is_wanted(settings, files))
}

fn is_wanted(settings: &Settings, files: &Files) -> bool {
    let libraries = &settings.libraries;
    files.dialects().any(|dialect| libraries.wants(dialect))
        || (files.socket_dialects()).any(|dialect| libraries.wants_sockets(dialect))
}

/// Lays the system's files, a job's, or both, over what the snapshot has.
pub(super) fn read(
    snapshot: &mut Snapshot,
    settings: &Settings,
    with_system: bool,
    job: Option<&JobPaths>,
) -> Result<(), ProbeError> {
    let has_choice = !snapshot.node.cards.is_empty() || snapshot.reach.is_some();
    for files in library::all() {
        let is_needed = snapshot.full_depth || (has_choice && is_wanted(settings, files));
        if !is_needed {
            continue;
        }
        if with_system {
            for path in files.system {
                read_file(files, Path::new(path), snapshot)?;
            }
        }
        let Some(job) = job else {
            continue;
        };
        for file in files.own.iter().flat_map(|place| job.files(place)) {
            match file {
                OwnFile::Readable(path) => read_file(files, &path, snapshot)?,
                OwnFile::Unseen(name) => assume_lists(files, name, snapshot),
            }
        }
    }
    Ok(())
}

fn read_file(library: &Files, path: &Path, snapshot: &mut Snapshot) -> Result<(), ProbeError> {
    let text = match files::read_text(path, MAX_FILE_BYTES) {
        Ok(text) => text,
        // The library would get nothing from it either.
        Err(error) if files::is_absence(&error) => return Ok(()),
        Err(error) => return Err(ProbeError::unreadable(path, &error)),
    };
    let asked: Vec<_> = library.variables().collect();
    let mut found = BTreeMap::new();
    // The lines so far that limit this section to some machines.
    let mut filters = Vec::new();
    for line in text.lines() {
        if line.trim_start().starts_with('[') {
            filters.clear();
        }
        let Some((name, value)) = assignment(line) else {
            continue;
        };
        if library.has_sections {
            filters.extend(Filter::named(name).map(|filter| (filter, value)));
        }
        let counts = library.last_line_counts || !found.contains_key(name);
        if asked.contains(&name) && counts && ucx_sections::match_this_machine(&filters) {
            found.insert(name, value);
        }
    }
    for (name, value) in found {
        let configured = Configured {
            value: Some(value.into()),
            file: path.to_string_lossy().into_owned(),
        };
        snapshot.library_variables.insert(name.into(), configured);
    }
    Ok(())
}

/// A file that was not read may set the library's lists. Of several, the strongest is named.
fn assume_lists(library: &Files, file: &str, snapshot: &mut Snapshot) {
    for variable in library.lists() {
        let known = snapshot.configured(variable);
        if known.is_none_or(|known| known.value.is_none()) {
            let (value, file) = (None, file.into());
            let variables = &mut snapshot.library_variables;
            variables.insert(variable.into(), Configured { value, file });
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
