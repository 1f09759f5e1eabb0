//! The blob as one variable, for `prun`, which drops blobs and keeps only one variable of each kind.

use super::blob::{self, Blob};
use super::{Entry, ForwardError, ensure_room};
use base64::prelude::{BASE64_STANDARD, Engine};

pub const VARIABLE: &str = crate::wrote::FORWARD;
/// On a node without nearnic the variable reaches the rank, and Linux refuses to run one with 128 KiB in a string.
pub const MAX_BYTES: usize = 96 << 10;

/// Returns the variable's value, unless it would be too long.
pub fn encode(blob: &Blob) -> Option<String> {
    let form = if blob.compressed { "compressed" } else { "raw" };
    let value = format!("{form}:{}", BASE64_STANDARD.encode(&blob.bytes));
    (value.len() <= MAX_BYTES).then_some(value)
}

/// Returns the variables that `environment` carries, if it has the variable.
pub fn unpack(environment: &[&[u8]]) -> Option<Result<Vec<Entry>, ForwardError>> {
    let mut entries = environment.iter();
    let value =
        entries.find_map(|entry| entry.strip_prefix(VARIABLE.as_bytes())?.strip_prefix(b"="));
    value.map(unpack_value)
}

fn unpack_value(value: &[u8]) -> Result<Vec<Entry>, ForwardError> {
    if value.len() > MAX_BYTES {
        return Err(ForwardError::NotABlob);
    }
    let (compressed, text) = if let Some(text) = value.strip_prefix(b"raw:") {
        (false, text)
    } else if let Some(text) = value.strip_prefix(b"compressed:") {
        (true, text)
    } else {
        return Err(ForwardError::NotABlob);
    };
    ensure_room(text.len())?;
    let bytes = BASE64_STANDARD
        .decode(text)
        .or(Err(ForwardError::NotABlob))?;
    let mut entries = Vec::new();
    blob::unpack(compressed, &bytes, &mut entries)?;
    Ok(entries)
}
