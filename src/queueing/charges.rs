//! Counts what pods take beyond the quota of their Workloads, as placement reports it.
//!
//! While a Workload holds quota, its pods' excess is part of its usage, and comes back if it is preempted. Pods that
//! outlive that quota stand in their ClusterQueue like a Workload of their own. A preemptor waits for them if they are
//! terminating, and else has them deleted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;

use super::cache::{AdmittedWorkload, Cache, PreemptionOrder, UsageEntry, WorkloadStage};
use super::queue::QueueManager;
use super::timeline::ENDLESS;
use super::{QueueingCore, WorkloadId};
use crate::model::charge::{AccountKey, Excess, FlavorAmounts, LeftoverPods, QuotaReply};
use crate::model::{Name, NamespacedName};

/// Pods are deleted a moment after their job. If they are not by this time, they may stay for ever.
const SECONDS_TO_DELETE: i64 = 60;

#[derive(Clone, Default)]
pub(super) struct Leftovers {
    entries: BTreeMap<AccountKey, Leftover>,
    accounts: BTreeMap<WorkloadId, AccountKey>,
    /// For the next reply to placement.
    preempted: Vec<AccountKey>,
    /// Those that are not yet taken to last, oldest first, and when they will be. The newest have no time yet.
    recent: VecDeque<(Option<i64>, WorkloadId)>,
}

#[derive(Clone)]
struct Leftover {
    /// No Workload has it.
    id: WorkloadId,
    order: PreemptionOrder,
    pods: LeftoverPods,
    usage: UsageEntry,
    lasts: bool,
}

impl Leftovers {
    /// It needs no deadline of its own: until it is called, backfill is only more careful than it need be.
    pub fn age(&mut self, cache: &mut Cache, queues: &mut QueueManager, now: Timestamp) {
        for (due, _) in self.recent.iter_mut().rev().take_while(|(due, _)| due.is_none()) {
            *due = Some(now.as_second() + SECONDS_TO_DELETE);
        }
        while let Some(&(_, id)) = self.recent.front().filter(|(due, _)| *due <= Some(now.as_second())) {
            let Self { recent, accounts, entries, .. } = self;
            recent.pop_front();
            if let Some(leftover) = accounts.get(&id).and_then(|key| entries.get_mut(key)) {
                leftover.lasts = true;
                self.add_to_tree(id, cache, queues);
            }
        }
    }

    /// For a caller that never replies to placement.
    pub fn forget_ended(&mut self) {
        self.preempted.retain(|key| self.entries.contains_key(key));
    }

    pub fn id_of(&self, key: &AccountKey) -> Option<WorkloadId> {
        self.entries.get(key).map(|leftover| leftover.id)
    }

    pub fn account_of(&self, id: WorkloadId) -> Option<&AccountKey> {
        self.accounts.get(&id)
    }

    /// Does nothing for the id of a Workload. A ClusterQueue that changes has all of its ids reconciled.
    pub fn add_to_tree(&mut self, id: WorkloadId, cache: &mut Cache, queues: &mut QueueManager) {
        let Some(key) = self.accounts.get(&id) else { return };
        let Some(Leftover { order, pods, usage, lasts, .. }) = self.entries.get_mut(key) else { return };
        let Some((tree, index)) = cache.hierarchy.queue_mut(&key.queue) else { return };
        cache.policies.set_leftover(id, key, &usage.usage, pods.stopping);
        // Quota that is coming back anyway is any preemptor's to wait for, so that it evicts no job in its place.
        let before = *order;
        order.priority = if pods.stopping { i32::MIN } else { pods.priority };
        let admitted = AdmittedWorkload {
            id,
            usage: tree.resolve_usage(index, &usage.usage),
            node: tree.queue(index).node,
            preemption_order: *order,
            queued_at: pods.created,
            ends: if tree.backfills() && (pods.stopping || !*lasts) { pods.grace_ends } else { ENDLESS },
            sub_queue: tree.queue(index).spec.admission_fair_sharing.then(|| usage.local.clone()),
            gang: None,
            evicted: pods.stopping,
            protected: false,
            unwritable: false,
        };
        queues.tree_changed(tree.id(), tree.add_workload(index, Some(before), admitted));
    }

    /// Does nothing for the id of a Workload.
    pub fn preempt(&mut self, id: WorkloadId, cache: &mut Cache, queues: &mut QueueManager) {
        let Some(key) = self.accounts.get(&id) else { return };
        let Some(leftover) = self.entries.get_mut(key).filter(|it| !it.pods.stopping) else { return };
        leftover.pods.stopping = true;
        self.preempted.push(key.clone());
        self.add_to_tree(id, cache, queues);
    }
}

