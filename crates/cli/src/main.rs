//! The `nearnic` program. The rest is a library, so that tests can call its judgements.
//!
//! Under `exec` it starts once for every rank, so it is linked only to the C library. It also skips Rust's
//! own start-up, which parses `/proc/self/maps` only to have a message ready for a stack overflow.
#![no_main]

mod late_hwloc;

// The unwinder for panics, which would otherwise come from libgcc_s.so.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}

/// The status with which Rust's own start-up ends after a panic.
const PANICKED: u8 = 101;

#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    let status = std::panic::catch_unwind(nearnic_cli::main).unwrap_or(PANICKED);
    // Unlike a return, this flushes standard output.
    std::process::exit(status.into())
}
