//! libibverbs, loaded at run time and made safe: a port with a buffer that peers may write to, and its queue pairs.
//!
//! Ports and their buffers are left to the process's end.

mod options;
mod queue_pair;
mod sys;

pub use options::Options;
pub use queue_pair::{Endpoint, QueuePair};

use crate::libraries::{self, LibraryError};
use nearnic_core::node::{self, Link};
use nearnic_pmix::{c_str, slice};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use std::io;
use std::net::Ipv6Addr;
use std::ptr::null_mut;

/// The largest write, which is enough to fill any link.
pub const BUFFER_BYTES: usize = 256 << 10;
/// What soft-RoCE gives for its vendor.
const NO_VENDOR: u32 = 0xff_ffff;

#[derive(Debug, thiserror::Error)]
pub enum VerbsError {
    #[error("libibverbs does not list it; install its provider (ibverbs-providers or rdma-core)")]
    Unlisted,
    #[error("it has no RoCE address")]
    NoGid,
    #[error(
        "it is no member of the partition; check UCX_IB_PKEY and the subnet manager's partitions"
    )]
    NoPartition,
    #[error("ibv_{0} failed: {1}")]
    Call(&'static str, io::Error),
}

impl VerbsError {
    pub fn on(&self, port: &str) -> String {
        let refusals = [libc::ENOMEM, libc::EPERM].map(Some);
        match (self, getrlimit(Resource::Memlock).current) {
            (Self::Call(call, error), Some(limit))
                if refusals.contains(&error.raw_os_error()) && *call != "open_device" =>
            {
                let limit = limit >> 10;
                format!(
                    "too little locked memory: `ulimit -l` is {limit} KiB in the job, and should be unlimited"
                )
            }
            _ => format!("{port}: {self}"),
        }
    }
}

fn made<T>(call: &'static str, result: *mut T) -> Result<*mut T, VerbsError> {
    if result.is_null() {
        return Err(VerbsError::Call(call, io::Error::last_os_error()));
    }
    Ok(result)
}

fn done(call: &'static str, status: i32) -> Result<(), VerbsError> {
    match status {
        0 => Ok(()),
        errno => Err(VerbsError::Call(call, io::Error::from_raw_os_error(errno))),
    }
}

/// How a port is reached.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Route {
    /// InfiniBand and Omni-Path.
    Lid {
        lid: u16,
        gid: Ipv6Addr,
        /// Whether packets need a global route header, as those of some virtual functions do.
        needs_header: bool,
    },
    Roce(Ipv6Addr),
}

/// What a peer needs to write to a port's buffer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Address {
    route: Route,
    mtu: u32,
    buffer: u64,
    rkey: u32,
}

