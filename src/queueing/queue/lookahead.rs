//! The next heads of one pending queue, as a flat list with what each needs.
//!
//! After each change to its quota, a tree goes through all of its queues again, and few heads can get any. With a
//! lookahead, to pass over a head is to add one to a position. The queue itself learns of that when it next changes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{EquivalenceClass, PendingQueue, QueueEntry, QueueOrder};
use crate::model::Amount;
use crate::queueing::cache::{ClusterQueueState, GroupResource, PreemptionPolicy, QuotaIndex};

/// How many heads are listed at a time. Tests have short queues, and have to get past the end of a list too.
const MAX_HEADS: usize = if cfg!(test) { 5 } else { 64 };

/// An amount of one quota. It is half the size of one with an [`Amount`], and holds up to 9 PB.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub index: QuotaIndex,
    pub millis: i64,
}

/// One amount, in each of the flavors that could supply it.
pub type Alternatives = SmallVec<[Need; 1]>;

#[derive(Clone, Debug)]
pub struct ListedHead {
    pub order: QueueOrder,
    pub class: Arc<EquivalenceClass>,
    /// The start and end of its part of [`Lookahead::needs`].
    needs: Option<(u16, u16)>,
}

/// What a cycle needs to know of a ClusterQueue's spec, kept where it reads the heads.
#[derive(Clone, Copy, Debug)]
pub struct QueueRules {
    pub strict: bool,
    pub may_preempt: bool,
    /// Whether a head that finds no victims keeps others from borrowing the free quota.
    pub reserves: bool,
    pub has_starvation_guard: bool,
}

#[derive(Clone, Debug)]
pub struct Lookahead {
    pub rules: QueueRules,
    heads: Vec<ListedHead>,
    needs: Vec<Need>,
    /// The heads before this one are inadmissible.
    next: usize,
    /// Whether the whole queue is, however little of it is listed.
    is_all_inadmissible: bool,
    /// Whether no head follows the listed ones.
    is_complete: bool,
    /// Whether the list starts where the queue does after a requeue.
    is_from_start: bool,
    /// What every Workload in the queue needs at least, and their highest priority.
    common_needs: SmallVec<[Alternatives; 1]>,
    highest_priority: i32,
}

impl Need {
    pub fn of((index, amount): (QuotaIndex, Amount)) -> Option<Self> {
        Some(Self { index, millis: amount.millis().try_into().ok()? })
    }

    pub fn amount(self) -> Amount {
        Amount::from_millis(self.millis.into())
    }
}

impl QueueRules {
    pub fn of(ClusterQueueState { spec, .. }: &ClusterQueueState) -> Self {
        Self {
            strict: spec.strict,
            may_preempt: spec.may_preempt(),
            reserves: spec.preemption.reclaim_within_cohort != PreemptionPolicy::Any,
            has_starvation_guard: spec.starvation_guard.is_some(),
        }
    }
}

impl Lookahead {
    /// `None` if the queue has no head, or if quota alone does not say what becomes of its heads.
    pub fn of(pending: &PendingQueue, queue: &ClusterQueueState) -> Option<Self> {
        if queue.uses_tas() || !pending.follows_ranks_alone() {
            return None;
        }
        let rules = QueueRules::of(queue);
        let mut upcoming = pending.upcoming_heads().peekable();
        upcoming.peek()?;
        let count = if rules.strict { 1 } else { pending.classes.len().min(MAX_HEADS) };
        let mut listed = Vec::with_capacity(count);
        listed.extend(upcoming.by_ref().take(count));
        preload_classes(&listed);
        let (mut heads, mut needs) = (Vec::with_capacity(listed.len()), Vec::with_capacity(listed.len()));
        for (order, class) in listed {
            heads.push(ListedHead { order: *order, class: class.clone(), needs: list_needs(class, queue, &mut needs) });
        }
        let common_needs = pending.common_needs().filter_map(|(GroupResource { group, resource }, amount)| {
            queue.quotas[group]
                .iter()
                .map(|of_flavor| Need::of((of_flavor[resource], amount)))
                .collect::<Option<Alternatives>>()
        });
        Some(Self {
            rules,
            heads,
            needs,
            next: 0,
            is_all_inadmissible: false,
            is_complete: rules.strict || upcoming.peek().is_none(),
            is_from_start: pending.is_requeued(),
            common_needs: common_needs.collect(),
            highest_priority: pending.highest_priority()?,
        })
    }

    #[inline]
    pub fn head(&self) -> Option<&ListedHead> {
        self.heads.get(self.next)
    }

    pub fn head_entry(&self) -> Option<QueueEntry> {
        self.head().map(|head| QueueEntry { order: head.order, class: head.class.clone() })
    }

    /// The head and those after it.
    pub fn listed(&self) -> &[ListedHead] {
        &self.heads[self.next..]
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete || self.is_all_inadmissible
    }

    /// All that the head would use. `None` if it has a choice of flavors or sizes.
    #[inline]
    pub fn needs(&self, head: &ListedHead) -> Option<&[Need]> {
        head.needs.map(|(start, end)| &self.needs[usize::from(start)..usize::from(end)])
    }

    pub fn common_needs(&self) -> (&[Alternatives], i32) {
        (&self.common_needs, self.highest_priority)
    }

    pub(super) fn mark_inadmissible(&mut self) {
        self.next = self.heads.len().min(self.next + 1);
    }

    pub(super) fn mark_all_inadmissible(&mut self) {
        (self.next, self.is_all_inadmissible) = (self.heads.len(), true);
    }

    /// Returns false if the list does not hold for the requeued queue.
    pub(super) fn requeue_inadmissible(&mut self) -> bool {
        (self.next, self.is_all_inadmissible) = (0, false);
        self.is_from_start
    }

    /// Whether the queue knows all that the list does.
    pub(super) fn is_at_start(&self) -> bool {
        self.next == 0
    }

    /// Marks in the queue what has been marked here.
    pub(super) fn apply_to(&self, pending: &mut PendingQueue) {
        if self.is_all_inadmissible {
            pending.mark_all_inadmissible();
        } else {
            pending.mark_heads_inadmissible(self.heads[..self.next].iter().map(|head| (head.order, &*head.class)));
        }
    }
}

/// Classes lie far apart in memory. In a loop that does nothing else, the waits for them overlap.
fn preload_classes(listed: &[(&QueueOrder, &Arc<EquivalenceClass>)]) {
    let mut read = 0;
    for (_, class) in listed {
        let group = class.requests.groups.first().map_or(0, |request| request.group ^ request.allowed.len());
        read ^= Arc::strong_count(class) ^ class.requests.min_counts().len() ^ group;
    }
    std::hint::black_box(read);
}

/// Appends the needs of a class that has no choice of flavors or sizes, and returns where they are.
fn list_needs(class: &EquivalenceClass, queue: &ClusterQueueState, needs: &mut Vec<Need>) -> Option<(u16, u16)> {
    let (requests, start) = (&class.requests, needs.len());
    if requests.spare_pods() > 0 || requests.groups.iter().any(|request| request.allowed[..] != [true]) {
        return None;
    }
    for request in &requests.groups {
        for amount in request.usage(queue, 0, requests.min_counts()) {
            let need = Need::of(amount)?;
            match needs[start..].iter_mut().find(|known| known.index == need.index) {
                Some(known) => known.millis = known.millis.checked_add(need.millis)?,
                None => needs.push(need),
            }
        }
    }
    Some((start.try_into().ok()?, needs.len().try_into().ok()?))
}
