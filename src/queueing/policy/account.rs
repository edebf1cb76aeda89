//! What one ClusterQueue with a QueuePolicy runs and has spent. Times are whole Unix seconds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;

use super::excess::LeftoverRuns;
use super::users::{self, UnitSeconds, UserUsage};
use super::{PastUsage, PolicyClass, user_key};
use crate::api::queue_policy::DefaultRunTime;
use crate::model::queue_policy::{QueuePolicyInfo, period_around, times};
use crate::model::reason::PolicyObstacle;
use crate::model::{Amount, Name, NamespacedName, Resources};
use crate::queueing::WorkloadId;

/// A Workload that holds quota, or the pods that outlive one.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Run {
    /// As its pods name it.
    pub workload: NamespacedName,
    pub user: Name,
    pub usage: Resources,
    /// `None` while it waits for its admission checks.
    pub since: Option<i64>,
    /// For how long it may run from then.
    pub allowed: Option<i64>,
}

impl Run {
    pub fn deadline(&self) -> Option<i64> {
        Some(self.since?.saturating_add(self.allowed?))
    }
}

/// Amounts are multiplied by seconds.
#[derive(Clone, Debug)]
pub(super) struct Spending {
    pub period: Range<i64>,
    pub spent: Resources,
    /// What the runs may still spend within their time limits, in this period or a later one.
    pub committed: Resources,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Account {
    pub policy: Arc<QueuePolicyInfo>,
    pub defaults: Vec<DefaultRunTime>,
    pub runs: BTreeMap<WorkloadId, Run>,
    /// Runs that have begun, changed or ended. They count from the next [`Self::advance`], which knows the time.
    pub changes: BTreeMap<WorkloadId, Option<Run>>,
    pub leftovers: LeftoverRuns,
    pub users: BTreeMap<Name, UserUsage>,
    /// How many were left when all were last counted.
    pub users_kept: usize,
    /// With a budget.
    pub spending: Option<Spending>,
    /// What the admitted runs spend each second.
    pub rate: Resources,
    /// Up to when all runs have been counted.
    pub clock: i64,
    /// The users whose waiting jobs have to be checked again.
    pub touched: BTreeSet<Name>,
    /// The status has to show usage from after this time.
    pub changed_at: i64,
    pub wants_past_usage: bool,
    pub has_parked: bool,
}

impl Account {
    pub fn reports_usage(&self) -> bool {
        self.policy.per_user.fair_share || self.policy.budget.is_some()
    }

    /// Counts the time since the last call, and then the changes. Returns whether there were any, or a new period.
    pub fn advance(&mut self, now: i64) -> bool {
        let is_new_period = self.spend_until(now);
        let mut has_changed = is_new_period || !self.changes.is_empty();
        for (id, run) in std::mem::take(&mut self.changes) {
            self.replace_run(id, run, now);
        }
        has_changed |= self.advance_leftovers(now);
        if let Some(spending) = self.spending.as_mut().filter(|_| has_changed || self.clock != now) {
            spending.committed = Resources::default();
            for run in self.runs.values() {
                let used = run.since.map_or(0, |since| (now - since).max(0));
                let left = run.allowed.map_or(0, |allowed| (allowed - used).max(0));
                run.usage
                    .iter()
                    .for_each(|(resource, amount)| *spending.committed.entry(resource) += amount.times(left));
            }
        }
        self.clock = now;
        has_changed
    }

    /// Returns whether a period has begun.
    fn spend_until(&mut self, now: i64) -> bool {
        let Some(budget) = &self.policy.budget else { return self.spending.take().is_some() };
        let period = period_around(budget.period, now);
        if let Some(spending) = self.spending.as_mut().filter(|spending| spending.period == period) {
            spending.spent.add(&times(&self.rate, now.saturating_sub(self.clock).max(0)));
            return false;
        }
        let mut spent = Resources::default();
        for run in self.runs.values() {
            spent.add(&times(&run.usage, run.since.map_or(0, |since| (now - since.max(period.start)).max(0))));
        }
        // After an edit of the policy, the old period may lie within the new one.
        if let Some(old) = self.spending.take().filter(|old| (period.start..=now).contains(&old.period.start)) {
            spent.raise_to(&old.spent);
        }
        self.spending = Some(Spending { period, spent, committed: Resources::default() });
        true
    }

