//! What keeps the Workload of a pod group while its pods are away, so that a deactivation or a back-off holds for their
//! replacements.
//!
//! The pods own the Workload. As in Kueue, a stopped pod therefore keeps its finalizer until it is replaced. Where no pod
//! can be kept, the Workload loses its owners instead.

use std::collections::BTreeSet;

use serde_json::json;

use super::group::{GroupKind, PodGroup};
use crate::jobs::GenericJob;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::common::{after_retention, delete_workload};
use crate::jobs::reconcile::{JobAction, ReconcileContext, ReconcileResult, patch, status, with_object};
use crate::jobs::workload::JobWorkload;
use crate::model::Uid;

/// A StatefulSet makes a replacement under the same name, so only once the pod is gone.
fn can_be_kept(pod: &GatedPod, group: &PodGroup) -> bool {
    let is_replica = pod.job.parent.as_ref().is_some_and(|owner| owner.kind == "StatefulSet");
    group.can_finish() && pod.finalizers.is_some() && !is_replica
}

/// The pods that have ended and await a replacement. One that its user deleted does only while the group is held back.
pub(super) fn unreplaced<'a>(group: &PodGroup<'a>, workload: &JobWorkload) -> BTreeSet<&'a Uid> {
    let waits = |pod: &&GatedPod| {
        let is_wanted = !pod.job.deleting || pod.stopped || workload.is_held_back;
        !pod.is_active() && !pod.has_succeeded() && is_wanted && can_be_kept(pod, group)
    };
    let mut ended: Vec<_> = group.pods.iter().rev().copied().filter(waits).collect();
    if ended.is_empty() {
        return BTreeSet::new();
    }
    let counted = group.partition().counted;
    // Until the replacements own the Workload, the garbage collector would take it with the last of these.
    if counted.iter().all(|(pod, _)| workload.has_group_member(&pod.job.id.uid)) {
        let sets = &group.job.pod_sets;
        let mut vacancies: Vec<_> = sets.iter().map(|set| set.remaining()).collect();
        counted.iter().for_each(|(_, index)| vacancies[*index] -= 1);
        ended.retain(|pod| {
            let index = sets.iter().position(|set| set.name == *group.role_of(pod));
            index.filter(|index| vacancies[*index] > 0).inspect(|index| vacancies[*index] -= 1).is_some()
        });
    }
    ended.into_iter().map(|pod| &pod.job.id.uid).collect()
}

/// To be done before the running pods are stopped. A prebuilt Workload is its maker's to keep.
pub(super) fn detach(group: &PodGroup, workload: &JobWorkload) -> Option<ReconcileResult> {
    let is_due = matches!(group.kind, GroupKind::Named { .. })
        && workload.is_held_back
        && workload.has_finalizer
        && !workload.deleting
        && group.job.prebuilt.is_none()
        && group.running().any(|pod| workload.has_group_member(&pod.job.id.uid))
        && !group.running().any(|pod| can_be_kept(pod, group));
    is_due.then(|| {
        with_object(workload, |object| {
            let owners = object.metadata.owner_references.iter().flatten();
            let others: Vec<_> = owners.filter(|owner| owner.kind != "Pod").collect();
            patch(workload, json!({"metadata": {"ownerReferences": others}}))
        })
    })
}

/// The step for a detached Workload while its group has no pods.
pub fn reconcile_detached(workload: &JobWorkload, context: &ReconcileContext) -> ReconcileResult {
    if let Some(result) = status::await_replacements(workload, 1, context.now) {
        return result;
    }
    if workload.state.is_evicted() && workload.state.holds_quota() {
        return status::release_quota(&GenericJob::default(), workload, context.now);
    }
    delete_when_expired(workload, context).unwrap_or(JobAction::Nothing.into())
}

/// The pods that are left go with the Workload.
pub(super) fn delete_when_expired(workload: &JobWorkload, context: &ReconcileContext) -> Option<ReconcileResult> {
    after_retention(workload, context, |why| delete_workload(workload, why))
}
