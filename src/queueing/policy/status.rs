//! The status of a QueuePolicy, which is also what a restarted berth goes on from.

use jiff::Timestamp;

use super::account::{Account, Spending};
use super::queue_capacity;
use crate::api::kueue::{Condition, Conditions, Time, condition, new_condition, reason, whole_seconds};
use crate::api::quantity::{Quantity, ResourceList};
use crate::api::queue_policy::{BudgetStatus, DefaultRunTime, PolicyUsage, QueuePolicy, QueuePolicyStatus, UserStatus};
use crate::model::queue_policy::QueuePolicyInfo;
use crate::model::reason::{Hours, PolicyObstacle};
use crate::model::resources::JOBS;
use crate::model::{Amount, Name, Resources};
use crate::queueing::QueueingCore;
use crate::queueing::cache::ClusterQueueInfo;

/// Keeps the object small. Those who are left out have used least, and count as new users after a restart.
const MAX_USERS: usize = 256;
const MAX_DEFAULTS: usize = 32;

/// For metrics and tools.
pub struct QueuePolicyReport<'a> {
    pub name: &'a Name,
    pub policy: &'a QueuePolicyInfo,
    pub budget: Vec<BudgetBalance<'a>>,
    pub period_end: Option<Timestamp>,
    /// How many Workloads wait because of their user's cap, and because of the budget.
    pub capped: usize,
    pub out_of_budget: usize,
}

/// Amounts are multiplied by seconds.
pub struct BudgetBalance<'a> {
    pub resource: &'a Name,
    pub budget: Amount,
    pub spent: Amount,
    pub committed: Amount,
}

fn time(second: i64) -> Time {
    Time(Timestamp::from_second(second).unwrap_or(Timestamp::MAX))
}

fn to_hours(unit_seconds: f64) -> Quantity {
    Quantity::new(format!("{:.6}", unit_seconds.max(0.0) / 3600.0).trim_end_matches('0').trim_end_matches('.'))
}

/// Units multiplied by seconds. What cannot be read counts as nothing.
fn from_hours(list: &ResourceList) -> impl Iterator<Item = (Name, f64)> {
    list.iter().filter_map(|(name, hours)| Some((name.clone(), hours.nanos().ok()?.max(0) as f64 / 1e9 * 3600.0)))
}

impl Account {
    pub fn restore(&mut self, usage: Option<&PolicyUsage>) {
        self.clock = usage.map_or(i64::MIN, |usage| usage.as_of.0.as_second());
        let Some(usage) = usage else { return };
        for UserStatus { name, decayed_hours } in &usage.users {
            self.user(&Name::new(name), self.clock).raise_to(from_hours(decayed_hours).collect());
        }
        let amount = |(name, units): (Name, f64)| (name, Amount::from_millis((units * 1000.0).round() as i128));
        self.spending = usage.budget.as_ref().map(|budget| Spending {
            period: budget.period_start.0.as_second()..budget.period_end.0.as_second(),
            spent: from_hours(&budget.spent_hours).map(amount).collect(),
            committed: Resources::default(),
        });
    }

    /// Notes since when the present default limit holds. The status wins if it is up to date.
    pub fn note_default(&mut self, object: &QueuePolicy, now: Timestamp) {
        let seconds = self.policy.default_run_time.and_then(|limit| limit.as_secs().try_into().ok());
        let is_current = |list: &[DefaultRunTime]| list.last().and_then(|last| last.seconds) == seconds;
        let stored = object.status.as_ref().map_or(&[][..], |status| &status.default_run_times[..]);
        if self.defaults.is_empty() || (is_current(stored) && stored.len() >= self.defaults.len()) {
            self.defaults = stored.to_vec();
        }
        if !is_current(&self.defaults) {
            let metadata = &object.metadata;
            let created = metadata.creation_timestamp.clone().filter(|_| metadata.generation == Some(1));
            self.defaults.push(DefaultRunTime { since: created.unwrap_or(whole_seconds(now)), seconds });
        }
        if self.defaults.len() > MAX_DEFAULTS {
            self.defaults.drain(..self.defaults.len() - MAX_DEFAULTS);
        }
    }

