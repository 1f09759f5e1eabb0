//! Pacing and timing one stream of writes, on a link of any speed.

use std::time::Duration;

const PAGE: u64 = 4096;
/// A batch of writes lasts about this part of the timed window.
const BATCHES_IN_WINDOW: f64 = 32.0;

/// Times go from the stream's start. The first part is not timed: it fills the queues, and spends any burst that a
/// rate limiter allows.
pub struct Meter {
    window: Duration,
    bytes: u64,
    /// The first completion after the warm-up, and the bytes done by then.
    start: Option<(Duration, u64)>,
}

impl Meter {
    pub fn new(window: Duration) -> Self {
        Self {
            window,
            bytes: 0,
            start: None,
        }
    }

    /// All that has completed, the warm-up included.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn warm_up(&self) -> Duration {
        self.window / 4
    }

    /// The size of the next batch: it grows with what the link has carried, so that a slow one is never flooded.
    pub fn batch_bytes(&self, now: Duration) -> u64 {
        let share = self.window.div_duration_f64(now.max(self.warm_up())) / BATCHES_IN_WINDOW;
        ((self.bytes as f64 * share) as u64 / PAGE).max(1) * PAGE
    }

    /// Counts completed bytes, and returns the rate once the window is over.
    pub fn complete(&mut self, bytes: u64, now: Duration) -> Option<f64> {
        self.bytes += bytes;
        if self.start.is_none() && now >= self.warm_up() {
            self.start = Some((now, self.bytes));
        }
        (now >= self.start?.0 + self.window).then(|| self.mbps(now))
    }

    /// The rate so far, which is the result of a stream that stalls or fails.
    pub fn mbps(&self, now: Duration) -> f64 {
        let (since, before) = self.start.unwrap_or_default();
        let seconds = now.saturating_sub(since).max(self.window).as_secs_f64();
        let kbps = (self.bytes - before) as f64 * 8e-3 / seconds;
        kbps.round() / 1000.0
    }
}
