//! How long a Workload may run: by its own limit, or else by the default of its queue's QueuePolicy.

use std::time::Duration;

use jiff::Timestamp;

use super::{WorkloadEvent, WorkloadEventKind, WorkloadState, after};
use crate::api::kueue::condition;
use crate::model::queue_policy::seconds;
use crate::model::reason::Span;

const MIN_NOTICE: Duration = Duration::from_secs(60);
const MAX_NOTICE: Duration = Duration::from_mins(15);

#[derive(Clone, Debug, Default)]
pub(super) struct TimeLimitState {
    default_seconds: Option<i32>,
    /// Whether it was seen before it was admitted, so that `default_seconds` is the one that it was admitted under.
    has_waited: bool,
    /// Whether it has been warned of the end of this run.
    is_warned: bool,
}

impl WorkloadState {
    /// For all of its runs together. It does not change while the Workload is admitted.
    pub fn time_limit(&self) -> Option<Duration> {
        self.spec.max_run_seconds.or(self.time_limit.default_seconds).map(seconds)
    }

    /// What earlier runs have left of the limit, for the present or the next one.
    pub fn time_allowed(&self) -> Option<Duration> {
        let used = seconds(self.status().accumulated_past_execution_time_seconds.unwrap_or(0));
        Some(self.time_limit()?.saturating_sub(used))
    }

    /// When it will be deactivated. `None` unless it is admitted and has a limit.
    pub fn run_deadline(&self) -> Option<Timestamp> {
        Some(after(self.since(condition::ADMITTED)?, self.time_allowed()?))
    }

    /// How long its pods may take to stop.
    pub fn grace_seconds(&self) -> i64 {
        self.spec.sets.iter().flat_map(|sets| sets.iter()).map(|set| set.grace_seconds).max().unwrap_or(0)
    }

    /// The most seconds from its admission until its pods are gone. `i64::MAX` without a limit.
    pub fn holds_for(&self) -> i64 {
        self.time_allowed().map_or(i64::MAX, |allowed| self.grace_seconds().saturating_add_unsigned(allowed.as_secs()))
    }

    /// The second by which its pods are gone, were it admitted `now` unless it has been. `i64::MAX` without a limit.
    pub fn ends_if_started(&self, now: Timestamp) -> i64 {
        self.since(condition::ADMITTED).unwrap_or(now).as_second().max(0).saturating_add(self.holds_for())
    }

    /// `default_at` gives the queue's default for a job that was admitted then, or for one that waits.
    pub(super) fn follow_default_limit(&mut self, default_at: impl FnOnce(Option<Timestamp>) -> Option<i32>) {
        match self.since(condition::ADMITTED) {
            None => {
                self.time_limit =
                    TimeLimitState { default_seconds: default_at(None), has_waited: true, is_warned: false };
            }
            admitted if !self.time_limit.has_waited => self.time_limit.default_seconds = default_at(admitted),
            Some(_) => {}
        }
    }

    /// When to warn of the end: a tenth of the limit ahead, within bounds, and not before half of it is over.
    pub(super) fn warning_time(&self) -> Option<Timestamp> {
        let is_running = self.admission().is_some() && !self.is(condition::EVICTED) && self.spec.active;
        let limit = self.time_limit().filter(|_| is_running && !self.time_limit.is_warned)?;
        self.run_deadline()?.checked_sub((limit / 10).clamp(MIN_NOTICE, MAX_NOTICE).min(limit / 2)).ok()
    }

    /// Once for each run, and only before its end.
    pub(super) fn take_warning(&mut self, now: Timestamp) -> Option<WorkloadEvent> {
        self.warning_time().filter(|due| *due <= now)?;
        self.time_limit.is_warned = true;
        let (end, limit) = (self.run_deadline().filter(|end| *end > now)?, Span(self.time_limit()?));
        let message = format!("The job will be stopped at {end:.0}, when it has used up its time limit of {limit}");
        Some(self.event(WorkloadEventKind::Warning { reason: "TimeLimitNear", message }))
    }
}
