//! A read-only view of a Node, with only the fields that decisions need.

use k8s_openapi::api::core::v1::{Node, NodeFeatures, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::Name;
use super::meta::without_managed_fields;
use super::quantity::ResourceList;

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = Node)]
#[serde(default)]
pub struct NodeView {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: NodeSpecView,
    pub status: NodeStatusView,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpecView {
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatusView {
    pub allocatable: ResourceList,
    pub node_info: NodeInfoView,
    pub features: Option<NodeFeatures>,
    pub declared_features: Vec<Name>,
    pub conditions: Vec<NodeConditionView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeConditionView {
    #[serde(rename = "type")]
    pub kind: Name,
    pub status: Name,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfoView {
    #[serde(rename = "bootID")]
    pub boot_id: Name,
    pub kubelet_version: Name,
    pub operating_system: Name,
}
