//! The parameter files of the Open MPI that a rank uses.
//!
//! Open MPI refuses to have both a list of interfaces to use and one to leave out. So nearnic writes its own only
//! when it has read these files, and no script can run before Open MPI does.

use super::files;
use crate::program::find_in;
use crate::shared_library::Needs;
use nearnic_core::library::SOCKET_DIALECTS;
use nearnic_core::library::files::{HOME, SEARCH_PATH};
use nearnic_core::library::sockets::OPEN_MPI_PREFIX;
use nearnic_core::settings::Parameter;
use nearnic_core::snapshot::{Configured, Snapshot};
use nearnic_core::vars::Vars;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Every installation has this file, if only with comments.
const SITE_FILE: &str = "openmpi-mca-params.conf";
const OVERRIDE_FILE: &str = "openmpi-mca-params-override.conf";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Returns the files that the loader might take for the MPI library that `program` itself links.
pub fn libraries_of(program: &OsStr, vars: &Vars) -> Vec<PathBuf> {
    let search = || {
        let file = if program.as_encoded_bytes().contains(&b'/') {
            program.into()
        } else {
            find_in(std::env::split_paths(vars.get_os("PATH")?), program)?
        };
        let needs = Needs::read(&file.canonicalize().ok()?)?;
        let library = needs
            .libraries
            .iter()
            .find(|name| name.starts_with("libmpi"))?;
        Some(needs.find(library, vars.get_os(SEARCH_PATH).unwrap_or_default()))
    };
    search().unwrap_or_default()
}

/// Reads the files of the Open MPI that is one of `libraries`. It changes nothing unless each one's were found.
pub fn add_parameters(snapshot: &mut Snapshot, vars: &Vars, libraries: &[PathBuf]) {
    let folders: Option<Vec<_>> = libraries
        .iter()
        .map(|file| site_folder(file, vars))
        .collect();
    if let Some(folders) = folders.filter(|folders| !folders.is_empty()) {
        add_files(snapshot, &parameter_files(&folders, vars));
    }
}

/// For a command that runs no job: takes the Open MPI whose `mpirun` is on `PATH`, if there is one.
pub fn add_likely_parameters(snapshot: &mut Snapshot, vars: &Vars) {
    let folders = std::env::split_paths(vars.get_os("PATH").unwrap_or_default());
    let mpirun = find_in(folders, "mpirun".as_ref());
    let folder = mpirun.and_then(|mpirun| site_folder(&mpirun, vars));
    add_files(snapshot, &parameter_files(folder.as_slice(), vars));
}

/// `file` is in the installation's `lib` or `bin`.
fn site_folder(file: &Path, vars: &Vars) -> Option<PathBuf> {
    let mut folders = Vec::from_iter(vars.get_os("OPAL_SYSCONFDIR").map(PathBuf::from));
    folders.extend(
        vars.get_os("OPAL_PREFIX")
            .map(|prefix| Path::new(prefix).join("etc")),
    );
    folders.push(file.with_file_name("../etc"));
    if ["/usr/bin", "/usr/lib", "/usr/lib64", "/bin", "/lib"]
        .iter()
        .any(|system| file.starts_with(system))
    {
        // Red Hat's, and Debian's.
        folders.push(format!("/etc/openmpi-{}", std::env::consts::ARCH).into());
        folders.push("/etc/openmpi".into());
    }
    folders
        .into_iter()
        .find(|folder| folder.join(SITE_FILE).exists())
}

/// From the weakest to the strongest.
fn parameter_files(site_folders: &[PathBuf], vars: &Vars) -> Vec<PathBuf> {
    let named = ["OMPI_MCA_mca_base_param_files", "OMPI_MCA_mca_param_files"];
    let mut paths = Vec::new();
    if let Some(list) = named.iter().find_map(|name| vars.get(name)) {
        paths.extend(list.rsplit([',', ':']).map(PathBuf::from));
    } else {
        paths.extend(site_folders.iter().map(|folder| folder.join(SITE_FILE)));
        let home = vars.get_os(HOME).map(Path::new);
        paths.extend(home.map(|home| home.join(".openmpi/mca-params.conf")));
    }
    paths.extend(site_folders.iter().map(|folder| folder.join(OVERRIDE_FILE)));
    paths
}

fn add_files(snapshot: &mut Snapshot, paths: &[PathBuf]) {
    let Some(reach) = &mut snapshot.reach else {
        return;
    };
    let asked: Vec<_> = SOCKET_DIALECTS
        .iter()
        .flat_map(|dialect| dialect.variables())
        .collect();
    for path in paths {
        let text = match files::read_text(path, MAX_FILE_BYTES) {
            Ok(text) => text,
            Err(error) if files::is_absence(&error) => continue,
            Err(_) => return,
        };
        for parameter in Parameter::read_file(path, &text) {
            let variable = [OPEN_MPI_PREFIX, &parameter.name].concat();
            if asked.contains(&variable.as_str()) {
                let configured = Configured {
                    value: Some(parameter.value),
                    file: path.to_string_lossy().into_owned(),
                };
                snapshot.library_variables.insert(variable, configured);
            }
        }
    }
    reach.knows_open_mpi = true;
}
