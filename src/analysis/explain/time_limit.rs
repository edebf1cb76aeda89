//! How long a job may still run.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::analysis::ClusterSnapshot;
use crate::api::kueue::{Conditions, Workload, condition};
use crate::model::NamespacedName;
use crate::model::queue_policy::seconds;
use crate::model::reason::Span;
use crate::model::workload::default_time_limit;

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TimeLimit {
    /// For all of its runs together.
    pub seconds: u64,
    pub seconds_left: u64,
    /// Whether it is the default of its queue, and not its own.
    pub is_default: bool,
    /// When it will be stopped, if it is admitted.
    pub ends_at: Option<Timestamp>,
}

impl TimeLimit {
    pub(super) fn of(snapshot: &ClusterSnapshot, key: &NamespacedName, workload: &Workload) -> Option<Self> {
        let admitted = workload.status.conditions.find_true(condition::ADMITTED);
        let own = workload.spec.maximum_execution_time_seconds.map(seconds);
        // A tenant cannot read the policy, so the server says the default when it admits a job.
        let published = admitted.and_then(|admitted| default_time_limit(&admitted.message));
        let limit = own.or(published).or_else(|| snapshot.queueing().time_limit(key))?;
        let allowed =
            limit.saturating_sub(seconds(workload.status.accumulated_past_execution_time_seconds.unwrap_or(0)));
        let ends_at = admitted.and_then(|admitted| admitted.last_transition_time.0.checked_add(allowed).ok());
        let left = ends_at.map_or(allowed, |end| end.duration_since(snapshot.now()).try_into().unwrap_or_default());
        Some(Self { seconds: limit.as_secs(), seconds_left: left.as_secs(), is_default: own.is_none(), ends_at })
    }

    /// A sentence, for a job that has used some of its time or has not chosen the limit.
    pub(super) fn note(&self) -> Option<String> {
        let [limit, left] = [self.seconds, self.seconds_left].map(|count| Span(Duration::from_secs(count)));
        let whose = if self.is_default { ", the default of its queue" } else { "" };
        Some(match self.ends_at {
            Some(end) => format!("It has {left} left of its time limit of {limit}{whose}, and is stopped at {end:.0}."),
            None if self.seconds_left < self.seconds => {
                format!("It has {left} left of its time limit of {limit}{whose}.")
            }
            None if self.is_default => format!("Its time limit is {limit}{whose}."),
            None => return None,
        })
    }
}