    fn balances(&self) -> Vec<BudgetBalance<'_>> {
        let Some((info, spending)) = self.policy.budget.as_ref().zip(self.spending.as_ref()) else { return Vec::new() };
        let balances = info.resource_seconds.iter().map(|(resource, budget)| {
            let (spent, committed) = (spending.spent.get(resource), spending.committed.get(resource));
            BudgetBalance { resource, budget, spent, committed }
        });
        balances.collect()
    }

    fn budget_status(&self) -> Option<BudgetStatus> {
        let spending = self.spending.as_ref()?;
        let hours = |amounts: &Resources| {
            let used = amounts.iter().filter(|(_, amount)| !amount.is_zero());
            used.map(|(resource, amount)| (resource.clone(), to_hours(amount.as_f64()))).collect::<ResourceList>()
        };
        let parts = self.balances().into_iter().map(|BudgetBalance { resource, budget, spent, .. }| {
            format!("{}/{} {resource}", Hours(resource, spent), Hours(resource, budget))
        });
        Some(BudgetStatus {
            period_start: time(spending.period.start),
            period_end: time(spending.period.end),
            spent_hours: hours(&spending.spent),
            committed_hours: hours(&spending.committed),
            summary: parts.collect::<Vec<_>>().join(", "),
        })
    }

    fn user_statuses(&self, capacity: &Resources) -> Vec<UserStatus> {
        let mut users = Vec::new();
        for (name, user) in self.users.iter().filter(|_| self.policy.per_user.fair_share) {
            let mut user = user.clone();
            user.advance(self.clock, self.policy.per_user.half_life);
            users.push((user.score(capacity), name, user));
        }
        users.sort_by(|a, b| b.0.total_cmp(&a.0));
        let statuses = users.iter().take(MAX_USERS).map(|(_, name, user)| UserStatus {
            name: name.to_string(),
            decayed_hours: user.past().iter().map(|(resource, used)| (resource.clone(), to_hours(*used))).collect(),
        });
        statuses.collect()
    }
}

/// The resources that the policy limits although the queue has no quota for them, and so does not count them.
fn uncovered<'a>(policy: &'a QueuePolicyInfo, queue: &ClusterQueueInfo) -> Vec<&'a str> {
    let budgeted = policy.budget.iter().flat_map(|budget| budget.resource_seconds.iter());
    let mut names: Vec<_> = policy.per_user.max_running.iter().chain(budgeted).map(|(name, _)| name.as_str()).collect();
    names.retain(|name| *name != JOBS && queue.find_resource(name).is_none());
    names.sort_unstable();
    names.dedup();
    names
}

impl QueueingCore {
    /// Why a QueuePolicy, or a part of it, has no effect: a reason for its Active condition, and the message.
    pub fn policy_problem(&self, name: &Name) -> Option<(&'static str, String)> {
        let objects = &self.cache.objects;
        match (objects.policy(name)?, objects.queue(name)) {
            (Err(error), _) => {
                Some(("Invalid", format!("ClusterQueue {name} admits nothing until this is fixed: {error}")))
            }
            (Ok(_), None) => Some((
                reason::CLUSTER_QUEUE_DOES_NOT_EXIST,
                format!("There is no ClusterQueue {name}; a QueuePolicy has the name of its ClusterQueue"),
            )),
            (Ok(policy), Some(queue)) => {
                let names = Some(uncovered(policy, queue).join(", ")).filter(|names| !names.is_empty())?;
                let advice = "name one of its coveredResources, or jobs";
                let message =
                    format!("ClusterQueue {name} does not count {names}, so that limit has no effect; {advice}");
                Some((reason::READY, message))
            }
        }
    }

    /// `None` if there is no such QueuePolicy.
    pub fn policy_status(
        &self,
        name: &Name,
        stored: &QueuePolicyStatus,
        generation: Option<i64>,
        now: Timestamp,
    ) -> Option<QueuePolicyStatus> {
        let is_valid = self.cache.objects.policy(name)?.is_ok();
        let (why, message) =
            self.policy_problem(name).unwrap_or_else(|| (reason::READY, format!("It applies to ClusterQueue {name}")));
        let active = new_condition(condition::ACTIVE, why == reason::READY, why, &message, now);
        let mut status = stored.clone();
        status.conditions.set(Condition { observed_generation: generation, ..active });
        let Some(account) = self.cache.policies.accounts.get(name).filter(|_| is_valid) else { return Some(status) };
        status.default_run_times.clone_from(&account.defaults);
        if !account.reports_usage() {
            status.usage = None;
        } else if stored.usage.as_ref().is_none_or(|usage| usage.as_of.0.as_second() <= account.changed_at) {
            let users = account.user_statuses(&queue_capacity(&self.cache.hierarchy, name));
            status.usage = Some(PolicyUsage { as_of: time(account.clock), budget: account.budget_status(), users });
        }
        Some(status)
    }

    pub fn policy_reports(&self) -> impl Iterator<Item = QueuePolicyReport<'_>> {
        self.cache.policies.accounts.keys().filter_map(|name| self.policy_report(name))
    }

    /// `None` unless there are both a ClusterQueue and a QueuePolicy of this name.
    pub fn policy_report(&self, name: &Name) -> Option<QueuePolicyReport<'_>> {
        let (name, account) = self.cache.policies.accounts.get_key_value(name)?;
        let (_, queue) = self.cache.hierarchy.queue(name)?;
        let (mut capped, mut out_of_budget) = (0, 0);
        for (class, size) in self.queues.pending(queue).parked_classes() {
            match class.policy.as_ref().and_then(|class| account.obstacle(class, time(account.clock).0)) {
                Some(PolicyObstacle::Budget { .. }) => out_of_budget += size,
                _ => capped += size,
            }
        }
        let period_end = account.spending.as_ref().map(|spending| time(spending.period.end).0);
        let (policy, budget) = (&*account.policy, account.balances());
        Some(QueuePolicyReport { name, policy, budget, period_end, capped, out_of_budget })
    }
}
