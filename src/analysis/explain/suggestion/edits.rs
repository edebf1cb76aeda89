//! A change as an edit of the objects in a trial.

use serde_json::{Value, json};

use super::{SuggestedChange, reclaiming};
use crate::analysis::cluster::Simulation;
use crate::analysis::explain::allowed_classes::class_patch;
use crate::analysis::{ObjectStore, RawManifest, ResourceKind};
use crate::api::json::items;
use crate::api::kueue::{self, annotation};
use crate::api::pod::NUMA_ANNOTATION;
use crate::model::NamespacedName;

impl SuggestedChange {
    /// Edits a pod or a pod template.
    pub(in crate::analysis::explain) fn edit_pod(&self, pod: &mut Value) {
        match self {
            Self::Request { container, resource, amount } => {
                for list in ["/spec/containers", "/spec/initContainers"] {
                    let containers = pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
                    for found in containers.filter(|it| it["name"] == container.as_str()) {
                        for part in ["requests", "limits"] {
                            if !found["resources"][part][resource.as_str()].is_null() {
                                let amount = Some(amount).filter(|it| it.as_str() != "0");
                                json_patch::merge(found, &json!({"resources": {part: {resource.as_str(): amount}}}));
                            }
                        }
                    }
                }
            }
            Self::Tolerate { key, effect } => {
                let added = json!({"key": key, "operator": "Exists", "effect": effect});
                let all: Vec<_> = items(&pod["spec"]["tolerations"]).iter().cloned().chain([added]).collect();
                json_patch::merge(pod, &json!({"spec": {"tolerations": all}}));
            }
            Self::Unalign => json_patch::merge(pod, &json!({"metadata": {"annotations": {NUMA_ANNOTATION: null}}})),
            _ => {}
        }
    }

    /// Makes the change in a trial. A job that has to be submitted again first gives up its place and its quota.
    pub(in crate::analysis::explain) fn apply(&self, trial: &mut Simulation, workload: &NamespacedName) {
        if let Self::MaxUnavailable { ended, .. } = self {
            return ended.iter().for_each(|old| trial.delete(old));
        }
        let mut value = self.edited(trial.cluster.store(), workload);
        if self.takes_new_job() {
            trial.delete(workload);
            trial.run_until_stable();
            let now = trial.cluster.now();
            let later = kueue::whole_seconds(now.checked_add(std::time::Duration::from_secs(1)).unwrap_or(now));
            json_patch::merge(&mut value, &json!({"metadata": {"creationTimestamp": later}, "status": null}));
        }
        trial.cluster.put(RawManifest::of(&value));
    }

    /// The object that the change is about, with the change made.
    fn edited(&self, store: &ObjectStore, workload: &NamespacedName) -> Value {
        use ResourceKind::{ClusterQueue, LocalQueue, ResourceFlavor};
        let key = match self {
            Self::ResumeLocalQueue { name } => LocalQueue.key(&workload.namespace, name),
            Self::CreateFlavor { name } => ResourceFlavor.key("", name),
            Self::ResumeClusterQueue { name }
            | Self::OpenToAllNamespaces { cluster_queue: name }
            | Self::Reclaim { cluster_queue: name }
            | Self::BorrowingLimit { cluster_queue: name, .. }
            | Self::Quota { cluster_queue: name, .. } => ClusterQueue.key("", name),
            _ => ResourceKind::Workload.key(&workload.namespace, &workload.name),
        };
        let patch = match self {
            Self::ResumeLocalQueue { .. } | Self::ResumeClusterQueue { .. } => json!({"spec": {"stopPolicy": "None"}}),
            Self::CreateFlavor { name } => {
                json!({"apiVersion": kueue::API_VERSION, "kind": "ResourceFlavor", "metadata": {"name": name}})
            }
            Self::OpenToAllNamespaces { .. } => json!({"spec": {"namespaceSelector": {}}}),
            Self::Reclaim { .. } => reclaiming(),
            Self::Activate => json!({"spec": {"active": true}}),
            Self::Release => json!({"metadata": {"annotations": {annotation::HOLD: null}}}),
            Self::Ungate => json!({"metadata": {"annotations": {annotation::ADMISSION_GATED_BY: null}}}),
            Self::Requeue { local_queue } => json!({"spec": {"queueName": local_queue}}),
            Self::Priority { class, value } => class_patch(class, *value),
            _ => json!({}),
        };
        let mut value = store.objects().get(&key).map(RawManifest::value).unwrap_or_default();
        json_patch::merge(&mut value, &patch);
        if let Some((path, amount)) = self.quota_patch()
            && let Some(quota) = value.pointer_mut(path)
        {
            *quota = json!(amount);
        }
        for set in value.pointer_mut("/spec/podSets").and_then(Value::as_array_mut).into_iter().flatten() {
            set.get_mut("template").into_iter().for_each(|template| self.edit_pod(template));
            let name = set["name"].as_str().unwrap_or(kueue::MAIN_POD_SET);
            let required = &set["topologyRequest"]["required"];
            let patch = match self {
                Self::Pods { pod_set, count, .. } if pod_set == name => {
                    json!({"count": count, "minCount": set["minCount"].as_i64().filter(|min| *min < i64::from(*count))})
                }
                Self::PreferTopology if !required.is_null() => {
                    json!({"topologyRequest": {"required": null, "preferred": required}})
                }
                _ => continue,
            };
            json_patch::merge(set, &patch);
        }
        value
    }
}
