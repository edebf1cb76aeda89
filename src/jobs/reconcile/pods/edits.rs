//! The writes to pods. One action carries many, so that a large group starts and stops quickly.

use serde_json::{Value, json};

use super::group::{PodGroup, PodPartition};
use super::retention;
use crate::api::kueue::{finalizer, label};
use crate::jobs::PodSetInfo;
use crate::jobs::pod::GatedPod;
use crate::jobs::pod_set_info::StartError;
use crate::jobs::reconcile::common::{blocked, start_failed, started};
use crate::jobs::reconcile::{JobAction, ReconcileContext, ReconcileResult, with_object};
use crate::jobs::workload::JobWorkload;
use crate::model::ObjectId;

/// Between actions, the reconciler gets to see an eviction.
const MAX_PER_ACTION: usize = 64;
pub(super) const EXCESS: &str = "ExcessPodDeleted";

#[derive(Clone, Debug, PartialEq)]
pub enum PodEdit {
    /// A merge patch, which holds the version that it was computed from.
    Patch { id: ObjectId, patch: Value },
    /// Says why in the pod's conditions, and deletes it.
    Stop { id: ObjectId, reason: String, message: String },
}

fn batch(edits: impl Iterator<Item = PodEdit>) -> Option<ReconcileResult> {
    let edits: Vec<_> = edits.take(MAX_PER_ACTION).collect();
    (!edits.is_empty()).then(|| JobAction::EditPods(edits).into())
}

fn patch(pod: &GatedPod, mut patch: Value) -> PodEdit {
    patch["metadata"]["resourceVersion"] = json!(pod.job.resource_version);
    PodEdit::Patch { id: pod.job.id.clone(), patch }
}

fn without_finalizer(pod: &GatedPod) -> Option<Vec<&String>> {
    Some(pod.finalizers.as_ref()?.iter().filter(|name| *name != finalizer::MANAGED).collect())
}

pub(super) fn stop<'a>(pods: impl Iterator<Item = &'a GatedPod>, reason: &str, why: &str) -> Option<ReconcileResult> {
    let edits = pods.map(|pod| PodEdit::Stop { id: pod.job.id.clone(), reason: reason.into(), message: why.into() });
    Some(batch(edits)?.with_event(if reason == EXCESS { EXCESS } else { "Stopped" }, why))
}

/// Removes the scheduling gate from the counted pods, and adds what their admission says. `None` if none is gated.
pub(super) fn ungate(
    group: &PodGroup,
    partition: &PodPartition,
    workload: &JobWorkload,
    context: &ReconcileContext,
) -> Option<ReconcileResult> {
    let mut gated = partition.counted.iter().filter(|(pod, _)| pod.job.suspended).peekable();
    gated.peek()?;
    Some(with_object(workload, |object| {
        let mut edits = Vec::new();
        for &(pod, index) in gated.take(MAX_PER_ACTION) {
            let info = &pod.pod_set().info;
            let first_index = group.job.pod_sets[index].first_index;
            match info.with_admission(first_index, &workload.pod_sets[index].name, object, context.definitions) {
                Ok(target) => edits.push(patch(pod, info.patch_to(&target).unwrap_or_default())),
                // One odd replacement is no reason to end the pods that run.
                Err(StartError::Conflict(why)) if group.running().next().is_some() => {
                    return blocked(format!("A pod cannot start: {why}"), context);
                }
                Err(error) => return start_failed(error, workload, context),
            }
        }
        started(JobAction::EditPods(edits).into(), object)
    }))
}

/// The finalizer stays on a pod only while the group's outcome or its Workload rests on it.
pub(super) fn drop_finalizers(
    group: &PodGroup,
    workload: Option<&JobWorkload>,
    is_over: bool,
) -> Option<ReconcileResult> {
    let open = workload.filter(|workload| !is_over && !workload.deleting);
    let unreplaced = open.map(|workload| retention::unreplaced(group, workload)).unwrap_or_default();
    let goes_on = !is_over && (!unreplaced.is_empty() || group.pods.iter().any(|pod| !pod.job.deleting));
    let is_needed = |pod: &GatedPod| {
        let decides_outcome = goes_on && !pod.stopped && (pod.has_succeeded() || pod.not_retriable);
        pod.is_active() || decides_outcome || unreplaced.contains(&pod.job.id.uid)
    };
    let free = group.pods.iter().filter(|pod| !group.can_finish() || !is_needed(pod));
    batch(free.filter_map(|pod| Some(patch(pod, json!({"metadata": {"finalizers": without_finalizer(pod)?}})))))
}

/// Removes berth's scheduling gates, label and finalizer from pods that no queue manages, or `only_finalizers`.
pub fn release_pods(pods: &[&GatedPod], only_finalizers: bool) -> ReconcileResult {
    let edits = pods.iter().filter_map(|pod| {
        let info = &pod.pod_set().info;
        let mut change = Value::Null;
        if !only_finalizers && !pod.job.deleting && (pod.managed || pod.job.suspended) {
            let ungated = PodSetInfo { scheduling_gates: info.without_own_keys().scheduling_gates, ..info.clone() };
            change = info.patch_to(&ungated).unwrap_or_default();
            change["metadata"]["labels"][label::MANAGED] = Value::Null;
        }
        if let Some(others) = without_finalizer(pod) {
            change["metadata"]["finalizers"] = json!(others);
        }
        (!change.is_null()).then(|| patch(pod, change))
    });
    batch(edits).unwrap_or(JobAction::Nothing.into())
}
