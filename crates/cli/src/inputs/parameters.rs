//! The parameters that PMIx would give the component, so that `exec` and the previews agree with a launch.

use super::MAX_SETTINGS_BYTES;
use crate::libraries::launcher_prefix;
use nearnic_core::settings::Parameter;
use nearnic_core::vars::Vars;
use nearnic_os::probe::files;
use std::fs::File;
use std::path::{Path, PathBuf};

const VARIABLE_PREFIX: &str = "PMIX_MCA_";
const SYSTEM_FILE: &str = "pmix-mca-params.conf";
/// Its values beat even the environment's.
const OVERRIDE_FILE: &str = "pmix-mca-params-override.conf";

pub fn in_environment(vars: &Vars) -> Vec<Parameter> {
    let parameter = |variable: &str| {
        Some(Parameter {
            place: String::new(),
            name: variable.strip_prefix(VARIABLE_PREFIX)?.into(),
            value: vars.get(variable)?.into(),
        })
    };
    vars.names().filter_map(parameter).collect()
}

/// Lists them so that a later one wins.
pub fn in_files_and_environment(vars: &Vars) -> Vec<Parameter> {
    let home = vars.get_os("HOME").map(Path::new);
    let system = system_folder();
    let mut overrides = match vars.get("PMIX_MCA_mca_base_override_param_file") {
        Some(list) => listed_files(list, ':', home),
        None => Vec::from_iter(system.as_ref().map(|folder| folder.join(OVERRIDE_FILE))),
    };
    let files = match vars.get("PMIX_MCA_mca_base_param_files") {
        Some("none" | "") => {
            overrides.clear();
            Vec::new()
        }
        Some(list) => listed_files(list, ',', home),
        None => {
            let system_file = system.map(|folder| folder.join(SYSTEM_FILE));
            let user_file = home.map(|home| home.join(".pmix/mca-params.conf"));
            system_file.into_iter().chain(user_file).collect()
        }
    };
    let mut parameters: Vec<_> = files.iter().flat_map(|path| read(path)).collect();
    parameters.extend(in_environment(vars));
    parameters.extend(overrides.iter().flat_map(|path| read(path)));
    for parameter in &mut parameters {
        parameter.value = with_home(&parameter.value, home);
    }
    parameters
}

/// PMIx reads its own installation's files: that of the launcher on PATH, else Debian's or Red Hat's.
fn system_folder() -> Option<PathBuf> {
    let debian = format!("/usr/lib/{}-linux-gnu/pmix2/share", std::env::consts::ARCH);
    let beside_launcher = launcher_prefix().map(|prefix| prefix.join("etc"));
    let packaged = [&debian, "/etc/pmix", "/etc"].map(PathBuf::from);
    let mut folders = beside_launcher.into_iter().chain(packaged);
    folders.find(|folder| folder.join(SYSTEM_FILE).exists() || folder.join(OVERRIDE_FILE).exists())
}

/// The first file of a list wins, so it is read last.
fn listed_files(list: &str, separator: char, home: Option<&Path>) -> Vec<PathBuf> {
    with_home(list, home)
        .rsplit(separator)
        .map(PathBuf::from)
        .collect()
}

/// PMIx expands the `~/` that starts a value.
fn with_home(value: &str, home: Option<&Path>) -> String {
    match (value.strip_prefix("~/"), home) {
        (Some(rest), Some(home)) => format!("{}/{rest}", home.display()),
        _ => value.into(),
    }
}

/// PMIx skips a file that it cannot read, and knows no UTF-16.
fn read(path: &Path) -> Vec<Parameter> {
    if !path.is_file() {
        return Vec::new();
    }
    let bytes = File::open(path).and_then(|file| files::read_bytes(file, MAX_SETTINGS_BYTES));
    Parameter::read_file(path, &String::from_utf8_lossy(&bytes.unwrap_or_default()))
}
