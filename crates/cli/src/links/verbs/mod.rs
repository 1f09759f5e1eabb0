//! libibverbs, loaded at run time and made safe: a port with a buffer that peers may write to, and its queue pairs.
//!
//! Ports and their buffers are left to the process's end.

mod queue_pair;
mod sys;

pub use queue_pair::{Endpoint, QueuePair};

use crate::libraries::{self, LibraryError};
use nearnic_core::node::{self, Link, Subnet};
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
    match result.is_null() {
        true => Err(VerbsError::Call(call, io::Error::last_os_error())),
        false => Ok(result),
    }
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
    /// InfiniBand and Omni-Path: the subnet's prefix if it is known, and the LID in it.
    Lid(Option<u64>, u16),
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
    lkey: u32,
}

// SAFETY: libibverbs is thread-safe, and a port is only read once it is open.
unsafe impl Sync for Port {}

impl Verbs {
    pub fn load() -> Result<Self, LibraryError> {
        let library = libraries::load(None, &["libibverbs.so.1"])?;
        Ok(Self(Box::leak(sys::Functions::of(&library)?.into())))
    }

    fn device(&self, card: &str) -> Option<*mut sys::Device> {
        let mut count = 0;
        // SAFETY: the list is NULL or has `count` devices, each with a name, and it is never freed.
        unsafe {
            let list = (self.0.get_device_list)(&mut count);
            let mut devices = slice(list, usize::try_from(count).ok()?).iter().copied();
            devices.find(|&device| {
                c_str((self.0.get_device_name)(device))
                    .is_some_and(|it| it.to_bytes() == card.as_bytes())
            })
        }
    }

    /// The buffer is taken from the memory that the calling thread prefers.
    pub fn open(&self, card: &str, port: &node::Port) -> Result<Port, VerbsError> {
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
            let route = match gid {
                Some(gid) => Route::Roce(gid.value),
                None => Route::Lid(port.subnet().map(|Subnet(prefix)| prefix), port_attr.lid),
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
                lkey: mr.lkey,
            })
        }
    }
}