pub struct Verbs(&'static sys::Functions);

pub struct Port {
    pub name: String,
    pub address: Address,
    pub is_software: bool,
    verbs: &'static sys::Functions,
    context: *mut sys::Context,
    pd: *mut sys::Pd,
    number: u8,
    gid_index: u8,
    partition_index: u16,
    service_level: u8,
    traffic_class: u8,
    lkey: u32,
}

// SAFETY: libibverbs is thread-safe, and a port is only read once it is open.
unsafe impl Sync for Port {}

impl Verbs {
    pub fn load() -> Result<Self, LibraryError> {
        let library = libraries::load(None, &["libibverbs.so.1"])?;
        Ok(Self(Box::leak(sys::Functions::load(&library)?.into())))
    }

    fn device(&self, card: &str) -> Option<*mut sys::Device> {
        let mut count = 0;
        // SAFETY: the list is NULL or has `count` devices, each with a name, and it is never freed.
        unsafe {
            let list = (self.0.get_device_list)(&mut count);
            let mut devices = slice(list, usize::try_from(count).ok()?).iter().copied();
            devices.find(|&device| {
                c_str((self.0.get_device_name)(device))
                    .is_some_and(|name| name.to_bytes() == card.as_bytes())
            })
        }
    }

    /// The buffer is taken from the memory that the calling thread prefers.
    pub fn open(
        &self,
        card: &str,
        port: &node::Port,
        options: &Options,
    ) -> Result<Port, VerbsError> {
        let (verbs, number) = (self.0, port.number as u8);
        let device = self.device(card).ok_or(VerbsError::Unlisted)?;
        let gid = (port.link == Link::Roce).then(|| port.best_gid().ok_or(VerbsError::NoGid));
        let gid = gid.transpose()?;
        let (mut device_attr, mut port_attr) = <(sys::DeviceAttr, sys::PortAttr)>::default();
        let access =
            sys::ACCESS_LOCAL_WRITE | sys::ACCESS_REMOTE_WRITE | sys::ACCESS_RELAXED_ORDERING;
        // SAFETY: each pointer is checked before it is used, and the attributes are as large as the header's. The buffer
        // is a new mapping that is never unmapped, and no reference is ever made to it.
        unsafe {
            let context = made("open_device", (verbs.open_device)(device))?;
            done(
                "query_device",
                (verbs.query_device)(context, &mut device_attr),
            )?;
            done(
                "query_port",
                (verbs.query_port)(context, number, &mut port_attr),
            )?;
            let pd = made("alloc_pd", (verbs.alloc_pd)(context))?;
            // Its pages are placed when they are registered. If there are none, that call fails too.
            let (protection, flags) = (
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            );
            let buffer = libc::mmap(null_mut(), BUFFER_BYTES, protection, flags, -1, 0);
            let mr = (verbs.reg_mr_iova2)(pd, buffer, BUFFER_BYTES, buffer as u64, access);
            let mr = &*made("reg_mr", mr)?;
            let (route, partition_index) = match gid {
                Some(gid) => (Route::Roce(gid.value), 0),
                None => self.infiniband_route(context, number, &port_attr, options)?,
            };
            Ok(Port {
                name: format!("{card}:{number}"),
                address: Address {
                    route,
                    mtu: port_attr.active_mtu,
                    buffer: buffer as u64,
                    rkey: mr.rkey,
                },
                is_software: device_attr.vendor_id == NO_VENDOR,
                verbs,
                context,
                pd,
                number,
                gid_index: gid.map_or(0, |gid| gid.index as u8),
                partition_index,
                service_level: options.service_level.unwrap_or(0),
                traffic_class: options.traffic_class(gid.and_then(|gid| gid.version)),
                lkey: mr.lkey,
            })
        }
    }

    /// How a port is reached, and the index of its partition.
    ///
    /// # Safety
    /// `context` must be an open device.
    unsafe fn infiniband_route(
        &self,
        context: *mut sys::Context,
        number: u8,
        attributes: &sys::PortAttr,
        options: &Options,
    ) -> Result<(Route, u16), VerbsError> {
        let mut gid = sys::Gid::default();
        // An entry that cannot be read stays 0, which is no partition.
        let mut keys = vec![0; attributes.pkey_tbl_len.into()];
        // SAFETY: the device is open, and each result has a place.
        unsafe {
            if (self.0.query_gid)(context, number, 0, &mut gid) != 0 {
                return Err(VerbsError::Call("query_gid", io::Error::last_os_error()));
            }
            for (index, key) in (0..).zip(&mut keys) {
                (self.0.query_pkey)(context, number, index, key);
                *key = u16::from_be(*key);
            }
        }
        let partition = options.partition_index(&keys);
        let gid = Ipv6Addr::from(gid.0);
        let is_local_prefix = matches!(gid.segments(), [0xfe80 | 0xfec0, 0, 0, ..]);
        let route = Route::Lid {
            lid: attributes.lid,
            gid,
            needs_header: attributes.flags & sys::QPF_GRH_REQUIRED != 0 || !is_local_prefix,
        };
        Ok((route, partition.ok_or(VerbsError::NoPartition)? as u16))
    }
}

impl Port {
    /// Verbs numbers the sizes from 1, for 256 bytes, to 5, for 4,096.
    pub fn mtu_bytes(&self) -> u32 {
        128 << self.address.mtu.min(5)
    }
}
