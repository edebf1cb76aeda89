//! Cohort, and the quota types that it shares with the queues.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{is_default, schema};
use crate::api::quantity::Quantity;

/// A group of ClusterQueues and other Cohorts that lend each other unused quota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cohort {
    #[serde(default, deserialize_with = "crate::api::meta::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: CohortSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: CohortStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CohortSpec {
    /// The Cohort above this one. It need not exist as an object.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Subdomain")]
    pub parent_name: Option<String>,
    /// Quota that the members share, on top of their own.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fair_sharing: Option<FairSharing>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CohortStatus {
    #[serde(default, skip_serializing_if = "is_default")]
    pub fair_sharing: Option<FairSharingStatus>,
}

/// Resources that a pod set takes from one and the same flavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::rule(
    "self.flavors.all(flavor, flavor.resources.size() == self.coveredResources.size())",
    "each flavor must list every resource of coveredResources and no other; a nominalQuota of 0 is allowed",
))]
pub struct ResourceGroup {
    #[schemars(length(min = 1, max = 64))]
    pub covered_resources: Vec<String>,
    /// Tried in this order.
    #[schemars(length(min = 1, max = 64), transform = schema::by_name)]
    pub flavors: Vec<FlavorQuotas>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorQuotas {
    /// The name of a ResourceFlavor.
    #[schemars(with = "schema::Subdomain")]
    pub name: String,
    /// One entry per covered resource, in the same order.
    #[schemars(length(min = 1, max = 64), transform = schema::by_name)]
    pub resources: Vec<ResourceQuota>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceQuota {
    pub name: String,
    /// The amount that is available without borrowing.
    pub nominal_quota: Quantity,
    /// The most that may be borrowed on top of nominalQuota. Unset means no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub borrowing_limit: Option<Quantity>,
    /// The most that others may borrow from here. Unset means no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lending_limit: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FairSharing {
    /// The size of this member's share, relative to its siblings' weights.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = 1))]
    pub weight: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FairSharingStatus {
    /// The largest borrowed part of any resource, in thousandths, divided by the weight.
    pub weighted_share: i64,
}

/// Hold stops admission. HoldAndDrain also evicts what runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopPolicy {
    #[default]
    None,
    Hold,
    HoldAndDrain,
}
