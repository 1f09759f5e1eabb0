//! Trying whether a rank reaches the next one, where that is on another node, by the addresses that its
//! libraries would use. So each node is tried by one other, however large the job is.

use super::analysis::Listening;
use crate::finding::{Finding, Severity};
use crate::interfaces::CHECK;
use nearnic_core::text::joined;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

/// Long enough for TCP to send a lost request twice more.
const PATIENCE: Duration = Duration::from_secs(4);

/// What a rank tells the one before it.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    host: String,
    /// It answers each connection with this, since another host may have the same address.
    greeting: String,
    port: u16,
    listening: Vec<Listening>,
}

impl Offer {
    /// Answers connections until the process ends.
    pub fn open(host: &str, rank: usize, listening: Vec<Listening>) -> io::Result<Self> {
        let has_ipv6 = listening.iter().any(|own| own.address.address.is_ipv6());
        let listener = TcpListener::bind(if has_ipv6 { "[::]:0" } else { "0.0.0.0:0" })?;
        let offer = Self {
            host: host.into(),
            greeting: format!("nearnic verify, rank {rank}\n"),
            port: listener.local_addr()?.port(),
            listening,
        };
        let greeting = offer.greeting.clone();
        std::thread::Builder::new().spawn(move || {
            for mut connection in listener.incoming().flatten() {
                let _ = connection.write_all(greeting.as_bytes());
            }
        })?;
        Ok(offer)
    }

    /// Returns a finding for each address of `peer` that this rank would try, and does not reach.
    pub fn try_peer(&self, peer: &Self) -> Vec<Finding> {
        let mut by_address: BTreeMap<IpAddr, Vec<&Listening>> = BTreeMap::new();
        for theirs in &peer.listening {
            if peer.host != self.host && theirs.would_be_tried_by(&self.listening) {
                by_address
                    .entry(theirs.address.address)
                    .or_default()
                    .push(theirs);
            }
        }
        std::thread::scope(|scope| {
            let start = |(address, users)| (users, scope.spawn(move || peer.answers_at(address)));
            let attempts: Vec<_> = by_address.into_iter().map(start).collect();
            let failure = |(users, attempt): (Vec<_>, std::thread::ScopedJoinHandle<_>)| {
                let outcome: io::Result<()> = attempt.join().ok()?;
                Some(peer.unreachable(&users, &outcome.err()?))
            };
            attempts.into_iter().filter_map(failure).collect()
        })
    }

    fn answers_at(&self, address: IpAddr) -> io::Result<()> {
        let connection =
            TcpStream::connect_timeout(&SocketAddr::new(address, self.port), PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        let mut answer = Vec::new();
        connection
            .take(self.greeting.len() as u64)
            .read_to_end(&mut answer)?;
        if answer != self.greeting.as_bytes() {
            return Err(io::Error::other("another host answers there"));
        }
        Ok(())
    }

    /// `users` are the libraries that would listen at one address.
    fn unreachable(&self, users: &[&Listening], cause: &io::Error) -> Finding {
        let (interface, address) = (&users[0].interface, users[0].address.address);
        let message = format!(
            "cannot reach {} at {address} ({interface}), which {} would use: {cause}; set `interfaces` to those that join the nodes",
            self.host,
            joined(users.iter().map(|user| &user.library), " and "),
        );
        let matters = users.iter().any(|user| user.matters);
        let severity = if matters {
            Severity::Problem
        } else {
            Severity::Note
        };
        Finding::without_fix(severity, CHECK, message)
    }
}
