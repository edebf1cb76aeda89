//! The steps that are the same whether a job is suspended or its pods are gated.

use serde_json::json;

use super::{JobAction, ReconcileContext, ReconcileResult, patch, remove_finalizer, status, with_object};
use crate::api::kueue::{CheckState, PriorityClassKind, PriorityClassRef, Workload, annotation, label, reason};
use crate::jobs::start::StartError;
use crate::jobs::workload::{JobWorkload, WorkloadOwner};
use crate::jobs::{GenericJob, construct_workload};

pub(super) fn delete_workload(workload: &JobWorkload, why: &str) -> ReconcileResult {
    match (workload.deleting, workload.has_finalizer) {
        (true, true) => remove_finalizer(workload),
        (true, false) => JobAction::Nothing.into(),
        (false, _) => ReconcileResult::from(JobAction::DeleteWorkload {
            id: workload.id.clone(),
            version: workload.version.clone(),
        })
        .telling("DeletedWorkload", format!("{why}; deleted {}", workload.id.name)),
    }
}

/// A watch may be behind, so the job's owner is told only after a second look.
pub(super) fn blocked(why: String, around: &ReconcileContext) -> ReconcileResult {
    ReconcileResult::from(if around.fresh { JobAction::Blocked } else { JobAction::Reread })
        .warning("ErrWorkloadCompose", why)
}

pub(super) fn constructed(
    job: &GenericJob,
    around: &ReconcileContext,
    write: impl FnOnce(Workload) -> ReconcileResult,
) -> ReconcileResult {
    if let Some(flaw) = &job.error {
        return blocked(format!("The job cannot be queued: {flaw}"), around);
    }
    match job.source.as_ref().map(|source| construct_workload::workload(job, source, around)) {
        Some(Ok(workload)) => write(workload),
        Some(Err(why)) => blocked(format!("The job cannot be queued: {why}"), around),
        None => JobAction::Reread.into(),
    }
}

pub(super) fn stop_reason(workload: &JobWorkload, matches: bool) -> &str {
    match workload {
        JobWorkload { deleting: true, .. } => "The job's Workload was deleted",
        JobWorkload { finished: true, .. } => "The job's Workload is finished",
        JobWorkload { evicted: true, .. } => {
            status::eviction(workload).map_or("The job's Workload was evicted", |it| &it.message)
        }
        JobWorkload { admitted: true, .. } if !matches => "The job was changed, so it has to be admitted again",
        _ => "The job's Workload is not admitted",
    }
}

/// For a job whose pods are gone because its Workload is evicted, finished or no longer `matches` it.
pub(super) fn after_stop(
    job: &GenericJob,
    workload: &JobWorkload,
    matches: bool,
    around: &ReconcileContext,
) -> Option<ReconcileResult> {
    if workload.evicted && workload.reserved && !workload.finished {
        Some(status::release_quota(job, workload, around.now))
    } else if !matches {
        Some(rewrite(job, workload, around))
    } else {
        workload.finished.then(|| JobAction::Nothing.into())
    }
}

fn rewrite(job: &GenericJob, workload: &JobWorkload, around: &ReconcileContext) -> ReconcileResult {
    if job.prebuilt.as_ref() == Some(&workload.id.name) {
        let message = "The prebuilt Workload differs from its job in pod count, resources or time limit";
        return match workload.finished {
            true => JobAction::Nothing.into(),
            false => {
                status::finish(workload, reason::OUT_OF_SYNC, message, around.now).warning(reason::OUT_OF_SYNC, message)
            }
        };
    }
    if workload.reserved || workload.finished || job.prebuilt.is_some() {
        return delete_workload(workload, "The job was changed");
    }
    // They count down from the old size, so with the new one the job could be admitted for too few pods.
    if workload.pod_sets.iter().any(|set| set.reclaimable > 0) {
        return patch(workload, json!({"status": {"reclaimablePods": null}}));
    }
    constructed(job, around, |Workload { spec, .. }| {
        let spec = json!({
            "podSets": spec.pod_sets,
            "maximumExecutionTimeSeconds": spec.maximum_execution_time_seconds,
        });
        patch(workload, json!({"spec": spec}))
            .telling("UpdatedWorkload", format!("{} follows the job's change", workload.id.name))
    })
}

