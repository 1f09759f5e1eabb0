//! CPU, GPU and device lists, addresses, and what launchers say.
#![no_main]
mod sample;
use nearnic_core::env::launcher::Launcher;
use nearnic_core::env::{Vars, dialect::DIALECTS, lists, visible};
use nearnic_core::node::{CpuSet, GpuVendor, PciAddress, Subnet};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(cpus) = text.parse::<CpuSet>() {
        assert_eq!(cpus.to_string().parse(), Ok(cpus));
    }
    CpuSet::from_mask(text);
    PciAddress::parse(text)
        .inspect(|address| assert_eq!(PciAddress::parse(&address.to_string()), Some(*address)));
    Subnet::parse(text)
        .inspect(|subnet| assert_eq!(Subnet::parse(&subnet.to_string()), Some(*subnet)));
    DIALECTS
        .iter()
        .for_each(|dialect| drop(lists::read(dialect, &sample::NODE, text)));

    let lines: Vec<_> = text.lines().collect();
    let mut node = sample::NODE.clone();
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
    if let Ok(identity) = Launcher(get).identity() {
        assert!(
            identity
                .count
                .is_none_or(|count| identity.local_rank < count)
        );
    }
});
