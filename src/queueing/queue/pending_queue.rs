//! The line of one ClusterQueue: who is next, and who has been tried since anything changed.
//!
//! Workloads that would get the same answer form a class, and only the first of a class is ever tried. So the cost
//! of an event follows the number of classes, not of Workloads.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Amount, NamespacedName};
use crate::queueing::WorkloadId;
use crate::queueing::workload::queue_requests::QueueRequests;

/// A place in line; the smallest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueOrder {
    pub priority: Reverse<i32>,
    /// In seconds, which is all that stored timestamps keep.
    pub queued_at: i64,
    pub id: WorkloadId,
}

/// Everything but age that a decision on a waiting Workload depends on.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct EquivalenceClass {
    pub priority: i32,
    pub sub_queue: SubQueueKey,
    pub requests: QueueRequests,
}

/// A queue that orders by past usage has a lane for each LocalQueue. Any other has one, with no key.
pub type SubQueueKey = Option<NamespacedName>;

#[derive(Clone, Debug)]
pub struct QueueEntry {
    pub order: QueueOrder,
    pub class: Arc<EquivalenceClass>,
}

/// Weighted past usage by LocalQueue, as the bits of floats that are never negative.
pub type UsageScores = BTreeMap<NamespacedName, u64>;

#[derive(Clone, Debug, Default)]
pub struct PendingQueue {
    classes: HashMap<Arc<EquivalenceClass>, BTreeSet<QueueOrder>>,
    sub_queues: BTreeMap<SubQueueKey, SubQueue>,
    /// It has evicted others, so it goes first until it is admitted. The flag is false while it is set aside.
    preemptor: Option<(QueueEntry, bool)>,
    /// By resource group and resource: how many classes need it in their first pod set, and how many each amount.
    needs: BTreeMap<(usize, usize), (usize, BTreeMap<Amount, usize>)>,
}

/// Classes are to be tried if they rank after `tried_up_to` or are in `fresh`; the others are set aside.
#[derive(Clone, Debug, Default)]
struct SubQueue {
    firsts: BTreeMap<QueueOrder, Arc<EquivalenceClass>>,
    tried_up_to: Option<QueueOrder>,
    fresh: BTreeSet<QueueOrder>,
}

