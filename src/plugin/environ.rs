//! A rank's environment as the host holds it: an array of strings from malloc.

use crate::pmix::c_str;
use nearnic_core::env::Edit;
use std::ffi::c_char;

unsafe extern "C" {
    static environ: *mut *mut c_char;
}

pub struct Environ<'a>(&'a mut *mut *mut c_char);

/// New strings, and where they go: in place of an entry, or else at the end. Frees what was not published.
pub struct Changes {
    strings: Vec<(Option<usize>, *mut c_char)>,
    removed: Vec<usize>,
    length: usize,
}

impl Environ<'_> {
    /// # Safety
    /// `*array` must be NULL, or a NULL-terminated array from malloc of strings from malloc, ours alone while this lives.
    pub unsafe fn new(array: *mut *mut *mut c_char) -> Option<Self> {
        // SAFETY: the caller's promise. The process's own environment is not from malloc, and is only compared with.
        unsafe {
            array
                .as_mut()
                .filter(|array| array.is_null() || **array != environ)
                .map(Self)
        }
    }

    pub fn entries(&self) -> Vec<&[u8]> {
        if self.0.is_null() {
            return Vec::new();
        }
        // SAFETY: the array is terminated, and its strings live until `publish`, which needs `self` mutably.
        unsafe {
            let length = (0..)
                .take_while(|&index| !self.0.add(index).read().is_null())
                .count();
            (0..length)
                .map(|index| {
                    c_str(self.0.add(index).read())
                        .unwrap_or_default()
                        .to_bytes()
                })
                .collect()
        }
    }

    /// What it takes to make the environment `wanted`, which is [`Self::entries`] with some replaced and some added,
    /// and then to apply `edit` and `remove` one more. `None` if memory ran out.
    pub fn changes(
        &self,
        length: usize,
        wanted: &[&[u8]],
        edit: &Edit,
        remove: Option<&'static str>,
    ) -> Option<Changes> {
        let mut changes = Changes {
            strings: Vec::with_capacity(wanted.len() - length + edit.set.len()),
            removed: Vec::new(),
            length,
        };
        let names = || {
            edit.set
                .iter()
                .map(|entry| entry.0)
                .chain(edit.unset.iter().copied())
                .chain(remove)
                .map(str::as_bytes)
        };
        let initials = names().fold(0u64, |initials, name| initials | (1 << (name[0] % 64)));
        for (index, entry) in wanted.iter().enumerate() {
            let is_named = |name| {
                entry
                    .strip_prefix(name)
                    .is_some_and(|rest: &[u8]| rest.first() == Some(&b'='))
            };
            let edited = entry
                .first()
                .is_some_and(|first| (initials >> (first % 64)) & 1 == 1)
                && names().any(is_named);
            let place = Some(index).filter(|&index| index < length);
            // SAFETY: `length` is that of `entries`.
            let is_kept =
                |index| unsafe { self.0.add(index).read() }.cast_const() == entry.as_ptr().cast();
            if edited {
                changes.removed.extend(place);
            } else if !place.is_some_and(is_kept) {
                changes.add(place, &[entry])?;
            }
        }
        for (name, value) in &edit.set {
            changes.add(None, &[name.as_bytes(), b"=", value.as_bytes()])?;
        }
        Some(changes)
    }

    /// Applies all of `changes`, or none if memory ran out. Returns whether anything changed.
    pub fn publish(&mut self, mut changes: Changes) -> bool {
        if changes.strings.is_empty() && changes.removed.is_empty() {
            return false;
        }
        let room = changes.length + changes.strings.len() + 1;
        // SAFETY: the array and its strings came from malloc and are ours. `changes` was made from this array, so its
        // indices are below its `length`, and `room` holds every string and the terminator.
        unsafe {
            let array =
                libc::realloc(self.0.cast(), room * size_of::<*mut c_char>()).cast::<*mut c_char>();
            if array.is_null() {
                return false;
            }
            *self.0 = array;
            let mut length = changes.length;
            for (place, string) in changes.strings.drain(..) {
                if let Some(index) = place {
                    libc::free(array.add(index).replace(string).cast());
                } else {
                    array.add(length).write(string);
                    length += 1;
                }
            }
            for &index in changes.removed.iter().rev() {
                libc::free(array.add(index).read().cast());
                length -= 1;
                array
                    .add(index)
                    .copy_from(array.add(index + 1), length - index);
            }
            array.add(length).write(std::ptr::null_mut());
        }
        true
    }
}

impl Changes {
    fn add(&mut self, place: Option<usize>, parts: &[&[u8]]) -> Option<()> {
        // SAFETY: the allocation has room for the parts and a terminator, and overlaps none of them.
        unsafe {
            let string =
                libc::malloc(parts.iter().map(|part| part.len()).sum::<usize>() + 1).cast::<u8>();
            let mut end = Some(string).filter(|string| !string.is_null())?;
            for part in parts {
                end.copy_from_nonoverlapping(part.as_ptr(), part.len());
                end = end.add(part.len());
            }
            end.write(0);
            self.strings.push((place, string.cast()));
        }
        Some(())
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        // SAFETY: these came from malloc in `add`, and were never published.
        self.strings
            .iter()
            .for_each(|&(_, string)| unsafe { libc::free(string.cast()) });
    }
}
