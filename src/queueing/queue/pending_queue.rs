//! The pending Workloads of one ClusterQueue: which is next, and which are inadmissible until something changes.
//!
//! Workloads that would get the same answer form a class, and only the first of a class is ever tried. So the cost
//! of an event follows the number of classes, not of Workloads.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Bound;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::class_members::ClassMembers;
use crate::model::{Amount, Name, NamespacedName};
use crate::queueing::WorkloadId;
use crate::queueing::cache::GroupResource;
use crate::queueing::policy::PolicyClass;
use crate::queueing::timeline::BackfillLine;
use crate::queueing::workload::QueueRequests;

/// A position in the queue; the smallest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueOrder {
    pub priority: Reverse<i32>,
    /// In seconds, which is all that stored timestamps keep.
    pub queued_at: i64,
    pub id: WorkloadId,
}

/// Everything but age that a decision on a pending Workload depends on.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct EquivalenceClass {
    pub priority: i32,
    /// False while a preemption gate is closed.
    pub may_preempt: bool,
    /// For how many seconds it may hold quota. `i64::MAX` without a limit, and where no decision depends on that.
    pub holds_for: i64,
    pub sub_queue: SubQueueKey,
    pub policy: Option<Box<PolicyClass>>,
    pub requests: Arc<QueueRequests>,
}

/// A queue under admission fair sharing has a sub-queue for each LocalQueue. Any other has one, with no key.
pub type SubQueueKey = Option<NamespacedName>;

impl EquivalenceClass {
    /// Under a QueuePolicy with fair share, each sub-queue is split by user.
    fn line(&self) -> (SubQueueKey, Option<Name>) {
        (self.sub_queue.clone(), self.fair_user().cloned())
    }
}

/// The order across sub-queues; the smallest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueRank {
    pub local_score: u64,
    pub priority: Reverse<i32>,
    pub user_score: u64,
    pub order: QueueOrder,
}

#[derive(Clone, Debug)]
pub struct QueueEntry {
    pub order: QueueOrder,
    pub class: Arc<EquivalenceClass>,
}

#[derive(Clone, Debug, Default)]
pub struct PendingQueue {
    pub(super) classes: HashMap<Arc<EquivalenceClass>, ClassMembers>,
    /// The classes that are held back, which are in none of the other fields.
    pub(super) parked: HashMap<Arc<EquivalenceClass>, ClassMembers>,
    sub_queues: BTreeMap<(SubQueueKey, Option<Name>), SubQueue>,
    /// Empty without backfill. It has the members of parked classes too.
    pub line: BackfillLine,
    preemptor: Option<Preemptor>,
    /// The classes that would have preempted when they were last tried, but for a closed gate.
    gated: HashSet<Arc<EquivalenceClass>>,
    needs: BTreeMap<GroupResource, Needs>,
    /// Weighted past usage by LocalQueue, as the bits of floats that are never negative.
    scores: BTreeMap<NamespacedName, u64>,
    /// The same by user.
    user_scores: BTreeMap<Name, u64>,
}

/// A Workload that has preempted others, and so goes first until it is admitted.
#[derive(Clone, Debug)]
struct Preemptor {
    entry: QueueEntry,
    inadmissible: bool,
}

/// How many classes need a resource in their first pod set, and how many need each amount.
#[derive(Clone, Debug, Default)]
struct Needs {
    classes: usize,
    by_amount: BTreeMap<Amount, usize>,
}