impl SubQueue {
    fn untried(&self) -> impl Iterator<Item = (&QueueOrder, &Arc<EquivalenceClass>)> {
        self.firsts.range((self.tried_up_to.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }

    fn to_try(&self) -> impl Iterator<Item = (&QueueOrder, &Arc<EquivalenceClass>)> {
        let passed = self.fresh.iter().take_while(|order| Some(**order) <= self.tried_up_to);
        passed.filter_map(|order| self.firsts.get_key_value(order)).chain(self.untried())
    }
}

impl PendingQueue {
    pub fn is_empty(&self) -> bool {
        self.sub_queues.is_empty()
    }

    pub fn push(&mut self, order: QueueOrder, class: EquivalenceClass) -> QueueEntry {
        let class = self.classes.get_key_value(&class).map_or_else(|| Arc::new(class), |(known, _)| known.clone());
        let queues = self.classes.entry(class.clone()).or_default();
        let first = queues.first().copied();
        queues.insert(order);
        if first.is_none() {
            self.count_needs(&class, 1);
        }
        if first.is_none_or(|first| order < first) {
            let sub_queue = self.sub_queues.entry(class.sub_queue.clone()).or_default();
            if let Some(first) = first {
                sub_queue.firsts.remove(&first);
                sub_queue.fresh.remove(&first);
            }
            sub_queue.firsts.insert(order, class.clone());
            sub_queue.fresh.insert(order);
        }
        QueueEntry { order, class }
    }

    pub fn remove(&mut self, QueueEntry { order, class }: &QueueEntry) {
        self.preemptor.take_if(|(entry, _)| entry.order == *order);
        let (Some(queues), Some(sub_queue)) = (self.classes.get_mut(class), self.sub_queues.get_mut(&class.sub_queue))
        else {
            return;
        };
        queues.remove(order);
        if sub_queue.firsts.remove(order).is_none() {
            return;
        }
        let was_fresh = sub_queue.fresh.remove(order);
        if let Some(next) = queues.first() {
            sub_queue.firsts.insert(*next, class.clone());
            sub_queue.fresh.extend(was_fresh.then_some(*next));
        } else {
            self.classes.remove(class);
            if sub_queue.firsts.is_empty() {
                self.sub_queues.remove(&class.sub_queue);
            }
            self.count_needs(class, -1);
        }
    }

    fn count_needs(&mut self, class: &EquivalenceClass, change: isize) {
        for part in class.requests.groups.iter().take_while(|part| part.set == 0) {
            for (resource, amount) in part.amounts(class.requests.min_counts()) {
                let (classes, amounts) = self.needs.entry((part.group, resource)).or_default();
                *classes = classes.saturating_add_signed(change);
                let count = amounts.remove(&amount).unwrap_or(0).saturating_add_signed(change);
                amounts.extend((count > 0).then_some((amount, count)));
            }
        }
    }

    /// What everybody in line needs at least, by resource group and resource.
    pub fn common_needs(&self) -> impl Iterator<Item = (usize, usize, Amount)> {
        let common = self.needs.iter().filter(|(_, (classes, _))| *classes == self.classes.len());
        common.filter_map(|(&(group, resource), (_, amounts))| Some((group, resource, *amounts.first_key_value()?.0)))
    }

    pub fn highest_priority(&self) -> Option<i32> {
        self.sub_queues.values().filter_map(|sub_queue| Some(sub_queue.firsts.first_key_value()?.0.priority.0)).max()
    }

    /// Who is to be tried next.
    pub fn head(&self, scores: &UsageScores) -> Option<QueueEntry> {
        if let Some((entry, true)) = &self.preemptor {
            return Some(entry.clone());
        }
        let heads = self.sub_queues.values().filter_map(|sub_queue| sub_queue.to_try().next());
        let (order, class) = heads.min_by_key(|(order, class)| (score_of(&class.sub_queue, scores), **order))?;
        Some(QueueEntry { order: *order, class: class.clone() })
    }

    /// Passes over the head and its class until the next [`Self::requeue_inadmissible`].
    pub fn mark_inadmissible(&mut self, QueueEntry { order, class }: &QueueEntry) {
        if let Some((_, awake)) = self.preemptor.as_mut().filter(|(entry, _)| entry.order == *order) {
            *awake = false;
        }
        let Some(sub_queue) = self.sub_queues.get_mut(&class.sub_queue) else { return };
        sub_queue.fresh.remove(order);
        if sub_queue.untried().next().is_some_and(|(next, _)| next == order) {
            sub_queue.tried_up_to = Some(*order);
        }
    }

    pub fn mark_all_inadmissible(&mut self) {
        self.preemptor.iter_mut().for_each(|(_, awake)| *awake = false);
        for sub_queue in self.sub_queues.values_mut() {
            sub_queue.tried_up_to = sub_queue.firsts.last_key_value().map(|(last, _)| *last);
            sub_queue.fresh.clear();
        }
    }

    pub fn requeue_inadmissible(&mut self) {
        self.preemptor.iter_mut().for_each(|(_, awake)| *awake = true);
        self.sub_queues.values_mut().for_each(|sub_queue| sub_queue.tried_up_to = None);
    }

    pub fn put_in_front(&mut self, preemptor: QueueEntry) {
        self.preemptor = Some((preemptor, true));
    }

    pub fn is_in_front(&self, id: WorkloadId) -> bool {
        self.preemptor.as_ref().is_some_and(|(entry, _)| entry.order.id == id)
    }

    /// The first of each class that has not been set aside.
    pub fn to_try(&self) -> impl Iterator<Item = (&QueueOrder, &Arc<EquivalenceClass>)> {
        let preemptor = self.preemptor.iter().filter(|(_, awake)| *awake);
        preemptor
            .map(|(entry, _)| (&entry.order, &entry.class))
            .chain(self.sub_queues.values().flat_map(SubQueue::to_try))
    }

    /// The first of each class that ranks before this, by priority and age.
    pub fn ahead_of(&self, order: QueueOrder) -> impl Iterator<Item = (&QueueOrder, &Arc<EquivalenceClass>)> {
        self.sub_queues.values().flat_map(move |sub_queue| sub_queue.firsts.range(..order))
    }

    /// The first few Workloads, in order.
    pub fn front(&self, count: usize, scores: &UsageScores) -> Vec<WorkloadId> {
        let mut front = Vec::new();
        for class in self.sub_queues.values().flat_map(|sub_queue| sub_queue.firsts.values().take(count)) {
            let queues = self.classes.get(class).into_iter().flatten().take(count);
            front.extend(queues.map(|order| (score_of(&class.sub_queue, scores), *order)));
        }
        front.sort_unstable();
        front.iter().take(count).map(|(_, order)| order.id).collect()
    }

    /// Each class with its size, in no order.
    pub fn classes(&self) -> impl Iterator<Item = (&EquivalenceClass, usize)> {
        self.classes.iter().map(|(class, queues)| (&**class, queues.len()))
    }
}

pub fn score_of(sub_queue: &SubQueueKey, scores: &UsageScores) -> u64 {
    sub_queue.as_ref().and_then(|key| scores.get(key)).copied().unwrap_or_default()
}
