//! Read-only views of a Pod, with only the fields that decisions need. Never write one back: patch instead.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, Pod, PodAffinityTerm, Toleration, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Name;
use super::meta::{null_as_default, without_managed_fields};
use super::quantity::ResourceList;

/// Set by users. `single` asks for all pinned resources of the pod on one NUMA node.
pub const NUMA_ANNOTATION: &str = "berth.dev/numa";
/// Set by berth at binding: the NUMA nodes that the kubelet is expected to pick.
pub const NUMA_NODES_ANNOTATION: &str = "berth.dev/numa-nodes";
/// Set by berth on another scheduler's Binding, to have the API server send it to the validating webhook too.
pub const RECHECK_ANNOTATION: &str = "berth.dev/recheck";
/// Changed by berth to make the scheduler try a refused pod again.
pub const WAKE_ANNOTATION: &str = "berth.dev/wake";
/// Starts each of the extender's refusals, which the scheduler copies into the pod's `PodScheduled` condition.
pub const REFUSAL_PREFIX: &str = "refused by berth: ";
/// On the mirror of a static pod: the UID by which the kubelet knows it.
pub const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// Pods of these classes are never held or refused.
pub const CRITICAL_PRIORITY_CLASSES: [&str; 2] = ["system-cluster-critical", "system-node-critical"];

#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
#[serde(default)]
pub struct PodView {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "null_as_default")]
    pub spec: PodSpecView,
    #[serde(deserialize_with = "null_as_default")]
    pub status: PodStatusView,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodTemplateView {
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "null_as_default")]
    pub spec: PodSpecView,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpecView {
    #[serde(deserialize_with = "null_as_default")]
    pub init_containers: Vec<ContainerView>,
    #[serde(deserialize_with = "null_as_default")]
    pub containers: Vec<ContainerView>,
    /// Pod-level resources.
    pub resources: Option<RequirementsView>,
    #[serde(deserialize_with = "null_as_default")]
    pub overhead: ResourceList,
    pub runtime_class_name: Option<Name>,
    pub node_name: Option<Name>,
    pub scheduler_name: Option<Name>,
    #[serde(deserialize_with = "null_as_default")]
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Option<AffinityView>,
    #[serde(deserialize_with = "null_as_default")]
    pub tolerations: Vec<Toleration>,
    pub priority: Option<i32>,
    pub termination_grace_period_seconds: Option<i64>,
    pub priority_class_name: Option<Name>,
    pub preemption_policy: Option<Name>,
    pub host_network: Option<bool>,
    pub host_users: Option<bool>,
    pub os: Option<Named>,
    #[serde(deserialize_with = "null_as_default")]
    pub security_context: SecurityContextView,
    #[serde(deserialize_with = "null_as_default")]
    pub resource_claims: Vec<PodClaimView>,
    #[serde(deserialize_with = "null_as_default")]
    pub scheduling_gates: Vec<Named>,
    #[serde(deserialize_with = "null_as_default")]
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    #[serde(deserialize_with = "null_as_default")]
    pub volumes: Vec<PodVolumeView>,
    /// Its PodGroup, for Kubernetes' own gang scheduling.
    pub scheduling_group: Option<SchedulingGroupView>,
    /// What came before `schedulingGroup`.
    pub workload_ref: Option<Named>,
}

