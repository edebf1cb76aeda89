//! JobKind: how to queue a custom kind. Doc comments become the descriptions in the CRD.

use kube::core::{ApiResource, GroupVersionKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kueue::Condition;

/// Expressions are CEL, in which `self` is the job. A condition that reads a missing field is false.
#[derive(kube::CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "JobKind", status = "JobKindStatus", derive = "PartialEq")]
#[kube(doc = "How to queue a custom kind. Its name is that of the kind's CustomResourceDefinition.")]
#[kube(printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".spec.kind"}"#)]
#[kube(printcolumn = r#"{"name":"Active","type":"string","jsonPath":".status.conditions[0].status"}"#)]
#[kube(printcolumn = r#"{"name":"Why","type":"string","jsonPath":".status.conditions[0].message"}"#)]
#[serde(rename_all = "camelCase")]
pub struct JobKindSpec {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub suspend: SuspendField,
    #[serde(default)]
    #[schemars(length(max = 18))]
    pub pod_sets: Vec<PodSetRule>,
    /// Whether it still has pods. An evicted job holds its quota until this is false. Unset means never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active: Option<String>,
    /// Whether all of its pods are ready. Unset means always.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// Whether it has ended well.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub succeeded: Option<String>,
    /// Whether it has ended badly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<String>,
    /// The text for the Finished condition of its Workload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Whether it runs outside the queues although it names one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignored: Option<String>,
    /// The name of a PriorityClass that goes before those of its pod templates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// Jobs that cannot be queued.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub refuse: Vec<RefuseRule>,
}

/// The field that tells the kind's controller to run no pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SuspendField {
    /// Such as spec.suspend.
    pub path: String,
    /// For a field that holds text and not a boolean: its value while the job waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspended_value: Option<String>,
    /// With suspendedValue: its value while the job runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running_value: Option<String>,
    /// Write the pod templates first, and resume the job in a second request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resume_separately: bool,
}

/// One pod set, or one for each entry of a list or a map. In its expressions, `item` is that entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSetRule {
    /// Its name, without forEach. The default is main.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The path of a list or a map. The other paths then start at each entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_each: Option<String>,
    /// The path of an entry's name. A map's entries are named by their keys without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name_path: Option<String>,
    /// The keys of a map that come first. The others follow in alphabetical order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 18))]
    pub order: Vec<String>,
    /// Whether the job has this pod set. Unset means always.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// The path of its pod template.
    pub template: String,
    /// An expression for the template that the kind's controller uses if there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_template: Option<String>,
    /// An expression for a list of containers that the kind's controller adds to each pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_containers: Option<String>,
    /// An expression for the most pods that run at once. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<String>,
    /// An expression for the pods that are done and will not be replaced. Their quota is freed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done: Option<String>,
    /// Whether its pods are ready. The job is ready only if every pod set is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// The label that numbers its pods, so that neighbours in rank are placed near each other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_index_label: Option<String>,
    /// An expression for the number of its first pod. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_index: Option<String>,
    /// The label that numbers groups of pods within the pod set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_group_index_label: Option<String>,
    /// An expression for the number of those groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_group_count: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RefuseRule {
    /// Whether to refuse the job.
    pub when: String,
    /// The field to name.
    #[schemars(length(max = 256))]
    pub field: String,
    /// What is wrong, and the way out.
    #[schemars(length(max = 1024))]
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JobKindStatus {
    /// Active says whether berth queues the kind, or why not.
    pub conditions: Vec<Condition>,
    /// What berth's service account still has to be granted, such as "patch simulations.example.com".
    pub missing_rights: Vec<String>,
}

impl JobKindSpec {
    pub fn resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&self.group, &self.version, &self.kind), &self.plural)
    }
}
