//! What a QueuePolicy adds to its ClusterQueue: default time limits, fair order and caps by user, and a budget.
//!
//! Each such queue has an [`Account`], which follows the Workloads that hold quota. After every change, and so before
//! every cycle, [`apply`] orders the users and parks the classes that may not start.

mod account;
mod caps;
mod excess;
mod status;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::scheduling::v1::PriorityClass;

use self::account::{Account, Run};
pub use self::caps::RoomUnderCap;
pub use self::status::{BudgetBalance, QueuePolicyReport};
use super::cache::{ClusterQueueState, CohortHierarchy, FlavorResourceAmounts};
use super::queue::EquivalenceClass;
use super::reconciler::Reconciler;
use super::workload::{PodSetShape, QueueRequests, WorkloadState};
use super::{QueueingCore, WorkloadEvent, WorkloadId};
use crate::api::config::Config;
use crate::api::kueue::{Conditions, DEFAULT_PRIORITY_CLASS, condition};
use crate::api::queue_policy::QueuePolicy;
use crate::model::queue_policy::QueuePolicyInfo;
use crate::model::reason::{PolicyObstacle, QueueReason};
use crate::model::resources::JOBS;
use crate::model::{Amount, Name, NamespacedName, Resources};

/// While jobs run, the status and the order of users follow at least this often, if the core is called at all.
const REFRESH_SECONDS: i64 = 60;

#[derive(Clone, Debug, Default)]
pub struct PolicyState {
    /// By ClusterQueue.
    accounts: BTreeMap<Name, Account>,
    /// The PriorityClasses that are global defaults.
    default_classes: BTreeSet<Name>,
    events: Vec<WorkloadEvent>,
}

/// All that the caps, the budget and the fair order of a queue depend on in a pending Workload.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PolicyClass {
    /// Empty in a queue that has only a budget.
    user: Name,
    is_in_fair_order: bool,
    needs: Resources,
    /// With a budget: for how long it may run.
    seconds: Option<i64>,
}

/// What one user had of a ClusterQueue on one day.
#[derive(Clone, Debug)]
pub struct PastUsage {
    /// Empty if it is not known.
    pub user: Name,
    pub namespace: Name,
    pub at: Timestamp,
    /// Each amount is multiplied by seconds.
    pub resource_seconds: Resources,
}

/// Jobs that are older than the record of submitters count as those of one user for each namespace.
fn user_key(submitter: &Name, namespace: &Name) -> Name {
    if submitter.is_empty() { smol_str::format_smolstr!("(namespace {namespace})") } else { submitter.clone() }
}

fn user_of(workload: &WorkloadState) -> Name {
    user_key(&workload.spec.submitter, &workload.spec.object.namespace)
}

fn seconds_allowed(workload: &WorkloadState) -> Option<i64> {
    workload.time_allowed()?.as_secs().try_into().ok()
}

/// The most that a queue can have of each resource, against which its users' shares are measured.
fn queue_capacity(hierarchy: &CohortHierarchy, name: &Name) -> Resources {
    let mut capacity = Resources::default();
    let Some((tree, queue)) = hierarchy.queue(name) else { return capacity };
    for (group, by_flavor) in queue.spec.groups.iter().zip(&queue.quotas) {
        for (resource, index) in by_flavor.iter().flat_map(|indexes| group.resources.iter().zip(indexes.iter())) {
            *capacity.entry(resource) += tree.quota().resource_node(*index).potential_available;
        }
    }
    capacity
}

impl PolicyClass {
    /// `None` unless the queue has a budget, or tells users apart.
    pub fn of(workload: &WorkloadState, queue: &ClusterQueueState, requests: &QueueRequests) -> Option<Box<Self>> {
        let policy = queue.spec.policy.as_ref()?;
        let is_by_user = policy.per_user.fair_share || !policy.per_user.max_running.is_empty();
        if !is_by_user && policy.budget.is_none() {
            return None;
        }
        let (mut needs, counts) = (Resources::default(), requests.counts_without(0));
        for request in &requests.groups {
            for (resource, amount) in request.amounts(&counts) {
                *needs.entry(&queue.spec.groups[request.group].resources[resource]) += amount;
            }
        }
        *needs.entry(&Name::new_static(JOBS)) = Amount::from_units(requests.replaces.is_none());
        Some(Box::new(Self {
            user: if is_by_user { user_of(workload) } else { Name::default() },
            is_in_fair_order: policy.per_user.fair_share,
            needs,
            seconds: seconds_allowed(workload).filter(|_| policy.budget.is_some()),
        }))
    }
}

impl EquivalenceClass {
    /// Its user, in a queue that orders users fairly.
    pub fn fair_user(&self) -> Option<&Name> {
        self.policy.as_ref().filter(|class| class.is_in_fair_order).map(|class| &class.user)
    }
}

/// Gives waiting Workloads the scores that their users will have when their turns come.
pub struct ProjectedScores {
    capacity: Resources,
    added: BTreeMap<Name, f64>,
}

