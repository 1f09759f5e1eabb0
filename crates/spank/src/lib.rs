//! `libnearnic_spank.so`: places each task of a Slurm step, just before it runs the user's program.
//!
//! slurmstepd takes srun's [`option`]s, then looks at the node once for the whole [`step`], as root and
//! outside any container. Each task that it forks adds what is its own, plans, and binds itself.
//!
//! Every hook reports success whatever happens, since a failure would fail the task or drain the node.

mod option;
mod slurm;
mod step;

use nearnic_core::settings::Layer;
use nearnic_os::say;
use option::OPTIONS;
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

/// All three are set by slurmstepd's main thread before it forks any task.
static FLAGS: Mutex<Option<Layer>> = Mutex::new(None);
static INHERITED_ASSIGN: OnceLock<String> = OnceLock::new();
static STEP: OnceLock<Step> = OnceLock::new();
/// Nobody reads what slurmstepd prints, so its first task says this again.
static TROUBLE: OnceLock<String> = OnceLock::new();

fn tell_tasks(message: String) {
    let _ = TROUBLE.set(message);
}

fn guard(hook: &str, body: impl FnOnce() -> Option<()>) -> c_int {
    let outcome = nearnic_os::guard(hook, || {
        #[cfg(feature = "fault-injection")]
        assert!(
            !std::env::var("NEARNIC_FAULT").is_ok_and(|fault| fault == hook),
            "injected fault"
        );
        body()
    });
    if let Err(message) = outcome {
        tell_tasks(message);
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
        let spank = unsafe { Spank::new(spank) };
        for (option, number) in OPTIONS.iter().zip(0..) {
            spank.register_option(option, number, on_option);
        }
        let (name, marked) = option::mark_inherited()?;
        slurm::set_in_command(name, &marked);
        Some(())
    })
}

unsafe extern "C" fn on_option(number: c_int, value: *const c_char, remote: c_int) -> c_int {
    let mut status = 0;
    guard("spank_option", || {
        // SAFETY: Slurm passes NULL, or a string that lives through the call.
        let value = (!value.is_null()).then(|| unsafe { CStr::from_ptr(value) })?;
        let option = OPTIONS.get(usize::try_from(number).ok()?)?;
        let value = value.to_string_lossy();
        if option.name == c"assign" {
            if let Some(list) = option::inherited(&value) {
                let _ = INHERITED_ASSIGN.set(list.into());
            } else if slurm::is_allocator() {
                slurm::set_in_command(option::JOB_ASSIGN, &value);
            }
        }
        match (option.read)(&value) {
            Ok(layer) => FLAGS.lock().ok()?.get_or_insert_default().overlay(layer),
            // Only srun itself refuses, before the job starts.
            Err(error) if remote == 0 => {
                say(&error.to_string());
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
        spank.step()?;
        let words: Vec<_> = arguments
            .iter()
            .map(|word| String::from_utf8_lossy(word).into_owned())
            .collect();
        // sbatch's `--assign` is in the job's variable, which the script may have changed since. It is
        // put back only if `--export` dropped that variable.
        if let Some(list) = INHERITED_ASSIGN.get() {
            if spank.environment().get(option::JOB_ASSIGN).is_none() {
                spank.set_variable(option::JOB_ASSIGN, Some(list));
            }
        }
        let flags = FLAGS.lock().ok()?.clone().unwrap_or_default();
        let step = Step::new(&words, flags, &spank.environment(), spank.local_count());
        match step {
            Ok(step) => STEP.set(step).ok()?,
            Err(error) => tell_tasks(format!("{error}; no card is chosen for this job")),
        }
        Some(())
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
        let local_rank = spank.local_rank()?;
        if local_rank == 0 {
            if let Some(message) = TROUBLE.get() {
                say(message);
            }
        }
        let set_variable = |name: &str, value: Option<&str>| spank.set_variable(name, value);
        STEP.get()?.place(
            local_rank,
            &spank.environment(),
            &spank.program(),
            set_variable,
        );
        Some(())
    })
}

/// Runs in slurmstepd as each task ends, before srun hears of it.
///
/// # Safety
/// `spank` must be the handle that Slurm gave this hook.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn slurm_spank_task_exit(
    spank: sys::spank_t,
    _: c_int,
    _: *const *const c_char,
) -> c_int {
    guard("spank_task_exit", || {
        // SAFETY: the caller's promise.
        let step = unsafe { Spank::new(spank) }.step()?;
        STEP.get()?.task_ended(step);
        Some(())
    })
}
