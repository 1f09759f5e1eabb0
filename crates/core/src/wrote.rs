//! The variables in which one stage of a launch leaves its state for the next. docs/formats.md has
//! their forms.
//!
//! A launch inside another uses them to tell the outer one's values from the user's.

use crate::text::joined;
use crate::vars::Vars;

/// The rank's ports, on every fabric.
pub const PORTS: &str = "NEARNIC_PORTS";
/// `NAME:hash,NAME:hash` for all that was written.
pub const WROTE: &str = "NEARNIC_WROTE";
/// `NAME=value;NAME=value`: the GPU lists as they were before `assign` narrowed them.
pub const GPUS_WERE: &str = "NEARNIC_GPUS_WERE";
/// The binding that a daemon leaves for the exec agent to apply.
pub const BINDING: &str = "NEARNIC_BINDING";
/// The binding that was applied, for `verify`.
pub const BOUND: &str = "NEARNIC_BOUND";
/// The job that the component has planned, so that the exec agent does not.
pub const PLACED: &str = "NEARNIC_PLACED";
/// Carries the forwarded variables through `prun`.
pub const FORWARD: &str = "NEARNIC_FORWARD";
/// `1;hash`: the rank for which the GPU lists were narrowed.
pub(crate) const OWNER: &str = "NEARNIC_OWNER";
/// What a rank needs to correct its plan.
pub const NODE: &str = "NEARNIC_NODE";
/// What the head saw in the addresses of the job's nodes. It goes no further than the daemons.
pub const SUBNETS: &str = "NEARNIC_SUBNETS";

const DEFAULT_BINDING: &str = ";default";

/// Tells whether a variable is one of those above.
pub fn is_bookkeeping(name: &str) -> bool {
    let all = [
        PORTS, WROTE, GPUS_WERE, BINDING, BOUND, PLACED, FORWARD, OWNER, NODE, SUBNETS,
    ];
    all.contains(&name)
}

/// 32-bit FNV-1a, which is the same in every release.
pub(crate) fn hash(value: &str) -> u32 {
    value.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

/// Adds a variable to a value of [`WROTE`].
pub(crate) fn note(record: &mut String, name: &str, value: &str) {
    let comma = if record.is_empty() { "" } else { "," };
    *record += &format!("{comma}{name}:{:08x}", hash(value));
}

/// The value of [`WROTE`] without the variables that `is_dropped` accepts.
pub(crate) fn without(vars: &Vars, is_dropped: impl Fn(&str) -> bool) -> String {
    let entries = vars.get(WROTE).unwrap_or_default().split(',');
    let is_kept = |entry: &&str| {
        entry
            .split_once(':')
            .is_some_and(|(name, _)| !is_dropped(name))
    };
    joined(entries.filter(is_kept), ",")
}

/// Each variable in the record, and whether it still holds what was written.
pub(crate) fn recorded(vars: &Vars) -> impl Iterator<Item = (&str, bool)> {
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

/// The value of [`GPUS_WERE`], before the variables `names` are overwritten.
pub(crate) fn earlier_lists<'a>(vars: &Vars, names: impl Iterator<Item = &'a str>) -> String {
    let entry = |name| Some(format!("{name}={}", vars.get(name)?));
    joined(names.filter_map(entry), ";")
}

/// The GPU list that `name` held before `assign` narrowed it.
pub(crate) fn earlier_list<'a>(vars: &'a Vars, name: &str) -> Option<&'a str> {
    let mut lists = vars.get(GPUS_WERE)?.split(';');
    lists.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

/// The value of [`PLACED`] for a job.
pub fn placed(namespace: &str, has_default_binding: bool) -> String {
    let binding = if has_default_binding {
        DEFAULT_BINDING
    } else {
        ""
    };
    format!("{namespace}{binding}")
}

/// Tells whether the component found that the user chose no binding.
pub(crate) fn has_default_binding(vars: &Vars) -> bool {
    (vars.get(PLACED)).is_some_and(|placed| placed.ends_with(DEFAULT_BINDING))
}

/// The value of [`OWNER`] for the rank that its launchers describe as `identity`.
pub(crate) fn owner(identity: &str) -> String {
    format!("1;{:08x}", hash(identity))
}

/// Tells whether the record was written for this very rank, and not for one around it.
pub(crate) fn is_for_this_rank(vars: &Vars, identity: Option<&str>) -> bool {
    match (vars.get(OWNER), vars.get(PLACED)) {
        (Some(written), _) => identity.is_some_and(|identity| written == owner(identity)),
        // The component leaves this only for the very next program.
        (None, Some(placed)) => placed.split(';').next() == vars.get("PMIX_NAMESPACE"),
        (None, None) => false,
    }
}

/// Returns `vars` as they were before any outer launch, and the names that differ. Variables that
/// `keep` accepts stay as they are.
pub fn take_back(vars: &Vars, keep: impl Fn(&str) -> bool) -> (Vars, Vec<String>) {
    let earlier = vars.get(WROTE).and(Some(GPUS_WERE));
    let own = earlier.into_iter().chain([WROTE, BOUND, OWNER, NODE]);
    let own = own.filter(|name| vars.get(name).is_some() && !is_unchanged(vars, name));
    let names = unchanged(vars).chain(own).filter(|name| !keep(name));
    let names: Vec<_> = names.map(String::from).collect();
    let mut before = vars.clone();
    for name in &names {
        before.replace(name, earlier_list(vars, name));
    }
    (before, names)
}
