//! The blob of variables: raw, compressed, and in prun's variable.
#![no_main]
use nearnic_core::forward::{Entry, blob, carrier};

fn unpacked(compressed: bool, bytes: &[u8]) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    blob::unpack(compressed, bytes, &mut entries).ok()?;
    Some(entries)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let variable = [carrier::VARIABLE.as_bytes(), b"=", bytes].concat();
    let carried = carrier::unpack(&[&variable]).and_then(Result::ok);
    for entries in [unpacked(false, bytes), unpacked(true, bytes), carried]
        .into_iter()
        .flatten()
    {
        let is_variable =
            |entry: &Entry| !entry.contains(&0) && entry.contains(&b'=') && entry[0] != b'=';
        assert!(entries.iter().all(is_variable));
        if let Ok(again) = blob::encode(&entries) {
            assert_eq!(unpacked(again.compressed, &again.bytes), Some(entries));
        }
    }
});
