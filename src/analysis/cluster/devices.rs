//! The objects of DRA in a [`ClusterModel`], and stand-ins for what Kubernetes does with claims.

use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ClusterModel;
use crate::analysis::{ManifestKey, RawManifest, ResourceKind};
use crate::dra::{DraEvent, DraKind, Listing};
use crate::model::numa::NumaIds;
use crate::model::pod_info::PodInfo;
use crate::model::{Name, NamespacedName};

const KINDS: [(ResourceKind, DraKind); 4] = [
    (ResourceKind::DeviceClass, DraKind::Class),
    (ResourceKind::ResourceSlice, DraKind::Slice),
    (ResourceKind::ResourceClaim, DraKind::Claim),
    (ResourceKind::ResourceClaimTemplate, DraKind::Template),
];

impl ClusterModel {
    /// What the user may list only in part would make devices seem free, or missing.
    pub(super) fn noting_unlisted_devices(mut self) -> Self {
        for (_, kind) in KINDS.into_iter().filter(|(kind, _)| !self.permissions.has_all(&[*kind])) {
            for listing in [Listing::Pending, Listing::Failed] {
                self.placement.apply_dra(DraEvent::Listing(kind, listing), Default::default());
            }
        }
        self
    }

    /// Whether all of DRA is known, or none of it matters to queueing.
    pub(super) fn knows_devices(&self) -> bool {
        let catalog = self.placement.dra().catalog();
        catalog.check_listed().is_ok() || !(catalog.has_mappings() || self.store.has(ResourceKind::DeviceClass))
    }

    pub(super) fn apply_dra<T: Resource + DeserializeOwned>(
        &mut self,
        kind: DraKind,
        key: &ManifestKey,
        object: Option<&RawManifest>,
        parse: fn(&T) -> DraEvent,
    ) {
        let converted = object.filter(|object| object.api_version.ends_with("/v1beta1")).map(from_v1beta1);
        let event = match (self.store.parse(converted.as_ref().or(object)), object.and(self.store.parse_error(key))) {
            (Some(view), _) => Some(parse(&view)),
            (None, Some(error)) => DraEvent::unreadable(kind, key.namespaced_name(), &error),
            (None, None) => Some(DraEvent::deleted(kind, key.namespaced_name())),
        };
        if let Some(event) = event {
            let now = self.monotonic_now();
            self.placement.apply_dra(event, now);
        }
    }

    /// As the scheduler would, for a pod that is about to be bound. One claim stands for all of the pod's.
    pub(super) fn allocate_claims(&mut self, pod: &PodInfo, node: &Name, numa_nodes: NumaIds) {
        let Some(allocation) = self.placement.devices_for(pod, node, numa_nodes) else { return };
        let results = allocation.devices.iter().map(|it| {
            let id = &it.device.id;
            json!({
                "request": it.request, "driver": id.driver, "pool": id.pool, "device": id.name,
                "adminAccess": it.admin_access, "shareID": it.share.as_ref().map(|_| pod.uid()),
                "consumedCapacity": it.share.as_ref().map(|share| share.to_list()),
            })
        });
        let (name, uid) = (format!("{}-simulated", pod.id.name), format!("claim-of-{}", pod.uid()));
        let owner =
            json!({"apiVersion": "v1", "kind": "Pod", "name": pod.id.name, "uid": pod.uid(), "controller": true});
        let allocation = json!({"devices": {"results": results.collect::<Value>()}});
        self.put(RawManifest::of(&json!({
            "apiVersion": ResourceKind::ResourceClaim.resource().api_version,
            "kind": ResourceKind::ResourceClaim.kind(),
            "metadata": {"namespace": pod.id.namespace, "name": name, "uid": uid, "ownerReferences": [owner]},
            "status": {"allocation": allocation, "reservedFor": [{"uid": pod.uid()}]},
        })));
    }

    /// Also does what the controller manager does to the claims that no other pod uses.
    pub(super) fn end_pod(&mut self, pod: &NamespacedName) {
        let uid = self.store.pods().get(pod).map(|pod| pod.uid.clone());
        let claims = self.placement.dra().claims().filter(|claim| claim.is_only_for(|it| Some(it) == uid.as_ref()));
        for claim in claims.cloned().collect::<Vec<_>>() {
            let key = ResourceKind::ResourceClaim.key(&claim.id.namespace, &claim.id.name);
            match self.store.objects().get(&key).map(RawManifest::value) {
                Some(mut value) if claim.owner.is_none() => {
                    value["status"] = json!({});
                    self.put(RawManifest::of(&value));
                }
                _ => self.remove(&key),
            }
        }
        self.remove(&ResourceKind::Pod.key(&pod.namespace, &pod.name));
    }
}

/// Published manifests still use this version, in which a request has no `exactly` and a device has `basic`.
fn from_v1beta1(object: &RawManifest) -> RawManifest {
    let mut value = object.written();
    for path in ["/spec/devices/requests", "/spec/spec/devices/requests", "/spec/devices"] {
        let entries = value.pointer_mut(path).and_then(Value::as_array_mut).into_iter().flatten();
        for entry in entries.filter(|entry| entry.is_object()) {
            match entry.get("basic").cloned().filter(Value::is_object) {
                Some(basic) => json_patch::merge(entry, &basic),
                None if entry["deviceClassName"].is_string() => entry["exactly"] = entry.clone(),
                None => {}
            }
        }
    }
    RawManifest::of(&value)
}
