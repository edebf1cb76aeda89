//! Background work runs under the lock that every Binding needs, so it stops after a slice and resumes later.

use std::time::Duration;

const LENGTH: Duration = Duration::from_micros(500);

/// The time since any fixed moment. One that stands still lets all work finish in one call.
pub type Stopwatch<'a> = &'a dyn Fn() -> Duration;

/// The slice ended before the work did.
pub(super) struct OutOfTime;

/// Work asks only after a step, so each slice makes progress.
pub(super) struct TimeSlice<'a> {
    stopwatch: Stopwatch<'a>,
    ends: Duration,
}

impl<'a> TimeSlice<'a> {
    pub fn start(stopwatch: Stopwatch<'a>) -> Self {
        Self { stopwatch, ends: stopwatch() + LENGTH }
    }

    pub fn is_over(&self) -> bool {
        (self.stopwatch)() >= self.ends
    }
}
