//! NodeReport: what one kubelet is set to do and what it has handed out, as its node's agent read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use litemap::LiteMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cpu_set::CpuSet;
use super::pci::PciBuses;
use super::{Name, Uid};

/// On an agent's Lease, with the value `true`.
pub const AGENT_LEASE_LABEL: &str = "berth.dev/agent";
/// On a Node that has ever had a report, so that deleting the report does not make the node ordinary again.
/// The value is the Node's UID: a copy on another Node means nothing.
pub const REPORTED_ANNOTATION: &str = "berth.dev/reported";

/// On a report whose settings come from a file that was written after the kubelet started. The value is its path.
pub const NEWER_SETTINGS_ANNOTATION: &str = "berth.dev/newer-settings";
/// The problem of a report that was read without fault, and from which the kubelet model cannot predict.
pub const UNUSABLE: &str = "Unusable";

const LEASE_PREFIX: &str = "agent.";

/// The Lease, in berth's namespace, by which a node's agent shows that it lives. `holderIdentity` is the node's name.
pub fn lease_name(node: &str) -> String {
    // A node's name may take all 253 characters that an object name has.
    if LEASE_PREFIX.len() + node.len() <= 253 { format!("{LEASE_PREFIX}{node}") } else { node.to_owned() }
}

/// What one kubelet is set to do and what it has handed out. The node's agent writes it, under the node's name.
#[derive(kube::CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "NodeReport", shortname = "nr", derive = "PartialEq")]
#[kube(doc = "What one kubelet is set to do and what it has handed out, as the node's berth agent read it.")]
#[kube(printcolumn = r#"{"name":"Policy","type":"string","jsonPath":".spec.settings.topologyPolicy"}"#)]
#[kube(printcolumn = r#"{"name":"Scope","type":"string","jsonPath":".spec.settings.topologyScope"}"#)]
#[kube(printcolumn = r#"{"name":"Free","type":"string","jsonPath":".spec.freeSummary"}"#)]
#[kube(printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".spec.problems[0].message"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The UID of the Node that this was read on. A report with another UID is stale.
    #[serde(default)]
    pub node_uid: Uid,
    /// The Node's `status.nodeInfo.bootID` when this was read. A report from another boot is stale.
    #[serde(default)]
    pub boot_id: Name,
    /// Such as `v1.34.3`.
    #[serde(default)]
    pub kubelet_version: Name,
    #[serde(default)]
    pub settings: KubeletSettings,
    /// In ascending order of id.
    #[serde(default)]
    pub numa_nodes: Vec<NumaNode>,
    /// CPUs that the static policy never hands out.
    #[serde(default, skip_serializing_if = "CpuSet::is_empty")]
    pub reserved_cpus: CpuSet,
    /// The CPU checkpoint's `defaultCpuSet`. On hybrid processors the kubelet can hand out a CPU twice, and counts it
    /// as free once either holder has ended.
    #[serde(default, skip_serializing_if = "CpuSet::is_empty")]
    pub shared_cpus: CpuSet,
    /// By resource name: every resource that a device plugin serves or has served here.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<Name, DevicePool>,
    /// On a machine with several NUMA nodes: that of each PCI bus, or of each device on a bus whose devices differ.
    #[serde(default, skip_serializing_if = "PciBuses::is_empty")]
    #[schemars(with = "BTreeMap<Name, i32>")]
    pub pci_buses: PciBuses,
    /// The Node's annotation `berth.dev/anchor`, once the kubelet has followed it.
    #[serde(default, skip_serializing_if = "Name::is_empty")]
    pub anchor_request: Name,
    /// By the UID that the kubelet uses: every pod that holds something in a checkpoint, and every admitted, live
    /// pod that is Guaranteed or has a limit on an extended resource.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pods: BTreeMap<Uid, ReportedPod>,
    /// Why this report cannot be relied on. While there is one, the node takes no pod that it might pin.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<ReportProblem>,
    /// Free room per NUMA node, for people. Nothing is decided from it.
    #[serde(default)]
    pub free_summary: String,
}

