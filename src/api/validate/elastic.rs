//! The rules for elastic jobs and their Workload slices.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Problems, annotation_field};
use crate::api::kueue::{ReclaimablePods, Workload, annotation};
use crate::api::{job, meta};

pub(super) const NOT_PARTIAL: &str = "an elastic job cannot be partly admitted; remove this";

pub(super) fn stays_elastic(new: &ObjectMeta, old: &ObjectMeta, problems: &mut Problems) {
    if job::is_elastic(new) != job::is_elastic(old) {
        problems.add(annotation_field(annotation::ELASTIC_JOB), "can be set only at creation, and never removed");
    }
}

/// The quota that a slice is given, and the pods that it is charged for, follow from these.
pub(super) fn slice_update(new: &ObjectMeta, old: &ObjectMeta, problems: &mut Problems) {
    stays_elastic(new, old, problems);
    for key in [annotation::WORKLOAD_SLICE_NAME, annotation::WORKLOAD_SLICE_REPLACEMENT_FOR] {
        if meta::annotation(new, key) != meta::annotation(old, key) {
            problems.add(annotation_field(key), "cannot change; create another Workload");
        }
    }
}

/// Reclaimable pods count down from the pod set's count, so there are fewer once a slice has shrunk.
pub(super) fn may_reclaim_fewer(workload: &Workload, before: &ReclaimablePods, now: i32) -> bool {
    let mut assignments = workload.status.admission.iter().flat_map(|admission| &admission.pod_set_assignments);
    let admitted = assignments.find(|set| set.name == before.name).and_then(|set| set.count);
    let set = workload.spec.pod_sets.iter().find(|set| set.name == before.name);
    job::is_elastic(&workload.metadata)
        && set.zip(admitted).is_some_and(|(set, admitted)| {
            let left = meta::annotation(&workload.metadata, annotation::PODS_LEFT);
            (set.count < admitted || left.is_some()) && set.count.saturating_sub(now) <= admitted
        })
}
