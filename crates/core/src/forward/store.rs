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

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn find(&self, entry: &[u8]) -> Option<usize> {
        self.by_name.get(split_entry(entry).0).copied()
    }

    /// Replaces some entries of `environment` and adds others at its end, or on failure does neither.
    ///
    /// A value given to the job beats the forwarded one, which beats what the daemon merely inherited.
    /// If `A=shell B=shell C=shell` was forwarded to a daemon that has `A=daemon B=daemon`, a rank's
    /// `A=daemon B=job` becomes `A=shell B=job C=shell`.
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
        for (entry, is_present) in self.entries.iter().zip(present) {
            if !is_present {
                environment.push(entry);
            }
        }
        Ok(())
    }
}
