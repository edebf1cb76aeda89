//! Keeps gated pods and their Workload in step. Such a pod starts by losing its gate, and stops by being deleted.

mod edits;
mod group;
mod parent;

use serde_json::json;

pub use self::edits::{PodEdit, release_pods};
pub use self::group::samples;
use self::group::{GroupKind, PodGroup, PodPartition};
pub use self::parent::{reconcile_parent, workloads_of_parent};
use super::common::{
    admission_check_event, adopt, after_stop, blocked, delete_workload, prebuilt_missing, start_failed, stop_reason,
    sync_labels,
};
use super::{JobAction, ReconcileContext, ReconcileResult, patch, status, with_object};
use crate::api::kueue::{Workload, annotation, reason};
use crate::jobs::pod::GatedPod;
use crate::jobs::start::StartError;
use crate::jobs::workload::{JobWorkload, WorkloadOwner};

/// For a lone pod, or all the pods that name one group. `claim` is the Workload that they own or name.
pub fn reconcile_pods(
    members: &[&GatedPod],
    workload: Option<&JobWorkload>,
    around: &ReconcileContext,
) -> ReconcileResult {
    let Some(group) = PodGroup::of(members, workload, around) else { return JobAction::Nothing.into() };
    let is_theirs = |workload: &JobWorkload| match (&group.kind, &workload.owner) {
        (GroupKind::Lone, _) => workload.is_owned_by(&group.job.id.uid),
        (_, WorkloadOwner::Controller { .. }) => false,
        (_, owner) => matches!(owner, WorkloadOwner::Group(_)) || group.job.prebuilt.is_some(),
    };
    match workload {
        Some(workload) if !is_theirs(workload) => match (&group.kind, adopt(&group.job, workload, around)) {
            (GroupKind::Lone, Some(step)) => step,
            (GroupKind::Lone, None) => plan_group(&group, None, around),
            _ => edits::drop_finalizers(&group, false).unwrap_or_else(|| {
                let message =
                    format!("The Workload {:?} belongs to something else; rename the group", workload.id.name);
                ReconcileResult::from(JobAction::Nothing).warning("WorkloadNameConflict", message)
            }),
        },
        workload => plan_group(&group, workload, around),
    }
}

/// The Workload that these pods would get. Each needs its source.
pub fn workload_of_pods(members: &[GatedPod], around: &ReconcileContext) -> Result<Workload, String> {
    let group = PodGroup::of(&members.iter().collect::<Vec<_>>(), None, around).ok_or("there are no pods")?;
    group.shortfall.clone().map_or_else(|| group.workload(around).unwrap_or(Err("a pod was not read".into())), Err)
}

fn plan_group(group: &PodGroup, workload: Option<&JobWorkload>, around: &ReconcileContext) -> ReconcileResult {
    let job = &group.job;
    // The Workload first: until it is finished, the pods are the only record of how they ended.
    if let Some((outcome, workload)) =
        job.outcome.as_ref().zip(workload.filter(|workload| !workload.finished && !workload.deleting))
    {
        let why = if outcome.succeeded { reason::SUCCEEDED } else { reason::FAILED };
        return status::finish(workload, why, &outcome.message, around.now);
    }
    if let Some(step) = edits::drop_finalizers(group, job.outcome.is_some() || workload.is_some_and(|it| it.finished)) {
        return step;
    }
    match workload {
        Some(workload) if job.outcome.is_some() && workload.deleting => delete_workload(workload, ""),
        _ if job.outcome.is_some() && group.pods.iter().any(|member| member.is_active()) => {
            ReconcileResult::from(JobAction::Nothing)
                .warning("ErrWorkloadCompose", "The pod group has finished; delete its old pods, or use another name")
        }
        _ if job.outcome.is_some() => JobAction::Nothing.into(),
        Some(workload) => with_workload(group, workload, around),
        None => without_workload(group, around),
    }
}

fn without_workload(group: &PodGroup, around: &ReconcileContext) -> ReconcileResult {
    if let Some(step) = edits::stop(group.running(), "NoMatchingWorkload", "The pod has no Workload") {
        return if around.fresh { step } else { JobAction::Reread.into() };
    }
    if let Some(step) = group.await_termination(around.now) {
        return step;
    }
    if !matches!(group.kind, GroupKind::Part(_)) && !group.pods.iter().any(|member| member.is_active()) {
        return JobAction::Nothing.into();
    }
    if let Some(name) = &group.job.prebuilt {
        return prebuilt_missing(name, around);
    }
    if let Some(why) = &group.shortfall {
        return ReconcileResult::from(JobAction::Nothing)
            .telling("WaitingForPods", format!("The pod cannot be queued yet: {why}"));
    }
    match group.workload(around) {
        Some(Ok(workload)) => JobAction::CreateWorkload(Box::new(workload)).into(),
        Some(Err(why)) => blocked(format!("The job cannot be queued: {why}"), around),
        None => JobAction::Reread.into(),
    }
}

