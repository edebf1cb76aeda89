//! AdmissionCheck, and the parameters of the built-in ProvisioningRequest check.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, is_default, schema};

/// A condition besides quota that a Workload must meet, judged by the controller named here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AdmissionCheck {
    #[serde(default, deserialize_with = "crate::api::meta::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: AdmissionCheckSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: AdmissionCheckStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckSpec {
    /// Who judges this check. berth itself serves kueue.x-k8s.io/provisioning-request.
    #[schemars(length(min = 1, max = 253))]
    #[schemars(transform = schema::rule("self == oldSelf", "cannot change; create another AdmissionCheck instead"))]
    pub controller_name: String,
    /// An object that holds settings for the controller.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: Option<AdmissionCheckParameters>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckParameters {
    #[schemars(with = "schema::Subdomain")]
    pub api_group: String,
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    #[schemars(with = "schema::DnsLabel")]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AdmissionCheckStatus {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Conditions")]
    pub conditions: Vec<Condition>,
}

/// How an AdmissionCheck asks the cluster autoscaler for nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProvisioningRequestConfig {
    #[serde(default, deserialize_with = "crate::api::meta::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: ProvisioningRequestConfigSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningRequestConfigSpec {
    /// The autoscaler's way of provisioning.
    #[schemars(with = "schema::Subdomain")]
    pub provisioning_class_name: String,
    /// Copied to every request.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 100, "additionalProperties" = { "type": "string", "maxLength": 255 }))]
    pub parameters: BTreeMap<String, String>,
    /// Only pod sets that request one of these are provisioned. Empty means all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), transform = schema::set)]
    pub managed_resources: Vec<String>,
    #[serde(default)]
    pub retry_strategy: RetryStrategy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_set_updates: Option<ProvisioningPodSetUpdates>,
    /// Which pod sets are asked for as one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_set_merge_policy: Option<PodSetMergePolicy>,
}

/// After a failed request, the wait starts at the base and doubles up to the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RetryStrategy {
    /// Retries before the Workload is deactivated.
    #[schemars(range(min = 0))]
    pub backoff_limit_count: i32,
    #[schemars(range(min = 0))]
    pub backoff_base_seconds: i32,
    #[schemars(range(min = 0))]
    pub backoff_max_seconds: i32,
}

impl Default for RetryStrategy {
    fn default() -> Self {
        Self { backoff_limit_count: 3, backoff_base_seconds: 60, backoff_max_seconds: 1800 }
    }
}

/// Steers the pods to the nodes that were provisioned for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningPodSetUpdates {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8), transform = |list: &mut schemars::Schema| schema::keyed_by(list, &["key"]))]
    pub node_selector: Vec<ProvisionedNodeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisionedNodeSelector {
    /// A node label.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// The entry of the request's status.provisioningClassDetails that holds the label's value.
    #[schemars(length(min = 1, max = 32768))]
    pub value_from_provisioning_class_detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PodSetMergePolicy {
    IdenticalPodTemplates,
    IdenticalWorkloadSchedulingRequirements,
}
