//! The blob as one variable, for `prun`, which drops blobs and keeps only one variable of each kind.

use super::Entry;
use super::blob::{self, Blob};
use base64::prelude::{BASE64_STANDARD, Engine};

pub const VARIABLE: &str = "NEARNIC_FORWARD";
/// On a node without nearnic the variable reaches the rank, and Linux refuses to run one with 128 KiB in a string.
pub const MAX_BYTES: usize = 96 << 10;

/// `None` if it would be too long.
pub fn encode(blob: &Blob) -> Option<String> {
    let form = if blob.compressed { "compressed" } else { "raw" };
    Some(format!("{form}:{}", BASE64_STANDARD.encode(&blob.bytes)))
        .filter(|value| value.len() <= MAX_BYTES)
}

/// The variables that `environment` carries, if it has the variable.
pub fn decode(environment: &[&[u8]]) -> Option<Result<Vec<Entry>, String>> {
    let value = environment
        .iter()
        .find_map(|entry| entry.strip_prefix(VARIABLE.as_bytes())?.strip_prefix(b"="))?;
    let parts = value.strip_prefix(b"raw:").map(|text| (false, text));
    let parts = parts
        .or(value.strip_prefix(b"compressed:").map(|text| (true, text)))
        .filter(|_| value.len() <= MAX_BYTES);
    Some(
        match parts
            .and_then(|(compressed, text)| Some((compressed, BASE64_STANDARD.decode(text).ok()?)))
        {
            Some((compressed, bytes)) => {
                blob::decode(compressed, &bytes).map_err(|error| error.to_string())
            }
            None => Err("it is not an encoded blob".into()),
        },
    )
}
