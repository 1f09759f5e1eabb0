//! Slurm's SPANK calls, made safe.

/// The part of `slurm/spank.h` that the plugin uses. `packaging/spank.c` holds it to the real header.
#[allow(non_camel_case_types)]
pub mod sys {
    use std::ffi::{c_char, c_int, c_uint, c_void};

    pub const SLURM_VERSION_NUMBER: u32 = include!(concat!(env!("OUT_DIR"), "/slurm_version"));

    pub const S_CTX_LOCAL: c_uint = 1;
    pub const S_CTX_REMOTE: c_uint = 2;
    pub const S_CTX_ALLOCATOR: c_uint = 3;

    pub const S_JOB_STEPID: c_uint = 3;
    pub const S_JOB_LOCAL_TASK_COUNT: c_uint = 6;
    pub const S_JOB_ARGV: c_uint = 9;
    pub const S_JOB_ENV: c_uint = 10;
    pub const S_TASK_ID: c_uint = 11;

    pub type spank_t = *mut c_void;

    #[repr(C)]
    pub struct spank_option {
        pub name: *mut c_char,
        pub arginfo: *mut c_char,
        pub usage: *mut c_char,
        pub has_arg: c_int,
        pub val: c_int,
        pub cb: Option<unsafe extern "C" fn(c_int, *const c_char, c_int) -> c_int>,
    }

    unsafe extern "C" {
        pub fn spank_context() -> c_uint;
        pub fn spank_option_register(spank: spank_t, option: *mut spank_option) -> c_uint;
        pub fn spank_get_item(spank: spank_t, item: c_uint, ...) -> c_uint;
        pub fn spank_setenv(
            spank: spank_t,
            name: *const c_char,
            value: *const c_char,
            overwrite: c_int,
        ) -> c_uint;
        pub fn spank_unsetenv(spank: spank_t, name: *const c_char) -> c_uint;
    }
}

use crate::option::SrunOption;
use nearnic_core::vars::Vars;
use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;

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

/// Tells whether this is sbatch or salloc.
pub fn is_allocator() -> bool {
    // SAFETY: it has no preconditions.
    unsafe { sys::spank_context() == sys::S_CTX_ALLOCATOR }
}

/// Sets a variable of srun, sbatch or salloc itself, and does nothing in a daemon.
pub fn set_in_command(name: &str, value: &str) {
    // SAFETY: these commands read their options before they start a thread.
    unsafe {
        if is_allocator() || sys::spank_context() == sys::S_CTX_LOCAL {
            std::env::set_var(name, value);
        }
    }
}

impl Spank {
    /// # Safety
    /// `handle` must be the one that the current hook was given, and the result must not outlive that hook.
    pub unsafe fn new(handle: sys::spank_t) -> Self {
        Self(handle)
    }

    /// Slurm will call `callback` with `number` and the option's value.
    pub fn register_option(
        &self,
        option: &SrunOption,
        number: c_int,
        callback: unsafe extern "C" fn(c_int, *const c_char, c_int) -> c_int,
    ) {
        let texts = [option.name, option.argument, option.usage];
        let [name, arginfo, usage] = texts.map(|text| text.as_ptr().cast_mut());
        let mut option = sys::spank_option {
            name,
            arginfo,
            usage,
            has_arg: 1,
            val: number,
            cb: Some(callback),
        };
        // SAFETY: the handle is live, and Slurm copies the option and its strings.
        unsafe { sys::spank_option_register(self.0, &mut option) };
    }

    /// The step's number, if this is slurmstepd and the step is an srun's.
    pub fn step(&self) -> Option<u32> {
        let mut step = FIRST_SPECIAL_STEP;
        // SAFETY: the handle is live, and spank.h gives this item a `uint32_t *`.
        let is_known = unsafe {
            sys::spank_context() == sys::S_CTX_REMOTE
                && sys::spank_get_item(self.0, sys::S_JOB_STEPID, &raw mut step) == 0
        };
        (is_known && step < FIRST_SPECIAL_STEP).then_some(step)
    }

    /// How many tasks the step has on this node.
    pub fn local_count(&self) -> usize {
        let mut count: u32 = 0;
        // SAFETY: the handle is live, and spank.h gives this item a `uint32_t *`.
        unsafe { sys::spank_get_item(self.0, sys::S_JOB_LOCAL_TASK_COUNT, &raw mut count) };
        count as usize
    }

    /// This task's number among them.
    pub fn local_rank(&self) -> Option<usize> {
        let mut rank: c_int = -1;
        // SAFETY: the handle is live, and spank.h gives this item an `int *`.
        unsafe { sys::spank_get_item(self.0, sys::S_TASK_ID, &raw mut rank) };
        rank.try_into().ok()
    }

    /// The step's or the task's environment, as the plugins before this one left it.
    pub fn environment(&self) -> Vars {
        let mut array: *const *const c_char = std::ptr::null();
        // SAFETY: the handle is live, and spank.h gives this item a `char ***`, to an array that ends with NULL.
        Vars::from_entries(&unsafe {
            sys::spank_get_item(self.0, sys::S_JOB_ENV, &raw mut array);
            strings(array, usize::MAX)
        })
    }

    /// The first word of the step's command.
    pub fn program(&self) -> OsString {
        let (mut count, mut array): (c_int, *const *const c_char) = (0, std::ptr::null());
        // SAFETY: the handle is live, and spank.h gives this item an `int *` and a `char ***`, to so many strings.
        let mut words = unsafe {
            sys::spank_get_item(self.0, sys::S_JOB_ARGV, &raw mut count, &raw mut array);
            strings(array, usize::from(count > 0))
        };
        OsString::from_vec(words.pop().unwrap_or_default())
    }

    /// Sets a variable of the task, or removes it.
    pub fn set_variable(&self, name: &str, value: Option<&str>) {
        let c_string = |text: &str| CString::new(text).unwrap_or_default();
        let (name, value) = (c_string(name), value.map(c_string));
        // SAFETY: the handle is live, and Slurm copies the strings, which outlive the call.
        unsafe {
            match &value {
                Some(value) => sys::spank_setenv(self.0, name.as_ptr(), value.as_ptr(), 1),
                None => sys::spank_unsetenv(self.0, name.as_ptr()),
            }
        };
    }
}
