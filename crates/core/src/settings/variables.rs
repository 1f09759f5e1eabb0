//! Which `NEARNIC_` variables mean something, and what to say of the others.

use super::removed::Removed;
use super::{CONFIG, Setting, TABLE};
use crate::text::{nearest_word, quoted, trimmed};
use crate::vars::Vars;
use crate::wrote;

const PREFIX: &str = "NEARNIC_";
/// What a user may set besides the settings.
const OTHER_INPUTS: [&str; 4] = [
    CONFIG,
    "NEARNIC_TOPOLOGY",
    "NEARNIC_READING_LIMIT",
    "NEARNIC_GPU_AWARE_MPI",
];
/// Environment modules say where a package is installed in variables such as `NEARNIC_ROOT`.
const MODULE_SUFFIXES: [&str; 13] = [
    "BASE", "BIN", "DIR", "HOME", "INC", "INCDIR", "INCLUDE", "LIB", "LIBDIR", "PATH", "PREFIX",
    "ROOT", "VERSION",
];
/// Only a build for tests reads this.
const FAULT: &str = "NEARNIC_FAULT";
/// So that no environment can flood a job's output.
const MAX_MESSAGES: usize = 10;

/// Returns a message for each `NEARNIC_` variable that means nothing. It names the nearest real
/// variable, or says what replaces a removed setting. An empty variable counts as not given.
pub fn unknown_variables(vars: &Vars) -> Vec<String> {
    let has_value = |name: &&str| !trimmed(vars.get(name).unwrap_or_default()).is_empty();
    let mut unknown = vars
        .names()
        .filter(|name| is_unknown(name))
        .filter(has_value);
    let mut messages: Vec<_> = unknown.by_ref().take(MAX_MESSAGES).map(message).collect();
    let more = unknown.count();
    if more > 0 {
        messages.push(format!("{more} more of the {PREFIX} variables are ignored"));
    }
    messages
}

fn is_unknown(variable: &str) -> bool {
    let Some(suffix) = variable.strip_prefix(PREFIX) else {
        return false;
    };
    let is_known = Setting::of_variable(variable).is_some()
        || wrote::is_bookkeeping(variable)
        || OTHER_INPUTS.contains(&variable)
        || MODULE_SUFFIXES.contains(&suffix)
        || variable == FAULT;
    !is_known
}

fn message(variable: &str) -> String {
    let suffix = &variable[PREFIX.len()..];
    if let Some(removed) = Removed::named(suffix) {
        return removed.notice(&quoted(variable));
    }
    // The shared prefix would make all names look alike.
    let settings = TABLE.iter().map(|setting| setting.variable);
    let suffixes = settings
        .chain(OTHER_INPUTS)
        .map(|known| &known[PREFIX.len()..]);
    let nearest = nearest_word(suffix, suffixes).unwrap_or_default();
    let variable = quoted(variable);
    format!("{variable} is no setting, and is ignored; the nearest is {PREFIX}{nearest}")
}
