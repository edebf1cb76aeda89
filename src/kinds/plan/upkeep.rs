//! The steps that are the same whether a job is suspended or its pods are gated.

use serde_json::json;

use super::{Action, Step, Surroundings, patch, remove_finalizer, status, with_object};
use crate::api::kueue::{CheckState, PriorityClassKind, PriorityClassRef, Workload, annotation, label, reason};
use crate::kinds::claim::{Claim, Owner};
use crate::kinds::start::Obstacle;
use crate::kinds::{Job, compose};

pub(super) fn discard(claim: &Claim, why: &str) -> Step {
    match (claim.deleting, claim.has_finalizer) {
        (true, true) => remove_finalizer(claim),
        (true, false) => Action::Rest.into(),
        (false, _) => Step::from(Action::DeleteWorkload { id: claim.id.clone(), version: claim.version.clone() })
            .telling("DeletedWorkload", format!("{why}; deleted {}", claim.id.name)),
    }
}

/// A watch may be behind, so the job's owner is told only after a second look.
pub(super) fn blocked(why: String, around: &Surroundings) -> Step {
    Step::from(if around.fresh { Action::Blocked } else { Action::Reread }).warning("ErrWorkloadCompose", why)
}

pub(super) fn composed(job: &Job, around: &Surroundings, write: impl FnOnce(Workload) -> Step) -> Step {
    if let Some(flaw) = &job.flaw {
        return blocked(format!("The job cannot be queued: {flaw}"), around);
    }
    match job.source.as_ref().map(|source| compose::workload(job, source, around)) {
        Some(Ok(workload)) => write(workload),
        Some(Err(why)) => blocked(format!("The job cannot be queued: {why}"), around),
        None => Action::Reread.into(),
    }
}

pub(super) fn why_stop(claim: &Claim, matches: bool) -> &str {
    match claim {
        Claim { deleting: true, .. } => "The job's Workload was deleted",
        Claim { finished: true, .. } => "The job's Workload is finished",
        Claim { evicted: true, .. } => {
            status::eviction(claim).map_or("The job's Workload was evicted", |it| &it.message)
        }
        Claim { admitted: true, .. } if !matches => "The job was changed, so it has to be admitted again",
        _ => "The job's Workload is not admitted",
    }
}

/// For a job whose pods are gone because its Workload is evicted, finished or no longer `matches` it.
pub(super) fn after_stop(job: &Job, claim: &Claim, matches: bool, around: &Surroundings) -> Option<Step> {
    if claim.evicted && claim.reserved && !claim.finished {
        Some(status::release_quota(job, claim, around.now))
    } else if !matches {
        Some(rewrite(job, claim, around))
    } else {
        claim.finished.then(|| Action::Rest.into())
    }
}

fn rewrite(job: &Job, claim: &Claim, around: &Surroundings) -> Step {
    if job.prebuilt.as_ref() == Some(&claim.id.name) {
        let message = "The prebuilt Workload differs from its job in pod count, resources or time limit";
        return match claim.finished {
            true => Action::Rest.into(),
            false => {
                status::finish(claim, reason::OUT_OF_SYNC, message, around.now).warning(reason::OUT_OF_SYNC, message)
            }
        };
    }
    if claim.reserved || claim.finished || job.prebuilt.is_some() {
        return discard(claim, "The job was changed");
    }
    // They count down from the old size, so with the new one the job could be admitted for too few pods.
    if claim.pod_sets.iter().any(|set| set.reclaimable > 0) {
        return patch(claim, json!({"status": {"reclaimablePods": null}}));
    }
    composed(job, around, |Workload { spec, .. }| {
        let spec = json!({
            "podSets": spec.pod_sets,
            "maximumExecutionTimeSeconds": spec.maximum_execution_time_seconds,
        });
        patch(claim, json!({"spec": spec}))
            .telling("UpdatedWorkload", format!("{} follows the job's change", claim.id.name))
    })
}

/// Carries a change of the job's queue, priority class or gates over to its Workload.
pub(super) fn follow_labels(job: &Job, claim: &Claim, around: &Surroundings) -> Option<Step> {
    let updated =
        |change, what| Some(patch(claim, change).telling("UpdatedWorkload", format!("{} has {what}", claim.id.name)));
    if let Some(queue) = job.queue.as_ref().filter(|queue| **queue != claim.queue && !claim.reserved) {
        return updated(json!({"spec": {"queueName": queue}}), "the job's new queue");
    }
    if job.prebuilt.is_some() {
        return None;
    }
    if job.gates != claim.gates {
        let annotations = json!({annotation::ADMISSION_GATED_BY: job.gates});
        return updated(json!({"metadata": {"annotations": annotations}}), "the job's admission gates");
    }
    // While it holds quota, a Workload may only move from one WorkloadPriorityClass to another.
    let name = job.priority_class.as_ref().filter(|_| !claim.reserved || claim.priority_class.is_some())?;
    if claim.priority_class.as_ref() == Some(name) {
        return None;
    }
    let kind = PriorityClassKind::WorkloadPriorityClass;
    match compose::class_value(kind, name, around) {
        Ok(value) => {
            let spec = json!({"priorityClassRef": PriorityClassRef::new(kind, name), "priority": value});
            updated(json!({"spec": spec}), "the job's new priority")
        }
        Err(why) => Some(blocked(format!("The job keeps its old priority: {why}"), around)),
    }
}

/// A rest, with what the pending admission checks have to say.
pub(super) fn check_news(claim: &Claim) -> Step {
    let checks = claim.object.iter().filter(|_| claim.reserved).flat_map(|workload| &workload.status.admission_checks);
    let pending = checks.filter(|check| check.state == CheckState::Pending && !check.message.is_empty());
    match pending.map(|check| format!("{}: {}", check.name, check.message)).collect::<Vec<_>>().join("; ") {
        news if news.is_empty() => Action::Rest.into(),
        news => Step::from(Action::Rest).telling("UpdatedAdmissionCheck", news),
    }
}

/// Makes the job the controller of the prebuilt Workload that it names, unless that is taken.
pub(super) fn adopt(job: &Job, claim: &Claim, around: &Surroundings) -> Option<Step> {
    let is_free = !matches!(claim.owner, Owner::Controller { .. } | Owner::Group(_)) && !claim.deleting;
    is_free.then(|| {
        with_object(claim, |workload| {
            let mut owners = workload.metadata.owner_references.clone().unwrap_or_default();
            owners.push(compose::owner_reference(&around.kind.resource, &job.id));
            patch(claim, json!({"metadata": {"ownerReferences": owners, "labels": {label::JOB_UID: job.id.uid}}}))
        })
    })
}

pub(super) fn prebuilt_missing(name: &str, around: &Surroundings) -> Step {
    blocked(format!("The prebuilt Workload {name:?} does not exist, or is taken; create it, or name another"), around)
}

pub(super) fn obstructed(obstacle: Obstacle, claim: &Claim, around: &Surroundings) -> Step {
    let message = format!("The job cannot start: {obstacle}");
    match obstacle {
        Obstacle::MissingFlavor(_) => blocked(message, around),
        Obstacle::Conflict(_) => status::finish(claim, reason::FAILED_TO_START, &message, around.now)
            .warning(reason::FAILED_TO_START, message),
    }
}

pub(super) fn started(step: Step, workload: &Workload) -> Step {
    let queue = workload.status.admission.as_ref().map_or("", |admission| &admission.cluster_queue);
    step.telling("Started", format!("Admitted by the ClusterQueue {queue}"))
}
