//! A cache that no job can swell.
#![forbid(unsafe_code)]

/// A launcher forks a job's apps in turn, so more than a few are never needed at once.
const KEPT: usize = 4;

/// The last few items, newest last.
pub struct Recent<T>(Vec<T>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Recent<T> {
    /// Adds `item`, and forgets the oldest if there are too many.
    pub fn push(&mut self, item: T) {
        if self.0.len() == KEPT {
            self.0.remove(0);
        }
        self.0.push(item);
    }

    /// Removes the newest item that `is_wanted`. Pushing it back makes it the newest of all.
    pub fn take(&mut self, is_wanted: impl FnMut(&T) -> bool) -> Option<T> {
        let index = self.0.iter().rposition(is_wanted)?;
        Some(self.0.remove(index))
    }
}
