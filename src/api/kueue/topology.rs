//! The topology fields of a Workload. berth stores them and refuses their use.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// For topology-aware scheduling, which berth refuses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyRequest {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub required: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub preferred: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unconstrained: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 317))]
    pub pod_index_label: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 317))]
    pub sub_group_index_label: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sub_group_count: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub pod_set_group_name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub pod_set_slice_required_topology: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_set_slice_size: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 3))]
    pub podset_slice_required_topology_constraints: Vec<SliceConstraint>,
}

impl TopologyRequest {
    /// Kueue fills in the index labels for every job, so those alone ask for nothing.
    pub fn constrains_placement(&self) -> bool {
        self.required.is_some()
            || self.preferred.is_some()
            || self.unconstrained == Some(true)
            || self.pod_set_group_name.is_some()
            || self.pod_set_slice_required_topology.is_some()
            || self.pod_set_slice_size.is_some()
            || !self.podset_slice_required_topology_constraints.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SliceConstraint {
    #[schemars(length(min = 1, max = 63))]
    pub topology: String,
    #[schemars(range(min = 1))]
    pub size: i32,
}

/// How many pods go to each topology domain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyAssignment {
    #[schemars(length(min = 1, max = 16))]
    pub levels: Vec<String>,
    #[schemars(length(max = 1000))]
    pub slices: Vec<AssignmentSlice>,
}

/// A run of domains, with what they have in common written once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AssignmentSlice {
    #[schemars(range(min = 1))]
    pub domain_count: i32,
    #[schemars(length(min = 1, max = 16))]
    pub values_per_level: Vec<LevelValues>,
    pub pod_counts: PodCounts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LevelValues {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub universal: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub individual: Option<IndividualValues>,
}

/// Each value is the prefix, one of the roots and the suffix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IndividualValues {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub prefix: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub suffix: Option<String>,
    #[schemars(length(min = 1, max = 100_000))]
    pub roots: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodCounts {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub universal: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 100_000))]
    pub individual: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DelayedTopologyRequest {
    Pending,
    Ready,
}
