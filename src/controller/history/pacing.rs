//! When a series is written: soon while little happens, and in larger batches the more jobs end.

use std::time::Duration;

use tokio::time::Instant;

use crate::history::Change;

const MAX_CREDIT: f64 = 8.0;
const CREDIT_PER_JOB: f64 = 0.05;
const CREDIT_PER_SECOND: f64 = 0.1;

/// A write goes out at `earliest` if there is credit, and at `latest` in any case.
#[derive(Clone, Copy)]
pub(super) struct Due {
    earliest: Instant,
    latest: Instant,
}

impl Due {
    pub fn after(change: Change) -> Self {
        Self::among(1, change)
    }

    /// Each namespace takes a write of its own, so with many of them, what holds nothing up waits longer.
    pub fn among(namespaces: usize, change: Change) -> Self {
        let stretch = (namespaces as u64 / 4).clamp(1, 4);
        let [earliest, latest] = match change {
            Change::Running => [5000, 20_000 * stretch],
            Change::Evicted | Change::Finished => [1000, 5000 * stretch],
            Change::Deleting => [300, 3000],
            Change::Aborted => [100, 1000],
        };
        let after = |millis| Instant::now() + Duration::from_millis(millis);
        Self { earliest: after(earliest), latest: after(latest) }
    }

    pub fn now() -> Self {
        Self { earliest: Instant::now(), latest: Instant::now() }
    }

    pub fn or_sooner(self, other: Option<Self>) -> Self {
        other.map_or(self, |it| Self { earliest: self.earliest.min(it.earliest), latest: self.latest.min(it.latest) })
    }
}

/// A token bucket, in writes.
pub(super) struct Credit {
    writes: f64,
    as_of: Instant,
}

impl Credit {
    pub fn new() -> Self {
        Self { writes: MAX_CREDIT, as_of: Instant::now() }
    }

    fn add(&mut self, writes: f64) {
        let earned = self.as_of.elapsed().as_secs_f64() * CREDIT_PER_SECOND;
        (self.writes, self.as_of) = (((self.writes + earned).min(MAX_CREDIT) + writes).max(0.0), Instant::now());
    }

    pub fn job_ended(&mut self) {
        self.add(CREDIT_PER_JOB);
    }

    pub fn spend(&mut self) {
        self.add(-1.0);
    }

    pub fn time_of(&self, due: Due) -> Instant {
        let has_credit = self.as_of + Duration::from_secs_f64((1.0 - self.writes).max(0.0) / CREDIT_PER_SECOND);
        due.earliest.max(has_credit).min(due.latest)
    }
}
