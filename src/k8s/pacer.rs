//! Spaces the rounds of a controller or a connection under load.
//!
//! Waking a thread costs more than handling one input, so one that is busy lets inputs gather. One that is mostly idle
//! handles each at once.

use std::time::Duration;

use tokio::time::Instant;

/// This many rounds in a row are not delayed, which is enough for a lone job to go from its creation to its start.
const BURST: u32 = 16;

/// For the job and queueing controllers, and the connection that they share. A drain takes less CPU than with 10 ms.
/// A longer one saves no more, and lowers throughput, since each controller has a fixed number of requests in flight.
pub(crate) const QUEUEING_SPACING: Duration = Duration::from_millis(40);

/// A token bucket, in rounds.
pub(crate) struct Pacer {
    spacing: Duration,
    paid_until: Instant,
    next_round: Instant,
}

impl Pacer {
    pub fn new(spacing: Duration) -> Self {
        let now = Instant::now();
        Self { spacing, paid_until: now, next_round: now }
    }

    /// Counts a round that has just ended, and returns how long to wait before the next: at most the spacing.
    pub fn pause(&mut self, now: Instant) -> Duration {
        let allowed = now + self.spacing * BURST;
        self.paid_until = self.paid_until.clamp(now, allowed) + self.spacing;
        let pause = self.paid_until.saturating_duration_since(allowed);
        self.next_round = now + pause;
        pause
    }

    /// When the last pause ends.
    pub fn next_round(&self) -> Instant {
        self.next_round
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPACING: Duration = Duration::from_millis(10);

    #[test]
    fn only_rounds_that_keep_coming_faster_than_the_spacing_wait() {
        let mut pacer = Pacer::new(SPACING);
        let mut now = Instant::now();
        for _ in 0..100 {
            now += SPACING;
            assert_eq!(pacer.pause(now), Duration::ZERO);
        }
        now += SPACING;
        let pauses: Vec<_> = (0..1000).map(|_| pacer.pause(now)).collect();
        let (burst, rest) = pauses.split_at(BURST as usize);
        assert!(burst.iter().all(Duration::is_zero) && rest.iter().all(|pause| *pause == SPACING), "{pauses:?}");
        assert_eq!(pacer.next_round(), now + SPACING);
        // Rounds that did not wait, as with a backlog, leave no debt.
        assert_eq!(pacer.pause(now + 2 * SPACING), Duration::ZERO);
    }
}