/// An entry of `spec.resourceClaims`, or of `status.resourceClaimStatuses`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodClaimView {
    pub name: Name,
    pub resource_claim_name: Option<Name>,
    pub resource_claim_template_name: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGroupView {
    pub pod_group_name: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodVolumeView {
    pub name: Name,
    pub persistent_volume_claim: Option<ClaimSourceView>,
    /// Its claim is named after the pod and the volume.
    pub ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSourceView {
    pub claim_name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityContextView {
    #[serde(deserialize_with = "null_as_default")]
    pub sysctls: Vec<Named>,
    pub supplemental_groups_policy: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerView {
    pub name: Name,
    #[serde(deserialize_with = "null_as_default")]
    pub resources: RequirementsView,
    pub restart_policy: Option<Name>,
    #[serde(deserialize_with = "null_as_default")]
    pub ports: Vec<PortView>,
    #[serde(deserialize_with = "null_as_default")]
    pub restart_policy_rules: Vec<RestartRuleView>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RestartRuleView {
    pub action: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RequirementsView {
    #[serde(deserialize_with = "null_as_default")]
    pub requests: ResourceList,
    #[serde(deserialize_with = "null_as_default")]
    pub limits: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PortView {
    pub container_port: i32,
    pub host_port: Option<i32>,
    #[serde(rename = "hostIP")]
    pub host_ip: Option<Name>,
    pub protocol: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AffinityView {
    pub node_affinity: Option<NodeAffinityView>,
    pub pod_affinity: Option<PodAffinityView>,
    pub pod_anti_affinity: Option<PodAffinityView>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodAffinityView {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", deserialize_with = "null_as_default")]
    pub required: Vec<PodAffinityTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeAffinityView {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatusView {
    pub phase: Option<Name>,
    pub reason: Option<Name>,
    pub message: Option<String>,
    pub qos_class: Option<Name>,
    /// Set once the kubelet's admission has run, whatever its result.
    pub start_time: Option<Time>,
    pub nominated_node_name: Option<Name>,
    #[serde(deserialize_with = "null_as_default")]
    pub conditions: Vec<ConditionView>,
    #[serde(deserialize_with = "null_as_default")]
    pub init_container_statuses: Vec<ContainerStatusView>,
    #[serde(deserialize_with = "null_as_default")]
    pub container_statuses: Vec<ContainerStatusView>,
    /// As in [`ContainerStatusView`], for pod-level resources.
    #[serde(deserialize_with = "null_as_default")]
    pub allocated_resources: ResourceList,
    pub resources: Option<RequestsView>,
    #[serde(deserialize_with = "null_as_default")]
    pub resource_claim_statuses: Vec<PodClaimView>,
    /// Written by the scheduler before the Binding.
    #[serde(deserialize_with = "null_as_default")]
    pub extended_resource_claim_status: ExtendedResourceClaimView,
}

/// The extended resources that a pod gets from a DRA claim.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtendedResourceClaimView {
    pub resource_claim_name: Option<Name>,
    #[serde(deserialize_with = "null_as_default")]
    pub request_mappings: Vec<RequestMappingView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestMappingView {
    pub resource_name: Name,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConditionView {
    #[serde(rename = "type")]
    pub kind: Name,
    pub status: Name,
    pub reason: Option<Name>,
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatusView {
    pub name: Name,
    /// What the kubelet has set aside, which differs from the spec during an in-place resize.
    #[serde(deserialize_with = "null_as_default")]
    pub allocated_resources: ResourceList,
    /// What the container runtime has been told, which follows the allocation.
    pub resources: Option<RequestsView>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RequestsView {
    #[serde(deserialize_with = "null_as_default")]
    pub requests: ResourceList,
}

impl PodView {
    pub fn is_terminal(&self) -> bool {
        matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"))
    }

    /// Whether a NodeReport lists this pod even when it holds nothing: some kubelet might pin it.
    /// The agent and placement must agree on this, or a reservation would never end.
    pub fn is_always_reported(&self) -> bool {
        let mut containers = self.spec.init_containers.iter().chain(&self.spec.containers);
        self.status.qos_class.as_deref() == Some("Guaranteed")
            || containers.any(|container| container.resources.limits.keys().any(|name| is_extended_resource(name)))
    }
}

impl PodSpecView {
    pub fn pod_group(&self) -> Option<&Name> {
        let named = self.scheduling_group.as_ref().and_then(|group| group.pod_group_name.as_ref());
        named.or(self.workload_ref.as_ref().map(|workload| &workload.name))
    }

    pub fn required_node_affinity(&self) -> Option<&NodeSelector> {
        self.affinity.as_ref()?.node_affinity.as_ref()?.required.as_ref()
    }
}

impl ContainerView {
    /// Only meaningful for init containers.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

/// A resource that Kubernetes itself does not define, such as a device plugin's.
pub fn is_extended_resource(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}
