//! The waiting jobs of a queue with backfill, in the two orders that it needs: whose start to reserve, and who may go
//! ahead first. Priority and fair sharing come before either.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{RunTimes, UNKNOWN};
use crate::api::kueue::{Conditions, condition};
use crate::model::Name;
use crate::queueing::WorkloadId;
use crate::queueing::cache::{ClusterQueueState, QuotaTree};
use crate::queueing::queue::{EquivalenceClass, PendingQueue, QueueEntry, QueueOrder, SubQueueKey};
use crate::queueing::workload::WorkloadState;

/// The jobs among which fair sharing has no say: those of one sub-queue and, where users share fairly, of one user.
type GroupKey = (SubQueueKey, Option<Name>);

/// The reason of the mark on a job that was first in line, and has no start at present.
pub(super) const DISPLACED: &str = "Displaced";

/// The orders other than by age are [`QueueOrder`]s with another figure in place of the age.
#[derive(Clone, Debug, Default)]
pub struct BackfillLine {
    members: HashMap<WorkloadId, Member>,
    groups: BTreeMap<GroupKey, Group>,
    /// By priority, and then by when the start was reserved.
    reserved: BTreeMap<QueueOrder, QueueEntry>,
    /// Changes whenever a member does.
    version: u64,
    /// What a cycle has tried in vain since the queue was last requeued.
    tried_first: BTreeSet<WorkloadId>,
    tried_classes: HashSet<Arc<EquivalenceClass>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    group: GroupKey,
    order: QueueOrder,
    length: QueueOrder,
    cost: QueueOrder,
    reserved: Option<QueueOrder>,
}

/// Jobs are to be tried if they come after `tried_up_to` or are in `fresh`.
#[derive(Clone, Debug, Default)]
struct Group {
    by_age: BTreeMap<QueueOrder, QueueEntry>,
    by_length: BTreeMap<QueueOrder, QueueEntry>,
    by_cost: BTreeMap<QueueOrder, QueueEntry>,
    tried_up_to: Option<QueueOrder>,
    fresh: BTreeSet<QueueOrder>,
}

impl BackfillLine {
    /// A job's length lies between its likely run time and its limit, since either alone misleads. Its cost is what its
    /// turn takes from the others: it grows with the length, and is smaller for a large job, which finds no gap.
    pub fn member(
        workload: &WorkloadState,
        entry: &QueueEntry,
        queue: &ClusterQueueState,
        quota: &QuotaTree,
        run_times: &RunTimes,
    ) -> Member {
        let QueueEntry { order, class } = entry;
        let squared_length = run_times.likely(workload).max(1) as f64 * class.holds_for.max(1) as f64;
        let flavors = class.requests.preferred_flavors(queue, quota).unwrap_or_default();
        let usage = class.requests.groups.iter().zip(&flavors);
        let usage = usage.flat_map(|(request, it)| request.usage(queue, it.flavor, class.requests.min_counts()));
        let shares =
            usage.map(|(index, amount)| amount.as_f64() / quota.resource_node(index).potential_available.as_f64());
        let share = shares.fold(f64::EPSILON, f64::max);
        let with = |figure: i64| QueueOrder { queued_at: figure, ..*order };
        // The bits of a positive float order as it does.
        let with_float = |figure: f64| with(figure.to_bits().cast_signed());
        Member {
            group: (class.sub_queue.clone(), class.fair_user().cloned()),
            order: *order,
            length: with_float(squared_length),
            cost: with_float(squared_length / share),
            reserved: workload.status().conditions.find_true(condition::START_RESERVED).map(|mark| {
                // It must not come back ahead of a job that has been promised a start since.
                with(if mark.reason == DISPLACED { UNKNOWN } else { mark.last_transition_time.0.as_second() })
            }),
        }
    }

    pub fn has(&self, member: &Member) -> bool {
        self.members.get(&member.order.id) == Some(member)
    }

    pub fn set(&mut self, entry: &QueueEntry, member: Member) {
        self.remove(entry.order.id);
        let group = self.groups.entry(member.group.clone()).or_default();
        group.by_age.insert(member.order, entry.clone());
        group.by_length.insert(member.length, entry.clone());
        group.by_cost.insert(member.cost, entry.clone());
        group.fresh.extend(Some(member.length).filter(|length| Some(*length) <= group.tried_up_to));
        self.reserved.extend(member.reserved.map(|since| (since, entry.clone())));
        self.members.insert(entry.order.id, member);
        self.version += 1;
    }

