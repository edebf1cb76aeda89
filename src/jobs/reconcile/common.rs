//! The steps that are the same whether a job is suspended or its pods are gated.

use std::fmt::Display;

use serde_json::json;

use super::status::{self, eviction};
use super::{JobAction, ReconcileContext, ReconcileResult, patch, remove_finalizer, with_object};
use crate::api::kueue::{CheckState, PriorityClassKind, PriorityClassRef, Workload, annotation, label, reason};
use crate::api::reservation::RESERVATION_LABEL;
use crate::jobs::pod_set_info::StartError;
use crate::jobs::workload::{JobWorkload, WorkloadOwner};
use crate::jobs::{GenericJob, construct_workload};

pub(super) fn delete_workload(workload: &JobWorkload, why: &str) -> ReconcileResult {
    if workload.deleting {
        return if workload.has_finalizer { remove_finalizer(workload) } else { JobAction::Nothing.into() };
    }
    let delete = JobAction::DeleteWorkload { id: workload.id.clone(), version: workload.resource_version.clone() };
    delete.with_event("DeletedWorkload", format!("{why}; deleted {}", workload.id.name))
}

/// An informer may be behind, so the event is recorded only after a fresh read.
pub(super) fn blocked(why: String, context: &ReconcileContext) -> ReconcileResult {
    let action = if context.fresh { JobAction::Blocked } else { JobAction::Reread };
    action.with_warning("ErrWorkloadCompose", why)
}

pub(super) fn cannot_queue(why: impl Display, context: &ReconcileContext) -> ReconcileResult {
    blocked(format!("The job cannot be queued: {why}"), context)
}

/// Constructs the job's Workload for `write`, reading the job first if its source is not cached.
pub(super) fn with_new_workload(
    job: &GenericJob,
    context: &ReconcileContext,
    write: impl FnOnce(Workload) -> ReconcileResult,
) -> ReconcileResult {
    if let Some(error) = &job.error {
        return cannot_queue(error, context);
    }
    let Some(source) = &job.source else { return JobAction::Reread.into() };
    construct_workload::workload(job, source, context).map_or_else(|why| cannot_queue(why, context), write)
}

pub(super) fn stop_reason(workload: &JobWorkload, matches: bool) -> &str {
    match workload.state {
        _ if workload.deleting => "The job's Workload was deleted",
        state if state.is_finished() => "The job's Workload is finished",
        state if state.is_evicted() => eviction(workload).map_or("The job's Workload was evicted", |why| &why.message),
        state if state.is_admitted() && !matches => "The job was changed, so it has to be admitted again",
        _ => "The job's Workload is not admitted",
    }
}

/// For a job whose pods are gone because its Workload is evicted, finished or no longer `matches` it.
pub(super) fn after_stop(
    job: &GenericJob,
    workload: &JobWorkload,
    matches: bool,
    context: &ReconcileContext,
) -> Option<ReconcileResult> {
    if workload.state.is_evicted() && workload.state.holds_quota() {
        Some(status::release_quota(job, workload, context.now))
    } else if !matches {
        Some(update_to_match(job, workload, context))
    } else {
        workload.state.is_finished().then(|| JobAction::Nothing.into())
    }
}

fn fail(workload: &JobWorkload, why: &'static str, message: &str, context: &ReconcileContext) -> ReconcileResult {
    status::finish(workload, why, message, context.now).with_warning(why, message)
}

/// Makes a Workload match its job again: in place while it is pending, and by replacing it otherwise.
fn update_to_match(job: &GenericJob, workload: &JobWorkload, context: &ReconcileContext) -> ReconcileResult {
    if job.prebuilt.as_ref() == Some(&workload.id.name) {
        let message = "The prebuilt Workload differs from its job in pod count, resources or time limit";
        if workload.state.is_finished() {
            return JobAction::Nothing.into();
        }
        return fail(workload, reason::OUT_OF_SYNC, message, context);
    }
    if workload.state.has_quota_reservation() || workload.state.is_finished() || job.prebuilt.is_some() {
        return delete_workload(workload, "The job was changed");
    }
    // Reclaimable pods count down from the old size, so with the new one the job could be admitted for too few pods.
    if workload.pod_sets.iter().any(|set| set.reclaimable > 0) {
        return patch(workload, json!({"status": {"reclaimablePods": null}}));
    }
    with_new_workload(job, context, |Workload { spec, .. }| {
        let limit = spec.maximum_execution_time_seconds;
        patch(workload, json!({"spec": {"podSets": spec.pod_sets, "maximumExecutionTimeSeconds": limit}}))
            .with_event("UpdatedWorkload", format!("{} follows the job's change", workload.id.name))
    })
}

