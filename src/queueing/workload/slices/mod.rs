//! Workload slices: a Workload that replaces another needs quota only for the difference.
//!
//! While both hold quota, the one that the job runs under counts in full, and the other only for what it has beyond
//! that. So no order of writes, and no restart between two of them, counts quota twice.

mod links;

use std::sync::Arc;

use jiff::Timestamp;

pub use self::links::SliceIndex;
use super::{PodSetShape, WorkloadEventKind, WorkloadId, WorkloadState, admission_checks, lifecycle};
use crate::api::kueue::{Conditions, WorkloadStatus, condition, reason};
use crate::model::charge::FlavorAmounts;
use crate::model::reason::{QueueReason, SliceObstacle};
use crate::model::{Amount, Name, NamespacedName, Uid};
use crate::queueing::cache::FlavorResourceAmounts;

/// The reason for evicting a Workload that got quota as the replacement of one that it may not replace.
const INVALID_SLICE: &str = "InvalidWorkloadSlice";

/// What a Workload knows of the slices next to it, as of its last reconcile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SliceLinks {
    previous: Option<Result<PreviousSlice, SliceObstacle>>,
    next: Option<NextSlice>,
}

/// The unfinished slice that a Workload replaces.
#[derive(Clone, Debug, PartialEq)]
pub struct PreviousSlice {
    pub id: WorkloadId,
    pub pods_key: NamespacedName,
    pub status: Arc<WorkloadStatus>,
    pub usage: FlavorResourceAmounts,
    /// The same as those of the Workload, but for their counts.
    pub sets: Arc<[PodSetShape]>,
    runs: bool,
}

/// The admitted slice that replaces a Workload.
#[derive(Clone, Debug, PartialEq)]
struct NextSlice {
    uid: Uid,
    usage: FlavorResourceAmounts,
    active: bool,
    /// Whether the API server has its admission.
    is_confirmed: bool,
}

impl WorkloadState {
    /// The key of its gang and of its pods' account, which all slices of a job share.
    pub fn pods_key(&self) -> NamespacedName {
        let name = self.spec.slice.as_ref().map_or(&self.spec.object.name, |slice| &slice.slice_name);
        NamespacedName { namespace: self.spec.object.namespace.clone(), name: name.clone() }
    }

    fn replaces(&self) -> Option<&Name> {
        self.spec.slice.as_ref()?.replaces.as_ref()
    }

    pub fn previous_slice(&self) -> Option<&PreviousSlice> {
        self.slices.as_ref()?.previous.as_ref()?.as_ref().ok()
    }

    pub fn is_replaced(&self) -> bool {
        self.slices.as_ref().is_some_and(|links| links.next.is_some())
    }

    /// Whether its job has run without a break since an earlier slice.
    pub fn continues_a_run(&self) -> bool {
        self.replaces().is_some()
            && self.status.accumulated_past_execution_time_seconds.is_some()
            && self.status.conditions.of_type(condition::EVICTED).is_none()
    }

    /// Whether it has taken over from an earlier slice, and its new pods have yet to be ready.
    pub fn is_growing(&self) -> bool {
        let ready = self.status.conditions.of_type(condition::PODS_READY);
        self.continues_a_run() && ready.is_none_or(|ready| ready.reason == reason::WAIT_FOR_START)
    }

    /// The usage of the other slice that the job runs under, if there is one.
    fn usage_of_running_slice(&self) -> Option<&FlavorResourceAmounts> {
        let next = self.slices.as_ref()?.next.as_ref().map(|next| &next.usage);
        next.or_else(|| self.previous_slice().filter(|_| !self.is(condition::ADMITTED)).map(|it| &it.usage))
    }

    /// False while its job's pods belong to another slice.
    pub fn has_the_pods(&self) -> bool {
        self.usage_of_running_slice().is_none()
    }

    /// What it adds to its queue's usage.
    pub fn counted_usage(&self) -> FlavorResourceAmounts {
        match self.usage_of_running_slice() {
            Some(other) => beyond(self.usage(), other),
            None => self.usage(),
        }
    }

