//! Writing to a peer: once, to see whether it is reached, or for a time, to see how fast.
//!
//! One thread serves all lanes, since a launcher may give the rank a single core. It therefore posts writes in batches,
//! and polls for one completion of each.

use super::verbs::{BUFFER_BYTES, QueuePair};
use crate::links::analysis::Meter;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long a write may go unacknowledged: time for two retransmissions.
pub const PATIENCE: Duration = Duration::from_millis(2500);
const BATCHES_IN_FLIGHT: usize = 8;
const WRITES_IN_BATCH: usize = 16;
pub const QUEUE_DEPTH: usize = BATCHES_IN_FLIGHT * WRITES_IN_BATCH;
const LARGEST_BATCH: u64 = (WRITES_IN_BATCH * BUFFER_BYTES) as u64;

/// The longest that [`measure`] can take.
pub fn longest(window: Duration) -> Duration {
    2 * (window + PATIENCE)
}

/// Gives up each queue pair that does not complete a small write.
pub fn probe<'a, 'b: 'a>(queue_pairs: impl Iterator<Item = &'a mut QueuePair<'b>>) {
    let mut waiting: Vec<_> = queue_pairs.collect();
    waiting.iter_mut().for_each(|it| it.write(1));
    let deadline = Instant::now() + PATIENCE;
    while !waiting.is_empty() {
        let is_late = Instant::now() > deadline;
        sleep(Duration::from_millis(5));
        waiting.retain_mut(|it| it.completed() == 0 && it.is_usable());
        if is_late {
            waiting.drain(..).for_each(QueuePair::give_up);
        }
    }
}

struct Stream<'a, 'b> {
    queue_pair: &'a mut QueuePair<'b>,
    meter: Meter,
    mbps: Option<f64>,
    last_completion: Duration,
}

/// Mb/s on each queue pair, with all writing at once.
pub fn measure(queue_pairs: Vec<&mut QueuePair>, window: Duration) -> Vec<f64> {
    let streams = queue_pairs.into_iter().map(|queue_pair| Stream {
        queue_pair,
        meter: Meter::new(window),
        mbps: None,
        last_completion: Duration::ZERO,
    });
    let (mut streams, start): (Vec<_>, _) = (streams.collect(), Instant::now());
    while !streams.iter().all(Stream::is_over) {
        let mut may_rest = true;
        for stream in streams.iter_mut().filter(|stream| !stream.is_over()) {
            let has_completed = stream.advance(start, window);
            may_rest &= !has_completed && stream.is_slow(start.elapsed());
        }
        // Soft-RoCE needs the CPU for itself.
        if may_rest {
            sleep(window / 256);
        }
    }
    let rates = streams.iter().map(|stream| stream.mbps.unwrap_or(0.0));
    rates.collect()
}

impl Stream<'_, '_> {
    /// Its queue is drained too, or the next measurement would share the link with it.
    fn is_over(&self) -> bool {
        self.mbps.is_some() && (self.queue_pair.in_flight == 0 || !self.queue_pair.is_usable())
    }

    /// Whether a batch lasts as long as the meter wants, which is far longer than a rest.
    fn is_slow(&self, now: Duration) -> bool {
        self.meter.batch_bytes(now) < LARGEST_BATCH
    }

    /// Returns whether anything completed.
    fn advance(&mut self, start: Instant, window: Duration) -> bool {
        let bytes = self.queue_pair.completed();
        let now = start.elapsed();
        if bytes > 0 {
            self.last_completion = now;
            self.mbps = self.mbps.or(self.meter.complete(bytes, now));
        } else if now > self.last_completion + PATIENCE + window / 8 || now > longest(window) {
            self.queue_pair.give_up();
        }
        while self.mbps.is_none() && self.queue_pair.in_flight < BATCHES_IN_FLIGHT {
            if !self.queue_pair.is_usable() {
                break;
            }
            let batch = self.meter.batch_bytes(now).min(LARGEST_BATCH);
            self.queue_pair.write(batch as usize);
        }
        if !self.queue_pair.is_usable() {
            self.mbps.get_or_insert(self.meter.mbps(now));
        }
        bytes > 0
    }
}
