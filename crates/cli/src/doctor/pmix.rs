//! Whether a PMIx library finds and loads the component, tried with a real server in a child process.
//!
//! [`try_library`] is the parent's side. [`probe`] loads the library, starts a server, and tells what it finds.

use crate::child::{self, ChildError, End, Finished, tell};
use crate::doctor::checks::install::{Loading, Pmix, RANK_LINK, SEARCH_PATH};
use crate::libraries::{self, LibraryError, Loaded};
use crate::{Failure, Outcome};
use nearnic_core::settings::switch;
use nearnic_core::text::{joined, trimmed};
use nearnic_pmix::sys::{pmix_info_t, pmix_status_t};
use nearnic_pmix::{SUCCESS, c_str};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::time::Duration;

const OLDEST: [u32; 3] = [4, 2, 1];

/// Tries `library`, or the system's. Also returns the parameter files that it reads.
pub fn try_library(
    library: Option<&Path>,
    has_search_path: bool,
    timeout: Duration,
) -> Result<(Pmix, Vec<PathBuf>), Failure> {
    let probe = start_server(library, true, timeout)?;
    let told = |key| probe.told(key).map(String::from);
    let complaint = probe
        .stderr
        .lines()
        .find_map(|line| line.strip_prefix("nearnic: "));
    let needs_search_path = || -> Result<_, ChildError> {
        Ok(start_server(library, false, timeout)?.told("result") == Some("missing"))
    };
    let loading = match (probe.told("result"), complaint) {
        (Some("loaded"), _) if has_search_path && needs_search_path()? => {
            Loading::LoadedBySearchPath
        }
        (Some("loaded"), _) => Loading::Loaded,
        (Some("absent"), _) => Loading::Absent(told("cause").unwrap_or_default()),
        (Some("old"), _) => Loading::TooOld,
        (Some(_), Some(complaint)) => Loading::Declined(complaint.into()),
        (Some(_), None) => Loading::Missing,
        (None, _) if probe.end == End::Hung => Loading::Fails("hangs".into()),
        (None, _) => Loading::Fails(complaint.unwrap_or("crashes").into()),
    };
    let loaded_from = told("loaded-from").map(PathBuf::from);
    let pmix = Pmix {
        has_rank_link: loaded_from
            .as_ref()
            .is_some_and(|folder| folder.join(RANK_LINK).exists()),
        loaded_from,
        path: told("path").unwrap_or_default(),
        version: told("version"),
        folder: told("folder"),
        loading,
        overwrite: probe
            .told("overwrite")
            .is_some_and(|value| switch(trimmed(value)) == Ok(true)),
    };
    let files = probe
        .told("files")
        .into_iter()
        .flat_map(|files| files.split(','));
    Ok((pmix, files.map(PathBuf::from).collect()))
}

fn start_server(
    library: Option<&Path>,
    with_search_path: bool,
    timeout: Duration,
) -> Result<Finished, ChildError> {
    let scratch = tempfile::tempdir().map_err(ChildError::NoFolder)?;
    let mut command = child::probe("pmix")?;
    // The component's parameters outlive open only if it stays open, card or no card.
    command
        .args(library)
        .env("NEARNIC_ALWAYS_OPEN", "1")
        .env("PMIX_SERVER_TMPDIR", scratch.path());
    if !with_search_path {
        command.env_remove(SEARCH_PATH);
    }
    child::run(command, &[], timeout)
}

/// The child's side.
pub fn probe(library: Option<&Path>) -> Outcome {
    child::forgo_core_dumps();
    let library = match libraries::load(library, libraries::PMIX) {
        Ok(library) => library,
        Err(cause) => {
            tell("cause", cause);
            tell("result", "absent");
            return Ok(true);
        }
    };
    tell("path", library.path.display());
    // SAFETY: the signatures are those of PMIx's headers, and the default path is a `char *`. The module of callbacks
    // is all NULL and larger than any release's.
    unsafe {
        let version: unsafe extern "C" fn() -> *const c_char =
            library.symbol("PMIx_Get_version")?;
        let version = c_str(version()).unwrap_or_default().to_string_lossy();
        let numbers: Vec<u32> = version
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|number| number.parse().ok())
            .take(3)
            .collect();
        tell("version", joined(&numbers, "."));
        if numbers[..] < OLDEST[..] {
            tell("result", "old");
            return Ok(true);
        }
        let init: unsafe extern "C" fn(*mut c_void, *mut pmix_info_t, usize) -> pmix_status_t =
            library.symbol("PMIx_server_init")?;
        let finalize: unsafe extern "C" fn() -> pmix_status_t =
            library.symbol("PMIx_server_finalize")?;
        let mut callbacks = [0usize; 256];
        match init(callbacks.as_mut_ptr().cast(), null_mut(), 0) {
            SUCCESS => {}
            status => {
                return Err(Failure::Failed(format!(
                    "PMIx_server_init returned {status}"
                )));
            }
        }
        let folder = library.symbol::<*const *const c_char>("pmix_mca_base_system_default_path");
        if let Some(folder) = folder.ok().and_then(|folder| c_str(*folder)) {
            tell("folder", folder.to_string_lossy());
        }
        if let Some(folder) = component_folder() {
            tell("loaded-from", folder.display());
        }
        let files = [
            parameter(&library, [c"mca", c"base", c"param_files"])?,
            parameter(&library, [c"mca", c"base", c"override_param_file"])?,
        ];
        tell("files", joined(files.into_iter().flatten(), ","));
        let overwrite = parameter(&library, [c"pnet", c"nearnic", c"overwrite"])?;
        tell("overwrite", overwrite.as_deref().unwrap_or_default());
        tell("result", overwrite.map_or("missing", |_| "loaded"));
        finalize();
    }
    Ok(true)
}

/// The folder in which PMIx found the component. The loader keeps the name that it was given, so this is the link's
/// folder and not the library's.
fn component_folder() -> Option<PathBuf> {
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader's record is valid during the call, and `found` is the variable below.
        let (name, found) = unsafe {
            let name = c_str((*object).dlpi_name).unwrap_or_default();
            (
                name.to_string_lossy(),
                &mut *found.cast::<Option<PathBuf>>(),
            )
        };
        if name.contains("/pmix_mca_") && name.ends_with("_nearnic.so") {
            *found = Path::new(&*name).parent().map(PathBuf::from);
        }
        c_int::from(found.is_some())
    }
    let mut found = None::<PathBuf>;
    // SAFETY: `found` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

/// The value of a parameter, given its framework, component and name, if PMIx knows it.
///
/// # Safety
/// PMIx must have started, and the parameter must be a string.
unsafe fn parameter(library: &Loaded, name: [&CStr; 3]) -> Result<Option<String>, LibraryError> {
    type Text = *const c_char;
    let [framework, component, name] = name.map(CStr::as_ptr);
    // SAFETY: the signatures are those of PMIx's headers, and a string parameter's storage is a `char *`.
    unsafe {
        let find: unsafe extern "C" fn(Text, Text, Text, Text) -> c_int =
            library.symbol("pmix_mca_base_var_find")?;
        let get: unsafe extern "C" fn(c_int, *mut *const Text, *mut c_void, *mut c_void) -> c_int =
            library.symbol("pmix_mca_base_var_get_value")?;
        let index = find(c"pmix".as_ptr(), framework, component, name);
        let mut storage = std::ptr::null();
        let is_known = index >= 0
            && get(index, &mut storage, null_mut(), null_mut()) == SUCCESS
            && !storage.is_null();
        Ok(is_known.then(|| c_str(*storage).unwrap_or_default().to_string_lossy().into()))
    }
}
