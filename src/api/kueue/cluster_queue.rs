use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, FairSharing, FairSharingStatus, ResourceGroup, StopPolicy, is_default, schema};
use crate::api::quantity::Quantity;

/// A pool of quota, with the rules for who gets it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterQueue {
    #[serde(default, deserialize_with = "crate::api::meta::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: ClusterQueueSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: ClusterQueueStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterQueueSpec {
    /// The quota. A resource or flavor may appear in one group only.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    /// The Cohort to borrow from and lend to. It need not exist as an object.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Subdomain")]
    pub cohort_name: Option<String>,
    #[serde(default)]
    pub queueing_strategy: QueueingStrategy,
    /// The namespaces that may use this queue. Unset matches none, and {} matches all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Selector")]
    pub namespace_selector: Option<LabelSelector>,
    #[serde(default)]
    pub flavor_fungibility: FlavorFungibility,
    #[serde(default)]
    pub preemption: Preemption,
    #[serde(default, skip_serializing_if = "is_default")]
    pub admission_checks_strategy: Option<AdmissionChecksStrategy>,
    #[serde(default)]
    pub stop_policy: StopPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fair_sharing: Option<FairSharing>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub admission_scope: Option<AdmissionScope>,
    /// For concurrent admission, which berth refuses.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Untouched")]
    pub concurrent_admission_policy: Option<serde_json::Value>,
}

/// Under StrictFIFO a Workload that does not fit holds back those behind it. Under BestEffortFIFO they may pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QueueingStrategy {
    #[serde(rename = "StrictFIFO")]
    StrictFifo,
    #[default]
    #[serde(rename = "BestEffortFIFO")]
    BestEffortFifo,
}

/// When to settle for a flavor that needs borrowing or preemption.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FlavorFungibility {
    pub when_can_borrow: FlavorSearch,
    pub when_can_preempt: FlavorSearch,
    /// Which to prefer when every flavor needs one or the other. Both policies must be TryNextFlavor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preference: Option<FlavorPreference>,
}

impl Default for FlavorFungibility {
    fn default() -> Self {
        Self {
            when_can_borrow: FlavorSearch::MayStopSearch,
            when_can_preempt: FlavorSearch::TryNextFlavor,
            preference: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FlavorSearch {
    MayStopSearch,
    TryNextFlavor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FlavorPreference {
    BorrowingOverPreemption,
    PreemptionOverBorrowing,
}

/// Whom a waiting Workload of this queue may evict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Preemption {
    pub within_cluster_queue: WithinClusterQueue,
    pub reclaim_within_cohort: ReclaimWithinCohort,
    pub borrow_within_cohort: BorrowWithinCohort,
}

/// Victims in the same queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WithinClusterQueue {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
}

/// Victims in other queues of the cohort that are borrowing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReclaimWithinCohort {
    #[default]
    Never,
    LowerPriority,
    Any,
}

/// Victims in other queues when the waiting Workload itself has to borrow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BorrowWithinCohort {
    pub policy: BorrowWithinCohortPolicy,
    /// Spares Workloads of a higher priority than this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_priority_threshold: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BorrowWithinCohortPolicy {
    #[default]
    Never,
    LowerPriority,
}

/// The AdmissionChecks that must be Ready before a Workload with quota starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionChecksStrategy {
    #[schemars(length(min = 1, max = 64), transform = schema::by_name)]
    pub admission_checks: Vec<AdmissionCheckRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckRule {
    #[schemars(length(min = 1, max = 316))]
    pub name: String,
    /// Limits the check to Workloads on these flavors. Empty means all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<schema::Subdomain>", length(max = 64), transform = schema::set)]
    pub on_flavors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionScope {
    pub admission_mode: AdmissionMode,
}

/// Whether LocalQueues that used less in the past go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AdmissionMode {
    UsageBasedAdmissionFairSharing,
    NoAdmissionFairSharing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterQueueStatus {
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
    pub fair_sharing: Option<FairSharingStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorUsage {
    pub name: String,
    #[schemars(length(max = 64), transform = schema::by_name)]
    pub resources: Vec<ResourceUsage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceUsage {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub total: Option<Quantity>,
    /// The part of the total above the nominal quota. Only ClusterQueues report it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub borrowed: Option<Quantity>,
}