/// Classes are to be tried if they rank after `tried_up_to` or are in `fresh`; the others are inadmissible.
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
        let known = self.classes.get_key_value(&class).or_else(|| self.parked.get_key_value(&class));
        let class = known.map_or_else(|| Arc::new(class), |(known, _)| known.clone());
        if let Some(members) = self.parked.get_mut(&class) {
            members.insert(order);
            return QueueEntry { order, class };
        }
        self.push_shared(order, class)
    }

    pub(super) fn push_shared(&mut self, order: QueueOrder, class: Arc<EquivalenceClass>) -> QueueEntry {
        let members = self.classes.entry(class.clone()).or_default();
        let first = members.first().copied();
        members.insert(order);
        if first.is_none() {
            self.count_needs(&class, 1);
        }
        if first.is_none_or(|first| order < first) {
            let sub_queue = self.sub_queues.entry(class.line()).or_default();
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
        self.preemptor.take_if(|preemptor| preemptor.entry.order == *order);
        if let Some(members) = self.parked.get_mut(class) {
            members.remove(order);
            if members.is_empty() {
                self.parked.remove(class);
            }
            return;
        }
        let (Some(members), Some(sub_queue)) = (self.classes.get_mut(class), self.sub_queues.get_mut(&class.line()))
        else {
            return;
        };
        members.remove(order);
        if sub_queue.firsts.remove(order).is_none() {
            return;
        }
        let was_fresh = sub_queue.fresh.remove(order);
        if let Some(next) = members.first() {
            sub_queue.firsts.insert(*next, class.clone());
            sub_queue.fresh.extend(was_fresh.then_some(*next));
        } else {
            self.classes.remove(class);
            self.gated.remove(class);
            if sub_queue.firsts.is_empty() {
                self.sub_queues.remove(&class.line());
            }
            self.count_needs(class, -1);
        }
    }

    fn count_needs(&mut self, class: &EquivalenceClass, change: isize) {
        for request in class.requests.groups.iter().take_while(|request| request.set == 0) {
            for (resource, amount) in request.amounts(class.requests.min_counts()) {
                let needs = self.needs.entry(GroupResource { group: request.group, resource }).or_default();
                needs.classes = needs.classes.saturating_add_signed(change);
                let count = needs.by_amount.remove(&amount).unwrap_or(0).saturating_add_signed(change);
                if count > 0 {
                    needs.by_amount.insert(amount, count);
                }
            }
        }
    }

    /// What every Workload in the queue needs at least.
    pub fn common_needs(&self) -> impl Iterator<Item = (GroupResource, Amount)> {
        let common = self.needs.iter().filter(|(_, needs)| needs.classes == self.classes.len());
        common.filter_map(|(resource, needs)| Some((*resource, *needs.by_amount.first_key_value()?.0)))
    }

    /// Under admission fair sharing, the sub-queue with the lowest score goes first.
    pub fn score(&self, sub_queue: &SubQueueKey) -> u64 {
        sub_queue.as_ref().and_then(|key| self.scores.get(key)).copied().unwrap_or_default()
    }

    pub fn has_score(&self, local: &NamespacedName, score: u64) -> bool {
        self.scores.get(local) == Some(&score)
    }

    pub fn set_score(&mut self, local: NamespacedName, score: u64) {
        self.scores.insert(local, score);
    }

    pub fn remove_score(&mut self, local: &NamespacedName) {
        self.scores.remove(local);
    }

    pub fn set_user_scores(&mut self, scores: BTreeMap<Name, u64>) {
        self.user_scores = scores;
    }

    pub fn rank(&self, class: &EquivalenceClass, order: QueueOrder) -> QueueRank {
        let user_score = class.fair_user().and_then(|user| self.user_scores.get(user)).copied().unwrap_or_default();
        QueueRank { local_score: self.score(&class.sub_queue), priority: order.priority, user_score, order }
    }

    pub fn highest_priority(&self) -> Option<i32> {
        self.sub_queues.values().filter_map(|sub_queue| Some(sub_queue.firsts.first_key_value()?.0.priority.0)).max()
    }

    /// The Workload to try next.
    pub fn head(&self) -> Option<QueueEntry> {
        if let Some(Preemptor { entry, inadmissible: false }) = &self.preemptor {
            return Some(entry.clone());
        }
        let heads = self.sub_queues.values().filter_map(|sub_queue| sub_queue.to_try().next());
        let (order, class) = heads.min_by_key(|(order, class)| self.rank(class, **order))?;
        Some(QueueEntry { order: *order, class: class.clone() })
    }

    /// False while a preemptor goes first, or a class is noted as gated.
    pub(super) fn follows_ranks_alone(&self) -> bool {
        self.gated.is_empty() && self.preemptor.as_ref().is_none_or(|preemptor| preemptor.inadmissible)
    }

    /// Whether [`Self::requeue_inadmissible`] would leave the same heads to come.
    pub(super) fn is_requeued(&self) -> bool {
        self.preemptor.is_none() && self.sub_queues.values().all(|sub_queue| sub_queue.tried_up_to.is_none())
    }

    /// The heads to come if each is found inadmissible, apart from a preemptor.
    pub(super) fn upcoming_heads(&self) -> impl Iterator<Item = (&QueueOrder, &Arc<EquivalenceClass>)> {
        let mut lines: Vec<_> = self.sub_queues.values().map(|sub_queue| sub_queue.to_try().peekable()).collect();
        let mut fronts = BinaryHeap::<Reverse<(QueueRank, usize)>>::new();
        let mut unranked = 0..lines.len();
        std::iter::from_fn(move || {
            if let [only] = &mut lines[..] {
                return only.next();
            }
            for line in unranked.clone() {
                fronts.extend(lines[line].peek().map(|(order, class)| Reverse((self.rank(class, **order), line))));
            }
            let Reverse((_, line)) = fronts.pop()?;
            unranked = line..line + 1;
            lines[line].next()
        })
    }

    /// As [`Self::mark_inadmissible`] for each of the first few [`Self::upcoming_heads`].
    pub(super) fn mark_heads_inadmissible<'a>(
        &mut self,
        heads: impl DoubleEndedIterator<Item = (QueueOrder, &'a EquivalenceClass)>,
    ) {
        // The last one of a sub-queue stands for all before it.
        let count = if self.sub_queues.len() == 1 { 1 } else { usize::MAX };
        for (order, class) in heads.rev().take(count) {
            let Some(sub_queue) = self.sub_queues.get_mut(&class.line()) else { continue };
            sub_queue.tried_up_to = sub_queue.tried_up_to.max(Some(order));
            while sub_queue.fresh.first().is_some_and(|first| *first <= order) {
                sub_queue.fresh.pop_first();
            }
        }
    }

    /// Passes over the head and its class until the next [`Self::requeue_inadmissible`].
    pub fn mark_inadmissible(&mut self, QueueEntry { order, class }: &QueueEntry) {
        if let Some(preemptor) = self.preemptor.as_mut().filter(|preemptor| preemptor.entry.order == *order) {
            preemptor.inadmissible = true;
        }
        let Some(sub_queue) = self.sub_queues.get_mut(&class.line()) else { return };
        sub_queue.fresh.remove(order);
        if sub_queue.untried().next().is_some_and(|(next, _)| next == order) {
            sub_queue.tried_up_to = Some(*order);
        }
    }

    pub fn mark_all_inadmissible(&mut self) {
        if let Some(preemptor) = &mut self.preemptor {
            preemptor.inadmissible = true;
        }
        for sub_queue in self.sub_queues.values_mut() {
            sub_queue.tried_up_to = sub_queue.firsts.last_key_value().map(|(last, _)| *last);
            sub_queue.fresh.clear();
        }
    }

    pub fn requeue_inadmissible(&mut self) {
        self.line.try_all_again();
        if let Some(preemptor) = &mut self.preemptor {
            preemptor.inadmissible = false;
        }
        for sub_queue in self.sub_queues.values_mut() {
            sub_queue.tried_up_to = None;
        }
    }

    /// Returns the members of the class, if this is news.
    pub fn set_gated(&mut self, class: &Arc<EquivalenceClass>, is_gated: bool) -> impl Iterator<Item = WorkloadId> {
        let is_news = if is_gated { self.gated.insert(class.clone()) } else { self.gated.remove(class) };
        is_news
            .then(|| self.classes.get(class))
            .flatten()
            .into_iter()
            .flat_map(ClassMembers::iter)
            .map(|order| order.id)
    }

    pub fn is_gated(&self, class: &EquivalenceClass) -> bool {
        self.gated.contains(class)
    }

    /// For when none of the classes that are to be tried could find victims.
    pub fn clear_gated(&mut self) {
        if !self.gated.is_empty() {
            let to_try: Vec<_> = self.to_try().map(|(_, class)| class.clone()).collect();
            for class in &to_try {
                self.gated.remove(class);
            }
        }
    }

    pub fn put_in_front(&mut self, entry: QueueEntry) {
        self.preemptor = Some(Preemptor { entry, inadmissible: false });
    }

    pub(super) fn forget_preemptor_of(&mut self, class: &Arc<EquivalenceClass>) {
        self.preemptor.take_if(|preemptor| preemptor.entry.class == *class);
    }

    pub fn has_untried_preemptor(&self, id: WorkloadId) -> bool {
        self.preemptor.as_ref().is_some_and(|preemptor| preemptor.entry.order.id == id && !preemptor.inadmissible)
    }

    pub fn is_in_front(&self, id: WorkloadId) -> bool {
        self.preemptor.as_ref().is_some_and(|preemptor| preemptor.entry.order.id == id)
    }

    /// The first of each class that is not inadmissible.
    pub fn to_try(&self) -> impl Iterator<Item = (&QueueOrder, &Arc<EquivalenceClass>)> {
        let preemptor = self.preemptor.iter().filter(|preemptor| !preemptor.inadmissible);
        let preemptor = preemptor.map(|Preemptor { entry, .. }| (&entry.order, &entry.class));
        preemptor.chain(self.sub_queues.values().flat_map(SubQueue::to_try))
    }

    /// The members of those classes, in no order; or of all, if they are about to be requeued.
    pub fn untried(&self, is_requeued: bool) -> Vec<WorkloadId> {
        let to_try: HashSet<_> = self.to_try().map(|(_, class)| Arc::as_ptr(class)).collect();
        let classes = self.classes.iter().filter(|(class, _)| is_requeued || to_try.contains(&Arc::as_ptr(class)));
        classes.flat_map(|(_, members)| members.iter()).map(|order| order.id).collect()
    }

    /// The first of each class that ranks before this, by priority and age.
    pub fn ahead_of(&self, order: QueueOrder) -> impl Iterator<Item = (&QueueOrder, &Arc<EquivalenceClass>)> {
        // Callers look at the first few, which must not all be those of one user.
        let (mut of_users, limit) = (Vec::new(), super::starvation_guard::WATCHED_CLASSES);
        for (_, sub_queue) in self.sub_queues.iter().filter(|((_, user), _)| user.is_some()) {
            of_users.extend(sub_queue.firsts.range(..order).take(limit));
        }
        of_users.sort_unstable_by_key(|(order, _)| **order);
        let others = self.sub_queues.iter().filter(|((_, user), _)| user.is_none());
        others.flat_map(move |(_, sub_queue)| sub_queue.firsts.range(..order)).chain(of_users)
    }

    /// The first few Workloads, in order.
    pub fn front(&self, count: usize) -> Vec<WorkloadId> {
        let mut front = Vec::new();
        for class in self.sub_queues.values().flat_map(|sub_queue| sub_queue.firsts.values().take(count)) {
            let members = self.classes.get(class).into_iter().flat_map(ClassMembers::iter).take(count);
            front.extend(members.map(|order| self.rank(class, *order)));
        }
        front.sort_unstable();
        front.iter().take(count).map(|rank| rank.order.id).collect()
    }

    /// Each class with its size, in no order.
    pub fn classes(&self) -> impl Iterator<Item = (&EquivalenceClass, usize)> {
        self.classes.iter().map(|(class, members)| (&**class, members.len()))
    }
}
