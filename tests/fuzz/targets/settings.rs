//! A whole environment, one variable a line: settings, GPU lists and an outer launch's record.
#![no_main]
mod sample;
use nearnic_core::settings::{Layer, Layers};
use nearnic_core::vars::Vars;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let entries: Vec<_> = bytes.split(|byte| b"\n\0".contains(byte)).collect();
    let vars = Vars::from_entries(&entries);
    let layers = Layers {
        job: Layer::from_vars(&vars, true),
        ..Layers::default()
    };
    match layers.resolve() {
        Ok(settings) => sample::check_plan(&sample::SNAPSHOT, &settings, vars),
        Err(error) => assert!(sample::is_one_line(&error.to_string())),
    }
});
