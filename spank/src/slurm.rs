//! Slurm's SPANK calls, made safe.

#[allow(
    non_camel_case_types,
    dead_code,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}

use nearnic_core::env::Edit;
use std::ffi::{CStr, CString, c_char, c_int};

/// Batch scripts, the extern step and interactive shells have step numbers from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

pub struct Spank(sys::spank_t);

/// Copies `count` strings, or fewer if a NULL comes first.
///
/// # Safety
/// `array` must be NULL, or hold C strings up to `count` or a NULL.
pub unsafe fn strings(array: *const *const c_char, count: usize) -> Vec<Vec<u8>> {
    let count = if array.is_null() { 0 } else { count };
    // SAFETY: the caller's promise.
    unsafe {
        let pointers = (0..count)
            .map(|index| array.add(index).read())
            .take_while(|string| !string.is_null());
        pointers
            .map(|string| CStr::from_ptr(string).to_bytes().to_vec())
            .collect()
    }
}

impl Spank {
    /// # Safety
    /// `handle` must be the one that the current hook was given, and the result must not outlive that hook.
    pub unsafe fn new(handle: sys::spank_t) -> Self {
        Self(handle)
    }

    pub fn register_option(
        &self,
        name: &CStr,
        argument: &CStr,
        usage: &CStr,
        callback: unsafe extern "C" fn(c_int, *const c_char, c_int) -> c_int,
    ) {
        let [name, arginfo, usage] = [name, argument, usage].map(|text| text.as_ptr().cast_mut());
        let mut option = sys::spank_option {
            name,
            arginfo,
            usage,
            has_arg: 1,
            val: 0,
            cb: Some(callback),
        };
        // SAFETY: the handle is live, and Slurm copies the option and its strings.
        unsafe { sys::spank_option_register(self.0, &mut option) };
    }

    /// Whether this is slurmstepd, about to start the tasks of an srun.
    pub fn launches_tasks(&self) -> bool {
        let mut step = FIRST_SPECIAL_STEP;
        // SAFETY: the handle is live, and spank.h gives this item a `uint32_t *`.
        unsafe {
            sys::spank_context() == sys::S_CTX_REMOTE
                && sys::spank_get_item(self.0, sys::S_JOB_STEPID, &raw mut step) == 0
                && step < FIRST_SPECIAL_STEP
        }
    }

    pub fn local_rank_and_count(&self) -> Option<(usize, usize)> {
        let (mut rank, mut count): (c_int, u32) = (-1, 0);
        // SAFETY: the handle is live, and spank.h gives these items an `int *` and a `uint32_t *`.
        unsafe {
            sys::spank_get_item(self.0, sys::S_TASK_ID, &raw mut rank);
            sys::spank_get_item(self.0, sys::S_JOB_LOCAL_TASK_COUNT, &raw mut count);
        }
        Some((rank.try_into().ok()?, count.try_into().ok()?))
    }

    /// The task's environment, as the plugins before this one left it.
    pub fn environment(&self) -> Vec<Vec<u8>> {
        let mut array: *const *const c_char = std::ptr::null();
        // SAFETY: the handle is live, and spank.h gives this item a `char ***`, to an array that ends with NULL.
        unsafe {
            sys::spank_get_item(self.0, sys::S_JOB_ENV, &raw mut array);
            strings(array, usize::MAX)
        }
    }

    pub fn apply(&self, edit: &Edit) {
        let c_string = |text: &str| CString::new(text).unwrap_or_default();
        for name in &edit.unset {
            // SAFETY: the handle is live, and the string outlives the call.
            unsafe { sys::spank_unsetenv(self.0, c_string(name).as_ptr()) };
        }
        for (name, value) in &edit.set {
            // SAFETY: as above; Slurm copies both strings.
            unsafe {
                sys::spank_setenv(self.0, c_string(name).as_ptr(), c_string(value).as_ptr(), 1)
            };
        }
    }
}
