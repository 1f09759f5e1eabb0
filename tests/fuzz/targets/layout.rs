#![no_main]
mod sample;
use nearnic_core::node::nccl_layout::NcclLayout;
use nearnic_core::place::Rails;
use nearnic_core::settings::Settings;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match NcclLayout::parse(&nearnic_core::text::decoded(bytes)) {
        Err(cause) => assert!(!cause.chars().any(char::is_control)),
        Ok(layout) => {
            let mut node = sample::NODE.clone();
            layout.apply(&mut node);
            assert!(!Rails::choose(&node, &Settings::default()).all().is_empty());
        }
    }
});
