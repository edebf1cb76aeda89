//! From an object to its Workloads.

use serde_json::Value;

use crate::analysis::{ClusterSnapshot, ManifestKey, ResourceKind, text_at};
use crate::jobs;
use crate::model::selector::{Labels, Selector};
use crate::model::{Name, NamespacedName};

impl ClusterSnapshot {
    /// The Workloads of an object, those that wait first. `lineage` is the object and its controllers.
    pub fn workloads_of(&self, lineage: &[ManifestKey], object: Option<&Value>) -> Vec<NamespacedName> {
        let Some(asked) = lineage.first() else { return Vec::new() };
        let mut found: Vec<_> = match asked.resource_kind() {
            Some(ResourceKind::Workload) => self
                .workloads
                .contains_key(&asked.namespaced_name())
                .then(|| asked.namespaced_name())
                .into_iter()
                .collect(),
            Some(ResourceKind::Pod) => self.workload_of_pod(&asked.namespaced_name()).into_iter().collect(),
            _ => Vec::new(),
        };
        if found.is_empty() {
            let uid = object.map(|object| text_at(object, "/metadata/uid"));
            let owns = |(owner, its): &(ManifestKey, Name)| {
                lineage.contains(owner) && (owner != asked || uid.is_none_or(|uid| its == uid))
            };
            found.extend(
                self.workloads_in(&asked.namespace)
                    .filter(|(_, it)| it.owners.iter().any(owns))
                    .map(|(key, _)| key.clone()),
            );
        }
        // A Deployment's Workloads belong to its pods.
        let selector = object
            .and_then(|it| serde_json::from_value(it["spec"]["selector"].clone()).ok())
            .filter(|_| found.is_empty() && asked.group == "apps");
        if let Some(selector) = selector.as_ref().map(Selector::from) {
            let labels = |pod: &NamespacedName| {
                Some(
                    jobs::metadata_of(&self.get(ResourceKind::Pod, &pod.namespace, &pod.name)?.value())
                        .labels?
                        .iter()
                        .collect::<Labels>(),
                )
            };
            let pods =
                self.pods_in(&asked.namespace).filter(|(pod, _)| labels(pod).is_some_and(|it| selector.matches(&it)));
            found.extend(pods.filter_map(|(pod, _)| self.workload_of_pod(pod)));
        }
        found.sort_by_cached_key(|key| {
            (self.workloads[key].phase, !self.pods_of(key).any(|(_, pod)| pod.awaits_node()), key.clone())
        });
        found.dedup();
        found
    }
}
