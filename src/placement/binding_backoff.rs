//! Each allowed Binding of a pinning pod holds its node, so a pod whose Bindings something else denies has to back off.

use std::time::Duration;

use super::MonotonicTime;

/// The longest back-off, in bind deadlines. The pod's reservations end during the first.
const MAX_BACKOFF_DEADLINES: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const BACKOFF_FACTOR: u32 = 6;
/// The calls for one Binding come closer together than this, and the scheduler's retries further apart.
const ONE_ATTEMPT: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub(super) struct BindingBackoff {
    /// The start of the current run of allowed Bindings, none of which has bound the pod.
    allowed_since: Option<MonotonicTime>,
    until: MonotonicTime,
    denials: u8,
    /// A denial has come since the last attempt.
    is_denied: bool,
}

impl BindingBackoff {
    pub fn allowed(&mut self, now: MonotonicTime) {
        self.allowed_since.get_or_insert(now);
    }

    pub fn reservations_ended(&mut self) {
        self.allowed_since = None;
    }

    pub fn is_first_attempt(&self, allowed_at: MonotonicTime) -> bool {
        self.allowed_since.is_some_and(|since| allowed_at < since + ONE_ATTEMPT)
    }

    pub fn denied(&mut self) {
        self.is_denied |= self.allowed_since.is_some();
    }

    /// The back-off after a denial starts with the next attempt, so that one is always refused. That replaces the
    /// message in the pod's condition, without which the scheduler would not record the next denial.
    pub fn attempt(&mut self, bind_deadline: Duration, now: MonotonicTime) {
        let longest = bind_deadline * MAX_BACKOFF_DEADLINES;
        if self.allowed_since.take_if(|since| now > *since + bind_deadline).is_some() {
            self.until = now + longest;
        } else if std::mem::take(&mut self.is_denied) {
            let backoff = FIRST_BACKOFF.saturating_mul(BACKOFF_FACTOR.saturating_pow(self.denials.into()));
            self.until = now + backoff.min(longest);
            self.denials = self.denials.saturating_add(1);
        }
    }

    pub fn remaining(&self, now: MonotonicTime) -> Duration {
        self.until.saturating_sub(now)
    }
}
