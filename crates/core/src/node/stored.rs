//! The values that are stored as the text that people write for them, such as `0-3,8`.

use super::{CpuSet, IpNetwork, PciAddress, PciId};
use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;

/// Parses a string without copying it, since a fleet's captures hold millions.
struct Parsed<T> {
    expected: &'static str,
    parse: fn(&str) -> Option<T>,
}

impl<T> Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        (self.parse)(text).ok_or_else(|| E::invalid_value(Unexpected::Other("text"), &self))
    }
}

macro_rules! stored_as_text {
    ($($type:ty, $expected:literal, $parse:expr;)*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Parsed { expected: $expected, parse: $parse })
            }
        }
    )*};
}

stored_as_text! {
    CpuSet, "a CPU list such as 0-3,8", cpus_or_none;
    IpNetwork, "an address such as 10.1.0.7/24", IpNetwork::parse;
    PciAddress, "a PCI address such as 0000:3b:00.1", PciAddress::parse;
    PciId, "a PCI vendor, device and class such as 15b3:1021:0207", pci_id;
}

fn cpus_or_none(list: &str) -> Option<CpuSet> {
    if list.is_empty() {
        Some(CpuSet::default())
    } else {
        list.parse().ok()
    }
}

fn pci_id(text: &str) -> Option<PciId> {
    let mut numbers = text
        .splitn(3, ':')
        .map(|hex| u16::from_str_radix(hex, 16).ok());
    Some(PciId {
        vendor: numbers.next()??,
        device: numbers.next()??,
        class: numbers.next()??,
    })
}

/// Writes `15b3:1021:0207`.
impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{:04x}:{:04x}:{:04x}",
            self.vendor, self.device, self.class
        )
    }
}
