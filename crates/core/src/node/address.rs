//! PCI addresses, InfiniBand GIDs, and the subnets of both InfiniBand and IP.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The address of one PCI function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    /// The domain, which may be wider than 16 bits.
    pub domain: u32,
    /// The bus.
    pub bus: u8,
    /// The device on that bus.
    pub device: u8,
    /// The function of that device.
    pub function: u8,
}

impl PciAddress {
    /// Returns the address of function 0, which the functions of one adapter share.
    pub fn slot(self) -> Self {
        Self {
            function: 0,
            ..self
        }
    }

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

/// An IP address and the length of its subnet's prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IpNetwork {
    /// Any address on the subnet.
    pub address: IpAddr,
    /// How many leading bits the subnet's addresses share.
    pub prefix: u8,
}

impl IpNetwork {
    /// Reads `10.1.0.0/24`. An address alone is a subnet of one.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = match text.split_once('/') {
            Some((address, prefix)) => (address, Some(prefix.trim().parse().ok()?)),
            None => (text, None),
        };
        let address = address.trim().parse().ok()?;
        let prefix = prefix.unwrap_or(width(address));
        (prefix <= width(address)).then_some(Self { address, prefix })
    }

    /// Returns the subnet's first address, so that equal subnets compare equal.
    pub fn base(self) -> Self {
        let kept = !u128::MAX.checked_shr(self.prefix.into()).unwrap_or(0);
        let address = match self.address {
            IpAddr::V4(v4) => Ipv4Addr::from_bits(v4.to_bits() & (kept >> 96) as u32).into(),
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() & kept).into(),
        };
        Self { address, ..self }
    }

    pub fn contains(self, address: IpAddr) -> bool {
        Self { address, ..self }.base() == self.base()
    }

    pub fn includes(self, other: Self) -> bool {
        self.prefix <= other.prefix && self.contains(other.address)
    }

    pub fn is_link_local(self) -> bool {
        match self.address {
            IpAddr::V4(v4) => v4.is_link_local(),
            IpAddr::V6(v6) => v6.is_unicast_link_local(),
        }
    }

    pub(crate) fn is_one_address(self) -> bool {
        self.prefix == width(self.address)
    }
}

fn width(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

impl fmt::Display for IpNetwork {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

/// A subnet of InfiniBand or IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subnet {
    /// Its address is the subnet's first, so that equal subnets compare equal.
    Ipv4(IpNetwork),
    /// The first 64 bits of a GID.
    GidPrefix(u64),
}

impl Subnet {
    /// The prefix of link-local GIDs, which is also InfiniBand's default.
    pub const LINK_LOCAL: Self = Self::GidPrefix(0xfe80 << 48);
    /// The first 64 bits of every GID that holds an IPv4 address.
    pub(crate) const ANY_IPV4: Self = Self::GidPrefix(0);

    /// Reads a prefix (`fec0:0:0:1`, `fe80::`, `0xfe80000000000000`), a whole GID, or an IPv4 subnet
    /// or address (`10.1.0.0/24`).
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(subnet) = IpNetwork::parse(text).and_then(Self::of_ipv4) {
            return Some(subnet);
        }
        let text = text.strip_suffix("/64").unwrap_or(text);
        let digits = text
            .strip_prefix("0x")
            .or_else(|| text.strip_prefix("0X"))
            .unwrap_or(text);
        if digits.len() == 16 && !digits.contains(':') {
            return u64::from_str_radix(digits, 16).ok().map(Self::GidPrefix);
        }
        let gid: Ipv6Addr = match text.parse() {
            Ok(gid) => gid,
            Err(_) if text.split(':').count() == 4 => format!("{text}::").parse().ok()?,
            Err(_) => return None,
        };
        Some(match gid.to_ipv4_mapped() {
            Some(address) => Self::Ipv4(IpNetwork {
                address: address.into(),
                prefix: 32,
            }),
            None => Self::from_gid(gid),
        })
    }

    fn from_gid(gid: Ipv6Addr) -> Self {
        Self::GidPrefix((gid.to_bits() >> 64) as u64)
    }

    pub(crate) fn of_ipv4(network: IpNetwork) -> Option<Self> {
        network
            .address
            .is_ipv4()
            .then(|| Self::Ipv4(network.base()))
    }

    pub fn gid_prefix(self) -> Option<u64> {
        match self {
            Self::GidPrefix(prefix) => Some(prefix),
            Self::Ipv4(_) => None,
        }
    }

    pub(crate) fn ipv4(self) -> Option<IpNetwork> {
        match self {
            Self::Ipv4(network) => Some(network),
            Self::GidPrefix(_) => None,
        }
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Ipv4(network) => network.fmt(f),
            Self::GidPrefix(prefix) => {
                let [a, b, c, d] = [48, 32, 16, 0].map(|shift| (prefix >> shift) as u16);
                write!(f, "{a:x}:{b:x}:{c:x}:{d:x}")
            }
        }
    }
}

/// The encapsulation of a RoCE GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RoceVersion {
    /// Plain Ethernet, which no router passes.
    V1,
    /// Over UDP.
    V2,
}

/// One entry of a port's table of addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gid {
    /// Its place in the table.
    pub index: u32,
    /// The address.
    pub value: Ipv6Addr,
    /// Its encapsulation, which only sysfs records.
    pub version: Option<RoceVersion>,
}

impl Gid {
    /// Reads an entry. An unused one, whose low half is zero, gives `None`.
    pub fn parse(index: u32, text: &str) -> Option<Self> {
        let value: Ipv6Addr = text.trim().parse().ok()?;
        (value.to_bits() as u64 != 0).then_some(Self {
            index,
            value,
            version: None,
        })
    }

    /// Returns its first 64 bits.
    pub fn subnet(&self) -> Subnet {
        Subnet::from_gid(self.value)
    }

    pub fn is_ipv4(&self) -> bool {
        self.value.to_ipv4_mapped().is_some()
    }

    /// Tells whether it is made from a MAC address, with `ff:fe` in the middle, as an Ethernet
    /// port's first GID is.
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
                Some(Subnet::GidPrefix(0xfec0_0000_0000_0001)),
                "{text}"
            );
        }
        assert_eq!(Subnet::parse("fec0:0:1"), None);
    }

    #[test]
    fn ipv4_subnets_show_as_they_are_typed() {
        for (text, shown) in [
            ("10.1.2.3/24", Some("10.1.2.0/24")),
            ("10.1.2.3 / 9", Some("10.0.0.0/9")),
            ("0.0.0.0/0", Some("0.0.0.0/0")),
            ("10.1.2.3", Some("10.1.2.3/32")),
            (
                "0000:0000:0000:0000:0000:ffff:0a01:0203",
                Some("10.1.2.3/32"),
            ),
            ("10.1.2.3/33", None),
            ("10.1.2/24", None),
        ] {
            let parsed = Subnet::parse(text).map(|subnet| subnet.to_string());
            assert_eq!(parsed.as_deref(), shown, "{text}");
        }
    }
}
