//! What pods take outside the quota of their Workloads counts for their user and the budget too.
//!
//! Otherwise a job that is deleted without its pods would free its user's cap, and run for nothing and for ever.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::account::{Account, Run};
use super::{PolicyState, user_key};
use crate::model::charge::AccountKey;
use crate::model::resources::JOBS;
use crate::model::{Amount, Name, NamespacedName, Resources};
use crate::queueing::cache::FlavorResourceAmounts;
use crate::queueing::{QueueingCore, WorkloadId};

/// Placement reports leftover pods a moment after their Workload has lost its quota.
const REMEMBERED_SECONDS: i64 = 120;

#[derive(Clone, Debug, Default)]
pub(super) struct LeftoverRuns {
    /// Those that have come or changed since the last advance, and whether they are stopping.
    changes: BTreeMap<WorkloadId, (NamespacedName, Resources, bool)>,
    /// By Workload: its last run, and when that ended.
    ended: BTreeMap<NamespacedName, (Run, i64)>,
    /// When those that are not stopping yet have used up the time limit of their job.
    deadlines: BTreeMap<WorkloadId, i64>,
}

impl LeftoverRuns {
    pub fn note_end(&mut self, run: Run, now: i64) {
        self.ended.insert(run.workload.clone(), (run, now));
    }

    pub fn forget(&mut self, id: WorkloadId) {
        self.changes.remove(&id);
        self.deadlines.remove(&id);
    }

    pub fn next_deadline(&self) -> Option<i64> {
        self.deadlines.values().min().copied()
    }
}

impl Account {
    /// Call it after the changes of Workloads. Returns whether anything changed.
    pub(super) fn advance_leftovers(&mut self, now: i64) -> bool {
        let changes = std::mem::take(&mut self.leftovers.changes);
        let has_changed = !changes.is_empty();
        for (id, (workload, usage, is_stopping)) in changes {
            let run = match self.runs.get(&id) {
                Some(known) => Run { usage, ..known.clone() },
                None => self.leftover_run(workload, usage, now),
            };
            match run.deadline().filter(|_| !is_stopping) {
                Some(deadline) => self.leftovers.deadlines.insert(id, deadline),
                None => self.leftovers.deadlines.remove(&id),
            };
            self.replace_run(id, Some(run), now);
        }
        if self.clock != now {
            self.leftovers.ended.retain(|_, (_, ended)| now - *ended < REMEMBERED_SECONDS);
        }
        has_changed
    }

    /// Pods do not say who submitted their job, so after a restart they count for their namespace, with the longest
    /// limit that the queue allows.
    fn leftover_run(&self, workload: NamespacedName, usage: Resources, now: i64) -> Run {
        let ended = self.leftovers.ended.get(&workload).map(|(run, _)| run);
        let (user, allowed) = match ended.or_else(|| self.runs.values().find(|run| run.workload == workload)) {
            Some(run) => (run.user.clone(), run.deadline().map(|deadline| deadline - now)),
            None => {
                // Pods without a Workload's name clean up after a job.
                let longest = self.policy.max_run_time.filter(|_| !workload.name.is_empty());
                (user_key(&Name::default(), &workload.namespace), longest.and_then(|it| it.as_secs().try_into().ok()))
            }
        };
        Run { workload, user, usage, since: Some(now), allowed }
    }
}

impl PolicyState {
    pub fn set_leftover(&mut self, id: WorkloadId, key: &AccountKey, usage: &FlavorResourceAmounts, is_stopping: bool) {
        let Some(account) = self.accounts.get_mut(&key.queue) else { return };
        let mut usage: Resources = usage.iter().map(|((_, resource), amount)| (resource.clone(), *amount)).collect();
        *usage.entry(&Name::new_static(JOBS)) = Amount::from_units(!is_stopping);
        account.leftovers.changes.insert(id, (key.workload.clone(), usage, is_stopping));
    }

    /// How much more any pod of the queue may take beyond its pod set, whoever's it is and however long it runs.
    pub fn room_for_excess(&self, queue: &Name, resource: &str) -> Amount {
        let Some(account) = self.accounts.get(queue) else { return Amount::MAX };
        let under_cap = account.policy.per_user.max_running.find(resource).map(|cap| {
            cap.less(account.users.values().map(|user| user.running.get(resource)).max().unwrap_or_default())
        });
        let budget = account.policy.budget.as_ref().and_then(|budget| budget.resource_seconds.find(resource));
        let in_budget = budget.zip(account.spending.as_ref()).map(|(budget, spending)| {
            let left = budget.less(spending.spent.get(resource) + spending.committed.get(resource));
            let last_end = account.runs.values().filter_map(Run::deadline).max().unwrap_or(account.clock);
            let millis = left.millis() / i128::from(last_end.saturating_sub(account.clock).max(1));
            // In whole units, so that the answer does not change every second.
            Amount::from_units(millis / 1000)
        });
        under_cap.into_iter().chain(in_budget).min().unwrap_or(Amount::MAX)
    }
}

impl QueueingCore {
    /// Has the leftover pods deleted that have used up the time limit of their job.
    pub(in crate::queueing) fn stop_overdue_leftovers(&mut self, now: Timestamp) {
        let mut overdue = Vec::new();
        for account in self.cache.policies.accounts.values_mut() {
            let due = account.leftovers.deadlines.extract_if(.., |_, deadline| *deadline <= now.as_second());
            overdue.extend(due.map(|(id, _)| id));
        }
        for id in overdue {
            self.leftovers.preempt(id, &mut self.cache, &mut self.queues);
        }
    }
}
