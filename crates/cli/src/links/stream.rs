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
/// One queue pair does not fill a port of 400 Gb/s. NVIDIA's own acceptance test uses four.
pub const QUEUE_PAIRS_IN_LANE: usize = 4;
/// On all queue pairs of a lane together.
const BATCHES_IN_FLIGHT: usize = 8;
const WRITES_IN_BATCH: usize = 16;
pub const QUEUE_DEPTH: usize = BATCHES_IN_FLIGHT * WRITES_IN_BATCH;
const LARGEST_BATCH: u64 = (WRITES_IN_BATCH * BUFFER_BYTES) as u64;

/// How long [`measure`] takes on a link that does not stall: the window, its warm-up, and the draining of the queues.
pub fn usual(window: Duration) -> Duration {
    2 * window
}

/// The longest that [`measure`] can take.
pub fn longest(window: Duration) -> Duration {
    usual(window) + 2 * PATIENCE
}

/// Gives up each queue pair that does not complete a small write.
pub fn probe<'a, 'b: 'a>(queue_pairs: impl Iterator<Item = &'a mut QueuePair<'b>>) {
    let mut waiting: Vec<_> = queue_pairs.collect();
    for queue_pair in &mut waiting {
        queue_pair.write(1);
    }
    let deadline = Instant::now() + PATIENCE;
    while !waiting.is_empty() {
        let is_late = Instant::now() > deadline;
        sleep(Duration::from_millis(5));
        waiting.retain_mut(|queue_pair| queue_pair.completed() == 0 && queue_pair.is_usable());
        if is_late {
            waiting.drain(..).for_each(QueuePair::give_up);
        }
    }
}

/// What one lane carried.
#[derive(Clone, Copy)]
pub struct Carried {
    pub mbps: f64,
    pub bytes: u64,
}

/// The writes of one lane.
struct Stream<'a, 'b> {
    queue_pairs: &'a mut [QueuePair<'b>],
    meter: Meter,
    /// The result, once there is one.
    mbps: Option<f64>,
    last_completion: Duration,
}

/// Writes on all lanes at once, each with its own queue pairs.
pub fn measure(lanes: Vec<&mut [QueuePair]>, window: Duration) -> Vec<Carried> {
    let streams = lanes.into_iter().map(|queue_pairs| Stream {
        queue_pairs,
        meter: Meter::new(window),
        mbps: None,
        last_completion: Duration::ZERO,
    });
    let (mut streams, start): (Vec<_>, _) = (streams.collect(), Instant::now());
    // A card caches the state of its queue pairs, so each is used once before the timing.
    for queue_pair in streams
        .iter_mut()
        .flat_map(|stream| &mut *stream.queue_pairs)
    {
        queue_pair.write(1);
    }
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
    let results = streams.iter().map(|stream| Carried {
        mbps: stream.mbps.unwrap_or(0.0),
        bytes: stream.meter.bytes(),
    });
    results.collect()
}

impl Stream<'_, '_> {
    fn batches_in_flight(&self) -> usize {
        let usable = self.queue_pairs.iter().filter(|pair| pair.is_usable());
        usable.map(|pair| pair.in_flight).sum()
    }

    /// Its queues are drained too, or the next measurement would share the link with it.
    fn is_over(&self) -> bool {
        self.mbps.is_some() && self.batches_in_flight() == 0
    }

    /// Whether a batch lasts as long as the meter wants, which is far longer than a rest.
    fn is_slow(&self, now: Duration) -> bool {
        self.meter.batch_bytes(now) < LARGEST_BATCH
    }

    /// Returns whether anything completed.
    fn advance(&mut self, start: Instant, window: Duration) -> bool {
        let bytes = self.queue_pairs.iter_mut().map(QueuePair::completed).sum();
        let now = start.elapsed();
        if bytes > 0 {
            self.last_completion = now;
            self.mbps = self.mbps.or(self.meter.complete(bytes, now));
        } else if now > self.last_completion + PATIENCE + window / 8 || now > longest(window) {
            self.queue_pairs.iter_mut().for_each(QueuePair::give_up);
        }
        while self.mbps.is_none() && self.batches_in_flight() < BATCHES_IN_FLIGHT {
            self.post_batch(now);
        }
        bytes > 0
    }

    /// With no usable queue pair left, the rate so far is the result.
    fn post_batch(&mut self, now: Duration) {
        let batch = self.meter.batch_bytes(now);
        let share = batch / QUEUE_PAIRS_IN_LANE as u64;
        let mut usable = self.queue_pairs.iter_mut().filter(|pair| pair.is_usable());
        // One queue pair fills a slow link, and its completions come evenly, which the meter needs there.
        let (chosen, bytes) = if share < BUFFER_BYTES as u64 {
            (usable.next(), batch)
        } else {
            (usable.min_by_key(|pair| pair.in_flight), share)
        };
        match chosen {
            Some(queue_pair) => queue_pair.write(bytes.min(LARGEST_BATCH) as usize),
            None => self.mbps = Some(self.meter.mbps(now)),
        }
    }
}
