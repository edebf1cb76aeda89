//! The priority classes that `why` may suggest.

use serde_json::{Value, json};

use crate::analysis::{ObjectStore, ResourceKind};
use crate::api::kueue::{LocalQueue, PriorityClassKind, PriorityClassRef, Workload};
use crate::api::queue_policy::QueuePolicy;

/// `None` if the Workload's queue allows all.
pub(super) fn allowed_classes(store: &ObjectStore, workload: &Workload) -> Option<Vec<String>> {
    let namespace = workload.metadata.namespace.as_deref()?;
    let local: LocalQueue = store.read(ResourceKind::LocalQueue, namespace, &workload.spec.queue_name)?;
    store.read::<QueuePolicy>(ResourceKind::QueuePolicy, "", &local.spec.cluster_queue)?.spec.priority_classes
}

/// For a Workload. A QueuePolicy allows a priority only together with the class that gives it.
pub(super) fn class_patch(class: &str, value: i32) -> Value {
    let class = PriorityClassRef::new(PriorityClassKind::WorkloadPriorityClass, class);
    json!({"spec": {"priority": value, "priorityClassRef": class}})
}
