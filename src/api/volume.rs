//! Read-only views of a PersistentVolumeClaim and a PersistentVolume, with only what says where a pod can use them.

use k8s_openapi::api::core::v1::{NodeSelector, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::Name;
use super::meta::{null_as_default, without_managed_fields};

/// On a claim for which a provisioner has been asked to make a volume.
pub const PROVISIONER_ANNOTATION: &str = "volume.kubernetes.io/storage-provisioner";
/// On a claim whose volume is made for the node that the scheduler chose.
pub const SELECTED_NODE_ANNOTATION: &str = "volume.kubernetes.io/selected-node";

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = PersistentVolumeClaim)]
#[serde(default)]
pub struct ClaimView {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "null_as_default")]
    pub spec: ClaimSpecView,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpecView {
    pub volume_name: Option<Name>,
}

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = PersistentVolume)]
#[serde(default)]
pub struct VolumeView {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "null_as_default")]
    pub spec: VolumeSpecView,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpecView {
    pub node_affinity: Option<VolumeNodeAffinityView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VolumeNodeAffinityView {
    pub required: Option<NodeSelector>,
}
