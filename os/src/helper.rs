//! Work that may hang, done for a daemon at a fraction of the cost of a fork.
//!
//! A thread stuck on a dead mount would keep the daemon from exiting, and a fork copies its page
//! tables. So a new thread lends its stack and thread-local storage to a process that shares the
//! daemon's memory, and sleeps meanwhile, as in `vfork`. That sleep can be killed, so the daemon can
//! exit and leave the process behind. The process closes its descriptors, does the work, and leaves
//! the result in a mailbox.
//!
//! Until the work ends, `setuid` and its kind wait for that thread. A host that calls them needs
//! [`in_child`](crate::in_child).

use crate::deadline::{Unfinished, close_from, without_signals};
use rustix::process::{Signal, set_parent_process_death_signal};
use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

const STACK_BYTES: usize = 1 << 20;
/// What the thread keeps of its stack for the call in which it sleeps.
const KEPT_STACK_BYTES: usize = 4096;

/// Work under way. Dropping this abandons it.
pub struct Helper<T>(Arc<Mailbox<Result<T, Unfinished>>>);

impl<T: Send + 'static> Helper<T> {
    /// Starts `work`, which takes none of the host's signals and has none of its descriptors.
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Result<Self, Unfinished> {
        let mailbox = Mailbox::new();
        let sender = mailbox.clone();
        // Valgrind would give the process a copy of the memory, and report the copy's leaks.
        let preload = std::env::var_os("LD_PRELOAD").unwrap_or_default();
        let in_process = !preload.to_string_lossy().contains("vgpreload");
        spawn(move || {
            let (mut work, mut posted) = (Some(work), false);
            let mut run = || {
                if let Some(work) = work.take() {
                    sender.post(catch_unwind(AssertUnwindSafe(work)).or(Err(Unfinished::Crashed)));
                    posted = true;
                }
            };
            if in_process {
                lend_thread(&mut run);
            }
            // The work is still here if there could be no process.
            run();
            if !posted {
                sender.post(Err(Unfinished::Crashed));
            }
        })?;
        Ok(Self(mailbox))
    }

    /// Takes the result. After [`Unfinished::Late`] the work goes on, and can be waited for again.
    pub fn wait(&self, deadline: Instant) -> Result<T, Unfinished> {
        self.0.take(deadline).unwrap_or(Err(Unfinished::Late))
    }
}

/// Starts a detached thread. One of `std`'s would share state in ways that helgrind takes for races.
fn spawn<F: FnOnce() + Send + 'static>(body: F) -> io::Result<()> {
    extern "C" fn enter<F: FnOnce()>(body: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave up this box to this thread.
        let body = unsafe { Box::from_raw(body.cast::<F>()) };
        let _ = catch_unwind(AssertUnwindSafe(body));
        null_mut()
    }
    let body = Box::into_raw(Box::new(body));
    let (mut thread, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are initialised first, and the box is the thread's unless that did not start.
    unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setstacksize(attributes, STACK_BYTES);
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        let create =
            || libc::pthread_create(thread.as_mut_ptr(), attributes, enter::<F>, body.cast());
        let error = without_signals(create);
        libc::pthread_attr_destroy(attributes);
        if error != 0 {
            drop(Box::from_raw(body));
            return Err(io::Error::from_raw_os_error(error));
        }
    }
    Ok(())
}

/// Calls `run` in a process of its own, and returns when that has ended or could not start.
#[inline(never)]
fn lend_thread(mut run: &mut dyn FnMut()) {
    extern "C" fn enter(run: *mut c_void) -> c_int {
        // Without it, this could wait for ever for a lock that a thread of the ended host held.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        // SAFETY: the descriptors are this process's copies, and `run` owns none. It lives in the
        // frame of the sleeping thread.
        unsafe {
            let _ = close_from(0);
            (*run.cast::<&mut dyn FnMut()>())();
        }
        0
    }
    let run = (&raw mut run).cast::<c_void>();
    let stack = run.map_addr(|frame| (frame - KEPT_STACK_BYTES) & !15);
    // SAFETY: CLONE_VFORK suspends this thread, so the process alone uses its thread-local storage and
    // the stack below this frame. With no exit signal, the host's SIGCHLD handler and `wait` never see it.
    unsafe {
        let process = libc::clone(enter, stack, libc::CLONE_VM | libc::CLONE_VFORK, run);
        if process > 0 {
            libc::waitpid(process, null_mut(), libc::__WCLONE);
        }
    }
}

