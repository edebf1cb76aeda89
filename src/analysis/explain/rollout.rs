//! A Deployment's new pod that waits for what its old pods hold, while those wait for the new one to be ready.

use super::suggestion::SuggestedChange;
use crate::analysis::{ManifestKey, ObjectStore};
use crate::model::{Name, NamespacedName};

pub(super) struct Rollout {
    deployment: Name,
    /// The Workloads of its pods of other templates that hold quota.
    old: Vec<NamespacedName>,
    /// How many of its replicas are missing already.
    missing: usize,
}

/// For the Workload of a Deployment's pod: the Deployment, and the hash of the pod's template.
pub fn deployment_of(store: &ObjectStore, key: &NamespacedName) -> Option<(ManifestKey, String)> {
    let pod = store.workloads().get(key)?.job().filter(|job| job.kind == "Pod")?;
    let template: serde_json::Value = store.workload(key)?.spec.pod_sets.first()?.template.parse().ok()?;
    let hash = template["metadata"]["labels"]["pod-template-hash"].as_str()?;
    let (name, _) = pod.name.rsplit_once(&format!("-{hash}-"))?;
    Some((ManifestKey::new("apps/v1", "Deployment", &key.namespace, name), hash.into()))
}

impl Rollout {
    pub fn of(store: &ObjectStore, key: &NamespacedName) -> Option<Self> {
        let (deployment, hash) = deployment_of(store, key)?;
        let spec = store.objects().get(&deployment).map(|object| object.value()["spec"].take()).unwrap_or_default();
        let candidates = store.workloads_in(&key.namespace).filter(|(other, summary)| {
            *other != key
                && summary.phase.holds_quota()
                && summary.job().is_some_and(|it| it.name.starts_with(&*deployment.name))
        });
        let replicas = candidates.filter_map(|(other, _)| Some((other, deployment_of(store, other)?)));
        let replicas: Vec<_> = replicas.filter(|(_, (owner, _))| *owner == deployment).collect();
        let missing = (spec["replicas"].as_u64().unwrap_or(0) as usize).saturating_sub(replicas.len());
        let old = replicas.into_iter().filter(|(_, (_, theirs))| *theirs != hash).map(|(other, _)| other.clone());
        (spec["strategy"]["type"] != "Recreate").then(|| Self {
            deployment: deployment.name,
            old: old.collect(),
            missing,
        })
    }

    /// The change after which the Deployment ends this many more of its old pods.
    pub fn replacing(&self, pods: usize) -> Option<SuggestedChange> {
        let ended = self.old.get(..pods)?.to_vec();
        Some(SuggestedChange::MaxUnavailable { deployment: self.deployment.clone(), pods: self.missing + pods, ended })
    }
}
