//! A capture. Whatever loads must save and load again unchanged, and be fit to plan for.
#![no_main]
mod sample;
use nearnic_core::settings::{Layer, Layers};
use nearnic_core::snapshot::Snapshot;
use nearnic_core::vars::Vars;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let snapshot = match Snapshot::from_json(bytes) {
        Ok(snapshot) => snapshot,
        Err(error) => return assert!(sample::is_one_line(&error.to_string())),
    };
    let saved = snapshot.to_json();
    assert_eq!(
        Snapshot::from_json(saved.as_bytes()).unwrap().to_json(),
        saved
    );
    let layers = Layers {
        job: Layer::from_words("the test", ["assign=all", "report"]).unwrap(),
        ..Layers::default()
    };
    sample::check_plan(&snapshot, &layers.resolve().unwrap(), Vars::default());
});