impl ProjectedScores {
    pub fn new(hierarchy: &CohortHierarchy, queue: &Name) -> Self {
        Self { capacity: queue_capacity(hierarchy, queue), added: BTreeMap::new() }
    }

    /// Call it in the order of each user's Workloads. Scores are the bits of floats that are never negative.
    pub fn next(&mut self, class: &EquivalenceClass, present: u64) -> u64 {
        let Some(class) = class.policy.as_ref().filter(|class| class.is_in_fair_order) else { return present };
        let added = self.added.entry(class.user.clone()).or_default();
        let score = f64::from_bits(present) + *added;
        *added += users::score_of(&class.needs, &self.capacity);
        score.to_bits()
    }
}

impl PolicyState {
    /// The queue's default limit in seconds, for a job that was admitted then, or else for one that waits.
    pub fn default_limit(&self, queue: Option<&Name>, admitted: Option<Timestamp>) -> Option<i32> {
        let mut defaults = self.accounts.get(queue?)?.defaults.iter();
        defaults.rfind(|default| admitted.is_none_or(|admitted| default.since.0 <= admitted))?.seconds
    }

    pub fn has(&self, queue: Option<&Name>) -> bool {
        queue.is_some_and(|queue| self.accounts.contains_key(queue))
    }

    pub fn record_event(&mut self, event: Option<WorkloadEvent>) {
        self.events.extend(event);
    }

    /// Why the policy would have refused the Workload's job, had it been there at the time.
    pub fn refusal(
        &self,
        workload: &WorkloadState,
        sets: &[PodSetShape],
        queue: &ClusterQueueState,
        config: &Config,
    ) -> Option<QueueReason> {
        let (policy, spec) = (queue.spec.policy.as_ref()?, &workload.spec);
        let own = Some(&spec.priority_class)
            .filter(|name| !(config.features.default_priority_class && name.as_str() == DEFAULT_PRIORITY_CLASS));
        let classes = own.into_iter().chain(sets.iter().filter_map(|set| set.priority_class.as_ref()));
        let named = classes.filter(|name| !self.default_classes.contains(*name)).map(Name::as_str);
        let unnamed = || policy.priority_refusal(spec.priority, 0).filter(|_| spec.priority_class.is_empty());
        let obstacle = policy
            .refusal(spec.max_run_seconds, named)
            .or_else(unnamed)
            .or_else(|| policy.grace_refusal(workload.grace_seconds()))?;
        Some(QueueReason::Policy { queue: queue.name.clone(), obstacle: Box::new(obstacle) })
    }

    /// Why the class is parked.
    pub fn obstacle(&self, queue: &Name, class: &EquivalenceClass, now: Timestamp) -> Option<QueueReason> {
        let obstacle: PolicyObstacle = self.accounts.get(queue)?.obstacle(class.policy.as_ref()?, now)?;
        Some(QueueReason::Policy { queue: queue.clone(), obstacle: Box::new(obstacle) })
    }

    /// For a class that has got a member.
    pub fn note_pending(&mut self, queue: &Name, class: &EquivalenceClass) {
        if let Some((class, account)) = class.policy.as_ref().zip(self.accounts.get_mut(queue)) {
            account.touched.insert(class.user.clone());
        }
    }

    /// For a Workload that holds this quota.
    pub fn set_run(&mut self, queue: &Name, workload: &WorkloadState, usage: &FlavorResourceAmounts) {
        let Some(account) = self.accounts.get_mut(queue) else { return };
        let mut usage: Resources = usage.iter().map(|((_, resource), amount)| (resource.clone(), *amount)).collect();
        *usage.entry(&Name::new_static(JOBS)) = Amount::from_units(workload.has_the_pods());
        let admitted = workload.admitted_status().conditions.find_true(condition::ADMITTED);
        let since = admitted.map(|admitted| admitted.last_transition_time.0.as_second());
        let run = Run {
            workload: workload.pods_key(),
            user: user_of(workload),
            usage,
            since,
            allowed: seconds_allowed(workload),
        };
        if account.runs.get(&workload.id) == Some(&run) {
            account.changes.remove(&workload.id);
        } else {
            account.changes.insert(workload.id, Some(run));
        }
    }

    pub fn end_run(&mut self, queue: &Name, id: WorkloadId) {
        if let Some(account) = self.accounts.get_mut(queue) {
            account.leftovers.forget(id);
            account.changes.insert(id, None);
        }
    }

    /// The next end of a budget's period that some Workload waits for, or of the time limit of leftover pods.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let deadlines = self.accounts.values().flat_map(|account| {
            let period_end = account.spending.as_ref().filter(|_| account.has_parked).map(|it| it.period.end);
            period_end.into_iter().chain(account.leftovers.next_deadline())
        });
        Timestamp::from_second(deadlines.min()?).ok()
    }
}

