//! Keeps the reason why a Workload waits in its status, at a bounded rate of writes.
//!
//! A message is rewritten only when the reason changes. The figures of the moment in it carry their time.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::ops::Bound;
use std::time::Duration;

use jiff::Timestamp;

use super::pending_reasons::NEAR_HEAD;
use crate::api::kueue::{Conditions, PodSetRequest, Workload, condition, reason};
use crate::model::reason::QueueReason;
use crate::model::{Name, NamespacedName, Resolvability};
use crate::queueing::cache::{Cache, ClusterQueueState, CohortTree, QueueObjects};
use crate::queueing::queue::QueueManager;
use crate::queueing::workload::{
    WorkloadEventKind, WorkloadId, WorkloadState, WorkloadStore, WorkloadWrite, after, pods_ready,
};

/// 25 messages a second, after a burst of 250. Most Workloads of a long queue that moves never need theirs.
const WRITE_SPACING: Duration = Duration::from_millis(40);
const BURST: Duration = Duration::from_secs(10);
/// In a flood, the API server's time is better spent on starting jobs: 5 messages a second.
const FLOOD_WRITE_SPACING: Duration = Duration::from_millis(200);
/// A flood is more than 10 new Workloads and admissions a second, after a burst of 250.
const FLOOD_SPACING: Duration = Duration::from_millis(100);
const FLOOD_BURST: Duration = Duration::from_secs(25);
/// Admissions come in waves, so a flood is over only after this long.
const FLOOD_PAUSE: Duration = Duration::from_secs(3);
/// So many Workloads of a queue with a starvation guard or a Topology are looked at again as things change.
const WATCHED: usize = 256;
const RECHECK_SPACING: Duration = Duration::from_secs(1);
/// While things change, all other messages are looked at this often, or less so if there are very many.
const SWEEP_SPACING: Duration = Duration::from_secs(10);
const SWEEP_SPACING_PER_WORKLOAD: Duration = Duration::from_millis(10);

/// The Workloads whose message may be out of date.
#[derive(Clone, Debug, Default)]
pub struct MessageBacklog {
    /// LocalQueues take turns, so that a flood in one does not leave the others without an answer.
    stale: BTreeMap<NamespacedName, BTreeSet<WorkloadId>>,
    last_served: NamespacedName,
    /// ClusterQueues whose messages may be stale at the front of the queue, and in all of it.
    stale_heads: BTreeSet<Name>,
    stale_queues: BTreeSet<Name>,
    /// The Workloads whose message is about something that any cycle can end.
    transient: BTreeSet<WorkloadId>,
    watched: BTreeSet<Name>,
    cycle_ran: bool,
    next_recheck: Timestamp,
    /// Whether a cycle has run since the last sweep.
    needs_sweep: bool,
    next_sweep: Timestamp,
    /// The rate limiter's clock. Each write advances it, and writing pauses while it is more than a burst ahead of now.
    paid_until: Timestamp,
    /// The same for new Workloads and admissions. There is a flood while it is more than their burst ahead.
    flood_until: Timestamp,
    last_write: Timestamp,
}

impl MessageBacklog {
    pub fn mark_stale(&mut self, workload: &WorkloadState) {
        self.stale.entry(workload.spec.local.clone()).or_default().insert(workload.id);
    }

    /// For a caller that never [pops](Self::pop), to drop the Workloads and ClusterQueues that are gone.
    pub fn retain(&mut self, exists: impl Fn(WorkloadId) -> bool, queue_exists: impl Fn(&Name) -> bool) {
        for queues in [&mut self.stale_heads, &mut self.stale_queues, &mut self.watched] {
            queues.retain(&queue_exists);
        }
        self.stale.retain(|_, ids| {
            ids.retain(|id| exists(*id));
            !ids.is_empty()
        });
    }

    pub fn front_changed(&mut self, queue: &ClusterQueueState) {
        if queue.spec.strict {
            self.stale_heads.insert(queue.name.clone());
        }
    }

    pub fn quota_changed(&mut self, queue: &Name) {
        self.stale_queues.insert(queue.clone());
    }

    pub fn recheck_after_cycle(&mut self, queue: &Name) {
        self.watched.insert(queue.clone());
    }

    pub fn cycle_ran(&mut self, tree: &CohortTree) {
        self.watched.extend(tree.queues_with_volatile_reasons().iter().cloned());
        self.cycle_ran = true;
        self.needs_sweep = true;
    }

    pub fn charge_admission_write(&mut self, now: Timestamp) {
        self.flood_until = after(self.flood_until.max(now), FLOOD_SPACING).min(after(now, FLOOD_BURST + FLOOD_PAUSE));
    }

    /// Counts a Workload that has just been created like an admission.
    pub fn charge_if_new(&mut self, workload: &Workload, now: Timestamp) {
        if workload.status.conditions.is_empty() {
            self.charge_admission_write(now);
        }
    }

    pub fn pop(&mut self) -> Option<WorkloadId> {
        let later = self.stale.range((Bound::Excluded(&self.last_served), Bound::Unbounded));
        self.last_served = later.chain(&self.stale).next()?.0.clone();
        let ids = self.stale.get_mut(&self.last_served)?;
        let id = ids.pop_first();
        if ids.is_empty() {
            self.stale.remove(&self.last_served);
        }
        id
    }

    fn recheck_time(&self) -> Option<Timestamp> {
        (self.cycle_ran && !(self.transient.is_empty() && self.watched.is_empty())).then_some(self.next_recheck)
    }

