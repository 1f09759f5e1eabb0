//! The kernel's routes. All tables are read, since sites give each rail a table of its own.

use super::ProbeError;
use crate::netlink::{attributes, dump, word};
use nearnic_core::node::IpNetwork;
use rustix::net::AddressFamily;
use std::net::IpAddr;

/// All the tables above 255 have one number here.
pub type Table = u8;

// From linux/rtnetlink.h.
pub const MAIN_TABLE: Table = 254;
const RTM_GETROUTE: u16 = 26;
const RTN_UNICAST: u8 = 1;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_MULTIPATH: u16 = 9;
const ROUTE_HEADING: usize = 12;

/// Calls `each` with the number of an interface, and the destination and the table of a route that leaves by it.
pub fn for_each(mut each: impl FnMut(u32, IpNetwork, Table)) -> Result<(), ProbeError> {
    let dumped = dump(None, RTM_GETROUTE, &[0; ROUTE_HEADING], |route| {
        let (heading, rest) = route.split_at_checked(ROUTE_HEADING)?;
        let (family, prefix, table, kind) = (heading[0], heading[1], heading[4], heading[7]);
        if kind != RTN_UNICAST {
            return None;
        }
        let (mut destination, mut exits) = ([0; 16], Vec::new());
        for (kind, value) in attributes(rest) {
            match kind {
                RTA_DST => destination.get_mut(..value.len())?.copy_from_slice(value),
                RTA_OIF => exits.extend(word(value, 0)),
                // A hop is laid out as an attribute is, and its value starts with its interface.
                RTA_MULTIPATH => exits.extend(attributes(value).flat_map(|(_, hop)| word(hop, 0))),
                _ => {}
            }
        }
        let address = match AddressFamily::from_raw(family.into()) {
            AddressFamily::INET => IpAddr::from(*destination.first_chunk::<4>()?),
            AddressFamily::INET6 => IpAddr::from(destination),
            _ => return None,
        };
        for exit in exits {
            each(exit, IpNetwork { address, prefix }, table);
        }
        Some(())
    });
    dumped.map_err(|cause| ProbeError::failed("the routing tables", &cause))
}
