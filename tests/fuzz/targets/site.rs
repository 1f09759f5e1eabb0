//! The site file, with its host lists and templates.
#![no_main]
mod sample;
use nearnic_core::settings::{Layer, Layers};
use nearnic_core::vars::Vars;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = nearnic_core::text::decoded(bytes);
    let layers = match Layer::from_site_file("site.toml".as_ref(), &text, "gpu007.example") {
        Ok(site) => Layers {
            site,
            ..Layers::default()
        },
        Err(error) => return assert!(sample::is_one_line(&error.to_string())),
    };
    match layers.resolve() {
        Ok(settings) => sample::check_plan(&sample::SNAPSHOT, &settings, Vars::default()),
        Err(error) => assert!(sample::is_one_line(&error.to_string())),
    }
});
