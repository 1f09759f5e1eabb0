//! NCCL's topology file.
#![no_main]
mod sample;
use nearnic_core::node::nccl_layout::NcclLayout;
use nearnic_core::rails::Rails;
use nearnic_core::settings::Settings;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match NcclLayout::parse(&nearnic_core::text::decoded(bytes)) {
        Err(cause) => assert!(sample::is_one_line(&cause)),
        Ok(layout) => {
            let mut snapshot = sample::SNAPSHOT.clone();
            layout.apply(&mut snapshot.node);
            assert!(
                !Rails::find(&snapshot, &Settings::default())
                    .all()
                    .is_empty()
            );
        }
    }
});
