//! QueuePolicy: what a ClusterQueue does about time and users. Doc comments become the descriptions in the CRD.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kueue::{Condition, Time};
use super::quantity::ResourceList;
use super::schema;

/// Durations are written like 90s, 10m or 1h30m.
#[derive(kube::CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "berth.dev", version = "v1", kind = "QueuePolicy", plural = "queuepolicies", shortname = "qp")]
#[kube(status = "QueuePolicyStatus", derive = "PartialEq", derive = "Default")]
#[kube(doc = "Time limits, backfill, limits for each user and a budget for the ClusterQueue of the same name.")]
#[kube(printcolumn = r#"{"name":"Active","type":"string","jsonPath":".status.conditions[0].status"}"#)]
#[kube(printcolumn = r#"{"name":"Backfill","type":"boolean","jsonPath":".spec.backfill"}"#)]
#[kube(printcolumn = r#"{"name":"Default Time","type":"string","jsonPath":".spec.runTime.default"}"#)]
#[kube(printcolumn = r#"{"name":"Max Time","type":"string","jsonPath":".spec.runTime.max"}"#)]
#[kube(printcolumn = r#"{"name":"Fair Share","type":"boolean","jsonPath":".spec.perUser.fairShare"}"#)]
#[kube(printcolumn = r#"{"name":"Budget Spent","type":"string","jsonPath":".status.usage.budget.summary"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[kube(printcolumn = r#"{"name":"Why","type":"string","jsonPath":".status.conditions[0].message","priority":1}"#)]
#[serde(rename_all = "camelCase")]
pub struct QueuePolicySpec {
    /// The first job that cannot start gets a reserved start. Others go ahead only if they do not delay it.
    #[serde(default)]
    pub backfill: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_time: Option<RunTime>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_user: Option<PerUser>,
    /// The only WorkloadPriorityClasses and PriorityClasses that jobs and their pods may name. Unset allows all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub priority_classes: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// How long a job may be overtaken before the queue waits for it. Replaces berth.dev/starvation-guard.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starvation_guard: Option<String>,
    /// How long a job runs before it may be preempted. Replaces berth.dev/min-run-time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_run_time: Option<String>,
}

/// Limits on how long a job runs. A job sets its own in the label kueue.x-k8s.io/max-exec-time-seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunTime {
    /// The limit of a job that sets none. Unset means max.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// A job that sets a longer limit is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<String>,
}

/// How the queue is shared between those who submit jobs to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PerUser {
    /// Among jobs of equal priority, those of the user who has used least lately go first.
    #[serde(default)]
    pub fair_share: bool,
    /// After this long, past usage counts half. Unset means 168h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub half_life: Option<String>,
    /// The most quota that one user's jobs hold at once, by resource. The name jobs counts the jobs themselves.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub max_running: ResourceList,
    /// A new job is refused while its user has this many waiting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_pending: Option<i32>,
}

/// A job waits once the period's hours are spent, or if its time limit would overrun them. Running jobs go on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    /// Periods follow the calendar in UTC. A week begins on Monday.
    #[serde(default)]
    pub period: BudgetPeriod,
    /// By resource: one unit for one hour counts 1.
    pub resource_hours: ResourceList,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BudgetPeriod {
    Day,
    Week,
    #[default]
    Month,
    Quarter,
    Year,
}

impl fmt::Display for BudgetPeriod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueuePolicyStatus {
    /// Active says whether the policy is in force, or why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "schema::Conditions")]
    pub conditions: Vec<Condition>,
    /// The latest default time limits, oldest first. A running job keeps the one that it was admitted under.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub default_run_times: Vec<DefaultRunTime>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<PolicyUsage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DefaultRunTime {
    #[schemars(with = "schema::DateTime")]
    pub since: Time,
    /// Unset means no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<i32>,
}

/// Only with a budget or fair share. After a restart, berth goes on from here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyUsage {
    #[schemars(with = "schema::DateTime")]
    pub as_of: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetStatus>,
    /// Those who have used most, first. At most 256.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<UserStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetStatus {
    #[schemars(with = "schema::DateTime")]
    pub period_start: Time,
    #[schemars(with = "schema::DateTime")]
    pub period_end: Time,
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub spent_hours: ResourceList,
    /// What running jobs may still spend within their time limits.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub committed_hours: ResourceList,
    /// For kubectl's column.
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserStatus {
    pub name: String,
    /// Past usage by resource, in which each hour counts less the longer ago it was.
    pub decayed_hours: ResourceList,
}
