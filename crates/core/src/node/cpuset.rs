//! Sets of CPUs, by the operating system's numbers.

use crate::text::{entries, quoted, trimmed};
use std::fmt;
use std::str::FromStr;

/// Every CPU's number is below this.
pub const MAX_CPUS: usize = 65_536;

/// A set of CPUs as a bit mask, lowest word first. Its last word is never zero, so equal sets compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CpuSet(Vec<u64>);

/// Text that is no list of CPUs.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0} is not a CPU list such as 0-3,8 with CPUs below {MAX_CPUS}")]
pub struct CpuListError(String);

impl CpuSet {
    fn insert_range(&mut self, first: usize, last: usize) {
        if self.0.len() <= last / 64 {
            self.0.resize(last / 64 + 1, 0);
        }
        for word in first / 64..=last / 64 {
            let low = first.saturating_sub(word * 64);
            let high = (last - word * 64).min(63);
            self.0[word] |= (u64::MAX << low) & (u64::MAX >> (63 - high));
        }
    }

    /// Returns the CPUs from `first` to `last`, as far as they are below [`MAX_CPUS`].
    pub fn range(first: usize, last: usize) -> Self {
        let mut set = Self::default();
        if first < MAX_CPUS {
            set.insert_range(first, last.min(MAX_CPUS - 1));
        }
        set
    }

    /// Reads the kernel's mask form, `000000ff,ffff0000`.
    pub fn from_mask(mask: &str) -> Option<Self> {
        let mut cpus = Vec::new();
        for (index, group) in mask.rsplit(',').take(MAX_CPUS / 32).enumerate() {
            let bits = u32::from_str_radix(group.trim().trim_start_matches("0x"), 16).ok()?;
            for bit in 0..32 {
                if (bits >> bit) & 1 == 1 {
                    cpus.push(index * 32 + bit);
                }
            }
        }
        Some(cpus.into_iter().collect())
    }

    /// Returns the CPUs that are in any of `sets`.
    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for set in sets {
            all.add(set);
        }
        all
    }

    pub fn add(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        for (own, added) in self.0.iter_mut().zip(&other.0) {
            *own |= added;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    /// Tells whether it has every CPU of `other`.
    pub fn includes(&self, other: &Self) -> bool {
        self.0.len() >= other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| b & !a == 0)
    }

    pub fn contains(&self, cpu: usize) -> bool {
        self.0
            .get(cpu / 64)
            .is_some_and(|word| (word >> (cpu % 64)) & 1 == 1)
    }

    /// Returns its CPUs in rising order.
    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.0.iter().enumerate().flat_map(|(index, &word)| {
            // `rest & (rest - 1)` clears the lowest bit that is set.
            std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
                .take_while(|&rest| rest != 0)
                .map(move |rest| index * 64 + rest.trailing_zeros() as usize)
        })
    }
}

impl FromIterator<usize> for CpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut set = Self::default();
        for cpu in cpus {
            if cpu < MAX_CPUS {
                set.insert_range(cpu, cpu);
            }
        }
        set
    }
}

impl FromStr for CpuSet {
    type Err = CpuListError;

    /// Reads `0-3,8`, in any order, with or without the `hwloc:` that PMIx may put first.
    fn from_str(text: &str) -> Result<Self, CpuListError> {
        let list = trimmed(text);
        let list = list.strip_prefix("hwloc:").unwrap_or(list);
        let mut set = Self::default();
        for entry in entries(list) {
            let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
            match (first.parse(), last.parse()) {
                (Ok(first), Ok(last)) if first <= last && last < MAX_CPUS => {
                    set.insert_range(first, last)
                }
                _ => return Err(CpuListError(quoted(text))),
            }
        }
        if set.is_empty() {
            Err(CpuListError(quoted(text)))
        } else {
            Ok(set)
        }
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut cpus = self.iter().peekable();
        let mut separator = "";
        while let Some(first) = cpus.next() {
            let mut last = first;
            while let Some(next) = cpus.next_if_eq(&(last + 1)) {
                last = next;
            }
            write!(f, "{separator}{first}")?;
            if last > first {
                write!(f, "-{last}")?;
            }
            separator = ",";
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_and_spelling_do_not_matter() {
        for text in ["0-2", "2,1,0", "hwloc:0-1,2", " 0, 1, 2\r\n"] {
            assert_eq!(text.parse::<CpuSet>().unwrap().to_string(), "0-2");
        }
        assert_eq!(
            "200,62-129".parse::<CpuSet>().unwrap().to_string(),
            "62-129,200"
        );
    }

    #[test]
    fn bad_lists_are_refused() {
        for text in ["", "3-1", "0-", "x", "0-65536", "0-99999999999999999999"] {
            assert!(text.parse::<CpuSet>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn masks_put_the_high_word_first() {
        assert_eq!(
            CpuSet::from_mask("00000000,0000ffff,ff000000")
                .unwrap()
                .to_string(),
            "24-47"
        );
        assert_eq!(CpuSet::from_mask("0-3"), None);
    }
}
