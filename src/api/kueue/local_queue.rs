use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, FairSharing, FlavorUsage, StopPolicy, Time, is_default, schema};
use crate::api::quantity::ResourceList;

/// A LocalQueue of this name takes the jobs of its namespace that name no queue.
pub const DEFAULT_LOCAL_QUEUE: &str = "default";

/// A namespace's way into a ClusterQueue. Jobs name it in the label kueue.x-k8s.io/queue-name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LocalQueue {
    #[serde(default, deserialize_with = "crate::api::meta::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: LocalQueueSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: LocalQueueStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalQueueSpec {
    /// The ClusterQueue whose quota this queue uses.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Subdomain")]
    #[schemars(transform = schema::rule("self == oldSelf", "cannot change; create another LocalQueue instead"))]
    pub cluster_queue: String,
    #[serde(default)]
    pub stop_policy: StopPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fair_sharing: Option<FairSharing>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalQueueStatus {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Conditions")]
    pub conditions: Vec<Condition>,
    /// Held by Workloads with a reservation, admitted or not.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64), transform = schema::by_name)]
    pub flavors_reservation: Vec<FlavorUsage>,
    /// Held by admitted Workloads.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64), transform = schema::by_name)]
    pub flavors_usage: Vec<FlavorUsage>,
    #[serde(default)]
    pub pending_workloads: i32,
    #[serde(default)]
    pub reserving_workloads: i32,
    #[serde(default)]
    pub admitted_workloads: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fair_sharing: Option<LocalQueueFairSharingStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalQueueFairSharingStatus {
    pub weighted_share: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub admission_fair_sharing_status: Option<AdmissionFairSharingStatus>,
}

/// Past usage, which fades with the configured half-life.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionFairSharingStatus {
    pub consumed_resources: ResourceList,
    #[schemars(with = "schema::DateTime")]
    pub last_update: Time,
}
