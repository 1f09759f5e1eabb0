//! Whether this machine's PMIx finds and loads the component, tried with a real server in a child process.

use super::Args;
use crate::child::{self, End, tell};
use crate::pmix::sys::{pmix_info_t, pmix_status_t};
use crate::pmix::{SUCCESS, c_str};
use crate::{Failure, Outcome, libraries};
use nearnic_core::audit::Finding;
use nearnic_core::settings::Given;
use std::ffi::{c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

const OLDEST: [u32; 3] = [4, 2, 1];
const WITHOUT_PMIX: &str = "use the SPANK plugin under Slurm, or start ranks with `nearnic exec`";

/// The finding, and whether the component is loaded with `overwrite` on.
pub fn check(args: &Args, has_spank: bool) -> Result<(Finding, bool), Failure> {
    let scratch =
        tempfile::tempdir().map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let mut command = child::probe("pmix")?;
    // The component's parameters outlive open only if it stays open, card or no card.
    command
        .args(&args.libpmix)
        .env("NEARNIC_ALWAYS_OPEN", "1")
        .env("PMIX_SERVER_TMPDIR", scratch.path());
    let probe = child::run(command, &[], args.timeout)?;

    let lacking = if has_spank {
        Finding::note
    } else {
        Finding::problem
    };
    let library = format!(
        "PMIx {} ({})",
        probe.told("version").unwrap_or("of unknown version"),
        probe.told("path").unwrap_or_default()
    );
    let complaint = probe
        .stderr
        .lines()
        .find_map(|line| line.strip_prefix("nearnic: "));
    let finding = match (probe.told("result"), complaint) {
        (Some("loaded"), _) => Finding::ok("pmix", format!("{library} loads the component")),
        (Some("absent"), _) => lacking(
            "pmix",
            format!(
                "no PMIx library: {}",
                probe.told("cause").unwrap_or_default()
            ),
            WITHOUT_PMIX.into(),
        ),
        (Some("old"), _) => lacking(
            "pmix",
            format!("{library} is too old to load components; 4.2.1 is needed"),
            WITHOUT_PMIX.into(),
        ),
        (Some(_), Some(complaint)) => lacking(
            "pmix",
            format!("{library} finds the component, but it is {complaint}"),
            format!("install nearnic again, or {WITHOUT_PMIX}"),
        ),
        (Some(_), None) => {
            let fix = "run `make install` or `make install-user`, and check that PMIX_MCA_pnet does not exclude it";
            lacking(
                "pmix",
                format!("{library} does not load the component"),
                fix.into(),
            )
        }
        (None, _) => {
            let what = if probe.end == End::Hung {
                "hangs"
            } else {
                complaint.unwrap_or("crashes")
            };
            Finding::problem(
                "pmix",
                format!("starting a server of {library} fails: {what}"),
                "check the PMIx installation",
            )
        }
    };
    let mut given = Given::default();
    given.set_from_parameter_file(&format!(
        "pnet_nearnic_overwrite={}",
        probe.told("overwrite").unwrap_or_default()
    ));
    Ok((finding, given.parse_leniently().0.overwrite))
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
    // SAFETY: the signatures are those of PMIx's headers. The module of callbacks is all NULL and larger than any
    // release's, and a string parameter's storage is a `char *`.
    unsafe {
        let version: unsafe extern "C" fn() -> *const c_char =
            library.symbol("PMIx_Get_version")?;
        let version = c_str(version()).unwrap_or_default().to_string_lossy();
        let numbers: Vec<u32> = version
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|number| number.parse().ok())
            .take(3)
            .collect();
        tell("version", nearnic_core::text::joined(&numbers, "."));
        if numbers[..] < OLDEST[..] {
            tell("result", "old");
            return Ok(true);
        }
        let init: unsafe extern "C" fn(*mut c_void, *mut pmix_info_t, usize) -> pmix_status_t =
            library.symbol("PMIx_server_init")?;
        let finalize: unsafe extern "C" fn() -> pmix_status_t =
            library.symbol("PMIx_server_finalize")?;
        let find: unsafe extern "C" fn(
            *const c_char,
            *const c_char,
            *const c_char,
            *const c_char,
        ) -> c_int = library.symbol("pmix_mca_base_var_find")?;
        let get: unsafe extern "C" fn(
            c_int,
            *mut *const *const c_char,
            *mut c_void,
            *mut c_void,
        ) -> c_int = library.symbol("pmix_mca_base_var_get_value")?;
        let mut callbacks = [0usize; 256];
        match init(callbacks.as_mut_ptr().cast(), null_mut(), 0) {
            SUCCESS => {}
            status => return Err(format!("PMIx_server_init returned {status}").into()),
        }
        let index = find(
            c"pmix".as_ptr(),
            c"pnet".as_ptr(),
            c"nearnic".as_ptr(),
            c"overwrite".as_ptr(),
        );
        let mut storage = std::ptr::null();
        let loaded = index >= 0
            && get(index, &mut storage, null_mut(), null_mut()) == SUCCESS
            && !storage.is_null();
        if loaded {
            tell(
                "overwrite",
                c_str(*storage).unwrap_or_default().to_string_lossy(),
            );
        }
        tell("result", if loaded { "loaded" } else { "missing" });
        finalize();
    }
    Ok(true)
}
