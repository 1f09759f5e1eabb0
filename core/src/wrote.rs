//! The record of what nearnic wrote, by which a nested launch tells those values from the user's.

use crate::env::{PORTS, Vars, visible};
use crate::forward::carrier;
use crate::library::DIALECTS;

/// `NAME:hash,NAME:hash`
pub const WROTE: &str = "NEARNIC_WROTE";
/// `NAME=value;NAME=value`: the GPU lists as they were before `assign_gpus` narrowed them.
pub const GPUS_WERE: &str = "NEARNIC_GPUS_WERE";

pub fn is_bookkeeping(name: &str) -> bool {
    [PORTS, WROTE, GPUS_WERE, carrier::VARIABLE].contains(&name)
}

/// 32-bit FNV-1a, which is the same in every release.
fn hash(value: &str) -> u32 {
    value.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

/// The value of [`WROTE`]. Most forks make one, so it avoids the formatter.
pub fn record(written: &[(&str, String)]) -> String {
    let mut record = String::with_capacity(32 * written.len());
    for (name, value) in written {
        let hash = hash(value);
        record.extend([name, ":"]);
        record.extend(
            (0..8)
                .rev()
                .filter_map(|digit| char::from_digit((hash >> (4 * digit)) & 0xf, 16))
                .chain([',']),
        );
    }
    record.pop();
    record
}

/// Tells whether `name` still holds what an outer launch wrote.
pub fn is_unchanged(vars: &Vars, name: &str) -> bool {
    let entries = vars.get(WROTE).unwrap_or_default().split(',');
    let mut entries = entries.filter_map(|entry| entry.split_once(':'));
    let recorded = entries.find(|entry| entry.0 == name);
    let recorded = recorded.and_then(|entry| u32::from_str_radix(entry.1, 16).ok());
    recorded.is_some() && recorded == vars.get(name).map(hash)
}

/// The variables that still hold what an outer launch wrote.
pub fn outer_writes(vars: &Vars) -> Vec<&'static str> {
    let Some(record) = vars.get(WROTE) else {
        return Vec::new();
    };
    let unchanged = |name: &&str| {
        let hash = vars.get(name).map(hash);
        let mut entries = record.split(',').filter_map(|entry| entry.split_once(':'));
        hash.is_some()
            && entries
                .any(|entry| entry.0 == *name && u32::from_str_radix(entry.1, 16).ok() == hash)
    };
    let writable = DIALECTS
        .iter()
        .map(|dialect| dialect.variable)
        .chain(visible::VARIABLES.iter().copied());
    writable
        .chain([PORTS, GPUS_WERE])
        .filter(unchanged)
        .chain([WROTE])
        .collect()
}

/// `vars` as they were before any outer launch, and the names that differ.
pub fn undo(vars: &Vars) -> (Vars, Vec<&'static str>) {
    let names = outer_writes(vars);
    let mut before = vars.clone();
    for name in &names {
        let mut lists = vars
            .get(GPUS_WERE)
            .unwrap_or_default()
            .split(';')
            .filter_map(|entry| entry.split_once('='));
        before.replace(name, lists.find(|list| list.0 == *name).map(|list| list.1));
    }
    (before, names)
}
