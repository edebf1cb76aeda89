//! The QueuePolicies, with what their budgets have left.

use jiff::Timestamp;
use serde::Serialize;

use super::{ClusterSnapshot, ResourceKind};
use crate::api::queue_policy::{QueuePolicy, QueuePolicySpec};
use crate::model::reason::Hours;
use crate::model::{Amount, Name, ObjectId};
use crate::queueing::BudgetBalance;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyRow {
    /// Also that of its ClusterQueue.
    pub name: Name,
    pub spec: QueuePolicySpec,
    /// Why it, or a part of it, has no effect.
    pub problem: Option<String>,
    pub budget: Vec<BudgetRow>,
    pub period_end: Option<Timestamp>,
    /// How many jobs wait because of their user's cap, and because of the budget.
    pub capped: usize,
    pub out_of_budget: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetRow {
    pub resource: Name,
    pub hours: f64,
    pub spent_hours: f64,
    /// What running jobs may still spend within their time limits.
    pub committed_hours: f64,
    #[serde(skip)]
    pub text: String,
}

fn budget_row(&BudgetBalance { resource, budget, spent, committed }: &BudgetBalance) -> BudgetRow {
    let [hours, spent_hours, committed_hours] = [budget, spent, committed].map(|it: Amount| it.as_f64() / 3600.0);
    let [budget, spent, committed] = [budget, spent, committed].map(|amount| Hours(resource, amount));
    let text = format!("{spent} of {budget} {resource} hours spent, {committed} committed");
    BudgetRow { resource: resource.clone(), hours, spent_hours, committed_hours, text }
}

pub(super) fn budget_lines(snapshot: &ClusterSnapshot, queue: &Name) -> Vec<String> {
    let Some(report) = snapshot.queueing().policy_report(queue) else { return Vec::new() };
    let until = report.period_end.map(|end| format!(", until {end:.0}")).unwrap_or_default();
    report.budget.iter().map(|balance| budget_row(balance).text + &until).collect()
}

/// None for a user who may not see the queues, as the figures would be wrong.
pub fn policy_rows(snapshot: &ClusterSnapshot) -> Vec<PolicyRow> {
    let (queueing, sees_queues) = (snapshot.queueing(), snapshot.permissions().has_quota());
    let policies = snapshot.store().read_all::<QueuePolicy>(ResourceKind::QueuePolicy).filter(|_| sees_queues);
    let rows = policies.map(|policy| {
        let name = ObjectId::of(&policy.metadata).name;
        let found = queueing.policy_report(&name);
        let report = found.as_ref();
        PolicyRow {
            spec: policy.spec,
            problem: queueing.policy_problem(&name).map(|(_, message)| message),
            budget: report.iter().flat_map(|report| &report.budget).map(budget_row).collect(),
            period_end: report.and_then(|report| report.period_end),
            capped: report.map_or(0, |report| report.capped),
            out_of_budget: report.map_or(0, |report| report.out_of_budget),
            name,
        }
    });
    rows.collect()
}
