//! Whether a watch is known to be current, and since when it has not been.

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// One watch's state. Its reflector writes it.
pub(in crate::k8s) struct Freshness {
    pub kind: String,
    /// Tells the reflector that somebody knows of a change that it has not delivered.
    pub missed_event: Notify,
    stale_since: Mutex<Option<Instant>>,
}

/// A watch that has failed or missed a deadline, and has not caught up since.
#[derive(Clone, Debug, PartialEq)]
pub struct StaleWatch {
    pub kind: String,
    pub stale_for: Duration,
}

impl Freshness {
    pub fn new(kind: &str) -> Self {
        Self { kind: kind.to_owned(), missed_event: Notify::new(), stale_since: Mutex::new(None) }
    }

    pub fn stale_for(&self) -> Option<Duration> {
        self.stale_since.lock().map(|since| since.elapsed())
    }

    pub fn mark_stale(&self) {
        self.stale_since.lock().get_or_insert_with(Instant::now);
    }

    pub fn mark_fresh(&self) {
        *self.stale_since.lock() = None;
    }
}

impl fmt::Display for StaleWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "berth's {} watch has been stale for {}s", self.kind, self.stale_for.as_secs())
    }
}