impl Report {
    /// Leaves out what the agent's own model made of the report: the reader's may be of another version.
    pub fn first_read_problem(&self) -> Option<&ReportProblem> {
        self.problems.iter().find(|problem| problem.reason != UNUSABLE)
    }
}

/// In the kubelet's own spellings, with its defaults filled in. Empty where the agent could not tell.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeletSettings {
    #[serde(default)]
    pub topology_policy: Name,
    #[serde(default)]
    pub topology_scope: Name,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub topology_options: BTreeMap<Name, Name>,
    #[serde(default)]
    pub cpu_policy: Name,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cpu_options: BTreeMap<Name, Name>,
    #[serde(default)]
    pub memory_policy: Name,
    /// Names, or patterns that end in `*`. Absent where the agent could not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_unsafe_sysctls: Option<Vec<Name>>,
    /// The feature gates that are set explicitly.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub feature_gates: BTreeMap<Name, bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NumaNode {
    pub id: u32,
    /// To each NUMA node, in ascending order of id.
    #[serde(default)]
    pub distances: Vec<u32>,
    /// The online cores, in ascending order of their lowest CPU.
    #[serde(default)]
    pub cores: Arc<[Core]>,
    /// Under the Static memory policy: the Memory Manager's table by type (`memory`, `hugepages-1Gi`), as in its
    /// checkpoint. So `free` leaves out what `Admitting` and `Ended` pods hold.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub memory: BTreeMap<Name, MemoryTable>,
    /// Under the Static memory policy: the NUMA nodes that this one is used together with (the checkpoint's `cells`).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory_group: Vec<u32>,
    /// Under the Static memory policy: the checkpoint's `numberOfAssignments`.
    #[serde(default)]
    pub memory_assignments: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Core {
    /// The core's threads.
    pub cpus: CpuSet,
    pub socket: u32,
    /// The id of its L3 cache, where sysfs shows one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub l3: Option<u32>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemoryTable {
    pub allocatable: u64,
    pub free: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DevicePool {
    /// In order of id. None is healthy while the plugin is not registered.
    #[serde(default)]
    pub devices: Vec<Device>,
    /// How many more the Node's capacity counts: unhealthy devices that the agent never saw.
    #[serde(default)]
    pub unseen: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    pub id: Name,
    /// Empty if the plugin gives no affinity.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub numa: Vec<u32>,
    /// The kubelet hides unhealthy devices, so those are listed only if the agent saw them earlier.
    pub healthy: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportedPod {
    /// Empty where the agent does not know it.
    #[serde(default)]
    pub namespace: Name,
    #[serde(default)]
    pub name: Name,
    pub state: ReportedPodState,
    /// By container name, init containers included, as in the checkpoints. What a later container reused from an init
    /// container is listed under both.
    #[serde(default, skip_serializing_if = "LiteMap::is_empty")]
    #[schemars(with = "BTreeMap<Name, ReportedAllocation>")]
    pub containers: LiteMap<Name, ReportedAllocation>,
}

/// `Admitting`: the kubelet may be halfway through this pod. `Admitted`: read after its admission had finished.
/// `Ended`: no longer active, so the kubelet frees its holdings before the next admission.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReportedPodState {
    Admitting,
    #[default]
    Admitted,
    Ended,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportedAllocation {
    /// Whether this is an init container other than a sidecar. Its memory is given back when the next container starts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub init: bool,
    #[serde(default, skip_serializing_if = "CpuSet::is_empty")]
    pub cpus: CpuSet,
    /// Sorted device ids, by resource name.
    #[serde(default, skip_serializing_if = "LiteMap::is_empty")]
    #[schemars(with = "BTreeMap<Name, Vec<Name>>")]
    pub devices: LiteMap<Name, Vec<Name>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<MemoryBlock>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemoryBlock {
    #[serde(rename = "type")]
    pub kind: Name,
    pub bytes: u64,
    pub numa: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportProblem {
    /// A CamelCase word, such as `CorruptCheckpoint` or `KubeletDown`.
    pub reason: Name,
    /// What is wrong, and the way out.
    pub message: String,
}