impl QueueingCore {
    /// Call it before each `decide`.
    pub fn apply_excesses(&mut self, excesses: BTreeMap<AccountKey, Option<Excess>>) {
        for (key, excess) in excesses {
            self.cache.bookings.mark_changed();
            let (of_workload, leftover) = excess.map_or((None, None), |excess| (Some(excess.usage), excess.leftover));
            let old = match of_workload.filter(|usage| !usage.is_empty()) {
                Some(usage) => self.cache.excesses.insert(key.clone(), usage),
                None => self.cache.excesses.remove(&key),
            };
            if old.as_ref() != self.cache.excesses.get(&key) {
                self.workloads.enqueue(Vec::from_iter(self.workloads.named(&key.workload).map(|workload| workload.id)));
            }
            match leftover {
                Some((usage, pods)) => self.set_leftover(key, usage, pods),
                None => self.remove_leftover(&key),
            }
        }
    }

    fn set_leftover(&mut self, key: AccountKey, usage: FlavorAmounts, pods: LeftoverPods) {
        let old = self.leftovers.entries.remove(&key);
        let (id, order) = old.as_ref().map(|old| (old.id, old.order)).unwrap_or_else(|| {
            // They have no job left that could lose work, so they go first among the victims of their priority.
            let reserved = Reverse((i64::MAX, self.cache.hierarchy.next_reservation()));
            (self.workloads.new_id(), PreemptionOrder { priority: pods.priority, reserved })
        });
        let usage = UsageEntry {
            local: NamespacedName { namespace: key.workload.namespace.clone(), name: pods.local_queue.clone() },
            queue: Some(key.queue.clone()),
            stage: WorkloadStage::Idle,
            unadmitted: None,
            usage: usage.into_iter().collect(),
        };
        self.cache.usage.update(id, [old.as_ref().map(|old| &old.usage), Some(&usage)], &mut self.changed);
        self.leftovers.accounts.insert(id, key.clone());
        self.leftovers.recent.extend(old.is_none().then_some((None, id)));
        self.leftovers
            .entries
            .insert(key, Leftover { id, order, pods, usage, lasts: old.is_some_and(|old| old.lasts) });
        self.leftovers.add_to_tree(id, &mut self.cache, &mut self.queues);
    }

    fn remove_leftover(&mut self, key: &AccountKey) {
        let Some(Leftover { id, order, usage, .. }) = self.leftovers.entries.remove(key) else { return };
        self.leftovers.accounts.remove(&id);
        self.cache.policies.end_run(&key.queue, id);
        self.cache.usage.update(id, [Some(&usage), None], &mut self.changed);
        if let Some((tree, index)) = self.cache.hierarchy.queue_mut(&key.queue) {
            self.queues.tree_changed(tree.id(), tree.remove_workload(index, order));
        }
    }

    /// Call it after each `decide`. A ClusterQueue that admits nothing has nothing free.
    pub fn quota_reply(&mut self, asked: Vec<Name>) -> QuotaReply {
        let free_in = |name: &Name| {
            let active = self.cache.hierarchy.queue(name).filter(|(_, queue)| queue.inactive.is_none());
            let mut free =
                active.map(|(tree, queue)| self.cache.bookings.free_for_pods(tree, queue)).unwrap_or_default();
            for ((_, resource), amount) in &mut free {
                *amount = self.cache.policies.room_for_excess(name, resource).min(*amount);
            }
            free
        };
        let free = asked.iter().map(|name| (name.clone(), free_in(name))).collect();
        QuotaReply { free, preempted: std::mem::take(&mut self.leftovers.preempted) }
    }

    /// What the pods of a Workload that holds quota take beyond it.
    pub fn excess_of(&self, key: &AccountKey) -> Option<&FlavorAmounts> {
        self.cache.excesses.get(key)
    }

    /// The pods in a ClusterQueue that outlive their Workload's quota, by that Workload, and what they take.
    pub fn leftovers_in(&self, queue: &Name) -> impl Iterator<Item = (&NamespacedName, &LeftoverPods, FlavorAmounts)> {
        let entries = self.leftovers.entries.iter().filter(move |(key, _)| key.queue == *queue);
        entries.map(|(key, it)| (&key.workload, &it.pods, it.usage.usage.iter().cloned().collect()))
    }
}
