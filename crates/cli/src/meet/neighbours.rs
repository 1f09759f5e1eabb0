//! Gathering the reports of one node's ranks, under a launcher that gives them no way to talk.
//!
//! The ranks all try to bind one abstract socket, named after the job. The first listens and prints.
//! The others send it their local rank and report, and wait for it to end.

use super::Gathered;
use crate::exec::launcher;
use nearnic_core::request::launcher::Launched;
use rustix::process::getuid;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

const MAX_REPORT_BYTES: u64 = 16 << 20;

pub struct Neighbours {
    address: SocketAddr,
    pub local_rank: usize,
    pub count: usize,
}

impl Neighbours {
    /// There are none unless a real launcher named the job and counted several ranks here.
    pub fn find(launched: Launched) -> Option<Self> {
        // A job's name can be longer than a socket's.
        let mut name = DefaultHasher::new();
        (getuid().as_raw(), launcher().job_name(launched.by)?).hash(&mut name);
        let name = format!("nearnic-ranks-{:x}", name.finish());
        Some(Self {
            address: SocketAddr::from_abstract_name(name).ok()?,
            local_rank: launched.local_rank,
            count: launched.count.filter(|&count| count > 1)?,
        })
    }

    pub fn gather(&self, report: &[u8], limit: Duration) -> io::Result<Gathered> {
        let deadline = Instant::now() + limit;
        loop {
            match UnixListener::bind_addr(&self.address) {
                Ok(listener) => return self.collect(listener, report, deadline).map(Some),
                Err(error) if error.kind() != ErrorKind::AddrInUse => return Err(error),
                Err(_) => {}
            }
            match UnixStream::connect_addr(&self.address) {
                Ok(stream) => return self.send(stream, report, limit).map(|()| None),
                Err(error) if Instant::now() > deadline => return Err(error),
                // The other has bound the name, and does not listen yet.
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    fn collect(
        &self,
        listener: UnixListener,
        report: &[u8],
        deadline: Instant,
    ) -> io::Result<Vec<Option<Vec<u8>>>> {
        let (sender, receiver) = channel();
        std::thread::Builder::new().spawn(move || {
            // Each stays open to the end, or its rank could reach this listener with its next report.
            let mut open = Vec::new();
            for stream in listener.incoming().flatten().map(Arc::new) {
                if require_own_user(&stream).is_err() {
                    continue;
                }
                open.push(Arc::clone(&stream));
                // A rank that stalls while it sends must not hide those that come after it.
                let sender = sender.clone();
                let _ = std::thread::Builder::new().spawn(move || receive(&stream, &sender));
            }
        })?;
        let mut reports = vec![None; self.count];
        reports[self.local_rank] = Some(report.to_vec());
        while reports.contains(&None) {
            let left = deadline.saturating_duration_since(Instant::now());
            let Ok((local_rank, report)) = receiver.recv_timeout(left) else {
                break;
            };
            if let Some(place) = reports.get_mut(local_rank) {
                *place = Some(report);
            }
        }
        Ok(reports)
    }

    fn send(&self, mut stream: UnixStream, report: &[u8], limit: Duration) -> io::Result<()> {
        require_own_user(&stream)?;
        stream.set_write_timeout(Some(limit))?;
        stream.write_all(&self.local_rank.to_ne_bytes())?;
        stream.write_all(report)?;
        stream.shutdown(Shutdown::Write)?;
        stream.set_read_timeout(Some(2 * limit))?;
        stream.read_to_end(&mut Vec::new()).map(drop)
    }
}

fn receive(mut stream: &UnixStream, reports: &Sender<(usize, Vec<u8>)>) -> io::Result<()> {
    let (mut local_rank, mut report) = ([0; size_of::<usize>()], Vec::new());
    stream.read_exact(&mut local_rank)?;
    stream.take(MAX_REPORT_BYTES).read_to_end(&mut report)?;
    let sent = reports.send((usize::from_ne_bytes(local_rank), report));
    sent.map_err(io::Error::other)
}

/// Abstract sockets have no permissions, so any user of the node could be at the other end.
fn require_own_user(stream: &UnixStream) -> io::Result<()> {
    if rustix::net::sockopt::socket_peercred(stream)?.uid != getuid() {
        return Err(io::Error::other("another user holds their socket"));
    }
    Ok(())
}
