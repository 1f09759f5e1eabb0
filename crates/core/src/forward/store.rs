//! One job's forwarded variables, and how they enter a rank's environment.

use super::Entry;
use super::memory::{concat, ensure_room};
use crate::vars::split_entry;
use std::collections::{HashMap, TryReserveError};

/// The variables that a node keeps for a job until it ends.
#[derive(Default)]
pub struct Forwarded {
    entries: Vec<Entry>,
    /// For each entry, what this daemon itself inherited under that name.
    inherited: Vec<Option<Entry>>,
    by_name: HashMap<Vec<u8>, usize>,
}

impl Forwarded {
    /// Keeps the last entry of each name.
    pub fn keep(
        received: Vec<Entry>,
        daemon_environment: &[Entry],
    ) -> Result<Self, TryReserveError> {
        let mut store = Self::default();
        store.by_name.try_reserve(received.len())?;
        store.entries.try_reserve_exact(received.len())?;
        store.inherited.try_reserve_exact(received.len())?;
        for entry in received {
            let name = concat(&[split_entry(&entry).0])?;
            let index = *store.by_name.entry(name).or_insert(store.entries.len());
            match store.entries.get_mut(index) {
                Some(earlier) => *earlier = entry,
                None => store.entries.push(entry),
            }
        }
        store.inherited.resize(store.entries.len(), None);
        for entry in daemon_environment {
            if let Some(index) = store.find(entry) {
                store.inherited[index] = Some(concat(&[entry])?);
            }
        }
        ensure_room(0)?;
        Ok(store)
    }

    pub fn new(received: Vec<Entry>, daemon_environment: &[Entry]) -> Self {
        Self::keep(received, daemon_environment).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn find(&self, entry: &[u8]) -> Option<usize> {
        self.by_name.get(split_entry(entry).0).copied()
    }

    /// Replaces some entries of `environment` and adds others at its end, or on failure does neither.
    ///
    /// A value given to the job beats the forwarded one, which beats what the daemon merely inherited.
    pub fn merge<'a>(&'a self, environment: &mut Vec<&'a [u8]>) -> Result<(), TryReserveError> {
        let mut present = Vec::new();
        present.try_reserve_exact(self.entries.len())?;
        present.resize(self.entries.len(), false);
        environment.try_reserve_exact(self.entries.len())?;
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
        Ok(())
    }

    pub fn merge_into<'a>(&'a self, environment: &mut Vec<&'a [u8]>) {
        let _ = self.merge(environment);
    }
}
