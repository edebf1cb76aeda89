//! The writes to pods. One step carries many, so that a large group starts and stops quickly.

use serde_json::{Value, json};

use super::group::{GroupKind, PodGroup};
use crate::api::kueue::{Workload, finalizer, label};
use crate::jobs::JobPodSet;
use crate::jobs::pod::GatedPod;
use crate::jobs::reconcile::common::started;
use crate::jobs::reconcile::{JobAction, ReconcileContext, ReconcileResult};
use crate::jobs::start::{self, StartError};
use crate::jobs::template::PodSetInfo;
use crate::model::{Name, ObjectId};

/// Between steps, the plan gets to see an eviction.
const MAX_PER_STEP: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum PodEdit {
    /// A merge patch, which holds the version that it was planned from.
    Patch { id: ObjectId, patch: Value },
    /// Says why in the pod's conditions, and deletes it.
    Stop { id: ObjectId, reason: &'static str, message: String },
}

fn step(edits: impl Iterator<Item = PodEdit>) -> Option<ReconcileResult> {
    let edits: Vec<_> = edits.take(MAX_PER_STEP).collect();
    (!edits.is_empty()).then(|| JobAction::EditPods(edits).into())
}

fn patch(member: &GatedPod, mut patch: Value) -> PodEdit {
    patch["metadata"]["resourceVersion"] = json!(member.job.version);
    PodEdit::Patch { id: member.job.id.clone(), patch }
}

fn without_finalizer(member: &GatedPod) -> Option<Vec<&String>> {
    Some(member.finalizers.as_ref()?.iter().filter(|name| *name != finalizer::MANAGED).collect())
}

pub(super) fn stop<'a>(
    members: impl Iterator<Item = &'a GatedPod>,
    reason: &'static str,
    why: &str,
) -> Option<ReconcileResult> {
    let edits = members.map(|member| PodEdit::Stop { id: member.job.id.clone(), reason, message: why.into() });
    Some(step(edits)?.telling(if reason == "ExcessPodDeleted" { reason } else { "Stopped" }, why))
}

/// Each pod comes with its pod set, and that set's name in the Workload.
pub(super) fn ungate<'a>(
    members: impl Iterator<Item = (&'a GatedPod, (&'a JobPodSet, &'a Name))>,
    workload: &Workload,
    around: &ReconcileContext,
) -> Result<ReconcileResult, StartError> {
    let edits = members.take(MAX_PER_STEP).map(|(member, (set, name))| {
        let now = &member.pod_set().info;
        let target = start::pod_set_info(now, set.first_index, name, workload, around.definitions)?;
        Ok(patch(member, now.patch_to(&target).unwrap_or_default()))
    });
    Ok(started(JobAction::EditPods(edits.collect::<Result<_, _>>()?).into(), workload))
}

/// The finalizer keeps a deleted pod only while the group's outcome rests on it.
pub(super) fn drop_finalizers(group: &PodGroup, is_over: bool) -> Option<ReconcileResult> {
    let can_finish = matches!(group.kind, GroupKind::Named { serving: false, .. });
    let goes_on = !is_over && group.pods.iter().any(|member| !member.job.deleting);
    let is_needed = |member: &GatedPod| match member.job.deleting {
        false => !is_over || member.is_active(),
        true => goes_on && !member.stopped && (member.has_succeeded() || member.not_retriable),
    };
    let free = group.pods.iter().filter(|member| !can_finish || !is_needed(member));
    step(free.filter_map(|it| Some(patch(it, json!({"metadata": {"finalizers": without_finalizer(it)?}})))))
}

/// Takes all that is berth's off pods that no queue manages. With `only_finalizers`, they stay behind their gates.
pub fn release_pods(members: &[&GatedPod], only_finalizers: bool) -> ReconcileResult {
    let edits = members.iter().filter_map(|member| {
        let now = &member.pod_set().info;
        let mut change = Value::Null;
        if !only_finalizers && !member.job.deleting && (member.managed || member.job.suspended) {
            let ungated = PodSetInfo { gates: now.without_own_keys().gates, ..now.clone() };
            change = now.patch_to(&ungated).unwrap_or_default();
            change["metadata"]["labels"][label::MANAGED] = Value::Null;
        }
        without_finalizer(member).into_iter().for_each(|others| change["metadata"]["finalizers"] = json!(others));
        (!change.is_null()).then(|| patch(member, change))
    });
    step(edits).unwrap_or(JobAction::Nothing.into())
}
