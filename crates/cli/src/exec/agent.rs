//! The exec agent's work: applying the component's plan, and planning for `nearnic-agent` where there is none.

use super::{launcher, own_plan};
use crate::Outcome;
use crate::site::{SettingFlags, SiteArgs};
use nearnic_core::render::Binding;
use nearnic_core::settings::Layer;
use nearnic_core::vars::split_entry;
use nearnic_core::wrote::{BINDING, BOUND, PLACED, WROTE};
use nearnic_os::say;
use nearnic_os::task::Placement;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

/// The hidden command that agent/agent.c runs. The number is the version of what it prints.
pub const VERB: &str = "internal-plan-1";

/// The component has set this rank's variables, and left its binding to be applied.
pub fn components_plan() -> Option<Placement> {
    let get = |name| launcher().text(name);
    get("PMIX_NAMESPACE")
        .filter(|job| get(PLACED).is_some_and(|it| it.split(';').next() == Some(job)))?;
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
pub fn plan_for_parent(hidden: impl Iterator<Item = OsString>) -> Outcome {
    for entry in hidden {
        let (name, value) = split_entry(entry.as_bytes());
        if name.starts_with(b"LD_") {
            // SAFETY: this command starts no thread.
            unsafe { std::env::set_var(OsStr::from_bytes(name), OsStr::from_bytes(value)) };
        }
    }
    let mut placement = own_plan::placement(&SiteArgs {
        topology: None,
        sample: false,
        snapshot: None,
        settings: SettingFlags(Layer::default()),
    })?;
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
