//! The exec agent's work: applying the component's plan, and planning for `nearnic-agent` where there is none.

use super::launcher;
use super::own_plan::{self, Afterwards};
use crate::Outcome;
use crate::site::SiteArgs;
use nearnic_core::render::Binding;
use nearnic_core::vars::split_entry;
use nearnic_core::wrote::{BINDING, BOUND, PLACED, WROTE};
use nearnic_os::say;
use nearnic_os::task::Placement;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;

/// The hidden command that `nearnic-agent` runs. The number is the version of what it prints.
pub const VERB: &str = "internal-plan-1";

/// Returns the binding that the component left to be applied, if it has planned this rank. A flag
/// overrules that plan.
pub fn components_plan(site: &SiteArgs) -> Option<Placement> {
    let get = |name| launcher().text(name);
    let (job, placed) = (get("PMIX_NAMESPACE")?, get(PLACED)?);
    if placed.split(';').next() != Some(&job) || *site != SiteArgs::default() {
        return None;
    }
    let mut placement = Placement::default();
    let binding = match get(BINDING).as_deref().map(Binding::from_variable) {
        Some(Ok(binding)) => binding,
        Some(Err(error)) => {
            say(&format!("{error}; this rank is not bound"));
            return Some(placement);
        }
        // An empty record tells `verify` that the launcher's binding was meant to stay.
        None if get(WROTE).is_some() => Binding::default(),
        None => return Some(placement),
    };
    placement.changes.put(BOUND, binding.to_string());
    (placement.changes.cpus, placement.changes.memory) = (binding.cpus, binding.memory);
    Some(placement)
}

/// Prints `NAME=value` or `NAME` for each variable that the parent is to set or remove, and an empty
/// entry last, each ended by a NUL. `hidden` are the rank's variables for the dynamic loader.
pub fn plan_for_parent(hidden: &[OsString]) -> Outcome {
    for entry in hidden {
        let (name, value) = split_entry(entry.as_bytes());
        if name.starts_with(b"LD_") {
            // SAFETY: this command starts no thread.
            unsafe { std::env::set_var(OsStr::from_bytes(name), OsStr::from_bytes(value)) };
        }
    }
    let no_flags = SiteArgs::default();
    let mut placement = own_plan::placement(&no_flags, &agents_program(), Afterwards::Exits)?;
    placement.changes.defer_binding();
    let mut entries = String::new();
    // With the binding deferred, there is nothing to refuse.
    let _ = placement.apply(|name, value| match value {
        Some(value) if value.contains('\0') => {}
        Some(value) => entries.extend([name, "=", value, "\0"]),
        None => entries.extend([name, "\0"]),
    });
    entries.push('\0');
    let mut stdout = std::io::stdout();
    let written = stdout.write_all(entries.as_bytes());
    Ok(written.and_then(|()| stdout.flush()).is_ok())
}

/// The program is the first argument of `nearnic-agent`, which is this process's parent.
fn agents_program() -> OsString {
    let words = std::fs::read(format!("/proc/{}/cmdline", parent_id())).unwrap_or_default();
    let program = words.split(|&byte| byte == 0).nth(1);
    OsStr::from_bytes(program.unwrap_or_default()).into()
}
