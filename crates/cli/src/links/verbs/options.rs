//! The choices that a connection needs, made as UCX makes them, so that the test takes the way that jobs take.

use nearnic_core::node::RoceVersion;
use nearnic_core::text::{quoted, trimmed};

const FULL_MEMBER: u16 = 0x8000;
/// UCX's default for RoCE version 2: DSCP 26, with ECN on.
const ROCE_V2_TRAFFIC_CLASS: u8 = 106;

/// What the site or the job has told UCX. `None` is UCX's `auto`.
#[derive(Debug, Default, PartialEq)]
pub struct Options {
    pub partition: Option<u16>,
    pub service_level: Option<u8>,
    traffic_class: Option<u8>,
}

impl Options {
    /// `lookup` gives the value of one of UCX's variables.
    pub fn read(lookup: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let number = |name: &str, most: u16| {
            let text = lookup(name).unwrap_or_default();
            let word = trimmed(&text).to_ascii_lowercase();
            let parsed = match word.strip_prefix("0x") {
                Some(digits) => u16::from_str_radix(digits, 16),
                None if word.is_empty() || word == "auto" => return Ok(None),
                None => word.parse(),
            };
            match parsed {
                Ok(number) if number <= most => Ok(Some(number)),
                _ => Err(format!(
                    "{name}={} is not valid; use auto or a number up to {most}",
                    quoted(&text)
                )),
            }
        };
        Ok(Self {
            partition: number("UCX_IB_PKEY", !FULL_MEMBER)?,
            service_level: number("UCX_IB_SL", 15)?.map(|level| level as u8),
            traffic_class: number("UCX_IB_TRAFFIC_CLASS", 255)?.map(|class| class as u8),
        })
    }

    /// `version` is that of a RoCE port's address.
    pub fn traffic_class(&self, version: Option<RoceVersion>) -> u8 {
        match (self.traffic_class, version) {
            (Some(class), _) => class,
            (None, Some(RoceVersion::V2)) => ROCE_V2_TRAFFIC_CLASS,
            (None, _) => 0,
        }
    }

    /// Which entry of a port's table of partition keys to use: the first of which the port is a full member, or else
    /// the first that is in use. Two limited members cannot reach each other, so of `0x7fff, 0x8001` it is the second.
    pub fn partition_index(&self, table: &[u16]) -> Option<usize> {
        let is_allowed = |key: u16| {
            let partition = key & !FULL_MEMBER;
            partition != 0 && self.partition.is_none_or(|wanted| wanted == partition)
        };
        let is_full_member = |&key: &u16| is_allowed(key) && key & FULL_MEMBER != 0;
        let full = table.iter().position(is_full_member);
        full.or_else(|| table.iter().position(|&key| is_allowed(key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variable: &str, value: &str) -> Result<Options, String> {
        Options::read(|name| (name == variable).then(|| value.into()))
    }

    #[test]
    fn the_partition_is_the_one_that_ucx_takes() {
        for (wanted, table, index) in [
            ("auto", &[0xffff, 0x8001][..], Some(0)),
            ("", &[0x7fff, 0, 0x8001], Some(2)),
            ("AUTO", &[0x8000, 0x7fff, 0x0001], Some(1)),
            (" 0x2 ", &[0xffff, 0x0002, 0x8002], Some(2)),
            ("0x2", &[0xffff], None),
        ] {
            let options = with("UCX_IB_PKEY", wanted).unwrap();
            assert_eq!(options.partition_index(table), index, "{wanted} {table:x?}");
        }
        assert!(with("UCX_IB_PKEY", "0x8001").is_err());
    }

    #[test]
    fn the_traffic_class_is_the_sites_or_else_ucxs_default() {
        let class = |value, version| {
            with("UCX_IB_TRAFFIC_CLASS", value).map(|options| options.traffic_class(version))
        };
        assert_eq!(class("auto", Some(RoceVersion::V2)), Ok(106));
        assert_eq!(class("auto", Some(RoceVersion::V1)), Ok(0));
        assert_eq!(class("41", Some(RoceVersion::V2)), Ok(41));
        assert!(class("256", None).is_err());
    }
}
