//! What the kernel tells any user over netlink: whose queue pairs each card has, and each TCP socket's bytes.

use nearnic_os::netlink::{attribute, attributes, dump, field, text, word};
use rustix::io::Errno;
use rustix::net::AddressFamily;
use rustix::net::netlink::{RDMA, SOCK_DIAG};
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr};

// From rdma/rdma_netlink.h and rdma/ib_user_ioctl_verbs.h.
const NLDEV_GET: u16 = (5 << 10) | 1;
const NLDEV_RES_QP_GET: u16 = (5 << 10) | 10;
const DEV_INDEX: u16 = 1;
const DEV_NAME: u16 = 2;
const PORT_INDEX: u16 = 3;
const RES_QP: u16 = 19;
const RES_LQPN: u16 = 21;
const RES_RQ_PSN: u16 = 23;
const RES_SQ_PSN: u16 = 24;
const RES_TYPE: u16 = 26;
const RES_STATE: u16 = 27;
const RES_PID: u16 = 28;
const QPT_RC: u8 = 2;
const QPS_RTR: u8 = 2;

// From linux/sock_diag.h, linux/inet_diag.h and linux/tcp.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_INFO: u16 = 2;
const TCP_ESTABLISHED: u32 = 1;
const DIAG_REQUEST: usize = 56;
const DIAG_MESSAGE: usize = 72;
const BYTES_ACKED: usize = 120;
const BYTES_RECEIVED: usize = 128;

/// A program's queue pair.
pub struct QueuePair {
    /// The thread that made it.
    pub thread: u32,
    /// As in `mlx5_0:1`.
    pub port: String,
    pub number: u32,
    pub is_connected: bool,
    /// The sequence numbers of the next packet to send and to receive.
    pub sequence: [u32; 2],
}

impl QueuePair {
    /// The packets since its sequence numbers were `earlier`. They have 24 bits, so a fast link is undercounted.
    pub fn packets_since(&self, earlier: [u32; 2]) -> u64 {
        let rise =
            |way: usize| u64::from(self.sequence[way].wrapping_sub(earlier[way]) & 0xff_ffff);
        rise(0) + rise(1)
    }
}

pub fn queue_pairs() -> io::Result<Vec<QueuePair>> {
    let mut cards = Vec::new();
    let listed = dump(Some(RDMA), NLDEV_GET, &[], |card| {
        cards.push((word(attribute(card, DEV_INDEX)?, 0)?, text(card, DEV_NAME)?));
        Some(())
    });
    let mut pairs = Vec::new();
    match listed {
        // A kernel without an RDMA stack.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::PROTONOSUPPORT) => {
            return Ok(pairs);
        }
        listed => listed?,
    }
    for (index, card) in cards {
        let request = [
            &8u16.to_ne_bytes()[..],
            &DEV_INDEX.to_ne_bytes(),
            &index.to_ne_bytes(),
        ]
        .concat();
        dump(Some(RDMA), NLDEV_RES_QP_GET, &request, |body| {
            for (_, entry) in attributes(attribute(body, RES_QP)?) {
                let number = |kind| word(attribute(entry, kind)?, 0);
                let byte = |kind| attribute(entry, kind)?.first().copied();
                // The kernel's own have no process.
                let (Some(thread), Some(port)) = (number(RES_PID), number(PORT_INDEX)) else {
                    continue;
                };
                pairs.push(QueuePair {
                    thread,
                    port: format!("{card}:{port}"),
                    number: number(RES_LQPN).unwrap_or(0),
                    is_connected: byte(RES_TYPE) == Some(QPT_RC)
                        && byte(RES_STATE) >= Some(QPS_RTR),
                    sequence: [RES_SQ_PSN, RES_RQ_PSN].map(|kind| number(kind).unwrap_or(0)),
                });
            }
            Some(())
        })?;
    }
    Ok(pairs)
}

#[derive(Clone, Copy)]
pub struct Connection {
    /// This end's.
    pub address: IpAddr,
    /// Sent and received.
    pub bytes: u64,
}

/// The connections that may lead to a rank on another host, by their sockets' inodes.
pub fn tcp_connections(own_addresses: &[IpAddr]) -> io::Result<HashMap<u32, Connection>> {
    let mut sockets = HashMap::new();
    for family in [AddressFamily::INET, AddressFamily::INET6] {
        let mut request = [0; DIAG_REQUEST];
        request[..3].copy_from_slice(&[
            family.as_raw() as u8,
            libc::IPPROTO_TCP as u8,
            1 << (INET_DIAG_INFO - 1),
        ]);
        request[4..8].copy_from_slice(&(1u32 << TCP_ESTABLISHED).to_ne_bytes());
        dump(Some(SOCK_DIAG), SOCK_DIAG_BY_FAMILY, &request, |socket| {
            let address = |at| match family {
                AddressFamily::INET => field::<4>(socket, at).map(IpAddr::from),
                _ => field(socket, at).map(|bytes| Ipv6Addr::from(bytes).to_canonical()),
            };
            let (port, own, peer) = (
                u16::from_be_bytes(field(socket, 6)?),
                address(8)?,
                address(24)?,
            );
            // Ranks cannot listen below 1024, as web and file servers do.
            if port >= 1024 && peer != own && !peer.is_loopback() && !own_addresses.contains(&peer)
            {
                let info = attribute(socket.get(DIAG_MESSAGE..)?, INET_DIAG_INFO)?;
                let count = |at| field(info, at).map(u64::from_ne_bytes);
                let bytes = count(BYTES_ACKED)? + count(BYTES_RECEIVED)?;
                sockets.insert(
                    word(socket, 68)?,
                    Connection {
                        address: own,
                        bytes,
                    },
                );
            }
            Some(())
        })?;
    }
    Ok(sockets)
}