    fn next_write_time(&self) -> Timestamp {
        let flood_end = self.flood_until.checked_sub(FLOOD_BURST).unwrap_or(Timestamp::MIN);
        let between_others = flood_end.min(after(self.last_write, FLOOD_WRITE_SPACING));
        self.paid_until.checked_sub(BURST).unwrap_or(Timestamp::MIN).max(between_others)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let has_stale = !(self.stale.is_empty() && self.stale_heads.is_empty() && self.stale_queues.is_empty());
        let later = self.recheck_time().into_iter().chain(self.needs_sweep.then_some(self.next_sweep)).min();
        let due = if has_stale { Timestamp::MIN } else { later? };
        Some(due.max(self.next_write_time()))
    }

    /// Turns what is known about whole queues into single Workloads to [`Self::pop`].
    pub fn collect_stale(&mut self, cache: &Cache, queues: &QueueManager, workloads: &WorkloadStore, now: Timestamp) {
        let front =
            |name: Name, count| cache.hierarchy.queue(&name).map(|(_, queue)| queues.pending(queue).front(count));
        let mut ids = Vec::new();
        if self.recheck_time().is_some_and(|due| due <= now) {
            self.cycle_ran = false;
            self.next_recheck = after(now, RECHECK_SPACING);
            ids.extend(take(&mut self.transient));
            ids.extend(take(&mut self.watched).into_iter().filter_map(|name| front(name, WATCHED)).flatten());
        }
        if self.needs_sweep && self.next_sweep <= now {
            let all = cache.objects.queue_names().flat_map(|name| cache.usage.queue(name).workloads());
            ids.extend(all.filter(|id| workloads.get(*id).is_some_and(|it| it.admission().is_none())));
            let spacing = SWEEP_SPACING_PER_WORKLOAD.saturating_mul(ids.len().try_into().unwrap_or(u32::MAX));
            (self.needs_sweep, self.next_sweep) = (false, after(now, spacing.max(SWEEP_SPACING)));
        }
        // Twice as many, for the Workloads that have been pushed back.
        ids.extend(take(&mut self.stale_heads).into_iter().filter_map(|name| front(name, 2 * NEAR_HEAD)).flatten());
        ids.extend(take(&mut self.stale_queues).iter().flat_map(|name| cache.usage.queue(name).workloads()));
        for workload in ids.into_iter().filter_map(|id| workloads.get(id)) {
            self.mark_stale(workload);
        }
    }

    /// A Workload with a write in flight is marked stale again when that has ended.
    pub fn may_write(workload: &WorkloadState, now: Timestamp) -> bool {
        let waits = workload.admission().is_none() && !workload.spec.deleting && !workload.is_on_hold();
        waits && workload.is_saved() && workload.is_writable(now)
    }

    /// `None` if the Workload's message gives this reason already.
    pub fn write(
        &mut self,
        workload: &mut WorkloadState,
        why: &QueueReason,
        objects: &QueueObjects,
        now: Timestamp,
    ) -> Option<WorkloadWrite> {
        use QueueReason::{AwaitingMinRunTime, AwaitingReadyPods, AwaitingVictims, Guarded, PreemptionGated};
        let is_gated = matches!(why, PreemptionGated { .. });
        if is_gated || matches!(why, AwaitingVictims { .. } | AwaitingMinRunTime | AwaitingReadyPods | Guarded { .. }) {
            self.transient.insert(workload.id);
        }
        let known = workload.status().conditions.of_type(condition::QUOTA_RESERVED);
        // Only the start is compared, since a very long message is stored cut short.
        let lasting = format!("{why:#}");
        let code =
            if objects.config().features.finer_reasons { why.finer_condition_reason() } else { why.condition_reason() };
        let is_known = known.is_some_and(|known| {
            known.reason == code && known.message.starts_with(&lasting[..lasting.floor_char_boundary(16_384)])
        });
        if is_known && (!is_gated || workload.is(condition::BLOCKED_ON_PREEMPTION_GATES)) {
            return None;
        }
        let mut requests = Vec::new();
        for (name, total) in workload.total_requests(objects).iter().flat_map(|requests| requests.by_pod_set()) {
            requests.push(PodSetRequest { name: name.to_string(), resources: total.to_list() });
        }
        let message = why.to_string();
        workload.set_condition(condition::QUOTA_RESERVED, false, code, &message, now);
        if objects.config().features.finer_reasons && !workload.is(condition::ADMITTED) {
            workload.set_condition(
                condition::ADMITTED,
                false,
                reason::NO_RESERVATION,
                "The Workload holds no quota",
                now,
            );
        }
        if is_gated {
            workload.set_condition(
                condition::BLOCKED_ON_PREEMPTION_GATES,
                true,
                reason::PREEMPTION_GATED,
                &message,
                now,
            );
        }
        workload.edit().resource_requests = requests;
        pods_ready::add_if_absent(workload, objects.config(), now);
        let never = why.resolvability() == Resolvability::Never;
        if never && why.condition_reason() == reason::PENDING && workload.spec.active {
            workload.record_event(WorkloadEventKind::Warning { reason: reason::PENDING, message });
        }
        let write = workload.take_write()?;
        self.paid_until = after(self.paid_until.max(now), WRITE_SPACING);
        self.last_write = now;
        Some(write)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_slows_the_messages_but_never_stops_them_and_ends_soon() {
        let mut now = Timestamp::from_second(1000).unwrap();
        let mut backlog = MessageBacklog::default();
        // How many come, how far apart in milliseconds, and whether that is a flood.
        for (count, millis, is_flood) in [(1000, 100, false), (240, 0, false), (1000, 50, true), (1, 3100, false)] {
            for _ in 0..count {
                backlog.charge_admission_write(now);
                now += Duration::from_millis(millis);
            }
            backlog.last_write = now;
            let expected = if is_flood { now + FLOOD_WRITE_SPACING } else { now };
            assert_eq!(backlog.next_write_time().max(now), expected, "{count} at {millis} ms");
        }
    }
}