    pub fn replace_run(&mut self, id: WorkloadId, new: Option<Run>, now: i64) {
        let old = self.runs.remove(&id);
        if let Some(old) = &old {
            self.user(&old.user, now).running.subtract(&old.usage);
            if old.since.is_some() {
                self.rate.subtract(&old.usage);
            }
        }
        let Some(run) = new else { return old.into_iter().for_each(|old| self.leftovers.note_end(old, now)) };
        self.user(&run.user, now).running.add(&run.usage);
        if run.since.is_some() {
            self.rate.add(&run.usage);
        }
        if let Some(since) = run.since.filter(|_| old.is_none_or(|old| old.since.is_none())) {
            // It may have begun before a restart, or before the policy. Even the shortest job counts for its user.
            let (from, half_life) = (since.max(self.clock), self.policy.per_user.half_life);
            // Its job may have ended during an outage. If it ran past its limit instead, history has that.
            let until = run.deadline().map_or(now, |deadline| deadline.min(now));
            self.user(&run.user, now).add_past(&run.usage, (until - from).max(1), half_life);
            if let Some(spending) = &mut self.spending {
                spending.spent.add(&times(&run.usage, (until - from.max(spending.period.start)).max(0)));
            }
        }
        self.runs.insert(id, run);
    }

    /// Counted up to `now`, for a change.
    pub fn user(&mut self, name: &Name, now: i64) -> &mut UserUsage {
        self.touched.insert(name.clone());
        let user = self.users.entry(name.clone()).or_default();
        user.advance(now, self.policy.per_user.half_life);
        user
    }

    /// Counts all users up to the clock, and forgets those who have used next to nothing.
    pub fn advance_users(&mut self) {
        let (now, half_life) = (self.clock, self.policy.per_user.half_life);
        self.users.retain(|_, user| {
            user.advance(now, half_life);
            !user.is_negligible()
        });
        self.users_kept = self.users.len();
    }

    /// Only fair share reads past usage. Without it, counting all users serves just to forget some.
    pub fn advance_users_if_needed(&mut self) {
        if self.policy.per_user.fair_share || self.users.len() > 2 * self.users_kept {
            self.advance_users();
        }
    }

    /// Both sides may have counted the same job, so each figure becomes the larger of the two.
    pub fn raise_to(&mut self, past: &[PastUsage], now: i64) {
        self.advance(now);
        let (mut spent, mut by_user) = (Resources::default(), BTreeMap::<Name, UnitSeconds>::new());
        for PastUsage { user, namespace, at, resource_seconds } in past {
            let weight = users::decay(now - at.as_second(), self.policy.per_user.half_life);
            users::add(by_user.entry(user_key(user, namespace)).or_default(), resource_seconds, weight);
            if self.spending.as_ref().is_some_and(|spending| spending.period.contains(&at.as_second())) {
                spent.add(resource_seconds);
            }
        }
        for (name, used) in by_user {
            self.user(&name, now).raise_to(used);
        }
        if let Some(spending) = &mut self.spending {
            spending.spent.raise_to(&spent);
        }
        self.wants_past_usage = false;
        self.changed_at = now;
    }

    /// What holds a class back. One that waiting cannot end comes first.
    pub fn obstacle(&self, class: &PolicyClass, at: Timestamp) -> Option<PolicyObstacle> {
        self.caps_reached(class, at).chain(self.budgets_spent(class, at)).min_by_key(PolicyObstacle::passes)
    }

    fn caps_reached(&self, class: &PolicyClass, at: Timestamp) -> impl Iterator<Item = PolicyObstacle> {
        self.policy.per_user.max_running.iter().filter_map(move |(resource, cap)| {
            let needs = class.needs.get(resource);
            let running = self.users.get(&class.user).map_or(Amount::ZERO, |user| user.running.get(resource));
            let is_reached = !needs.is_zero() && running + needs > cap;
            is_reached.then(|| PolicyObstacle::UserCap { resource: resource.clone(), needs, cap, running, at })
        })
    }

    fn budgets_spent(&self, class: &PolicyClass, at: Timestamp) -> impl Iterator<Item = PolicyObstacle> {
        self.policy.budget.iter().zip(&self.spending).flat_map(move |(info, spending)| {
            info.resource_seconds.iter().filter_map(move |(resource, budget)| {
                let amount = class.needs.find(resource).filter(|amount| !amount.is_zero())?;
                let (spent, committed) = (spending.spent.get(resource), spending.committed.get(resource));
                let (left, needs) =
                    (budget.less(spent + committed), class.seconds.map(|seconds| amount.times(seconds)));
                (left.is_zero() || needs.is_some_and(|needs| needs > left)).then(|| PolicyObstacle::Budget {
                    resource: resource.clone(),
                    needs,
                    budget,
                    spent,
                    committed,
                    period: info.period,
                    until: Timestamp::from_second(spending.period.end).unwrap_or(Timestamp::MAX),
                    at,
                })
            })
        })
    }
}
