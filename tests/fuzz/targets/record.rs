//! Inventory records, one a line.
#![no_main]
use nearnic_core::inventory::{Archive, Record, read_file};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut archive = Archive::default();
    for record in bytes
        .split(|&byte| byte == b'\n')
        .filter_map(|line| Record::decode(line).ok())
    {
        assert_eq!(
            Record::decode(&record.encode()).ok().as_ref(),
            Some(&record)
        );
        archive.insert(record);
    }
    assert_eq!(
        read_file(&archive.to_json()).unwrap().len(),
        archive.host_count()
    );
    let warning = archive.disagreements().concat();
    assert!(warning.len() < 16_000 && !warning.chars().any(|c| c.is_control() && c != '\n'));
});
