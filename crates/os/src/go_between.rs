//! A child that works in its parent's own memory, while the parent sleeps.
//!
//! A process that will run another program needs one process between itself and its reader, so that a
//! reader that hangs is no child of that program. Forking that one would copy the page tables and tear
//! them down again, which costs as much as the reader does. So it shares them instead, as the child of
//! `posix_spawn` does.

use crate::reader::is_ready;
use crate::schedule::LONGEST_EXTENSION;
use crate::signals::Blocked;
use libc::{c_int, c_void};
use rustix::event::PollFlags;
use rustix::io::retry_on_intr;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

/// As much as a Rust thread has. Less the guard, that is too small for a huge page, which would be slow to clear.
const STACK_BYTES: usize = 2 << 20;
/// The largest page size that Linux uses on x86-64 and aarch64.
const GUARD_BYTES: usize = 64 << 10;

/// Runs `work` in a child, and returns when that has ended. `work` must have a deadline of its own, and must
/// not crash: it acts on this process's memory, with a copy of its descriptors.
///
/// `work` has no effect here if the child cannot be started, or if it gets only a copy of the memory. That
/// happens under emulators such as qemu-user and Valgrind.
pub(crate) fn run(mut work: &mut dyn FnMut()) {
    let Some(stack) = Stack::new() else {
        return;
    };
    // No signal is named for its end, so the host gets no SIGCHLD, and its own `wait` does not see this child.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK;
    // SAFETY: this thread sleeps until the child has ended, so the child alone uses `work` and this thread's
    // thread-local storage. It has a stack of its own, which outlives it.
    let pid = unsafe { libc::clone(start, stack.top(), flags, (&raw mut work).cast()) };
    if let Some(pid) = Pid::from_raw(pid.max(0)) {
        reap(pid);
    }
}

extern "C" fn start(work: *mut c_void) -> c_int {
    // The host's signal handlers must never run in this child, so the signals are not unblocked again.
    std::mem::forget(Blocked::all());
    // If the rank is killed, this must die too: launchers wait for the last holder of a rank's output.
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    // SAFETY: `run` passed a pointer to this, and does not use it meanwhile.
    let work = unsafe { &mut *work.cast::<&mut dyn FnMut()>() };
    let _ = catch_unwind(AssertUnwindSafe(work));
    0
}

/// The wait has a limit, since the child can hang while it closes a descriptor on a dead mount.
fn reap(pid: Pid) {
    if let Ok(pidfd) = process::pidfd_open(pid, PidfdFlags::empty()) {
        if is_ready(&pidfd, PollFlags::IN, Instant::now() + LONGEST_EXTENSION) != Ok(true) {
            return;
        }
    }
    let of_any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
    let _ = retry_on_intr(|| process::waitpid(Some(pid), of_any_kind));
}

/// A mapping whose lowest part faults, so that an overflow ends the process.
struct Stack(*mut c_void);

impl Stack {
    fn new() -> Option<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let kind = MapFlags::PRIVATE | MapFlags::STACK;
        // SAFETY: a new anonymous mapping touches no existing memory, and the guard is a part of it.
        unsafe {
            let start = mm::mmap_anonymous(std::ptr::null_mut(), STACK_BYTES, access, kind);
            let stack = Self(start.ok()?);
            mm::mprotect(stack.0, GUARD_BYTES, MprotectFlags::empty()).ok()?;
            Some(stack)
        }
    }

    fn top(&self) -> *mut c_void {
        self.0.wrapping_byte_add(STACK_BYTES)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and the child that ran on it has ended.
        let _ = unsafe { mm::munmap(self.0, STACK_BYTES) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_work_is_done_in_our_memory_by_a_child_that_is_then_gone() {
        let mut parent = None;
        run(&mut || parent = process::getppid());
        // `ci/portable` sets this for qemu-user.
        let is_emulated = std::env::var_os("EMULATOR").is_some();
        assert_eq!(parent, (!is_emulated).then(process::getpid));
        let children = std::fs::read_to_string("/proc/thread-self/children");
        assert_eq!(children.unwrap(), "");
    }
}