impl QueueingCore {
    /// An invalid policy makes its ClusterQueue inactive, since its limits are unknown.
    pub fn set_queue_policy(&mut self, name: &Name, object: Option<&QueuePolicy>, now: Timestamp) {
        let parsed = object.map(|object| QueuePolicyInfo::of(object).map(Arc::new));
        let accounts = &mut self.cache.policies.accounts;
        match object.zip(parsed.as_ref()) {
            None => drop(accounts.remove(name)),
            Some((_, Err(_))) => {}
            Some((object, Ok(policy))) => {
                let is_new = !accounts.contains_key(name);
                let account = accounts.entry(name.clone()).or_default();
                if is_new || account.policy != *policy {
                    account.advance_users();
                    account.policy = policy.clone();
                    account.wants_past_usage = account.reports_usage();
                    account.changed_at = now.as_second();
                }
                if is_new {
                    account.restore(object.status.as_ref().and_then(|status| status.usage.as_ref()));
                }
                account.note_default(object, now);
            }
        }
        self.cache.objects.set_policy(name, parsed);
    }

    pub fn set_unreadable_queue_policy(&mut self, name: &Name, error: &str) {
        self.cache.objects.set_policy(name, Some(Err(format!("it cannot be read ({error})"))));
    }

    /// Only whether it is a global default matters here: every QueuePolicy allows such a class.
    pub fn set_priority_class(&mut self, name: &Name, class: Option<&PriorityClass>) {
        let PolicyState { accounts, default_classes, .. } = &mut self.cache.policies;
        let is_default = class.is_some_and(|class| class.global_default == Some(true));
        if if is_default { default_classes.insert(name.clone()) } else { default_classes.remove(name) } {
            self.workloads.enqueue(accounts.keys().flat_map(|queue| self.cache.usage.queue(queue).workloads()));
        }
    }

    /// The ClusterQueues with a budget or fair share that have not had [`Self::set_past_usage`] since their policy
    /// was last changed, or first seen.
    pub fn queues_wanting_past_usage(&self) -> Vec<Name> {
        let accounts = self.cache.policies.accounts.iter();
        accounts.filter(|(_, account)| account.wants_past_usage).map(|(name, _)| name.clone()).collect()
    }

    /// Takes all that is on record of a queue, with or without the jobs that run. Nothing is counted twice.
    pub fn set_past_usage(&mut self, queue: &Name, past: &[PastUsage], now: Timestamp) {
        // The running jobs have to be counted first, or they would come on top of a record that has them.
        self.reconcile(now);
        if let Some(account) = self.cache.policies.accounts.get_mut(queue) {
            account.raise_to(past, now.as_second());
            self.changed.policies.insert(queue.clone());
        }
    }

    /// The Workload's own limit, or else the default of its queue.
    pub fn time_limit(&self, workload: &NamespacedName) -> Option<Duration> {
        self.workloads.find(workload)?.time_limit()
    }
}

/// Brings the accounts up to `now`, and the pending queues in line with them.
pub(super) fn apply(parts: &mut Reconciler, now: Timestamp) {
    let Reconciler { cache, queues, workloads, messages, changed, .. } = parts;
    cache.policies.events.drain(..).for_each(|event| workloads.record_event(event));
    let second = now.as_second();
    for (name, account) in &mut cache.policies.accounts {
        let has_ticked = account.clock != second && !account.runs.is_empty();
        let is_due = has_ticked && second.abs_diff(account.changed_at) >= REFRESH_SECONDS.unsigned_abs();
        let has_changed = account.advance(second);
        if has_changed || is_due {
            // Only a change can be followed by another within the same second.
            account.changed_at = second - i64::from(!has_changed);
            changed.policies.extend(account.reports_usage().then(|| name.clone()));
        }
        let touched = std::mem::take(&mut account.touched);
        let is_budget_stale = account.spending.is_some() && (has_changed || has_ticked || !touched.is_empty());
        if touched.is_empty() && !is_due && !is_budget_stale {
            continue;
        }
        account.advance_users_if_needed();
        let Some((_, queue)) = cache.hierarchy.queue(name) else { continue };
        let pending = queues.tree_mut(queue.tree).pending_mut(queue.index);
        let old_head = queue.spec.strict.then(|| pending.head().map(|head| head.order));
        if account.policy.per_user.fair_share {
            let capacity = queue_capacity(&cache.hierarchy, name);
            let scores = account.users.iter().map(|(name, user)| (name.clone(), user.score(&capacity).to_bits()));
            pending.set_user_scores(scores.collect());
        }
        let has_limits = account.spending.is_some() || !account.policy.per_user.max_running.is_empty();
        let has_moved = has_limits
            && pending.update_parking(|class| {
                let class = class.policy.as_ref().filter(|it| is_budget_stale || touched.contains(&it.user))?;
                Some(account.obstacle(class, now).is_some())
            });
        account.has_parked = pending.parked_classes().next().is_some();
        if has_moved || old_head.is_some_and(|old| old != pending.head().map(|head| head.order)) {
            // Others may be inadmissible for the sake of a class that is now parked.
            queues.change(queue.tree).requeue_inadmissible();
            messages.front_changed(queue);
        }
    }
}