fn with_workload(group: &PodGroup, workload: &JobWorkload, around: &ReconcileContext) -> ReconcileResult {
    let (job, matches) = (&group.job, group.matches(workload));
    let may_run = matches && workload.may_run();
    let foreign = |member: &GatedPod| member.pod_set().info.started_under().is_some_and(|it| it != workload.id.name);
    let why = if may_run { "The pod was started under another Workload" } else { stop_reason(workload, matches) };
    if let Some(step) =
        edits::stop(group.running().filter(|it| !may_run || foreign(it)), pod_stop_reason(workload), why)
    {
        return step;
    }
    let partition = group.partition();
    let is_open = !workload.finished && !workload.deleting;
    if let Some(step) = is_open.then(|| follow_members(group, &partition, workload, around)).flatten() {
        return step;
    }
    if let Some(step) = group.await_termination(around.now).filter(|_| !may_run) {
        return step;
    }
    // New pods have taken the name of a group that is over.
    let inherited =
        matches!(group.kind, GroupKind::Named { .. }) && !group.pods.iter().any(|it| workload.names_pod(it));
    if workload.deleting || (workload.finished && inherited && job.prebuilt.is_none()) {
        return delete_workload(workload, "The group has new pods");
    }
    if let Some(step) = after_stop(job, workload, matches, around) {
        return step;
    }
    let running =
        || start(group, &partition, workload, around).or_else(|| status::pods_ready(job, workload, around.now));
    shrink(group, workload)
        .or_else(|| status::reclaimable_pods(job, workload))
        .or_else(|| may_run.then(running).flatten())
        .or_else(|| sync_labels(job, workload, around))
        .or_else(|| group.await_termination(around.now))
        .or_else(|| partition.mismatched.first().map(|member| misfit(member)))
        .unwrap_or_else(|| admission_check_event(workload))
}

fn pod_stop_reason(workload: &JobWorkload) -> &'static str {
    match workload {
        JobWorkload { deleting: true, .. } => "WorkloadDeleted",
        JobWorkload { evicted: true, .. } => "WorkloadEvicted",
        JobWorkload { admitted: true, .. } => "NoMatchingWorkload",
        _ => "NotAdmitted",
    }
}

/// Keeps a group's Workload owned by exactly the pods that have a place in it, and out of the queue while some lack.
fn follow_members(
    group: &PodGroup,
    partition: &PodPartition,
    claim: &JobWorkload,
    around: &ReconcileContext,
) -> Option<ReconcileResult> {
    let GroupKind::Named { .. } = group.kind else { return None };
    // A controller would only make another, so its spare pod waits as a replacement.
    let spare = partition.excess.iter().filter(|member| member.job.parent.is_none());
    let unwanted =
        spare.chain(partition.excess.iter().chain(&partition.mismatched).filter(|member| member.is_running()));
    if let Some(step) = edits::stop(unwanted.copied(), "ExcessPodDeleted", "The pod's group has no place for it") {
        return Some(step);
    }
    if partition.counted.iter().any(|(member, _)| !claim.names_pod(member)) {
        return Some(with_object(claim, |workload| {
            let others = workload.metadata.owner_references.iter().flatten().filter(|owner| owner.kind != "Pod");
            let owners: Vec<_> = others.cloned().chain(group.owners(partition, around)).collect();
            let annotations = json!({annotation::IS_GROUP_WORKLOAD: "true"});
            patch(claim, json!({"metadata": {"ownerReferences": owners, "annotations": annotations}}))
        }));
    }
    status::awaiting_pods(claim, group.missing(partition), around.now)
}

/// A StatefulSet that was scaled down gives quota back in place.
fn shrink(group: &PodGroup, claim: &JobWorkload) -> Option<ReconcileResult> {
    let count =
        group.job.pod_sets.first().zip(claim.pod_sets.first()).filter(|(set, it)| set.count < it.count)?.0.count;
    Some(with_object(claim, |workload| {
        let mut sets = workload.spec.pod_sets.clone();
        sets.iter_mut().take(1).for_each(|set| set.count = count);
        patch(claim, json!({"spec": {"podSets": sets}}))
    }))
}

fn start(
    group: &PodGroup,
    partition: &PodPartition,
    claim: &JobWorkload,
    around: &ReconcileContext,
) -> Option<ReconcileResult> {
    let mut gated = partition.counted.iter().filter(|(member, _)| member.job.suspended).peekable();
    gated.peek()?;
    Some(with_object(claim, |workload| {
        let sets = |index: usize| (&group.job.pod_sets[index], &claim.pod_sets[index].name);
        match edits::ungate(gated.map(|(member, index)| (*member, sets(*index))), workload, around) {
            Ok(step) => step,
            // One odd replacement is no reason to end the pods that run.
            Err(StartError::Conflict(why)) if group.running().next().is_some() => {
                blocked(format!("A pod cannot start: {why}"), around)
            }
            Err(obstacle) => start_failed(obstacle, claim, around),
        }
    }))
}

fn misfit(member: &GatedPod) -> ReconcileResult {
    let name = &member.job.id.name;
    let message = format!("The pod {name} differs from its group in role, resources, queue or total count; delete it");
    ReconcileResult::from(JobAction::Nothing).warning("ErrWorkloadCompose", message)
}
