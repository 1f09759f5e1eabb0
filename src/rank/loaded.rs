//! The shared libraries that this process has loaded, and calls into UCX's.

use nearnic_pmix::c_str;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// `ucs_global_opts_set_value`. UCX's status is a byte, which is 0 for success.
type SetValue = unsafe extern "C" fn(name: *const c_char, value: *const c_char) -> i8;
/// `ucs_global_opts_get_value`.
type GetValue = unsafe extern "C" fn(name: *const c_char, value: *mut c_char, room: usize) -> i8;

pub fn libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn add(
        library: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader's record is valid during this call, and `paths` is the vector below.
        unsafe {
            let name = c_str((*library).dlpi_name).unwrap_or_default();
            (*paths.cast::<Vec<PathBuf>>()).push(OsStr::from_bytes(name.to_bytes()).into());
        }
        0
    }
    let mut paths: Vec<PathBuf> = Vec::new();
    // SAFETY: `add` is called only before this returns.
    unsafe { libc::dl_iterate_phdr(Some(add), std::ptr::from_mut(&mut paths).cast()) };
    paths
}

/// Tells whether a file's name starts so.
pub fn has_name(path: &Path, start: &str) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(start.as_bytes())
}

pub fn has_option(ucx: &Path, name: &str) -> bool {
    let mut value = [0; 256];
    let status = with_function(ucx, c"ucs_global_opts_get_value", |function| {
        let name = CString::new(name).ok()?;
        // SAFETY: the function has had this type in every release, and writes no more than the room given.
        unsafe {
            let get_value: GetValue = std::mem::transmute(function);
            Some(get_value(name.as_ptr(), value.as_mut_ptr(), value.len()))
        }
    });
    status == Some(0)
}

pub fn set_option(ucx: &Path, name: &str, value: &str) -> Option<()> {
    with_function(ucx, c"ucs_global_opts_set_value", |function| {
        let (name, value) = (CString::new(name).ok()?, CString::new(value).ok()?);
        // SAFETY: the function has had this type in every release, and copies what it keeps.
        let status = unsafe {
            let set_value: SetValue = std::mem::transmute(function);
            set_value(name.as_ptr(), value.as_ptr())
        };
        (status == 0).then_some(())
    })
}

fn with_function<T>(
    library: &Path,
    name: &CStr,
    call: impl FnOnce(*mut c_void) -> Option<T>,
) -> Option<T> {
    let path = CString::new(library.as_os_str().as_bytes()).ok()?;
    // SAFETY: with RTLD_NOLOAD nothing is loaded or run. The reference keeps the library there during the call.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return None;
        }
        let function = libc::dlsym(handle, name.as_ptr());
        let result = if function.is_null() {
            None
        } else {
            call(function)
        };
        libc::dlclose(handle);
        result
    }
}
