//! Read-only views of the objects of Dynamic Resource Allocation, with only the fields that decisions need.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::NodeSelector;
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimTemplate, ResourceSlice};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::meta::{null_as_default, without_managed_fields};
use super::quantity::{Quantity, ResourceList};
use super::{Name, Uid};

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = ResourceSlice)]
#[serde(default)]
pub struct ResourceSliceView {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: SliceSpecView,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpecView {
    pub driver: Name,
    pub pool: PoolView,
    pub node_name: Option<Name>,
    pub node_selector: Option<NodeSelector>,
    pub all_nodes: Option<bool>,
    #[serde(deserialize_with = "null_as_default")]
    pub devices: Vec<DeviceView>,
    #[serde(deserialize_with = "null_as_default")]
    pub shared_counters: Vec<CounterSetView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolView {
    pub name: Name,
    pub generation: i64,
    pub resource_slice_count: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceView {
    pub name: Name,
    pub attributes: BTreeMap<Name, AttributeView>,
    pub capacity: BTreeMap<Name, CapacityView>,
    pub consumes_counters: Vec<CounterSetView>,
    pub taints: Vec<DeviceTaintView>,
    pub allow_multiple_allocations: Option<bool>,
    /// These three only in a slice with `perDeviceNodeSelection`.
    pub node_name: Option<Name>,
    pub node_selector: Option<NodeSelector>,
    pub all_nodes: Option<bool>,
}

/// One field is set.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AttributeView {
    pub int: Option<i64>,
    pub bool: Option<bool>,
    pub string: Option<Name>,
    pub version: Option<Name>,
    pub ints: Vec<i64>,
    pub bools: Vec<bool>,
    pub strings: Vec<Name>,
    pub versions: Vec<Name>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CapacityView {
    pub value: Quantity,
    pub request_policy: Option<RequestPolicyView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestPolicyView {
    pub default: Option<Quantity>,
    pub valid_values: Vec<Quantity>,
    pub valid_range: Option<ValidRangeView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ValidRangeView {
    pub min: Quantity,
    pub max: Option<Quantity>,
    pub step: Option<Quantity>,
}

/// What a pool has of a set of counters, or what a device takes of it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CounterSetView {
    #[serde(alias = "counterSet")]
    pub name: Name,
    pub counters: BTreeMap<Name, CounterView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CounterView {
    pub value: Quantity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceTaintView {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct DeviceTolerationView {
    pub key: Name,
    pub operator: Name,
    pub value: Name,
    pub effect: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceSelectorView {
    pub cel: Option<CelSelectorView>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CelSelectorView {
    pub expression: String,
}

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = ResourceClaim)]
#[serde(default)]
pub struct ResourceClaimView {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: ClaimSpecView,
    #[serde(deserialize_with = "null_as_default")]
    pub status: ClaimStatusView,
}

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = ResourceClaimTemplate)]
#[serde(default)]
pub struct ClaimTemplateView {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: ClaimTemplateSpecView,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimTemplateSpecView {
    pub spec: ClaimSpecView,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimSpecView {
    pub devices: DeviceClaimView,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClaimView {
    #[serde(deserialize_with = "null_as_default")]
    pub requests: Vec<DeviceRequestView>,
    #[serde(deserialize_with = "null_as_default")]
    pub constraints: Vec<ConstraintView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceRequestView {
    pub name: Name,
    pub exactly: Option<ExactRequestView>,
    pub first_available: Vec<ExactRequestView>,
}

/// Also a subrequest, which has a name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExactRequestView {
    pub name: Name,
    pub device_class_name: Name,
    pub selectors: Vec<DeviceSelectorView>,
    pub allocation_mode: Name,
    pub count: i64,
    pub admin_access: Option<bool>,
    pub tolerations: Vec<DeviceTolerationView>,
    pub capacity: Option<CapacityRequestsView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CapacityRequestsView {
    #[serde(deserialize_with = "null_as_default")]
    pub requests: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConstraintView {
    pub requests: Vec<Name>,
    pub match_attribute: Option<Name>,
    pub distinct_attribute: Option<Name>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatusView {
    pub allocation: Option<AllocationView>,
    #[serde(deserialize_with = "null_as_default")]
    pub reserved_for: Vec<ConsumerView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocationView {
    pub devices: AllocatedDevicesView,
    pub node_selector: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AllocatedDevicesView {
    #[serde(deserialize_with = "null_as_default")]
    pub results: Vec<DeviceResultView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceResultView {
    pub request: Name,
    pub driver: Name,
    pub pool: Name,
    pub device: Name,
    pub admin_access: Option<bool>,
    #[serde(rename = "shareID")]
    pub share_id: Option<Name>,
    #[serde(deserialize_with = "null_as_default")]
    pub consumed_capacity: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConsumerView {
    pub uid: Uid,
}
