//! The few variables of an environment that bear on placement.

use crate::library::DIALECTS;
use crate::request::visible;
use crate::settings::TABLE;
use std::sync::LazyLock;

const OUR_PREFIX: &str = "NEARNIC_";
const OTHERS: &[&str] = &[
    "HOME",
    "NCCL_CONF_FILE",
    "NCCL_TOPO_FILE",
    "UCX_TLS",
    "NVSHMEM_HCA_PE_MAPPING",
];

/// The relevant names by a hash of their first bytes: every fork asks about every variable.
static NAMES: LazyLock<[Vec<&str>; 256]> = LazyLock::new(|| {
    let mut buckets = [const { Vec::new() }; 256];
    let names = DIALECTS
        .iter()
        .map(|dialect| dialect.variable)
        .chain(TABLE.iter().filter_map(|setting| setting.alias));
    for name in names.chain(
        visible::VARIABLES
            .iter()
            .chain(OTHERS)
            .chain([&OUR_PREFIX])
            .copied(),
    ) {
        buckets[bucket(name.as_bytes())].push(name);
    }
    buckets
});

fn bucket(entry: &[u8]) -> usize {
    entry.first_chunk().map_or(0, |&head| {
        (u32::from_le_bytes(head).wrapping_mul(0x9e37_79b1) >> 24) as usize
    })
}

fn is_relevant(entry: &[u8]) -> bool {
    NAMES[bucket(entry)].iter().any(|&name| {
        entry
            .strip_prefix(name.as_bytes())
            .is_some_and(|rest| rest.first() == Some(&b'=') || name == OUR_PREFIX)
    })
}

/// The name and the value of `NAME=value`.
pub fn split_entry(entry: &[u8]) -> (&[u8], &[u8]) {
    match entry.iter().position(|&byte| byte == b'=') {
        Some(at) => (&entry[..at], &entry[at + 1..]),
        None => (entry, &[]),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vars(Vec<(String, String)>);

impl Vars {
    pub fn from_entries(entries: &[impl AsRef<[u8]>]) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self(
            relevant(entries)
                .map(|(name, value)| (text(name), text(value)))
                .collect(),
        )
    }

    /// Whether [`Self::from_entries`] would give `self`; allocates nothing.
    pub fn is_of(&self, entries: &[impl AsRef<[u8]>]) -> bool {
        relevant(entries).eq(self
            .iter()
            .map(|(name, value)| (name.as_bytes(), value.as_bytes())))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter()
            .find(|entry| entry.0 == name)
            .map(|entry| entry.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn replace(&mut self, name: &str, value: Option<&str>) {
        self.0.retain(|entry| entry.0 != name);
        self.0
            .extend(value.map(|value| (name.into(), value.into())));
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self(
            self.0
                .iter()
                .filter(|entry| keep(&entry.0))
                .cloned()
                .collect(),
        )
    }
}

fn relevant(entries: &[impl AsRef<[u8]>]) -> impl Iterator<Item = (&[u8], &[u8])> {
    entries
        .iter()
        .map(AsRef::as_ref)
        .filter(|entry| is_relevant(entry))
        .map(split_entry)
}
