#![no_main]
use nearnic_core::forward::{blob, carrier};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let carried = carrier::decode(&[&[carrier::VARIABLE.as_bytes(), b"=", bytes].concat()])
        .and_then(Result::ok);
    for entries in [
        blob::decode(false, bytes).ok(),
        blob::decode(true, bytes).ok(),
        carried,
    ]
    .into_iter()
    .flatten()
    {
        assert!(
            entries
                .iter()
                .all(|entry| !entry.contains(&0) && entry.contains(&b'=') && entry[0] != b'=')
        );
        if let Ok(again) = blob::encode(&entries) {
            assert_eq!(blob::decode(again.compressed, &again.bytes), Ok(entries));
        }
    }
});
