//! Finding links that lose packets. A card sends a lost packet again so quickly that the rate may hide it.
//!
//! Only the sender counts a loss, wherever on the way it happened. So, as with rates, one clean result clears the
//! sender's sending and the receiver's receiving. For example, if n1 loses packets to n2 and to n3, and n2 takes n3's
//! without loss, then n2's receiving is cleared, and n1's sending is not.

use super::ports::Ports;
use super::rates::{Lane, RECEIVE, SEND};
use std::collections::BTreeSet;

const BYTES_FOR_EACH_RETRANSMIT: u64 = 10 << 20;
/// One lossy result may be another job's congestion.
const RESULTS_TO_BLAME: usize = 2;

/// Whether so many retransmissions are too many for the bytes that one stream sent.
pub fn is_lossy(retransmits: u64, bytes: u64) -> bool {
    retransmits > bytes / BYTES_FOR_EACH_RETRANSMIT
}

#[derive(Clone, Default)]
struct Results {
    is_cleared: bool,
    /// The other end of each lossy result.
    peers: Vec<usize>,
}

pub(super) struct Loss(Vec<[Results; 2]>);

impl Loss {
    pub fn new(ports: &Ports, turns: &[Vec<Lane>]) -> Self {
        let mut by_port = vec![<[Results; 2]>::default(); ports.ids().len()];
        for lane in turns.iter().flatten() {
            for direction in [SEND, RECEIVE] {
                let results = &mut by_port[lane.ends[direction]][direction];
                match lane.is_lossy {
                    Some(true) => results.peers.push(lane.ends[1 - direction]),
                    Some(false) => results.is_cleared = true,
                    None => {}
                }
            }
        }
        Self(by_port)
    }

    /// Whether a port has had only lossy results in some direction.
    pub fn is_suspect(&self, port: usize) -> bool {
        let mut directions = self.0[port].iter();
        directions.any(|results| !results.is_cleared && !results.peers.is_empty())
    }

    /// Whether it kept losing packets with peers that were cleared.
    pub fn is_blamed(&self, port: usize, direction: usize) -> bool {
        let own = &self.0[port][direction];
        let peers = own.peers.iter();
        let cleared = peers.filter(|&&peer| self.0[peer][1 - direction].is_cleared);
        !own.is_cleared && cleared.count() >= RESULTS_TO_BLAME
    }

    /// The peers with which it kept losing packets, where neither end is cleared or blamed.
    pub fn fellow_suspects(&self, port: usize, direction: usize) -> BTreeSet<usize> {
        let is_open = |port: usize, direction: usize| {
            let results = &self.0[port][direction];
            !results.is_cleared
                && results.peers.len() >= RESULTS_TO_BLAME
                && !self.is_blamed(port, direction)
        };
        if !is_open(port, direction) {
            return BTreeSet::new();
        }
        let peers = self.0[port][direction].peers.iter().copied();
        peers.filter(|&peer| is_open(peer, 1 - direction)).collect()
    }
}
