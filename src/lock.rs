//! The locks around the component's state, and around each job's.
//!
//! Slurm calls `setup_fork` in a forked child, where a lock that another thread held at the fork would stay held and
//! its data half changed. So `fork` itself takes the component's lock, which a `std` mutex cannot be made to do
//! soundly, and a child takes no other.

use std::cell::UnsafeCell;
use std::sync::Once;

#[derive(Default)]
pub struct Lock<T> {
    mutex: Mutex,
    value: UnsafeCell<T>,
}

/// Linux's plain mutex holds no pointer, so it may move while it is free, and needs no destructor.
struct Mutex(UnsafeCell<libc::pthread_mutex_t>);

impl Mutex {
    const fn new() -> Self {
        Self(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER))
    }
}

impl Default for Mutex {
    fn default() -> Self {
        Self::new()
    }
}

// SAFETY: `value` is reached only with `mutex` held.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            mutex: Mutex::new(),
            value: UnsafeCell::new(value),
        }
    }

    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        struct Held<'a>(&'a Mutex);
        impl Drop for Held<'_> {
            fn drop(&mut self) {
                // SAFETY: this thread locked it just before making `self`.
                unsafe { libc::pthread_mutex_unlock(self.0.0.get()) };
            }
        }
        // SAFETY: the mutex is initialised, and cannot move while it is borrowed.
        unsafe { libc::pthread_mutex_lock(self.mutex.0.get()) };
        let _held = Held(&self.mutex);
        // SAFETY: the mutex is held until `_held` drops, even by a panic, and is not recursive.
        body(unsafe { &mut *self.value.get() })
    }
}

pub fn hold_across_forks() {
    extern "C" fn before() {
        // SAFETY: as in `with`. nearnic never forks under this lock, so this thread does not hold it already.
        unsafe { libc::pthread_mutex_lock(super::COMPONENT.mutex.0.get()) };
    }
    extern "C" fn after() {
        // SAFETY: `before` locked it on this thread, or on the thread that this child is the copy of.
        unsafe { libc::pthread_mutex_unlock(super::COMPONENT.mutex.0.get()) };
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handlers stay mapped, since the library is linked with `-z nodelete`.
    let register = || _ = unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
    REGISTERED.call_once(register);
}
