//! The labels and annotations of queued Pods.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::job::{annotation_field, label_field};
use super::{Problems, syntax};
use crate::api::kueue::{annotation, label};
use crate::api::{job, meta};

/// Every pod is an owner of the group's Workload, which has to fit in one object.
const MAX_GROUP_SIZE: i32 = 5000;

pub fn pod_metadata(metadata: &ObjectMeta) -> Problems {
    let mut problems = Problems::default();
    if meta::label(metadata, label::MANAGED).is_some_and(|value| value != "true") {
        problems.add(label_field(label::MANAGED), "berth sets this label; remove it");
    }
    let (name, size) = (label_field(label::POD_GROUP_NAME), annotation_field(annotation::POD_GROUP_TOTAL_COUNT));
    let total = meta::annotation(metadata, annotation::POD_GROUP_TOTAL_COUNT);
    let Some(group) = job::pod_group(metadata) else {
        if total.is_some() {
            problems.add(name, "name the pod's group here, or remove its total count");
        }
        return problems;
    };
    problems.check(&name, syntax::subdomain(group));
    if total.and_then(job::positive).is_none_or(|total| total > MAX_GROUP_SIZE) {
        problems.add(size, format_args!("must be the number of pods in the group, from 1 to {MAX_GROUP_SIZE}"));
    }
    if job::prebuilt_workload(metadata).is_some_and(|workload| workload != group) {
        problems.add(label_field(label::PREBUILT_WORKLOAD_NAME), "must be the name of the pod's group");
    }
    if let Some(role) = meta::annotation(metadata, annotation::ROLE_HASH) {
        problems.check(annotation_field(annotation::ROLE_HASH), syntax::dns_label(role));
    }
    problems
}

pub fn pod_metadata_update(new: &ObjectMeta, old: &ObjectMeta) -> Problems {
    const FIXED: &str = "cannot change; create a new pod";
    let mut problems = Problems::default();
    if meta::label(new, label::MANAGED) != meta::label(old, label::MANAGED) {
        problems.add(label_field(label::MANAGED), FIXED);
    }
    if job::pod_group(new) != job::pod_group(old) {
        problems.add(label_field(label::POD_GROUP_NAME), FIXED);
    }
    for key in [annotation::POD_SUSPENDING_PARENT, annotation::POD_GROUP_TOTAL_COUNT, annotation::ROLE_HASH] {
        if meta::annotation(new, key) != meta::annotation(old, key) {
            problems.add(annotation_field(key), FIXED);
        }
    }
    if job::is_not_retriable(old) && !job::is_not_retriable(new) {
        problems.add(annotation_field(annotation::RETRIABLE_IN_GROUP), "cannot change once it is \"false\"");
    }
    problems
}
