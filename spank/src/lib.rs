//! `libnearnic_spank.so`: places each task of a Slurm step, just before it runs the user's program.
//!
//! Every hook reports success whatever happens, since a failure would fail the task or drain the node.

mod option;
mod slurm;
mod step;

use nearnic_core::probe::process::say;
use option::NicBind;
use slurm::{Spank, sys};
use std::ffi::{CStr, c_char, c_int};
use std::sync::{Mutex, OnceLock};
use step::Step;

#[unsafe(no_mangle)]
pub static plugin_name: [u8; 8] = *b"nearnic\0";
#[unsafe(no_mangle)]
pub static plugin_type: [u8; 6] = *b"spank\0";
#[unsafe(no_mangle)]
pub static plugin_version: u32 = sys::SLURM_VERSION_NUMBER;
#[unsafe(no_mangle)]
pub static spank_plugin_version: u32 = 1;

/// Both are set by slurmstepd's main thread before it forks any task.
static NIC_BIND: Mutex<NicBind> = Mutex::new(NicBind::NONE);
static STEP: OnceLock<Result<Step, String>> = OnceLock::new();

fn guard(hook: &str, body: impl FnOnce() -> Option<()>) -> c_int {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        #[cfg(feature = "fault-injection")]
        assert!(
            !std::env::var("NEARNIC_FAULT").is_ok_and(|fault| fault == hook),
            "injected fault"
        );
        body()
    }));
    if outcome.is_err() {
        say(&format!(
            "internal error in {hook}; the job goes on without it"
        ));
    }
    0
}

/// # Safety
/// `spank` must be the handle that Slurm gave this hook.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slurm_spank_init(
    spank: sys::spank_t,
    _: c_int,
    _: *const *const c_char,
) -> c_int {
    guard("spank_init", || {
        // SAFETY: the caller's promise.
        unsafe { Spank::new(spank) }.register_option(
            option::NAME,
            option::ARGUMENT,
            option::USAGE,
            on_option,
        );
        Some(())
    })
}

unsafe extern "C" fn on_option(_: c_int, value: *const c_char, remote: c_int) -> c_int {
    let mut status = 0;
    guard("spank_option", || {
        // SAFETY: Slurm passes NULL, or a string that lives through the call.
        let value = (!value.is_null()).then(|| unsafe { CStr::from_ptr(value) })?;
        match NicBind::parse(&value.to_string_lossy()) {
            Ok(nic_bind) => *NIC_BIND.lock().ok()? = nic_bind,
            // Only srun itself refuses, before the job starts.
            Err(error) if remote == 0 => {
                say(&error);
                status = -1;
            }
            Err(_) => {}
        }
        Some(())
    });
    status
}

/// Runs as root, once for the step, and reads only what the administrator named.
///
/// # Safety
/// `spank` must be the handle that Slurm gave this hook, and `arguments` hold `count` strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slurm_spank_init_post_opt(
    spank: sys::spank_t,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    guard("spank_init_post_opt", || {
        // SAFETY: the caller's promise.
        let (spank, arguments) = unsafe {
            (
                Spank::new(spank),
                slurm::strings(arguments, count.try_into().ok()?),
            )
        };
        spank
            .launches_tasks()
            .then(|| STEP.set(Step::new(&arguments)))?
            .ok()
    })
}

/// Runs in each task as its user, once Slurm has bound it and set its GPU variables.
///
/// # Safety
/// `spank` must be the handle that Slurm gave this hook.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slurm_spank_task_init(
    spank: sys::spank_t,
    _: c_int,
    _: *const *const c_char,
) -> c_int {
    guard("spank_task_init", || {
        // SAFETY: the caller's promise.
        let spank = unsafe { Spank::new(spank) };
        let (local_rank, count) = spank.local_rank_and_count()?;
        let nic_bind = NIC_BIND.try_lock().ok()?.clone();
        match STEP.get()? {
            Ok(step) => {
                spank.apply(&step.place(local_rank, count, spank.environment(), &nic_bind)?)
            }
            Err(cause) if local_rank == 0 => {
                say(&format!("{cause}; no card is chosen for this job"))
            }
            Err(_) => {}
        }
        Some(())
    })
}
