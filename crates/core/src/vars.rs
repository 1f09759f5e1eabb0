//! A process's environment.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

/// Splits `NAME=value` into its name and its value.
pub fn split_entry(entry: &[u8]) -> (&[u8], &[u8]) {
    match entry.iter().position(|&byte| byte == b'=') {
        Some(at) => (&entry[..at], &entry[at + 1..]),
        None => (entry, &[]),
    }
}

/// An environment. The first entry of a name counts, as for `getenv`.
#[derive(Clone, Debug, Default)]
pub struct Vars(Arc<Table>);

/// One buffer, since a daemon and `watch` make a table for every rank.
#[derive(Debug, Default)]
struct Table {
    text: String,
    /// Sorted by name.
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct Entry {
    name: Range<usize>,
    value: Range<usize>,
    /// Only where the value is not UTF-8.
    bytes: Option<OsString>,
}

impl Table {
    fn name(&self, entry: &Entry) -> &str {
        &self.text[entry.name.clone()]
    }

    fn value<'a>(&'a self, entry: &'a Entry) -> &'a OsStr {
        let text = &self.text[entry.value.clone()];
        entry.bytes.as_deref().unwrap_or(text.as_ref())
    }

    fn find(&self, name: &str) -> Option<&Entry> {
        let found = self
            .entries
            .binary_search_by_key(&name, |entry| self.name(entry));
        Some(&self.entries[found.ok()?])
    }
}

/// Adds `bytes` to `text`, and returns where they went.
fn append(text: &mut String, bytes: &[u8]) -> Range<usize> {
    let start = text.len();
    text.push_str(&String::from_utf8_lossy(bytes));
    start..text.len()
}

impl Vars {
    /// Reads `NAME=value` entries.
    pub fn from_entries(entries: &[impl AsRef<[u8]>]) -> Self {
        Self::from_pairs(entries.iter().map(|entry| split_entry(entry.as_ref())))
    }

    fn from_pairs<'a>(pairs: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone) -> Self {
        let length = pairs
            .clone()
            .map(|(name, value)| name.len() + value.len())
            .sum();
        let mut text = String::with_capacity(length);
        let mut entries = Vec::with_capacity(pairs.size_hint().0);
        for (name_bytes, value_bytes) in pairs {
            let name = append(&mut text, name_bytes);
            let value = append(&mut text, value_bytes);
            let is_utf8 = text.as_bytes()[value.clone()] == *value_bytes;
            let bytes = if is_utf8 {
                None
            } else {
                Some(OsStr::from_bytes(value_bytes).into())
            };
            entries.push(Entry { name, value, bytes });
        }
        // The sort is stable, so the first entry of each name is the one that stays.
        entries.sort_by_key(|entry| &text[entry.name.clone()]);
        entries.dedup_by_key(|entry| &text[entry.name.clone()]);
        Self(Arc::new(Table { text, entries }))
    }

    /// Bytes that are not UTF-8 come as U+FFFD, so a path needs [`Self::get_os`].
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(&self.0.text[self.0.find(name)?.value.clone()])
    }

    pub fn get_os(&self, name: &str) -> Option<&OsStr> {
        Some(self.0.value(self.0.find(name)?))
    }

    /// Sets a variable, or removes it.
    pub fn replace(&mut self, name: &str, value: Option<&str>) {
        let new = value.map(|value| (name.as_bytes(), value.as_bytes()));
        let table = &self.0;
        let others = table
            .entries
            .iter()
            .filter(|entry| table.name(entry) != name);
        let others =
            others.map(|entry| (table.name(entry).as_bytes(), table.value(entry).as_bytes()));
        *self = Self::from_pairs(others.chain(new));
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.entries.iter().map(|entry| self.0.name(entry))
    }
}