/// Carries a change of the job's queue, hold, Reservation, priority class or admission gates over to its Workload.
pub(super) fn sync_labels(
    job: &GenericJob,
    workload: &JobWorkload,
    context: &ReconcileContext,
) -> Option<ReconcileResult> {
    let updated = |change, what| {
        Some(patch(workload, change).with_event("UpdatedWorkload", format!("{} has {what}", workload.id.name)))
    };
    let reserved = workload.state.has_quota_reservation();
    if let Some(queue) = job.queue.as_ref().filter(|queue| **queue != workload.queue && !reserved) {
        return updated(json!({"spec": {"queueName": queue}}), "the job's new queue");
    }
    if job.held != workload.held {
        let what = if job.held { "the job's hold" } else { "been released with its job" };
        return updated(json!({"metadata": {"annotations": {annotation::HOLD: job.held.then_some("true")}}}), what);
    }
    if job.prebuilt.is_some() {
        return None;
    }
    if job.reservation.as_ref() != workload.reservation.as_deref() && !reserved {
        return updated(json!({"metadata": {"labels": {RESERVATION_LABEL: job.reservation}}}), "the job's Reservation");
    }
    if job.admission_gates.as_ref() != workload.admission_gates.as_deref() {
        let annotations = json!({annotation::ADMISSION_GATED_BY: job.admission_gates});
        return updated(json!({"metadata": {"annotations": annotations}}), "the job's admission gates");
    }
    // While it holds quota, a Workload may only move from one WorkloadPriorityClass to another.
    let name = job.priority_class.as_ref().filter(|_| !reserved || workload.priority_class.is_some())?;
    if workload.priority_class.as_deref() == Some(name) {
        return None;
    }
    let class = PriorityClassRef::new(PriorityClassKind::WorkloadPriorityClass, name);
    match construct_workload::class_value(&class, context) {
        Ok(value) => updated(json!({"spec": {"priorityClassRef": class, "priority": value}}), "the job's new priority"),
        Err(why) => Some(blocked(format!("The job keeps its old priority: {why}"), context)),
    }
}

/// For a Workload that berth has deactivated, if those are kept for a limited time: waits for that, and then deletes.
pub(super) fn after_retention(
    workload: &JobWorkload,
    context: &ReconcileContext,
    delete: impl FnOnce(&str) -> ReconcileResult,
) -> Option<ReconcileResult> {
    let kept = context.config.object_retention_policies.workloads.after_deactivated_by_kueue?;
    let end = workload.deactivated_at.as_deref()?.checked_add(kept).ok()?;
    Some(if end > context.now {
        JobAction::RequeueAt(end).into()
    } else {
        delete("The job was deactivated, and its retention is over")
    })
}

/// No action, but an event with the messages of the pending admission checks.
pub(super) fn admission_check_event(workload: &JobWorkload) -> ReconcileResult {
    let object = workload.object.iter().filter(|_| workload.state.has_quota_reservation());
    let checks = object.flat_map(|object| &object.status.admission_checks);
    let pending = checks.filter(|check| check.state == CheckState::Pending && !check.message.is_empty());
    match pending.map(|check| format!("{}: {}", check.name, check.message)).collect::<Vec<_>>().join("; ") {
        message if message.is_empty() => JobAction::Nothing.into(),
        message => JobAction::Nothing.with_event("UpdatedAdmissionCheck", message),
    }
}

/// Makes the job the controller of the prebuilt Workload that it names, unless that is taken.
pub(super) fn adopt(job: &GenericJob, workload: &JobWorkload, context: &ReconcileContext) -> Option<ReconcileResult> {
    let is_parent = job.replicas.is_some();
    let is_taken = matches!(workload.owner, WorkloadOwner::Controller { .. } | WorkloadOwner::Group(_));
    if workload.deleting || (is_taken && !(is_parent && workload.is_detached())) {
        return None;
    }
    Some(with_object(workload, |object| {
        let mut owners = object.metadata.owner_references.clone().unwrap_or_default();
        owners.push(construct_workload::owner_reference(&context.integration.resource, &job.id));
        let mut metadata = json!({"ownerReferences": owners, "labels": {label::JOB_UID: job.id.uid}});
        if is_parent {
            metadata["annotations"] = json!({annotation::IS_GROUP_WORKLOAD: "true"});
        }
        patch(workload, json!({"metadata": metadata}))
    }))
}

pub(super) fn prebuilt_missing(name: &str, context: &ReconcileContext) -> ReconcileResult {
    blocked(format!("The prebuilt Workload {name:?} does not exist, or is taken; create it, or name another"), context)
}

pub(super) fn start_failed(error: StartError, workload: &JobWorkload, context: &ReconcileContext) -> ReconcileResult {
    let message = format!("The job cannot start: {error}");
    match error {
        StartError::MissingFlavor(_) => blocked(message, context),
        StartError::Conflict(_) => fail(workload, reason::FAILED_TO_START, &message, context),
    }
}

pub(super) fn started(result: ReconcileResult, workload: &Workload) -> ReconcileResult {
    let queue = workload.status.admission.as_ref().map_or("", |admission| &admission.cluster_queue);
    result.with_event("Started", format!("Admitted by the ClusterQueue {queue}"))
}
