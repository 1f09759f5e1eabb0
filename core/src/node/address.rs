//! PCI addresses and InfiniBand GIDs.

use std::fmt;
use std::net::Ipv6Addr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    /// Reads `0000:3b:00.1`; the domain may be wider than 16 bits, or absent.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, function) = text.trim().rsplit_once('.')?;
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        let byte = |hex| u8::from_str_radix(hex, 16).ok();
        let domain = u32::from_str_radix(domain, 16).ok()?;
        Some(Self {
            domain,
            bus: byte(bus)?,
            device: byte(device)?,
            function: byte(function)?,
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{:04x}:{:02x}:{:02x}.{:x}",
            self.domain, self.bus, self.device, self.function
        )
    }
}

/// The first 64 bits of a GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet(pub u64);

impl Subnet {
    pub const LINK_LOCAL: Self = Self(0xfe80 << 48);

    /// Reads a prefix (`fec0:0:0:1`, `fe80::`, `0xfe80000000000000`) or a whole GID.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_suffix("/64").unwrap_or(text);
        let digits = text
            .strip_prefix("0x")
            .or_else(|| text.strip_prefix("0X"))
            .unwrap_or(text);
        if digits.len() == 16 && !digits.contains(':') {
            return u64::from_str_radix(digits, 16).ok().map(Self);
        }
        let prefix = || (text.split(':').count() == 4).then(|| format!("{text}::").parse().ok())?;
        text.parse().ok().or_else(prefix).map(Self::of)
    }

    fn of(gid: Ipv6Addr) -> Self {
        Self((gid.to_bits() >> 64) as u64)
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [a, b, c, d] = [48, 32, 16, 0].map(|shift| (self.0 >> shift) as u16);
        write!(f, "{a:x}:{b:x}:{c:x}:{d:x}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RoceVersion {
    V1,
    V2,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gid {
    pub index: u32,
    pub value: Ipv6Addr,
    /// Only sysfs records this.
    pub version: Option<RoceVersion>,
}

impl Gid {
    /// `None` also for the unused entries of a GID table, whose low half is zero.
    pub fn parse(index: u32, text: &str) -> Option<Self> {
        let value: Ipv6Addr = text.trim().parse().ok()?;
        (value.to_bits() as u64 != 0).then_some(Self {
            index,
            value,
            version: None,
        })
    }

    pub fn subnet(&self) -> Subnet {
        Subnet::of(self.value)
    }

    /// Ethernet ports make their first GID from the MAC address, with `ff:fe` in the middle.
    pub fn is_from_mac(&self) -> bool {
        self.value.octets()[11..13] == [0xff, 0xfe]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_round_trip() {
        for text in ["0000:3b:00.1", "10000:00:04.0"] {
            assert_eq!(PciAddress::parse(text).unwrap().to_string(), text);
        }
        assert_eq!(
            PciAddress::parse("3B:00.1"),
            PciAddress::parse("0000:3b:00.1")
        );
        assert_eq!(PciAddress::parse("scif_dma_0"), None);
    }

    #[test]
    fn subnets_in_every_spelling() {
        for text in [
            "fec0:0:0:1",
            "FEC0:0000:0000:0001",
            "0xfec0000000000001",
            "fec0:0:0:1::/64",
            "fec0:0:0:1:2:3:4:5",
        ] {
            assert_eq!(
                Subnet::parse(text),
                Some(Subnet(0xfec0_0000_0000_0001)),
                "{text}"
            );
        }
        assert_eq!(Subnet::parse("fec0:0:1"), None);
    }
}
