use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// A queued job that names no class gets the one of this name, if it exists.
pub const DEFAULT_PRIORITY_CLASS: &str = "default";

/// A named priority for queueing and preemption. It leaves the pods' own priority alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadPriorityClass {
    #[serde(default, deserialize_with = "crate::api::meta::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    /// Higher values go first.
    pub value: i32,
    /// When to use this class.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 2048))]
    pub description: String,
}
