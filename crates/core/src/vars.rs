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
        let found = self.entries.binary_search_by_key(&name, |it| self.name(it));
        Some(&self.entries[found.ok()?])
    }
}

impl Vars {
    /// Reads `NAME=value` entries.
    pub fn from_entries(entries: &[impl AsRef<[u8]>]) -> Self {
        Self::of(entries.iter().map(|entry| split_entry(entry.as_ref())))
    }

    fn of<'a>(pairs: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone) -> Self {
        let length = pairs.clone().map(|it| it.0.len() + it.1.len()).sum();
        let mut text = String::with_capacity(length);
        let mut append = |bytes| {
            let start = text.len();
            text.push_str(&String::from_utf8_lossy(bytes));
            (start..text.len(), text.as_bytes()[start..] == *bytes)
        };
        let entries = pairs.map(|(name, bytes)| {
            let ((name, _), (value, is_text)) = (append(name), append(bytes));
            let bytes = (!is_text).then(|| OsStr::from_bytes(bytes).into());
            Entry { name, value, bytes }
        });
        let mut entries: Vec<_> = entries.collect();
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
        *self = Self::of(self.pairs(&|other| other != name).chain(new));
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.entries.iter().map(|entry| self.0.name(entry))
    }

    fn pairs<'a>(
        &'a self,
        keep: &'a impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone {
        let table = &self.0;
        let kept = table.entries.iter().filter(|it| keep(table.name(it)));
        kept.map(|it| (table.name(it).as_bytes(), table.value(it).as_bytes()))
    }
}
