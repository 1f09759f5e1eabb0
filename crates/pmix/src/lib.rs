//! PMIx's public types, and safe views of its values. The component and the command both use them.

pub mod sys;

use std::ffi::{CStr, c_char};
use sys::*;

pub const SUCCESS: pmix_status_t = PMIX_SUCCESS;
pub const ALL_RANKS: pmix_rank_t = PMIX_RANK_WILDCARD;

/// The kinds of value that nearnic reads.
pub enum Value<'a> {
    Flag(bool),
    Number(u32),
    Text(&'a CStr),
    Bytes {
        compressed: bool,
        bytes: &'a [u8],
    },
    /// What `PMIx_generate_regex` made of a list.
    Regex(&'a [u8]),
    /// Each device's name, or else its UUID.
    Devices(Vec<&'a CStr>),
    Other,
}

impl<'a> Value<'a> {
    /// # Safety
    /// `value.data` must hold what `value.type_` says, and what it points to must live as long as `value`.
    pub unsafe fn from_c(value: &'a pmix_value_t) -> Self {
        // SAFETY: each arm reads the member that the type names, as the caller promises is there.
        unsafe {
            match u32::from(value.type_) {
                // A key with no value is a flag that is set.
                PMIX_UNDEF => Self::Flag(true),
                PMIX_BOOL => Self::Flag(value.data.flag),
                PMIX_UINT16 => Self::Number(value.data.uint16.into()),
                PMIX_UINT32 => Self::Number(value.data.uint32),
                PMIX_STRING => c_str(value.data.string).map_or(Self::Other, Self::Text),
                kind @ (PMIX_BYTE_OBJECT | PMIX_COMPRESSED_BYTE_OBJECT) => {
                    let bytes = slice(value.data.bo.bytes.cast(), value.data.bo.size);
                    Self::Bytes {
                        compressed: kind == PMIX_COMPRESSED_BYTE_OBJECT,
                        bytes,
                    }
                }
                PMIX_REGEX => Self::Regex(slice(value.data.bo.bytes.cast(), value.data.bo.size)),
                PMIX_DATA_ARRAY => match value.data.darray.as_ref() {
                    Some(array) if u32::from(array.type_) == NEARNIC_PMIX_DEVICE => {
                        let devices = slice(array.array.cast::<nearnic_device_t>(), array.size);
                        let name =
                            |device: &nearnic_device_t| c_str(device.osname).or(c_str(device.uuid));
                        Self::Devices(devices.iter().filter_map(name).collect())
                    }
                    _ => Self::Other,
                },
                _ => Self::Other,
            }
        }
    }

    /// The devices of a `PMIX_DEVICE_ID`: a list by the standard, an array from PRRTE.
    pub fn device_names(&self) -> Vec<String> {
        match self {
            Self::Text(list) => nearnic_core::text::entries(&list.to_string_lossy())
                .map(String::from)
                .collect(),
            Self::Devices(names) => names
                .iter()
                .map(|name| name.to_string_lossy().into_owned())
                .collect(),
            _ => Vec::new(),
        }
    }

    pub fn text(&self) -> Option<&'a str> {
        if let Self::Text(text) = self {
            text.to_str().ok()
        } else {
            None
        }
    }

    /// The sorted ranks of a `PMIX_LOCAL_PEERS`.
    pub fn local_peers(&self) -> Vec<pmix_rank_t> {
        let mut ranks: Vec<_> = self
            .text()
            .unwrap_or_default()
            .split(',')
            .filter_map(|rank| rank.trim().parse().ok())
            .collect();
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }
}

/// # Safety
/// `text` must be NULL, or a C string that lives for `'a`.
pub unsafe fn c_str<'a>(text: *const c_char) -> Option<&'a CStr> {
    if text.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    Some(unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// `items` must be NULL, or point to `count` items that live for `'a`.
pub unsafe fn slice<'a, T>(items: *const T, count: usize) -> &'a [T] {
    if items.is_null() {
        &[]
    } else {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(items, count) }
    }
}

/// Copies `text` into one of PMIx's zeroed, fixed-size strings. What does not fit before the last NUL is cut.
pub fn fill(field: &mut [c_char], text: &[u8]) {
    let room = field.len() - 1;
    for (to, &from) in field[..room].iter_mut().zip(text) {
        *to = from as c_char;
    }
}