/// A place for one value, built on libc's lock because helgrind cannot follow `std`'s.
struct Mailbox<T> {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    filled: UnsafeCell<libc::pthread_cond_t>,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: `value` is reached only with `mutex` held.
unsafe impl<T: Send> Sync for Mailbox<T> {}

impl<T> Mailbox<T> {
    fn new() -> Arc<Self> {
        let mailbox = Arc::new(Self {
            mutex: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
            filled: UnsafeCell::new(libc::PTHREAD_COND_INITIALIZER),
            value: UnsafeCell::new(None),
        });
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised first, and no one else has the mailbox, which never moves.
        unsafe {
            libc::pthread_condattr_init(attributes.as_mut_ptr());
            libc::pthread_condattr_setclock(attributes.as_mut_ptr(), libc::CLOCK_MONOTONIC);
            libc::pthread_cond_init(mailbox.filled.get(), attributes.as_ptr());
        }
        mailbox
    }

    fn post(&self, value: T) {
        // SAFETY: the value is written with the mutex held.
        unsafe {
            libc::pthread_mutex_lock(self.mutex.get());
            *self.value.get() = Some(value);
            libc::pthread_cond_signal(self.filled.get());
            libc::pthread_mutex_unlock(self.mutex.get());
        }
    }

    fn take(&self, deadline: Instant) -> Option<T> {
        let mut until = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the value is read with the mutex held, which waiting gives up and takes again.
        unsafe {
            libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut until);
            let now = Duration::new(until.tv_sec as u64, until.tv_nsec as u32);
            let end = now + deadline.saturating_duration_since(Instant::now());
            (until.tv_sec, until.tv_nsec) = (end.as_secs() as _, end.subsec_nanos() as _);
            libc::pthread_mutex_lock(self.mutex.get());
            while (*self.value.get()).is_none()
                && libc::pthread_cond_timedwait(self.filled.get(), self.mutex.get(), &until) == 0
            {
            }
            let value = (*self.value.get()).take();
            libc::pthread_mutex_unlock(self.mutex.get());
            value
        }
    }
}

impl<T> Drop for Mailbox<T> {
    fn drop(&mut self) {
        // SAFETY: no one else has the mailbox any more. Taking the lock shows helgrind so.
        unsafe {
            libc::pthread_mutex_lock(self.mutex.get());
            libc::pthread_mutex_unlock(self.mutex.get());
            libc::pthread_cond_destroy(self.filled.get());
            libc::pthread_mutex_destroy(self.mutex.get());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finished<T: Send + 'static>(
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Unfinished> {
        Helper::start(work)?.wait(Instant::now() + Duration::from_secs(60))
    }

    #[test]
    fn the_work_is_done_in_another_process_that_has_no_descriptors() {
        let look = || {
            (
                std::process::id(),
                std::fs::read_dir("/proc/self/fd").unwrap().count(),
            )
        };
        let (process, descriptors) = finished(look).unwrap();
        assert_ne!(process, std::process::id());
        assert_eq!(descriptors, 1, "the listing's own");
    }

    #[test]
    fn late_work_can_be_waited_for_again() {
        let (release, released) = std::sync::mpsc::channel();
        let helper = Helper::start(move || released.recv()).unwrap();
        let soon = Instant::now() + Duration::from_millis(20);
        assert!(matches!(helper.wait(soon), Err(Unfinished::Late)));
        release.send(7).unwrap();
        assert_eq!(helper.wait(soon + Duration::from_secs(60)).unwrap(), Ok(7));
    }

    #[test]
    fn a_panic_or_a_killed_process_is_a_crash() {
        let panicked = finished::<()>(|| std::panic::resume_unwind(Box::new(())));
        assert!(matches!(panicked, Err(Unfinished::Crashed)));
        let killed =
            finished(|| rustix::process::kill_process(rustix::process::getpid(), Signal::KILL));
        assert!(matches!(killed, Err(Unfinished::Crashed)));
    }
}
