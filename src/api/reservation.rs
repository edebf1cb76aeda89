//! Reservation: quota or nodes that are set aside for a window of time. Doc comments become the descriptions in the CRD.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeSelector;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kueue::{Condition, Conditions};
use super::quantity::ResourceList;
use super::validate::Problem;
use super::{Name, schema};

/// On a job and its Workload: the Reservation whose quota it runs on.
pub const RESERVATION_LABEL: &str = "berth.dev/reservation";
/// The type of a Reservation's one condition.
pub const ACCEPTED: &str = "Accepted";

/// Give clusterQueue, flavor and resources for quota, or nodeSelector for maintenance.
#[derive(kube::CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "Reservation", status = "ReservationStatus", derive = "PartialEq")]
#[kube(doc = "Sets quota aside for some jobs, or closes nodes to queued jobs, for a window of time.")]
#[kube(printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#)]
#[kube(printcolumn = r#"{"name":"Start","type":"string","jsonPath":".spec.start"}"#)]
#[kube(printcolumn = r#"{"name":"Duration","type":"string","jsonPath":".spec.duration"}"#)]
#[kube(printcolumn = r#"{"name":"ClusterQueue","type":"string","jsonPath":".spec.clusterQueue"}"#)]
#[kube(printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#)]
#[kube(printcolumn = r#"{"name":"Still Running","type":"integer","jsonPath":".status.stillRunningCount"}"#)]
#[kube(printcolumn = r#"{"name":"Why","type":"string","priority":1,"jsonPath":".status.conditions[0].message"}"#)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::rule(
    "has(self.nodeSelector) ? !has(self.clusterQueue) && !has(self.flavor) && !has(self.resources) \
     : has(self.clusterQueue) && has(self.flavor) && has(self.resources)",
    "give clusterQueue, flavor and resources for quota, or only nodeSelector for maintenance"
))]
pub struct ReservationSpec {
    /// When the window opens, such as 2030-01-04T09:00:00Z.
    #[schemars(with = "schema::DateTime")]
    pub start: Timestamp,
    /// How long it stays open, such as 8h or 1h30m.
    #[schemars(length(max = 64), transform = schema::rule(
        "self.matches('^([0-9]+([.][0-9]+)?[hms])+$')",
        "write it in hours, minutes and seconds, like 48h or 1h30m"
    ))]
    pub duration: String,
    /// The ClusterQueue out of whose nominal quota the resources are set aside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_queue: Option<String>,
    /// One of that queue's ResourceFlavors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flavor: Option<String>,
    /// The quota for jobs with the label berth.dev/reservation, whose value is this Reservation's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("minProperties" = 1, "maxProperties" = 64))]
    pub resources: Option<ResourceList>,
    /// The namespaces whose jobs may use the quota. By default, all that may use the ClusterQueue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub namespaces: Vec<String>,
    /// The nodes that take no queued job in the window: labels as in a Pod's nodeSelector, matchLabels and
    /// matchExpressions, or nodeSelectorTerms. An empty one selects all nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "schema::Untouched")]
    pub node_selector: Option<BTreeMap<String, Value>>,
    /// What happens to jobs that would be in the way at the start. Evict stops them in time, and queues them again.
    /// Keep lets them run to their end.
    #[serde(default)]
    pub when_still_running: StillRunningAction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StillRunningAction {
    #[default]
    Evict,
    Keep,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum ReservationPhase {
    #[default]
    Upcoming,
    Active,
    Ended,
    Refused,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReservationStatus {
    #[serde(default)]
    pub phase: ReservationPhase,
    /// Accepted says whether the Reservation can be met, and names the conflict if not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "schema::Conditions")]
    pub conditions: Vec<Condition>,
    /// When the window closes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "schema::DateTime")]
    pub end: Option<Timestamp>,
    /// How many nodes the nodeSelector matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<i32>,
    /// How much of the resources its own jobs hold.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub used: ResourceList,
    /// How many jobs would be in the way at the start, or are now.
    #[serde(default)]
    pub still_running_count: i32,
    /// The first 64 of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub still_running: Vec<StillRunning>,
    /// The first 64 Workloads that were evicted for it, as namespace/name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evicted: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StillRunning {
    pub namespace: Name,
    pub workload: Name,
    /// When its time limit and its grace period are over. Absent if it has no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "schema::DateTime")]
    pub ends_by: Option<Timestamp>,
    pub action: StillRunningAction,
    /// Early enough for its pods to have their grace period before the start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "schema::DateTime")]
    pub evict_at: Option<Timestamp>,
}

/// The parts of `spec.nodeSelector`. A node must match both.
#[derive(Default)]
pub struct NodeSelection {
    pub labels: LabelSelector,
    pub terms: Option<NodeSelector>,
}

impl NodeSelection {
    pub fn parse(fields: &BTreeMap<String, Value>) -> Result<Self, Problem> {
        fn part<T: DeserializeOwned + Serialize>(key: &str, value: &Value) -> Result<T, Problem> {
            let field = format!("spec.nodeSelector.{key}");
            let parsed = T::deserialize(value).map_err(|error| Problem::new(&field, error))?;
            // The API server keeps unknown fields here, and a misspelt one would select other nodes than were meant.
            match unknown_field(value, &serde_json::json!(parsed)) {
                Some(name) => Err(Problem::new(field, format_args!("there is no field {name:?}; check its spelling"))),
                None => Ok(parsed),
            }
        }
        let (mut selection, mut labels) = (Self::default(), BTreeMap::new());
        for (key, value) in fields {
            let more: BTreeMap<String, String> = match (key.as_str(), value) {
                (_, Value::String(text)) => [(key.clone(), text.clone())].into(),
                ("matchLabels", _) => part(key, value)?,
                ("matchExpressions", _) => {
                    selection.labels.match_expressions = Some(part::<Vec<LabelSelectorRequirement>>(key, value)?);
                    continue;
                }
                ("nodeSelectorTerms", _) => {
                    selection.terms = Some(NodeSelector { node_selector_terms: part(key, value)? });
                    continue;
                }
                _ => {
                    let field = format!("spec.nodeSelector[{}]", super::validate::syntax::shortened(key));
                    let advice =
                        "put a label's value in quotes, or use matchLabels, matchExpressions or nodeSelectorTerms";
                    return Err(Problem::new(field, format_args!("must be a text; {advice}")));
                }
            };
            for (key, value) in more {
                if labels.insert(key, value.clone()).is_some_and(|other| other != value) {
                    return Err(Problem::new("spec.nodeSelector", "gives one label two values; remove one"));
                }
            }
        }
        selection.labels.match_labels = Some(labels);
        Ok(selection)
    }
}

fn unknown_field<'a>(written: &'a Value, understood: &Value) -> Option<&'a str> {
    match written {
        Value::Object(fields) => fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(key, value)| {
            understood.get(key).map_or(Some(key.as_str()), |known| unknown_field(value, known))
        }),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| unknown_field(item, &understood[index]))
        }
        _ => None,
    }
}

impl Reservation {
    /// What its status says of the spec as it is now. `None` until berth has judged that.
    pub fn is_accepted(&self) -> Option<bool> {
        let condition = self.status.as_ref()?.conditions.of_type(ACCEPTED)?;
        let is_current = self.metadata.generation.is_none_or(|it| condition.observed_generation == Some(it));
        is_current.then(|| condition.status == "True")
    }
}
