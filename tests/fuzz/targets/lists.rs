//! CPU, GPU and device lists, addresses, bindings, and what launchers say.
#![no_main]
mod sample;
use nearnic_core::library::{DIALECTS, lists};
use nearnic_core::node::{CpuSet, GpuVendor, PciAddress, Subnet};
use nearnic_core::render::Binding;
use nearnic_core::request::launcher::Launcher;
use nearnic_core::request::visible;
use nearnic_core::vars::Vars;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(cpus) = text.parse::<CpuSet>() {
        assert_eq!(cpus.to_string().parse(), Ok(cpus));
    }
    if let Ok(binding) = Binding::from_variable(text) {
        assert_eq!(Binding::from_variable(&binding.to_string()), Ok(binding));
    }
    CpuSet::from_mask(text);
    PciAddress::parse(text)
        .inspect(|address| assert_eq!(PciAddress::parse(&address.to_string()), Some(*address)));
    Subnet::parse(text)
        .inspect(|subnet| assert_eq!(Subnet::parse(&subnet.to_string()), Some(*subnet)));
    DIALECTS
        .iter()
        .for_each(|dialect| drop(lists::read(dialect, &sample::SNAPSHOT.node, text)));

    let lines: Vec<_> = text.lines().collect();
    let mut node = sample::SNAPSHOT.node.clone();
    for vendor in [GpuVendor::Nvidia, GpuVendor::Amd, GpuVendor::Intel] {
        node.gpus
            .iter_mut()
            .for_each(|gpu| (gpu.vendor, gpu.uuid) = (vendor, Some("GPU-é1".into())));
        visible::visibility(&node, &Vars::from_entries(&lines), false);
    }
    let get = |name: &str| {
        lines
            .iter()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
            .map(String::from)
    };
    if let Ok(launched) = Launcher(get).launched() {
        assert!(
            launched
                .count
                .is_none_or(|count| launched.local_rank < count)
        );
    }
});
