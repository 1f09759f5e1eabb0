//! Exchanging messages through PMI 1, the line protocol that Hydra, Flux and `srun --mpi=pmi2` serve on
//! an inherited socket.
//!
//! Each rank puts its message into the job's store, in pieces, since values are short. After a barrier,
//! it gets those of the others that it wants.

use super::Messages;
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
    pub rank: usize,
    pub size: usize,
    /// The name of the job's store, while the server is in step with us.
    store: Option<String>,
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
            store: None,
        })
    }

    pub fn exchange(
        &mut self,
        step: usize,
        message: &[u8],
        from: &[usize],
        limit: Duration,
    ) -> io::Result<Messages> {
        let store = self.open(limit)?;
        let key = |rank| format!("kvsname={store} key=nearnic-{step}-{rank}");
        self.put(&key(self.rank), message)?;
        self.ask("barrier_in", "cmd")?;
        let messages = from.iter().map(|&rank| self.get(&key(rank)));
        let messages = messages.collect::<io::Result<_>>()?;
        self.store = Some(store);
        Ok(messages)
    }

    pub fn barrier(&mut self, limit: Duration) -> io::Result<()> {
        let store = self.open(limit)?;
        self.ask("barrier_in", "cmd")?;
        self.store = Some(store);
        Ok(())
    }

    /// The server sends no answer to this.
    pub fn end_job(self) {
        let _ = (&self.socket).write_all(b"cmd=abort exitcode=1\n");
    }

    pub fn leave(self) {
        if self.store.is_some() {
            let _ = self.ask("finalize", "cmd");
        }
    }

    /// Takes the store's name, which the caller gives back if all goes well.
    fn open(&mut self, limit: Duration) -> io::Result<String> {
        self.socket.set_read_timeout(Some(limit))?;
        if let Some(store) = self.store.take() {
            return Ok(store);
        }
        self.ask("init pmi_version=1 pmi_subversion=1", "cmd")?;
        self.ask("get_my_kvsname", "kvsname")
    }

    fn put(&self, key: &str, message: &[u8]) -> io::Result<()> {
        let pieces = message.chunks(PIECE_BYTES);
        self.ask(&format!("put {key}-count value={}", pieces.len()), "cmd")?;
        for (index, piece) in pieces.enumerate() {
            let piece = BASE64.encode(piece);
            self.ask(&format!("put {key}-{index} value={piece}"), "cmd")?;
        }
        Ok(())
    }

    /// `None` for a rank that came to the barrier without this message, as another program would.
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let count = match self.ask(&format!("get {key}-count"), "value") {
            Err(error) if error.kind() == ErrorKind::InvalidData => return Ok(None),
            count => count?.parse::<usize>().map_err(io::Error::other)?,
        };
        let mut message = Vec::new();
        for index in 0..count {
            let piece = self.ask(&format!("get {key}-{index}"), "value")?;
            message.extend(BASE64.decode(piece).map_err(io::Error::other)?);
        }
        Ok(Some(message))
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
        let has_succeeded = value("rc").is_none_or(|status| status == "0");
        match value(field) {
            Some(value) if has_succeeded => Ok(value.into()),
            _ => Err(io::Error::new(
                ErrorKind::InvalidData,
                format!("PMI answered {answer:?}"),
            )),
        }
    }
}
