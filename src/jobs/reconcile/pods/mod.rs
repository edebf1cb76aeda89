//! Reconciles gated pods with their Workload. A pod starts by losing its scheduling gate, and stops by being deleted.
//!
//! Follows Kueue's `pkg/controller/jobs/pod`.

mod edits;
mod group;
mod parent;
mod prebuilt;
mod retention;
mod roles;

use serde_json::json;

pub use self::edits::{PodEdit, release_pods};
pub use self::group::template_pods;
use self::group::{GroupKind, PodGroup, PodPartition};
pub use self::parent::{reconcile_parent, workloads_of_parent};
pub(super) use self::prebuilt::adopt_components;
pub(super) use self::retention::reconcile_detached;
use super::common::{
    admission_check_event, adopt, after_stop, cannot_queue, delete_workload, prebuilt_missing, stop_reason, sync_labels,
};
use super::{JobAction, ReconcileContext, ReconcileResult, patch, status, with_object};
use crate::api::kueue::{Workload, annotation, reason};
use crate::jobs::pod::GatedPod;
use crate::jobs::workload::{JobWorkload, WorkloadOwner};

/// For a single pod, or all the pods that name one group. `workload` is the one that they own or name.
pub fn reconcile_pods(
    pods: &[&GatedPod],
    workload: Option<&JobWorkload>,
    context: &ReconcileContext,
) -> ReconcileResult {
    let Some(group) = PodGroup::of(pods, workload, context) else { return JobAction::Nothing.into() };
    let Some(workload) = workload else { return reconcile_group(&group, None, context) };
    let is_theirs = match (group.kind, &workload.owner) {
        (GroupKind::Single, _) => workload.is_owned_by(&group.job.id.uid),
        (_, WorkloadOwner::Controller { .. }) => false,
        (_, owner) => matches!(owner, WorkloadOwner::Group(_)) || group.job.prebuilt.is_some(),
    };
    if is_theirs {
        return reconcile_group(&group, Some(workload), context);
    }
    if group.kind == GroupKind::Single {
        return adopt(&group.job, workload, context).unwrap_or_else(|| reconcile_group(&group, None, context));
    }
    let message = format!("The Workload {:?} belongs to something else; rename the group", workload.id.name);
    edits::drop_finalizers(&group, None, false)
        .unwrap_or(JobAction::Nothing.with_warning("WorkloadNameConflict", message))
}

/// The Workload that these pods would get. Each needs its source.
pub fn workload_of_pods(pods: &[GatedPod], context: &ReconcileContext) -> Result<Workload, String> {
    let group = PodGroup::of(&pods.iter().collect::<Vec<_>>(), None, context).ok_or("there are no pods")?;
    match group.shortfall {
        Some(why) => Err(why),
        None => group.workload(context)?.ok_or("a pod was not read".into()),
    }
}

fn reconcile_group(group: &PodGroup, workload: Option<&JobWorkload>, context: &ReconcileContext) -> ReconcileResult {
    let outcome = group.job.outcome.as_ref();
    let is_finished = workload.is_some_and(|workload| workload.state.is_finished());
    // The Workload first: until it is finished, the pods are the only record of how they ended.
    if let Some((outcome, workload)) = outcome.zip(workload.filter(|workload| !is_finished && !workload.deleting)) {
        return match group.pods[..] {
            [pod] if group.kind == GroupKind::Single && (pod.stopped || pod.job.outcome.is_none()) => {
                after_deletion(group, workload, context)
            }
            _ => status::finish_with(workload, outcome, context.now),
        };
    }
    if let Some(result) = edits::drop_finalizers(group, workload, outcome.is_some() || is_finished) {
        return result;
    }
    match (outcome, workload) {
        (None, Some(workload)) => with_workload(group, workload, context),
        (None, None) => without_workload(group, context),
        (Some(_), Some(workload)) if workload.deleting => delete_workload(workload, ""),
        (Some(_), _) if group.pods.iter().any(|pod| pod.is_active()) => JobAction::Nothing
            .with_warning("ErrWorkloadCompose", "The pod group has finished; delete its old pods, or use another name"),
        (Some(_), _) => JobAction::Nothing.into(),
    }
}

/// For a single pod that was deleted or stopped before it could end by itself.
fn after_deletion(group: &PodGroup, workload: &JobWorkload, context: &ReconcileContext) -> ReconcileResult {
    match workload.state.is_evicted() {
        true if workload.state.holds_quota() => status::release_quota(&group.job, workload, context.now),
        // The manager sends an evicted pod out again, unless it takes it for finished.
        true if workload.is_copy => JobAction::Nothing.into(),
        _ => status::finish(workload, reason::OWNER_NOT_FOUND, "The pod was deleted", context.now),
    }
}

fn without_workload(group: &PodGroup, context: &ReconcileContext) -> ReconcileResult {
    if let Some(result) = edits::stop(group.running(), "NoMatchingWorkload", "The pod has no Workload") {
        return if context.fresh { result } else { JobAction::Reread.into() };
    }
    if let Some(result) = group.await_termination(context.now) {
        return result;
    }
    if !matches!(group.kind, GroupKind::Component(_)) && !group.pods.iter().any(|pod| pod.is_active()) {
        return JobAction::Nothing.into();
    }
    if let Some(name) = &group.job.prebuilt {
        return prebuilt_missing(name, context);
    }
    if let Some(why) = &group.shortfall {
        return JobAction::Nothing.with_event("WaitingForPods", format!("The pod cannot be queued yet: {why}"));
    }
    match group.workload(context) {
        Ok(Some(workload)) => JobAction::CreateWorkload(Box::new(workload)).into(),
        Ok(None) => JobAction::Reread.into(),
        Err(why) => cannot_queue(why, context),
    }
}

