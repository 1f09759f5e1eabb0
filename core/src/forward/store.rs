//! One job's forwarded variables, and how they enter a rank's environment.

use super::Entry;
use crate::env::split_entry;
use std::collections::HashMap;

#[derive(Default)]
pub struct Forwarded {
    entries: Vec<Entry>,
    /// For each entry, what this daemon itself inherited under that name.
    inherited: Vec<Option<Entry>>,
    by_name: HashMap<Vec<u8>, usize>,
    /// Bit `b % 64` is set if a name starts with byte `b`; spares most look-ups.
    initials: u64,
}

fn initial(entry: &[u8]) -> u64 {
    entry.first().map_or(0, |byte| 1 << (byte % 64))
}

impl Forwarded {
    /// The last entry of a name stands.
    pub fn new(received: Vec<Entry>, daemon_environment: &[Entry]) -> Self {
        let mut store = Self {
            by_name: HashMap::with_capacity(received.len()),
            ..Self::default()
        };
        for entry in received {
            store.initials |= initial(&entry);
            let index = *store
                .by_name
                .entry(split_entry(&entry).0.to_vec())
                .or_insert(store.entries.len());
            match store.entries.get_mut(index) {
                Some(earlier) => *earlier = entry,
                None => store.entries.push(entry),
            }
        }
        store.inherited.resize(store.entries.len(), None);
        for entry in daemon_environment {
            if let Some(index) = store.find(entry) {
                store.inherited[index] = Some(entry.clone());
            }
        }
        store
    }

    fn find(&self, entry: &[u8]) -> Option<usize> {
        (self.initials & initial(entry) != 0)
            .then(|| self.by_name.get(split_entry(entry).0).copied())?
    }

    /// A value given to the job beats the forwarded one, which beats what the daemon merely inherited.
    pub fn merge_into<'a>(&'a self, environment: &mut Vec<&'a [u8]>) {
        if self.entries.is_empty() {
            return;
        }
        let mut present = vec![false; self.entries.len()];
        for entry in environment.iter_mut() {
            let Some(index) = self.find(entry) else {
                continue;
            };
            present[index] = true;
            if self.inherited[index].as_deref() == Some(entry) && self.entries[index] != *entry {
                *entry = &self.entries[index];
            }
        }
        let absent = self
            .entries
            .iter()
            .zip(present)
            .filter(|(_, present)| !present);
        environment.extend(absent.map(|(entry, _)| entry.as_slice()));
    }
}
