//! Workload: its spec.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Conditions, TopologyRequest, WorkloadStatus, condition, is_default, schema};
use crate::api::job;
use crate::api::pod::PodTemplateView;

/// The name of the pod set of a job that has only one.
pub const MAIN_POD_SET: &str = "main";

/// One job's claim on quota: the unit that is queued, admitted and evicted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workload {
    #[serde(default, deserialize_with = "crate::api::meta::without_managed_fields")]
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: WorkloadSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: WorkloadStatus,
}

impl Workload {
    /// Reads only the condition, as validation must. Decisions use `model::workload::AdmissionState`.
    pub fn has_quota_reserved_condition(&self) -> bool {
        self.status.conditions.is_true(condition::QUOTA_RESERVED)
    }

    pub fn has_admitted_condition(&self) -> bool {
        self.status.conditions.is_true(condition::ADMITTED)
    }

    pub fn is_evicted(&self) -> bool {
        self.status.conditions.is_true(condition::EVICTED)
    }

    pub fn is_finished(&self) -> bool {
        self.status.conditions.is_true(condition::FINISHED)
    }

    /// berth stops such a Workload's pods, although no owner may be its controller.
    pub fn is_for_pod_group(&self) -> bool {
        crate::api::meta::annotation(&self.metadata, super::annotation::IS_GROUP_WORKLOAD) == Some("true")
    }

    /// The admission gates that must be removed before this Workload may be admitted, separated by commas.
    pub fn admission_gates(&self) -> Option<&str> {
        job::admission_gates(&self.metadata)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::rule(
    "has(self.priority) || !has(self.priorityClassRef)",
    "priorityClassRef needs priority; set it to the value of the class",
))]
pub struct WorkloadSpec {
    /// The groups of identical pods, which are admitted together.
    #[schemars(length(min = 1, max = 18), transform = schema::by_name)]
    pub pod_sets: Vec<PodSet>,
    /// A LocalQueue of the same namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "schema::Subdomain")]
    pub queue_name: String,
    /// Where the priority came from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority_class_ref: Option<PriorityClassRef>,
    /// Higher values go first. Unset means 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: Option<i32>,
    /// Setting this to false evicts the Workload and keeps it out of the queue.
    #[serde(default = "crate::api::meta::default_true")]
    pub active: bool,
    /// The Workload is deactivated once it has been admitted for this long in all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub maximum_execution_time_seconds: Option<i32>,
    /// The Workload preempts nothing until status.preemptionGates has each of these open.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8), transform = schema::by_name)]
    pub preemption_gates: Vec<Named>,
}

impl Default for WorkloadSpec {
    fn default() -> Self {
        Self {
            pod_sets: Vec::new(),
            queue_name: String::new(),
            priority_class_ref: None,
            priority: None,
            active: true,
            maximum_execution_time_seconds: None,
            preemption_gates: Vec::new(),
        }
    }
}

fn one() -> i32 {
    1
}

pub(super) fn main_pod_set() -> String {
    MAIN_POD_SET.into()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    #[serde(default = "main_pod_set")]
    #[schemars(with = "schema::DnsLabel")]
    pub name: String,
    /// A pod template, as in a Job.
    #[schemars(with = "schema::Untouched")]
    pub template: PodTemplate,
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub count: i32,
    /// The fewest pods to start with when the full count does not fit.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub min_count: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub topology_request: Option<Box<TopologyRequest>>,
}

/// A pod template, kept as the JSON text it came in, so that no field is lost and none is parsed needlessly.
///
/// Only `serde_json` can read or write it: take other formats through `serde_json::Value`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PodTemplate(Box<RawValue>);

impl PodTemplate {
    pub fn new(template: &serde_json::Value) -> Self {
        Self(serde_json::value::to_raw_value(template).unwrap_or_default())
    }

    pub fn json(&self) -> &str {
        self.0.get()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.json())
    }

    pub fn view(&self) -> serde_json::Result<PodTemplateView> {
        self.parse()
    }
}

/// Compares the text. The API server writes a stored template the same way every time.
impl PartialEq for PodTemplate {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = schema::rule(
    "(self.group == 'kueue.x-k8s.io') == (self.kind == 'WorkloadPriorityClass')",
    "use group kueue.x-k8s.io with WorkloadPriorityClass, and scheduling.k8s.io with PriorityClass",
))]
pub struct PriorityClassRef {
    pub group: PriorityClassGroup,
    pub kind: PriorityClassKind,
    #[schemars(with = "schema::Subdomain")]
    pub name: String,
}

impl PriorityClassRef {
    pub fn new(kind: PriorityClassKind, name: &str) -> Self {
        let group = match kind {
            PriorityClassKind::WorkloadPriorityClass => PriorityClassGroup::Kueue,
            PriorityClassKind::PriorityClass => PriorityClassGroup::Scheduling,
        };
        Self { group, kind, name: name.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PriorityClassGroup {
    #[serde(rename = "kueue.x-k8s.io")]
    Kueue,
    #[serde(rename = "scheduling.k8s.io")]
    Scheduling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PriorityClassKind {
    WorkloadPriorityClass,
    PriorityClass,
}
