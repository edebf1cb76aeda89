//! Exponential back-off with jitter, so that clients that fail together do not retry together.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Delays that double with each failure. None is shorter than `first` or longer than `longest`.
#[derive(Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    /// `None` until the first failure.
    delays: Option<Box<ExponentialBackoff>>,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, delays: None, failures: 0 }
    }

    /// Counts a failure, and returns how long to wait.
    pub fn next_delay(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        // The jitter adds up to as much again, hence half of the longest delay.
        let builder = ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.longest / 2);
        let delays = self.delays.get_or_insert_with(|| Box::new(builder.with_jitter().without_max_times().build()));
        delays.next().unwrap_or(self.longest).max(self.first).min(self.longest)
    }

    /// Counts a failure, and waits.
    pub async fn sleep(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.first, self.longest);
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Whether the failures so far have doubled the first delay to the longest.
    pub fn has_reached_longest(&self) -> bool {
        self.first.saturating_mul(2_u32.saturating_pow(self.failures)) >= self.longest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_within_their_bounds_and_differ() {
        let (first, longest) = (Duration::from_millis(100), Duration::from_secs(10));
        let mut backoff = Backoff::new(first, longest);
        for failures in 0..6 {
            let base = first * (1 << failures);
            assert!((base * 99 / 100..=base * 201 / 100).contains(&backoff.next_delay()));
            assert!(!backoff.has_reached_longest());
        }
        let late: Vec<_> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(late.iter().all(|delay| (longest / 2..=longest).contains(delay)));
        assert!(late.iter().any(|delay| *delay != late[0]) && backoff.has_reached_longest());
        backoff.reset();
        assert!(backoff.failures() == 0 && backoff.next_delay() < first * 3);
    }
}
