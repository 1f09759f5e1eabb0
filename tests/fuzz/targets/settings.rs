//! A whole environment, one variable a line: settings, GPU lists and an outer launch's record.
//! The same bytes are also read as a parameter file.
#![no_main]
mod sample;
use nearnic_core::settings::{Layer, Layers, Parameter, unknown_variables};
use nearnic_core::vars::Vars;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let entries: Vec<_> = bytes.split(|byte| b"\n\0".contains(byte)).collect();
    let vars = Vars::from_entries(&entries);
    assert!(
        unknown_variables(&vars)
            .iter()
            .all(|message| sample::is_one_line(message))
    );
    let parameters = Parameter::read_file("f".as_ref(), &String::from_utf8_lossy(bytes));
    assert!(
        parameters
            .iter()
            .all(|parameter| !parameter.value.contains('\n'))
    );
    let layers = Layers {
        job: Layer::from_vars(&vars, true),
        ..Layers::default()
    };
    match layers.resolve() {
        Ok(settings) => sample::check_plan(&sample::SNAPSHOT, &settings, vars),
        Err(error) => assert!(sample::is_one_line(&error.to_string())),
    }
});
