//! What UCX would compare a section of `ucx.conf` with on this machine.

use super::files;
use nearnic_core::library::ucx::{Filter, Processor};
use std::path::Path;

const PRODUCT_NAME: &str = "/sys/devices/virtual/dmi/id/product_name";

/// Tells whether this machine matches each filter's pattern.
pub fn match_this_machine(filters: &[(Filter, &str)]) -> bool {
    filters.iter().all(|&(filter, pattern)| match filter {
        Filter::CpuVendor => Filter::matches(pattern, processor().and_then(Processor::vendor)),
        Filter::CpuModel => Filter::matches(pattern, processor().and_then(Processor::model)),
        Filter::Product => Filter::matches(pattern, read(PRODUCT_NAME).as_deref()),
    })
}

fn read(path: &str) -> Option<String> {
    let text = files::read_text(Path::new(path), 1 << 20).ok()?;
    Some(text.trim().into())
}

#[cfg(target_arch = "x86_64")]
fn processor() -> Option<Processor> {
    use std::arch::x86_64::__cpuid;
    // SAFETY: every x86-64 processor has this instruction, with these two leaves.
    #[allow(unused_unsafe, reason = "older releases of Rust need it")]
    let (name, version) = unsafe { (__cpuid(0), __cpuid(1)) };
    let vendor = [name.ebx, name.edx, name.ecx].map(u32::to_le_bytes);
    Some(Processor::X86 {
        vendor: vendor.as_flattened().try_into().ok()?,
        signature: version.eax,
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn processor() -> Option<Processor> {
    let text = read("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1")?;
    let midr = u32::from_str_radix(text.strip_prefix("0x")?, 16).ok()?;
    Some(Processor::Arm { midr })
}
