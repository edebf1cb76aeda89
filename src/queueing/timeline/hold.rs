//! For how long a Workload holds its quota.

use std::time::Duration;

use super::ENDLESS;
use crate::api::kueue::condition;
use crate::queueing::cache::ClusterQueueState;
use crate::queueing::workload::{QueueRequests, WorkloadState};

pub(super) fn seconds(duration: Duration) -> i64 {
    duration.as_secs().try_into().unwrap_or(ENDLESS)
}

impl WorkloadState {
    /// When an evicted Workload gives its quota back. Without a controller, nothing says when it stops.
    pub fn ends_by_eviction(&self) -> i64 {
        let evicted = self.since(condition::EVICTED).filter(|_| self.spec.has_controller || !self.spec.active);
        evicted.map_or(ENDLESS, |evicted| evicted.as_second().saturating_add(self.grace_seconds()))
    }

    /// For a plan. Its limit does not run while it waits for admission checks, which can take any time.
    pub fn holds_in(&self, queue: &ClusterQueueState, requests: &QueueRequests) -> i64 {
        if may_need_checks(queue, requests) { ENDLESS } else { self.holds_for() }
    }

    /// In runs that have ended.
    pub(super) fn seconds_used(&self) -> i64 {
        self.status().accumulated_past_execution_time_seconds.unwrap_or(0).max(0).into()
    }
}

pub(super) fn may_need_checks(queue: &ClusterQueueState, requests: &QueueRequests) -> bool {
    queue.spec.checks.iter().any(|rule| {
        let mut flavors =
            requests.groups.iter().flat_map(|it| it.allowed_flavors().map(move |flavor| it.flavor(flavor)));
        rule.on_flavors.is_empty() || flavors.any(|flavor| rule.on_flavors.contains(queue.spec.flavor_name(flavor)))
    })
}