/// Carries a change of the job's queue, priority class or gates over to its Workload.
pub(super) fn sync_labels(
    job: &GenericJob,
    workload: &JobWorkload,
    around: &ReconcileContext,
) -> Option<ReconcileResult> {
    let updated = |change, what| {
        Some(patch(workload, change).telling("UpdatedWorkload", format!("{} has {what}", workload.id.name)))
    };
    if let Some(queue) = job.queue.as_ref().filter(|queue| **queue != workload.queue && !workload.reserved) {
        return updated(json!({"spec": {"queueName": queue}}), "the job's new queue");
    }
    if job.prebuilt.is_some() {
        return None;
    }
    if job.gates != workload.gates {
        let annotations = json!({annotation::ADMISSION_GATED_BY: job.gates});
        return updated(json!({"metadata": {"annotations": annotations}}), "the job's admission gates");
    }
    // While it holds quota, a Workload may only move from one WorkloadPriorityClass to another.
    let name = job.priority_class.as_ref().filter(|_| !workload.reserved || workload.priority_class.is_some())?;
    if workload.priority_class.as_ref() == Some(name) {
        return None;
    }
    let kind = PriorityClassKind::WorkloadPriorityClass;
    match construct_workload::class_value(kind, name, around) {
        Ok(value) => {
            let spec = json!({"priorityClassRef": PriorityClassRef::new(kind, name), "priority": value});
            updated(json!({"spec": spec}), "the job's new priority")
        }
        Err(why) => Some(blocked(format!("The job keeps its old priority: {why}"), around)),
    }
}

/// A rest, with what the pending admission checks have to say.
pub(super) fn admission_check_event(claim: &JobWorkload) -> ReconcileResult {
    let checks = claim.object.iter().filter(|_| claim.reserved).flat_map(|workload| &workload.status.admission_checks);
    let pending = checks.filter(|check| check.state == CheckState::Pending && !check.message.is_empty());
    match pending.map(|check| format!("{}: {}", check.name, check.message)).collect::<Vec<_>>().join("; ") {
        news if news.is_empty() => JobAction::Nothing.into(),
        news => ReconcileResult::from(JobAction::Nothing).telling("UpdatedAdmissionCheck", news),
    }
}

/// Makes the job the controller of the prebuilt Workload that it names, unless that is taken.
pub(super) fn adopt(job: &GenericJob, claim: &JobWorkload, around: &ReconcileContext) -> Option<ReconcileResult> {
    let is_free = !matches!(claim.owner, WorkloadOwner::Controller { .. } | WorkloadOwner::Group(_)) && !claim.deleting;
    is_free.then(|| {
        with_object(claim, |workload| {
            let mut owners = workload.metadata.owner_references.clone().unwrap_or_default();
            owners.push(construct_workload::owner_reference(&around.kind.resource, &job.id));
            patch(claim, json!({"metadata": {"ownerReferences": owners, "labels": {label::JOB_UID: job.id.uid}}}))
        })
    })
}

pub(super) fn prebuilt_missing(name: &str, around: &ReconcileContext) -> ReconcileResult {
    blocked(format!("The prebuilt Workload {name:?} does not exist, or is taken; create it, or name another"), around)
}

pub(super) fn start_failed(obstacle: StartError, workload: &JobWorkload, around: &ReconcileContext) -> ReconcileResult {
    let message = format!("The job cannot start: {obstacle}");
    match obstacle {
        StartError::MissingFlavor(_) => blocked(message, around),
        StartError::Conflict(_) => status::finish(workload, reason::FAILED_TO_START, &message, around.now)
            .warning(reason::FAILED_TO_START, message),
    }
}

pub(super) fn started(step: ReconcileResult, workload: &Workload) -> ReconcileResult {
    let queue = workload.status.admission.as_ref().map_or("", |admission| &admission.cluster_queue);
    step.telling("Started", format!("Admitted by the ClusterQueue {queue}"))
}
