//! The variables that PRRTE and Open MPI 4 export, and any other host lacks.
//!
//! Most hold a parameter that PMIx is not told. They have its value wherever it was given: on the command line, in
//! the environment or in a parameter file.

use nearnic_pmix::c_str;
use std::ffi::{CStr, c_char, c_void};

/// Returns the hwloc topology that PRRTE hands to its PMIx server. PRRTE stops earlier if it cannot load one.
pub fn prrte_topology() -> Option<*mut c_void> {
    // SAFETY: it is declared as `hwloc_topology_t`, which is a pointer.
    unsafe { exported_pointer::<c_void>(c"prte_hwloc_topology") }.map(<*const _>::cast_mut)
}

/// Tells whether the launcher was confined to a list of CPUs.
pub fn has_cpu_list() -> bool {
    [c"prte_hwloc_default_cpu_list", c"opal_hwloc_base_cpu_list"]
        .into_iter()
        // SAFETY: both are declared as `char *`.
        .any(|name| unsafe { exported_pointer::<c_char>(name) }.is_some())
}

/// Returns the whole of Open MPI 4's exec agent, which it keeps split into words.
pub fn open_mpi_4_agent() -> Option<String> {
    let mut words = Vec::new();
    // SAFETY: it is declared as `char **`, and the array ends with NULL. It does not change after start-up.
    unsafe {
        let array = exported_pointer::<*const c_char>(c"orte_fork_agent")?;
        while let Some(word) = c_str(array.add(words.len()).read()) {
            words.push(word.to_string_lossy());
        }
    }
    Some(words.join(" "))
}

/// Returns the value of the host's variable `name`, unless there is no such variable or it is NULL.
///
/// # Safety
/// If the host exports `name`, that must be a variable that holds a pointer.
unsafe fn exported_pointer<T>(name: &CStr) -> Option<*const T> {
    // SAFETY: the name is terminated, and the caller promises what a symbol of that name is.
    let pointer = unsafe {
        let variable = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if variable.is_null() {
            // The host must not find our failure as its own.
            libc::dlerror();
            return None;
        }
        variable.cast::<*const T>().read()
    };
    (!pointer.is_null()).then_some(pointer)
}
