//! Workload: its status.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Toleration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::workload::main_pod_set;
use super::{
    Condition, Conditions, DelayedTopologyRequest, Named, Time, TopologyAssignment, condition, is_default,
    new_condition, reason, schema,
};
use crate::api::quantity::{Quantity, ResourceList};
use crate::api::small_map::SmallMap;
use crate::api::{Name, small_map};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Conditions")]
    pub conditions: Vec<Condition>,
    /// The quota that the Workload holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub admission: Option<Admission>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requeue_state: Option<RequeueState>,
    /// Pods that are done and will not be replaced. Their quota is free.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 18), transform = schema::by_name)]
    pub reclaimable_pods: Vec<ReclaimablePods>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8), transform = schema::by_name)]
    pub admission_checks: Vec<AdmissionCheckState>,
    /// What each pod set of a waiting Workload needs in all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 18), transform = schema::by_name)]
    pub resource_requests: Vec<PodSetRequest>,
    /// Time spent admitted before the current admission.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accumulated_past_execution_time_seconds: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduling_stats: Option<SchedulingStats>,
    /// Nodes of the topology assignment that have failed, while their pods await a new place.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8), transform = schema::by_name)]
    pub unhealthy_nodes: Vec<Named>,
    /// For MultiKueue, which berth refuses.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub cluster_name: Option<String>,
    /// For MultiKueue, which berth refuses.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 20))]
    pub nominated_cluster_names: Vec<String>,
    /// The gates of spec.preemptionGates. One that is not listed is closed, and an eviction closes all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8), transform = schema::by_name)]
    pub preemption_gates: Vec<PreemptionGateState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PreemptionGateState {
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    pub position: GatePosition,
    #[schemars(with = "schema::DateTime")]
    pub last_transition_time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GatePosition {
    Closed,
    Open,
}

impl WorkloadStatus {
    /// Kueue's libraries end an eviction by server-side apply, which cannot remove an admission that berth wrote.
    pub fn has_stale_admission(&self) -> bool {
        self.admission.is_some()
            && self.conditions.of_type(condition::QUOTA_RESERVED).is_some_and(|it| it.status == "False")
    }

    /// Releases the quota: clears the admission, adds up the time spent admitted, and turns
    /// `QuotaReserved`, `Admitted` and `PodsReady` false.
    pub fn release_quota(&mut self, why: &str, message: &str, generation: Option<i64>, now: Timestamp) {
        let untrue = |kind, why, message| Condition {
            observed_generation: generation,
            ..new_condition(kind, false, why, message, now)
        };
        self.admission = None;
        self.conditions.set(untrue(condition::QUOTA_RESERVED, why, message));
        if let Some(admitted) = self.conditions.find_true(condition::ADMITTED) {
            let ran = now.as_second().saturating_sub(admitted.last_transition_time.0.as_second()).max(0);
            let past = self.accumulated_past_execution_time_seconds.unwrap_or(0);
            self.accumulated_past_execution_time_seconds =
                Some(past.saturating_add(ran.try_into().unwrap_or(i32::MAX)));
            let checks_ready = self.admission_checks.iter().all(|check| check.state == CheckState::Ready);
            let why = if checks_ready { reason::NO_RESERVATION } else { reason::NO_RESERVATION_UNSATISFIED_CHECKS };
            self.conditions.set(untrue(condition::ADMITTED, why, "The Workload holds no quota"));
        }
        if self.conditions.of_type(condition::PODS_READY).is_some() {
            self.conditions.set(untrue(condition::PODS_READY, reason::WAIT_FOR_START, "The job is not running"));
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Subdomain")]
    pub cluster_queue: String,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 18), transform = schema::by_name)]
    pub pod_set_assignments: Vec<PodSetAssignment>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSetAssignment {
    #[serde(default = "main_pod_set")]
    #[schemars(with = "schema::DnsLabel")]
    pub name: String,
    /// The flavor of each resource.
    #[serde(default, skip_serializing_if = "is_default", with = "small_map")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub flavors: SmallMap<String, String>,
    /// What the whole pod set took when it was admitted.
    #[serde(default, skip_serializing_if = "is_default", with = "small_map")]
    #[schemars(with = "ResourceList")]
    pub resource_usage: SmallMap<Name, Quantity>,
    /// The pods admitted. Unset means the pod set's count.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub count: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub topology_assignment: Option<TopologyAssignment>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub delayed_topology_request: Option<DelayedTopologyRequest>,
}

/// The back-off after an eviction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequeueState {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub count: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::DateTime")]
    pub requeue_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReclaimablePods {
    /// The name of a pod set.
    #[schemars(with = "schema::DnsLabel")]
    pub name: String,
    #[schemars(range(min = 0))]
    pub count: i32,
}

/// The verdict of one AdmissionCheck.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckState {
    #[schemars(length(min = 1, max = 316))]
    pub name: String,
    pub state: CheckState,
    #[schemars(with = "schema::DateTime")]
    pub last_transition_time: Time,
    #[schemars(length(max = 32768))]
    pub message: String,
    /// With Retry: how long to wait, from lastTransitionTime.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub requeue_after_seconds: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub retry_count: Option<i32>,
    /// What to add to the job's pod templates when it starts.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 18))]
    pub pod_set_updates: Vec<PodSetUpdate>,
}

/// Retry evicts and requeues the Workload. Rejected deactivates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CheckState {
    Pending,
    Ready,
    Retry,
    Rejected,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSetUpdate {
    /// The name of a pod set.
    #[schemars(with = "schema::DnsLabel")]
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Tolerations")]
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodSetRequest {
    /// The name of a pod set.
    #[schemars(with = "schema::DnsLabel")]
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SchedulingStats {
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    #[schemars(transform = |list: &mut schemars::Schema| schema::keyed_by(list, &["reason", "underlyingCause"]))]
    pub evictions: Vec<EvictionCount>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictionCount {
    #[schemars(length(max = 316))]
    pub reason: String,
    #[schemars(length(max = 316))]
    pub underlying_cause: String,
    #[schemars(range(min = 0))]
    pub count: i32,
}
