//! A process's environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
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
pub struct Vars(Arc<BTreeMap<String, Value>>);

#[derive(Clone, Debug)]
struct Value {
    text: String,
    /// Only where they are not UTF-8.
    bytes: Option<OsString>,
}

impl Value {
    fn new(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes).into_owned();
        let bytes = (text.as_bytes() != bytes).then(|| OsStr::from_bytes(bytes).into());
        Self { text, bytes }
    }
}

impl Vars {
    /// Reads `NAME=value` entries.
    pub fn from_entries(entries: &[impl AsRef<[u8]>]) -> Self {
        let mut vars = BTreeMap::new();
        for (name, value) in entries.iter().map(|entry| split_entry(entry.as_ref())) {
            let name = String::from_utf8_lossy(name).into_owned();
            vars.entry(name).or_insert_with(|| Value::new(value));
        }
        Self(Arc::new(vars))
    }

    /// Bytes that are not UTF-8 come as U+FFFD, so a path needs [`Self::get_os`].
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(&self.0.get(name)?.text)
    }

    #[doc(hidden)]
    pub fn get_os(&self, name: &str) -> Option<&OsStr> {
        let Value { text, bytes } = self.0.get(name)?;
        Some(bytes.as_deref().unwrap_or(text.as_ref()))
    }

    /// Sets a variable, or removes it.
    pub fn replace(&mut self, name: &str, value: Option<&str>) {
        let vars = Arc::make_mut(&mut self.0);
        match value {
            Some(value) => vars.insert(name.into(), Value::new(value.as_bytes())),
            None => vars.remove(name),
        };
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        let kept = self.0.iter().filter(|(name, _)| keep(name));
        let kept = kept.map(|(name, value)| (name.clone(), value.clone()));
        Self(Arc::new(kept.collect()))
    }
}
