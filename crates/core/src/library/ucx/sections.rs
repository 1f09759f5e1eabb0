//! The lines that limit a section of `ucx.conf` to some machines:
//!
//! ```text
//! [Vera Rubin]
//! CPU model=Vera
//! UCX_MAX_RNDV_RAILS=4
//! ```
//!
//! Where such a line does not match, UCX skips the rest of its section. The names are those of UCX 1.22.

use wildmatch::WildMatch;

/// What UCX calls a processor that it does not know.
const UNKNOWN: &str = "unknown";

/// What a section's line asks about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    CpuVendor,
    CpuModel,
    /// The machine's name in its DMI table.
    Product,
}

impl Filter {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "CPU vendor" => Some(Self::CpuVendor),
            "CPU model" => Some(Self::CpuModel),
            "Product name" => Some(Self::Product),
            _ => None,
        }
    }

    /// `pattern` is a glob, whose case does not matter. `actual` is what this machine has, if that is known.
    pub fn matches(pattern: &str, actual: Option<&str>) -> bool {
        WildMatch::new_case_insensitive(pattern).matches(actual.unwrap_or(UNKNOWN))
    }
}

/// A processor, as it identifies itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Processor {
    /// The vendor's string and the signature, from the CPUID instruction.
    X86 { vendor: [u8; 12], signature: u32 },
    /// The Main ID Register.
    Arm { midr: u32 },
}

impl Processor {
    pub fn vendor(self) -> Option<&'static str> {
        match self {
            Self::X86 { vendor, .. } => match &vendor {
                b"GenuineIntel" => Some("Intel"),
                b"AuthenticAMD" => Some("AMD"),
                b"CentaurHauls" | b"  Shanghai  " => Some("Zhaoxin"),
                _ => None,
            },
            Self::Arm { midr } => match midr >> 24 {
                0x46 => Some("Fujitsu ARM"),
                // Grace's cores carry Arm's own id, so UCX takes them all for NVIDIA's.
                0x41 | 0x4e => Some("Nvidia"),
                _ => Some("Generic ARM"),
            },
        }
    }

    pub fn model(self) -> Option<&'static str> {
        match self {
            Self::X86 { signature, .. } => x86_model(self.vendor()?, signature),
            Self::Arm { midr } => Some(match (self.vendor()?, (midr >> 4) & 0xfff) {
                ("Nvidia", 0xd4f) => "Grace",
                ("Nvidia", 0x010) => "Vera",
                ("Fujitsu ARM", 0x001) => "FUJITSU-A64FX",
                ("Fujitsu ARM", 0x003) => "FUJITSU-MONAKA",
                _ => "ARM 64-bit",
            }),
        }
    }
}

fn x86_model(vendor: &str, signature: u32) -> Option<&'static str> {
    let nibble = |at: u32| (signature >> at) & 0xf;
    let mut family = nibble(8);
    if family == 0xf {
        family += (signature >> 20) & 0xff;
    }
    let model = (nibble(16) << 4) | nibble(4);
    Some(match (vendor, family, model) {
        ("Intel", 6, 0x1a | 0x1e | 0x1f | 0x2e) => "Nehalem",
        ("Intel", 6, 0x25 | 0x2c | 0x2f) => "Westmere",
        ("Intel", 6, 0x2a | 0x2d) => "SandyBridge",
        ("Intel", 6, 0x3a | 0x3e) => "IvyBridge",
        ("Intel", 6, 0x3c | 0x3f | 0x45 | 0x46) => "Haswell",
        ("Intel", 6, 0x3d | 0x47 | 0x4f | 0x56) => "Broadwell",
        ("Intel", 6, 0x4e | 0x55 | 0x5e) => "Skylake",
        ("Intel", 6, 0x6a | 0x6c | 0x7e) => "Icelake",
        ("Intel", 6, 0xcf) => "Emerald Rapids",
        ("AMD", 0x17, 0x29) => "Naples",
        ("AMD", 0x17, 0x31) => "Rome",
        ("AMD", 0x19, 0x00 | 0x01) => "Milan",
        ("AMD", 0x19, 0x11 | 0x90) => "Genoa",
        ("AMD", 0x1a, _) => "Turin",
        ("Zhaoxin", 6, 0x0f) => "Zhangjiang",
        ("Zhaoxin", 7, 0x1b) => "Wudaokou",
        ("Zhaoxin", 7, 0x3b) => "Lujiazui",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processors_have_the_names_that_ucx_gives_them() {
        let x86 = |vendor: &[u8; 12], signature| Processor::X86 {
            vendor: *vendor,
            signature,
        };
        for (processor, vendor, model) in [
            (x86(b"AuthenticAMD", 0x00a0_0f11), "AMD", Some("Milan")),
            (x86(b"AuthenticAMD", 0x00b0_0f21), "AMD", Some("Turin")),
            (x86(b"GenuineIntel", 0x0006_06a6), "Intel", Some("Icelake")),
            // Sapphire Rapids.
            (x86(b"GenuineIntel", 0x0008_06f8), "Intel", None),
            (
                Processor::Arm { midr: 0x410f_d4f0 },
                "Nvidia",
                Some("Grace"),
            ),
            (
                Processor::Arm { midr: 0x461f_0010 },
                "Fujitsu ARM",
                Some("FUJITSU-A64FX"),
            ),
        ] {
            assert_eq!(
                (processor.vendor(), processor.model()),
                (Some(vendor), model)
            );
        }
    }
}
