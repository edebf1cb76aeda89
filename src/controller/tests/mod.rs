//! The controllers against a scripted API server, on a paused clock.

use std::sync::LazyLock;

use jiff::Timestamp;
use tokio::time::Instant;

/// A wall clock that advances with the clock of the test's runtime.
pub(super) fn now() -> Timestamp {
    static ORIGIN: LazyLock<(Timestamp, Instant)> =
        LazyLock::new(|| (Timestamp::now(), std::time::Instant::now().into()));
    let (wall, origin) = *ORIGIN;
    let now = Instant::now();
    // A runtime's clock may have been paused before the origin was taken.
    wall + now.saturating_duration_since(origin) - origin.saturating_duration_since(now)
}