fn with_workload(group: &PodGroup, workload: &JobWorkload, context: &ReconcileContext) -> ReconcileResult {
    let job = &group.job;
    let matches = group.matches(workload);
    let may_run = matches && workload.may_run();
    if let Some(result) = retention::detach(group, workload).or_else(|| stop_pods(group, workload, matches)) {
        return result;
    }
    let partition = group.partition();
    let is_open = !workload.state.is_finished() && !workload.deleting;
    if is_open && let Some(result) = sync_members(group, &partition, workload, context) {
        return result;
    }
    if !may_run && let Some(result) = group.await_termination(context.now) {
        return result;
    }
    // New pods have taken the name of a group that is over.
    let inherited = matches!(group.kind, GroupKind::Named { .. })
        && !group.pods.iter().any(|pod| workload.has_group_member(&pod.job.id.uid));
    if workload.deleting || (workload.state.is_finished() && inherited && job.prebuilt.is_none()) {
        return delete_workload(workload, "The group has new pods");
    }
    if let Some(result) = after_stop(job, workload, matches, context) {
        return result;
    }
    let is_component = matches!(group.kind, GroupKind::Component(_));
    if is_component && workload.is_on_hold {
        return status::end_hold(workload, context.now);
    }
    let start = || edits::ungate(group, &partition, workload, context);
    shrink(group, workload)
        .or_else(|| status::reclaimable_pods(job, workload))
        .or_else(|| if may_run { start().or_else(|| status::pods_ready(job, workload, context)) } else { None })
        .or_else(|| sync_labels(job, workload, context))
        .or_else(|| group.await_termination(context.now))
        .or_else(|| retention::delete_when_expired(workload, context).filter(|_| !is_component))
        .or_else(|| partition.mismatched.first().map(|pod| mismatch_warning(pod)))
        .unwrap_or_else(|| admission_check_event(workload))
}

/// Stops the pods that run although they may not, and those that wait for a Workload that somebody has deleted.
fn stop_pods(group: &PodGroup, workload: &JobWorkload, matches: bool) -> Option<ReconcileResult> {
    let may_run = matches && workload.may_run();
    let is_foreign = |pod: &GatedPod| pod.pod_set().info.started_under().is_some_and(|name| name != workload.id.name);
    // berth itself deletes only a Workload that is finished or no longer matches, and then makes another.
    let is_cancelled = workload.deleting && matches && !workload.state.is_finished();
    let is_due = |pod: &&GatedPod| match pod.job.suspended {
        false => !may_run || is_foreign(pod),
        true => is_cancelled && (group.kind == GroupKind::Single || workload.has_group_member(&pod.job.id.uid)),
    };
    let mut due = group.pods.iter().copied().filter(|pod| pod.is_active()).filter(is_due).peekable();
    due.peek()?;
    let cause = match (workload.state, status::eviction(workload)) {
        _ if workload.deleting => "WorkloadDeleted".into(),
        (_, Some(eviction)) => format!("WorkloadEvictedDueTo{}", eviction.reason),
        (state, None) if state.is_evicted() => return Some(JobAction::Reread.into()),
        (state, None) if state.is_admitted() => "NoMatchingWorkload".into(),
        (_, None) => "NotAdmitted".into(),
    };
    let why = if may_run { "The pod was started under another Workload" } else { stop_reason(workload, matches) };
    edits::stop(due, &cause, why)
}

/// Deletes excess pods, and keeps the Workload owned by the counted pods and out of the queue while some are missing.
fn sync_members(
    group: &PodGroup,
    partition: &PodPartition,
    workload: &JobWorkload,
    context: &ReconcileContext,
) -> Option<ReconcileResult> {
    let GroupKind::Named { .. } = group.kind else { return None };
    // A controller would only make another, so its excess pod waits as a replacement.
    let unowned = partition.excess.iter().filter(|pod| pod.job.parent.is_none());
    let running = partition.excess.iter().chain(&partition.mismatched).filter(|pod| pod.is_running());
    let unwanted = unowned.chain(running).copied();
    if let Some(result) = edits::stop(unwanted, edits::EXCESS, "The pod's group has no place for it") {
        return Some(result);
    }
    if partition.counted.iter().any(|(pod, _)| !workload.has_group_member(&pod.job.id.uid)) {
        return Some(with_object(workload, |object| {
            let others = object.metadata.owner_references.iter().flatten().filter(|owner| owner.kind != "Pod");
            let owners: Vec<_> = others.cloned().chain(group.owners(partition, context)).collect();
            let annotations = json!({annotation::IS_GROUP_WORKLOAD: "true"});
            patch(workload, json!({"metadata": {"ownerReferences": owners, "annotations": annotations}}))
        }));
    }
    status::await_replacements(workload, group.missing(partition), context.now)
}

/// A StatefulSet that was scaled down gives quota back in place, unless the spec is somebody else's.
fn shrink(group: &PodGroup, workload: &JobWorkload) -> Option<ReconcileResult> {
    let count = group.job.pod_sets.first()?.count;
    if count >= workload.pod_sets.first()?.count || group.job.prebuilt.is_some() {
        return None;
    }
    Some(with_object(workload, |object| {
        let mut sets = json!(object.spec.pod_sets);
        sets[0]["count"] = count.into();
        patch(workload, json!({"spec": {"podSets": sets}}))
    }))
}

fn mismatch_warning(pod: &GatedPod) -> ReconcileResult {
    let name = &pod.job.id.name;
    let message = format!("The pod {name} differs from its group in role, resources, queue or total count; delete it");
    JobAction::Nothing.with_warning("ErrWorkloadCompose", message)
}
