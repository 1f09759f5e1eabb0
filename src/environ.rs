//! A rank's environment as the host holds it: an array of strings from malloc.
//!
//! A fork reads the [`Environ::entries`], works out an [`Edit`], which allocates every new string, and
//! then publishes that. Publishing trusts nothing that the edit says of the array, so no order of
//! calls can reach freed memory: an edit made for another array only removes the wrong variables.

use nearnic_core::render::Changes;
use nearnic_pmix::c_str;
use std::ffi::c_char;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, Ordering};

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

pub struct Environ<'a>(&'a mut *mut *mut c_char);

/// The places of the entries to remove, rising, and the entries to add at the end.
#[derive(Default)]
pub struct Edit {
    removed: Vec<usize>,
    added: Vec<HostString>,
}

/// A terminated string from malloc, which is freed unless it is handed to the host.
struct HostString(NonNull<u8>);

impl Environ<'_> {
    /// # Safety
    /// `*array` must be NULL, or a NULL-terminated array from malloc of distinct strings from malloc, ours alone while
    /// this lives.
    pub unsafe fn new(array: *mut *mut *mut c_char) -> Option<Self> {
        // SAFETY: the caller's promise. The process's own environment is not from malloc, and is only compared with.
        unsafe {
            array
                .as_mut()
                .filter(|array| array.is_null() || **array != environ)
                .map(Self)
        }
    }

    fn strings(&self) -> &[*mut c_char] {
        if self.0.is_null() {
            return &[];
        }
        // SAFETY: the array is terminated, and stays as it is until `publish`, which needs `self` mutably.
        unsafe {
            let length = (0..)
                .take_while(|&index| !self.0.add(index).read().is_null())
                .count();
            std::slice::from_raw_parts(*self.0, length)
        }
    }

    pub fn entries(&self) -> Vec<&[u8]> {
        // SAFETY: each string is terminated, and lives until `publish`, which needs `self` mutably.
        let text = |&string| unsafe { c_str(string as *const _) };
        let entries = self.strings().iter().map(text);
        entries
            .map(|entry| entry.unwrap_or_default().to_bytes())
            .collect()
    }

    /// Applies all of `edit`, or none if memory ran out. Returns whether anything changed.
    pub fn publish(&mut self, edit: Edit) -> bool {
        if edit.added.is_empty() && edit.removed.is_empty() {
            return false;
        }
        let length = self.strings().len();
        let room = (length + edit.added.len() + 1) * size_of::<*mut c_char>();
        let mut removed = edit.removed.into_iter().peekable();
        // SAFETY: the array and its strings came from malloc and are ours. Each old string is visited once, and is
        // freed or kept. `room` holds them all, the new ones and the terminator.
        unsafe {
            let array = libc::realloc(self.0.cast(), room).cast::<*mut c_char>();
            if array.is_null() {
                return false;
            }
            *self.0 = array;
            let mut end = array;
            let mut push = |string| {
                end.write(string);
                end = end.add(1);
            };
            for index in 0..length {
                match removed.next_if_eq(&index) {
                    Some(_) => libc::free(array.add(index).read().cast()),
                    None => push(array.add(index).read()),
                }
            }
            for string in edit.added {
                push(string.hand_over());
            }
            push(std::ptr::null_mut());
        }
        true
    }
}

/// The array that [`replace_own`] made last, which points to the one before from behind its NULL. A later `setenv` drops
/// the array, and a leak checker in the program would then fail the job.
static LAST_OWN_ARRAY: AtomicPtr<*mut c_char> = AtomicPtr::new(std::ptr::null_mut());

/// Applies `changes` to this process's own environment, all at once. `None` means that memory ran out.
///
/// `setenv` may free the array while another thread of the program is in `getenv`. So this makes a new
/// array, and leaves the old one and its strings as they are.
pub fn replace_own(changes: &Changes) -> Option<()> {
    if changes.set.is_empty() && changes.unset.is_empty() {
        return Some(());
    }
    // SAFETY: the variable is an aligned pointer that lives as long as the process.
    let own = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let mut old_array = own.load(Ordering::Acquire);
    // It is only read, so it need not come from malloc.
    let old = Environ(&mut old_array);
    let entries = old.entries();
    let edit = Edit::new(&entries, &entries, changes, None)?;
    let mut strings = Vec::new();
    strings
        .try_reserve(entries.len() + edit.added.len() + 2)
        .ok()?;
    for (index, entry) in entries.iter().enumerate() {
        if !edit.removed.contains(&index) {
            strings.push(entry.as_ptr().cast::<c_char>().cast_mut());
        }
    }
    strings.extend(edit.added.into_iter().map(HostString::hand_over));
    strings.push(std::ptr::null_mut());
    strings.push(LAST_OWN_ARRAY.load(Ordering::Relaxed).cast());
    let array = strings.leak().as_mut_ptr();
    LAST_OWN_ARRAY.store(array, Ordering::Relaxed);
    own.store(array, Ordering::Release);
    Some(())
}

impl Edit {
    /// Works out how `before` becomes `merged`, which has some of its entries replaced and others added, with `changes`
    /// and `also_unset` applied on top. `None` means that memory ran out.
    pub fn new(
        before: &[&[u8]],
        merged: &[&[u8]],
        changes: &Changes,
        also_unset: Option<&str>,
    ) -> Option<Self> {
        let (mut edit, set) = (Self::default(), &changes.set);
        edit.added
            .try_reserve(merged.len().saturating_sub(before.len()) + set.len())
            .ok()?;
        let changed = || set.iter().map(|entry| &entry.0).chain(&changes.unset);
        let names = || (changed().map(|name| &**name).chain(also_unset)).map(str::as_bytes);
        for (index, &entry) in merged.iter().enumerate() {
            let is_named = |name| {
                entry
                    .strip_prefix(name)
                    .is_some_and(|rest: &[u8]| rest.starts_with(b"="))
            };
            let is_overruled = names().any(is_named);
            let is_new = !before
                .get(index)
                .is_some_and(|&old| std::ptr::eq(old, entry));
            if index < before.len() && (is_overruled || is_new) {
                edit.removed.push(index);
            }
            if is_new && !is_overruled {
                edit.added.push(HostString::new(&[entry])?);
            }
        }
        for (name, value) in set {
            edit.added
                .push(HostString::new(&[name.as_bytes(), b"=", value.as_bytes()])?);
        }
        Some(edit)
    }
}

impl HostString {
    fn hand_over(self) -> *mut c_char {
        ManuallyDrop::new(self).0.as_ptr().cast()
    }

    fn new(parts: &[&[u8]]) -> Option<Self> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        // SAFETY: the allocation has room for the parts and a terminator, and overlaps none of them.
        unsafe {
            let string = NonNull::new(libc::malloc(length + 1).cast::<u8>())?;
            let mut end = string.as_ptr();
            for part in parts {
                end.copy_from_nonoverlapping(part.as_ptr(), part.len());
                end = end.add(part.len());
            }
            end.write(0);
            Some(Self(string))
        }
    }
}

impl Drop for HostString {
    fn drop(&mut self) {
        // SAFETY: it came from malloc, and a published string is never dropped.
        unsafe { libc::free(self.0.as_ptr().cast()) };
    }
}
