//! A read-only view of a DeviceClass.

use k8s_openapi::api::resource::v1::DeviceClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::Name;
use super::dra::DeviceSelectorView;
use super::meta::{null_as_default, without_managed_fields};

/// With a DeviceClass's name after it, the resource by which a container asks for devices of that class.
pub const DEVICE_CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = DeviceClass)]
#[serde(default)]
pub struct DeviceClassView {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "null_as_default")]
    pub spec: DeviceClassSpecView,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClassSpecView {
    pub extended_resource_name: Option<Name>,
    #[serde(deserialize_with = "null_as_default")]
    pub selectors: Vec<DeviceSelectorView>,
}
