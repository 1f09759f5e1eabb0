//! The one lock around the component's state.
//!
//! Slurm calls `setup_fork` in a forked child, where a lock that another thread held at the fork would stay held and
//! its data half changed. So `fork` itself takes this lock, which a `std` mutex cannot be made to do soundly.

use std::cell::UnsafeCell;
use std::sync::Once;

pub struct Lock<T> {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    value: UnsafeCell<T>,
}

// SAFETY: `value` is reached only with `mutex` held.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            mutex: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
            value: UnsafeCell::new(value),
        }
    }

    pub fn with<R>(&'static self, body: impl FnOnce(&mut T) -> R) -> R {
        struct Held<T: 'static>(&'static Lock<T>);
        impl<T> Drop for Held<T> {
            fn drop(&mut self) {
                // SAFETY: this thread locked it just before making `self`.
                unsafe { libc::pthread_mutex_unlock(self.0.mutex.get()) };
            }
        }
        // SAFETY: the mutex is initialised and, being static, never moves.
        unsafe { libc::pthread_mutex_lock(self.mutex.get()) };
        let _held = Held(self);
        // SAFETY: the mutex is held until `_held` drops, even by a panic, and is not recursive.
        body(unsafe { &mut *self.value.get() })
    }
}

pub fn hold_across_forks() {
    extern "C" fn before() {
        // SAFETY: as in `with`. nearnic never forks, so this thread does not hold the lock already.
        unsafe { libc::pthread_mutex_lock(super::COMPONENT.mutex.get()) };
    }
    extern "C" fn after() {
        // SAFETY: `before` locked it on this thread, or on the thread that this child is the copy of.
        unsafe { libc::pthread_mutex_unlock(super::COMPONENT.mutex.get()) };
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handlers stay mapped, since the library is linked with `-z nodelete`.
    REGISTERED
        .call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) });
}
