//! Gathering reports through PMI 1, the line protocol that Hydra, Flux and `srun --mpi=pmi2` serve on
//! an inherited socket.
//!
//! Each rank puts its report into the job's store, in pieces, since values are short. After a barrier,
//! rank 0 gets them all.

use super::Gathered;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// With its key, a piece fits the line of 1,024 bytes that every server takes.
const PIECE_BYTES: usize = 512;

pub struct Pmi {
    socket: UnixStream,
    rank: usize,
    size: usize,
}

impl Pmi {
    /// Finds the socket that the launcher left open, if it did.
    pub fn inherited() -> Option<Self> {
        let number = |name| std::env::var(name).ok()?.trim().parse::<usize>().ok();
        let descriptor = RawFd::try_from(number("PMI_FD")?).ok()?;
        // SAFETY: it is only duplicated, which fails if it is not open.
        let socket = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        let socket = socket.ok()?;
        // A wrapper may have closed it, and the number may now be some file's.
        rustix::net::sockopt::socket_type(&socket).ok()?;
        Some(Self {
            socket: socket.into(),
            rank: number("PMI_RANK")?,
            size: number("PMI_SIZE")?,
        })
    }

    pub fn gather(&self, report: &[u8], limit: Duration) -> io::Result<Gathered> {
        self.socket.set_read_timeout(Some(limit))?;
        self.ask("init pmi_version=1 pmi_subversion=1", "cmd")?;
        let store = self.ask("get_my_kvsname", "kvsname")?;
        let key = |rank, part: &str| format!("kvsname={store} key=nearnic-{rank}-{part}");
        let put = |part: &str, value: &str| {
            let command = format!("put {} value={value}", key(self.rank, part));
            self.ask(&command, "cmd")
        };
        let pieces = report.chunks(PIECE_BYTES);
        put("count", &pieces.len().to_string())?;
        for (index, piece) in pieces.enumerate() {
            put(&index.to_string(), &BASE64.encode(piece))?;
        }
        self.ask("barrier_in", "cmd")?;
        let report_of = |rank| {
            let get = |part: &str| self.ask(&format!("get {}", key(rank, part)), "value").ok();
            let piece = |index: usize| BASE64.decode(get(&index.to_string())?).ok();
            let pieces: Option<Vec<_>> = (0..get("count")?.parse().ok()?).map(piece).collect();
            Some(pieces?.concat())
        };
        let reports = (self.rank == 0).then(|| (0..self.size).map(report_of).collect());
        self.ask("finalize", "cmd")?;
        Ok(reports)
    }

    /// Sends a command, and returns one field of the answer's `NAME=VALUE` words.
    fn ask(&self, command: &str, field: &str) -> io::Result<String> {
        (&self.socket).write_all(format!("cmd={command}\n").as_bytes())?;
        let mut answer = String::new();
        // The server sends nothing unasked, so the buffer takes no more than this answer.
        let read = BufReader::new(&self.socket).read_line(&mut answer);
        read.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::other("not all of them reported in time"),
            _ => error,
        })?;
        let value = |name: &str| {
            let mut words = answer.split_whitespace();
            words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        };
        match value(field).filter(|_| value("rc").is_none_or(|status| status == "0")) {
            Some(value) => Ok(value.into()),
            None => Err(io::Error::other(format!("PMI answered {answer:?}"))),
        }
    }
}
