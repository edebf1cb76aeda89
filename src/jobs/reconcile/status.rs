//! The writes to a Workload's status that follow from what its job does.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{ReconcileContext, ReconcileResult, patch, with_object};
use crate::api::kueue::{Condition, Conditions, Workload, condition, new_condition, reason};
use crate::jobs::workload::JobWorkload;
use crate::jobs::{GenericJob, JobOutcome};

fn with_generation(object: &Workload, condition: Condition) -> Condition {
    Condition { observed_generation: object.metadata.generation, ..condition }
}

fn set_condition(workload: &JobWorkload, condition: Condition) -> ReconcileResult {
    with_object(workload, |object| {
        let mut conditions = object.status.conditions.clone();
        conditions.set(with_generation(object, condition));
        patch(workload, json!({"status": {"conditions": conditions}}))
    })
}

pub(super) fn finish(workload: &JobWorkload, why: &str, message: &str, now: Timestamp) -> ReconcileResult {
    set_condition(workload, new_condition(condition::FINISHED, true, why, message, now))
}

pub(super) fn finish_with(workload: &JobWorkload, outcome: &JobOutcome, now: Timestamp) -> ReconcileResult {
    finish(workload, if outcome.succeeded { reason::SUCCEEDED } else { reason::FAILED }, &outcome.message, now)
}

pub(super) fn eviction(workload: &JobWorkload) -> Option<&Condition> {
    workload.object.as_ref()?.status.conditions.find_true(condition::EVICTED)
}

/// The second step of an eviction, once the job has stopped.
pub(super) fn release_quota(job: &GenericJob, workload: &JobWorkload, now: Timestamp) -> ReconcileResult {
    with_object(workload, |object| {
        let (why, message) = eviction(workload).map_or((reason::PREEMPTED, ""), |why| (&why.reason, &why.message));
        let mut status = object.status.clone();
        status.release_quota(reason::PENDING, message, object.metadata.generation, now);
        // Any other cause has to pass before the Workload returns to the queue. A single pod that was stopped is over.
        let requeued = matches!(why, reason::PREEMPTED | reason::NODE_FAILURES) && job.outcome.is_none();
        status.conditions.set(with_generation(object, new_condition(condition::REQUEUED, requeued, why, message, now)));
        // A Workload that used up its time starts from zero if it is activated again.
        let spent = status.accumulated_past_execution_time_seconds;
        let spent = spent.filter(|_| !why.ends_with(reason::MAXIMUM_EXECUTION_TIME_EXCEEDED));
        let mut status =
            json!({"admission": null, "conditions": status.conditions, "accumulatedPastExecutionTimeSeconds": spent});
        // The job has its full size again, and may be admitted before any later write.
        if let Some(pods) = changed_reclaimable_pods(job, workload, false) {
            status["reclaimablePods"] = pods;
        }
        patch(workload, json!({"status": status}))
    })
}

/// Frees the quota of a Workload whose job wants no pods for now, and keeps it out of the queue.
pub(super) fn hold(workload: &JobWorkload, message: &str, now: Timestamp) -> ReconcileResult {
    with_object(workload, |object| {
        let mut status = object.status.clone();
        status.release_quota(reason::ON_HOLD, message, object.metadata.generation, now);
        let spent = status.accumulated_past_execution_time_seconds;
        let status =
            json!({"admission": null, "conditions": status.conditions, "accumulatedPastExecutionTimeSeconds": spent});
        patch(workload, json!({"status": status}))
    })
}

pub(super) fn end_hold(workload: &JobWorkload, now: Timestamp) -> ReconcileResult {
    let message = "The job wants pods again";
    set_condition(workload, new_condition(condition::QUOTA_RESERVED, false, reason::PENDING, message, now))
}

/// Queueing writes `WaitForStart` along with its own changes, which saves a write for every job.
pub(super) fn pods_ready(
    job: &GenericJob,
    workload: &JobWorkload,
    context: &ReconcileContext,
) -> Option<ReconcileResult> {
    let (conditions, now) = (&workload.object.as_ref()?.status.conditions, context.now);
    if job.pods_ready == conditions.is_true(condition::PODS_READY) || context.config.wait_for_pods_ready.is_disabled {
        return None;
    }
    let recovering =
        conditions.of_type(condition::PODS_READY).is_some_and(|old| old.reason == reason::WAIT_FOR_RECOVERY);
    let (why, message) = match (job.pods_ready, recovering) {
        (true, false) => (reason::STARTED, "Every pod is ready or has succeeded"),
        (true, true) => (reason::RECOVERED, "Every pod is ready again, or has succeeded"),
        (false, _) => (reason::WAIT_FOR_RECOVERY, "A pod is no longer ready"),
    };
    Some(set_condition(workload, new_condition(condition::PODS_READY, job.pods_ready, why, message, now)))
}

/// While this condition holds, the Workload stays out of the queue.
pub(super) fn await_replacements(workload: &JobWorkload, missing: usize, now: Timestamp) -> Option<ReconcileResult> {
    let known = workload.object.as_ref()?.status.conditions.find_true(condition::WAITING_FOR_REPLACEMENT_PODS);
    let (why, message) = match (missing, known, eviction(workload)) {
        (0, None, _) | (1.., Some(_), None) => return None,
        (0, Some(_), _) => (reason::PODS_READY, "The group has all of its pods"),
        (_, Some(known), Some(cause)) if known.reason == cause.reason => return None,
        (_, _, Some(cause)) => (cause.reason.as_str(), cause.message.as_str()),
        (_, None, None) => (reason::PODS_FAILED, "The group waits for replacement pods"),
    };
    let condition = new_condition(condition::WAITING_FOR_REPLACEMENT_PODS, missing > 0, why, message, now);
    Some(set_condition(workload, condition))
}

pub(super) fn reclaimable_pods(job: &GenericJob, workload: &JobWorkload) -> Option<ReconcileResult> {
    let pods = changed_reclaimable_pods(job, workload, workload.state.has_quota_reservation())?;
    Some(patch(workload, json!({"status": {"reclaimablePods": pods}})))
}

fn changed_reclaimable_pods(job: &GenericJob, workload: &JobWorkload, reserved: bool) -> Option<Value> {
    let mut entries = Vec::new();
    let mut changed = false;
    for (set, queued) in job.pod_sets.iter().zip(workload.pod_sets.iter()) {
        // A single pod's end is the job's end, so reporting it would only cost a write.
        let needed = set.still_needed.filter(|_| queued.count > 1 || workload.pod_sets.len() > 1);
        // Quota that was given back cannot be taken again without a new admission.
        let minimum = if reserved { queued.reclaimable } else { 0 };
        let count = needed.map_or(0, |needed| queued.count.saturating_sub(needed)).max(minimum);
        changed |= count != queued.reclaimable;
        if count > 0 {
            entries.push(json!({"name": queued.name, "count": count}));
        }
    }
    changed.then(|| entries.into())
}