    pub fn remove(&mut self, id: WorkloadId) {
        let Some(member) = self.members.remove(&id) else { return };
        self.version += 1;
        if let Some(since) = &member.reserved {
            self.reserved.remove(since);
        }
        let Some(group) = self.groups.get_mut(&member.group) else { return };
        group.by_age.remove(&member.order);
        group.by_length.remove(&member.length);
        group.by_cost.remove(&member.cost);
        group.fresh.remove(&member.length);
        if group.by_age.is_empty() {
            self.groups.remove(&member.group);
        }
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn reserved_jobs(&self) -> impl Iterator<Item = WorkloadId> {
        self.reserved.keys().map(|since| since.id)
    }

    pub(super) fn reserved_since(&self, id: WorkloadId) -> Option<i64> {
        Some(self.members.get(&id)?.reserved?.queued_at)
    }

    /// Where it would stand if nobody were overdue.
    pub(super) fn cost(&self, id: WorkloadId) -> Option<QueueOrder> {
        Some(self.members.get(&id)?.cost)
    }

    /// A job keeps its reserved start against all but a higher priority. Otherwise the oldest is first if it has been
    /// queued since `overdue` or longer, and else the one of the lowest cost.
    pub(super) fn first(
        &self,
        pending: &PendingQueue,
        overdue: i64,
        counts: impl Fn(&Arc<EquivalenceClass>) -> bool,
    ) -> Option<&QueueEntry> {
        let mut counts = by_class(counts);
        let oldest =
            self.groups.values().filter_map(|group| Some((group, group.by_age.values().find(|it| counts(it))?)));
        let (group, oldest) = oldest.min_by_key(|(_, entry)| pending.rank(&entry.class, entry.order))?;
        let reserved = self.reserved.values().find(|entry| counts(entry));
        match reserved.filter(|reserved| reserved.order.priority <= oldest.order.priority) {
            None if oldest.order.queued_at <= overdue => Some(oldest),
            None => group.by_cost.values().find(|entry| counts(entry)),
            reserved => reserved,
        }
    }

    /// For each group, the shortest job that has not been tried and `may_start`. Those before it count as tried.
    pub fn shortest(&mut self, may_start: impl Fn(&Arc<EquivalenceClass>) -> bool) -> Vec<(QueueOrder, QueueEntry)> {
        let tried = &self.tried_classes;
        let mut may_start = by_class(|class| may_start(class) && (tried.is_empty() || !tried.contains(class)));
        let of_group = |group: &mut Group| {
            while let Some(length) = group.fresh.first() {
                if let Some(entry) = group.by_length.get(length).filter(|entry| may_start(entry)) {
                    return Some((*length, entry.clone()));
                }
                group.fresh.pop_first();
            }
            let from = group.tried_up_to.map_or(Bound::Unbounded, Bound::Excluded);
            for (length, entry) in group.by_length.range((from, Bound::Unbounded)) {
                if may_start(entry) {
                    return Some((*length, entry.clone()));
                }
                group.tried_up_to = Some(*length);
            }
            None
        };
        self.groups.values_mut().filter_map(of_group).collect()
    }

    /// Does nothing for a job that is not a member.
    pub fn mark_tried(&mut self, entry: &QueueEntry) {
        if self.members.contains_key(&entry.order.id) {
            self.tried_first.insert(entry.order.id);
            self.tried_classes.insert(entry.class.clone());
        }
    }

    pub fn has_tried_first(&self, id: WorkloadId) -> bool {
        self.tried_first.contains(&id)
    }

    pub fn try_all_again(&mut self) {
        self.tried_first.clear();
        self.tried_classes.clear();
        for group in self.groups.values_mut() {
            group.tried_up_to = None;
            group.fresh.clear();
        }
    }
}

/// Jobs of one class tend to stand next to each other, and get the same answer.
fn by_class(test: impl Fn(&Arc<EquivalenceClass>) -> bool) -> impl FnMut(&QueueEntry) -> bool {
    let mut last = None;
    move |entry| match last {
        Some((class, answer)) if class == Arc::as_ptr(&entry.class) => answer,
        _ => last.insert((Arc::as_ptr(&entry.class), test(&entry.class))).1,
    }
}