    /// What its admission gave its job.
    pub fn added_usage(&self) -> FlavorResourceAmounts {
        match self.previous_slice() {
            Some(previous) => beyond(self.usage(), &previous.usage),
            None => self.usage(),
        }
    }

    pub fn slice_obstacle(&self) -> Option<QueueReason> {
        match self.slices.as_ref()?.previous.as_ref()? {
            Ok(previous) if previous.runs => None,
            Ok(_) => Some(self.cannot_replace(SliceObstacle::NotRunning)),
            Err(obstacle) => Some(self.cannot_replace(*obstacle)),
        }
    }

    pub fn cannot_replace(&self, obstacle: SliceObstacle) -> QueueReason {
        QueueReason::Slice { replaced: self.replaces().cloned().unwrap_or_default(), obstacle }
    }
}

pub fn totals(usage: &FlavorResourceAmounts) -> FlavorAmounts {
    let mut totals = FlavorAmounts::new();
    for (key, amount) in usage {
        *totals.entry(key.clone()).or_default() += *amount;
    }
    totals
}

fn beyond(usage: FlavorResourceAmounts, other: &FlavorResourceAmounts) -> FlavorResourceAmounts {
    let other = totals(other);
    let less_other = |(key, amount): (_, Amount)| {
        let rest = amount.less(other.get(&key).copied().unwrap_or_default());
        (!rest.is_zero()).then_some((key, rest))
    };
    totals(&usage).into_iter().filter_map(less_other).collect()
}

/// [`lifecycle::reconcile`], with the changes that the neighbouring slices call for.
pub fn reconcile(workload: &mut WorkloadState, context: &lifecycle::LifecycleContext) -> Option<Timestamp> {
    let now = context.now;
    let Some(links) = workload.slices.as_deref() else { return lifecycle::reconcile(workload, context) };
    if !workload.is_writable(now) || workload.is(condition::FINISHED) {
        return lifecycle::reconcile(workload, context);
    }
    // The job's controller first passes a deactivation on, which finishing would lose.
    if let Some(next) = links.next.clone().filter(|next| is_active(workload) || !next.active) {
        if next.is_confirmed {
            let message = format!("Replaced by a larger slice of the same job, which has the UID {}", next.uid);
            workload.set_condition(condition::FINISHED, true, reason::WORKLOAD_SLICE_REPLACED, &message, now);
            workload.record_event(WorkloadEventKind::Replaced { message });
        }
        return None;
    }
    if workload.status.admission.is_some() && !workload.is(condition::EVICTED) {
        give_up_unfounded_quota(workload, now);
    }
    let due = lifecycle::reconcile(workload, context);
    inherit(workload, now);
    due
}

fn is_active(workload: &WorkloadState) -> bool {
    workload.spec.active && !workload.is(condition::DEACTIVATION_TARGET)
}

/// Its reservation counted on the quota of the previous slice.
fn give_up_unfounded_quota(workload: &mut WorkloadState, now: Timestamp) {
    let Some(why) = workload.slice_obstacle() else { return };
    if !workload.is(condition::ADMITTED) {
        let generation = workload.spec.generation;
        admission_checks::reset(workload, now);
        workload.edit().release_quota(reason::PENDING, &why.to_string(), generation, now);
    } else if workload.previous_slice().is_none() {
        lifecycle::evict(workload, INVALID_SLICE, "", &why.to_string(), now);
    }
}

/// Together with its admission, so that growing resets neither the time limit nor the count of retries.
fn inherit(workload: &mut WorkloadState, now: Timestamp) {
    let is_due = workload.is(condition::ADMITTED) && workload.status.accumulated_past_execution_time_seconds.is_none();
    let Some(previous) = workload.previous_slice().filter(|_| is_due) else { return };
    let mut ended = WorkloadStatus::clone(&previous.status);
    ended.release_quota(reason::PENDING, "", None, now);
    let status = workload.edit();
    status.accumulated_past_execution_time_seconds = ended.accumulated_past_execution_time_seconds;
    status.requeue_state = ended.requeue_state;
}
