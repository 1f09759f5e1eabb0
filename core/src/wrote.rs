//! nearnic's own variables in a rank, and its record of what it wrote there.
//!
//! A launch inside another uses the record to tell the outer one's values from the user's. It
//! takes those back, and then places its ranks afresh.

use crate::vars::Vars;

/// This holds the rank's ports, on every fabric.
pub const PORTS: &str = "NEARNIC_PORTS";
/// This holds `NAME:hash,NAME:hash` for all that was written.
pub const WROTE: &str = "NEARNIC_WROTE";
/// This holds `NAME=value;NAME=value`: the GPU lists as they were before `assign` narrowed them.
pub const GPUS_WERE: &str = "NEARNIC_GPUS_WERE";
/// This holds the binding that a daemon leaves for the exec agent to apply.
pub const BINDING: &str = "NEARNIC_BINDING";
/// This holds the binding that was applied, for `verify`.
pub const BOUND: &str = "NEARNIC_BOUND";
/// This holds the job that the component has planned, so that the exec agent does not.
pub const PLACED: &str = "NEARNIC_PLACED";
/// This carries the forwarded variables through `prun`.
pub const FORWARD: &str = "NEARNIC_FORWARD";

/// Tells whether a variable is one of those above.
pub fn is_bookkeeping(name: &str) -> bool {
    [PORTS, WROTE, GPUS_WERE, BINDING, BOUND, PLACED, FORWARD].contains(&name)
}

/// 32-bit FNV-1a, which is the same in every release.
fn hash(value: &str) -> u32 {
    value.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

/// Adds a variable to a value of [`WROTE`]. Every fork does this, so it avoids the formatter.
pub(crate) fn note(record: &mut String, name: &str, value: &str) {
    let hash = hash(value);
    let digits = (0..8).rev().map(|digit| (hash >> (4 * digit)) & 0xf);
    record.extend([if record.is_empty() { "" } else { "," }, name, ":"]);
    record.extend(digits.filter_map(|digit| char::from_digit(digit, 16)));
}

/// Each variable in the record, and whether it still holds what was written.
fn recorded(vars: &Vars) -> impl Iterator<Item = (&str, bool)> {
    /// Far more than any launch writes.
    const MOST: usize = 1024;
    let entries = vars.get(WROTE).unwrap_or_default().split(',').take(MOST);
    entries.filter_map(|entry| {
        let (name, written) = entry.split_once(':')?;
        let written = u32::from_str_radix(written, 16).ok()?;
        Some((name, vars.get(name).map(hash) == Some(written)))
    })
}

/// Lists the variables that still hold what an outer launch wrote.
pub fn unchanged(vars: &Vars) -> impl Iterator<Item = &str> {
    recorded(vars).filter_map(|(name, unchanged)| unchanged.then_some(name))
}

/// Lists the variables that something has changed or removed since nearnic wrote them.
pub fn changed(vars: &Vars) -> impl Iterator<Item = &str> {
    recorded(vars).filter_map(|(name, unchanged)| (!unchanged).then_some(name))
}

/// Tells whether `name` still holds what an outer launch wrote.
pub fn is_unchanged(vars: &Vars, name: &str) -> bool {
    unchanged(vars).any(|unchanged| unchanged == name)
}

/// The GPU list that `name` held before `assign` narrowed it.
pub(crate) fn earlier_list<'a>(vars: &'a Vars, name: &str) -> Option<&'a str> {
    let mut lists = vars.get(GPUS_WERE)?.split(';');
    lists.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

/// Returns `vars` as they were before any outer launch, and the names that differ. Variables that
/// `keep` accepts stay as they are.
pub fn take_back(vars: &Vars, keep: impl Fn(&str) -> bool) -> (Vars, Vec<String>) {
    let own = [WROTE, BOUND].into_iter();
    let names = unchanged(vars).chain(own.filter(|name| vars.get(name).is_some()));
    let names: Vec<_> = names.filter(|name| !keep(name)).map(String::from).collect();
    let mut before = vars.clone();
    for name in &names {
        before.replace(name, earlier_list(vars, name));
    }
    (before, names)
}
