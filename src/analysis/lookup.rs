//! From an object to its Workloads.

use serde_json::Value;

use super::summary::Owner;
use super::{ManifestKey, ObjectStore, ResourceKind, WorkloadPhase, WorkloadSummary};
use crate::api::json::text;
use crate::jobs::metadata_of;
use crate::model::NamespacedName;
use crate::model::selector::{Labels, Selector};

/// The Workload that now stands for a job such as `Job/train`. `last` is kept while it has not finished.
pub fn current_workload(store: &ObjectStore, job: &str, last: &NamespacedName) -> Option<NamespacedName> {
    let is_current = |workload: &WorkloadSummary| workload.phase != WorkloadPhase::Finished;
    if store.workloads().get(last).is_some_and(is_current) {
        return Some(last.clone());
    }
    let own = store.workloads_in(&last.namespace).filter(|(key, workload)| *key == last || workload.title(key) == job);
    own.max_by_key(|(_, workload)| (is_current(workload), workload.created)).map(|(key, _)| key.clone())
}

/// The Workloads of an object, the pending ones first. `chain` is the object and then its controllers.
pub fn workloads_of(store: &ObjectStore, chain: &[ManifestKey], object: Option<&Value>) -> Vec<NamespacedName> {
    let Some(subject) = chain.first() else { return Vec::new() };
    let key = subject.namespaced_name();
    let mut found = match subject.resource_kind() {
        Some(ResourceKind::Workload) if store.workloads().contains_key(&key) => vec![key],
        Some(ResourceKind::Pod) => Vec::from_iter(store.workload_of_pod(&key)),
        _ => Vec::new(),
    };
    if found.is_empty() {
        let uid = object.map(|object| text(&object["metadata"]["uid"]));
        let is_in_chain = |owner: &Owner| {
            chain.contains(&owner.key) && (owner.key != *subject || uid.is_none_or(|uid| &*owner.uid == uid))
        };
        let owned = store.workloads_in(&subject.namespace).filter(|(_, it)| it.owners.iter().any(is_in_chain));
        found.extend(owned.map(|(key, _)| key.clone()));
    }
    // A Deployment's Workloads belong to its pods.
    if found.is_empty()
        && subject.group == "apps"
        && let Some(selector) = object.and_then(|it| serde_json::from_value(it["spec"]["selector"].clone()).ok())
    {
        let selector = Selector::from(&selector);
        for (pod, _) in store.pods_in(&subject.namespace) {
            let labels = store.pod(pod).and_then(|pod| metadata_of(&pod).labels);
            if labels.is_some_and(|labels| selector.matches(&labels.iter().collect::<Labels>())) {
                found.extend(store.workload_of_pod(pod));
            }
        }
    }
    found.sort_by_cached_key(|key| {
        (store.workloads()[key].phase, !store.pods_of(key).any(|(_, pod)| pod.awaits_node()), key.clone())
    });
    found.dedup();
    if found.iter().any(|key| !store.workloads()[key].is_past_slice) {
        found.retain(|key| !store.workloads()[key].is_past_slice);
    }
    found
}
