//! The starvation guard: a Workload that has waited long enough is no longer overtaken on the flavor that it needs.

use jiff::Timestamp;

use super::{PendingQueue, QueueOrder};
use crate::queueing::WorkloadId;
use crate::queueing::cache::{ClusterQueueState, GroupFlavor, QuotaTree};

/// How many classes at the front of a queue the guard and the note on overtaking look at.
pub const WATCHED_CLASSES: usize = 64;

pub struct GuardedFlavor {
    pub flavor: GroupFlavor,
    pub held_for: WorkloadId,
}

/// The flavors that a Workload at this position in the queue must leave alone.
pub fn guarded_flavors(
    pending: &PendingQueue,
    order: QueueOrder,
    queue: &ClusterQueueState,
    quota: &QuotaTree,
    now: Timestamp,
) -> Vec<GuardedFlavor> {
    let mut guarded = Vec::new();
    // There the guard is part of the plan.
    if queue.spec.backfills() {
        return guarded;
    }
    // Only the head of a StrictFIFO queue is tried. If past usage made it so, it would wait for an older one for ever.
    if let Some(timeout) = queue.spec.starvation_guard.filter(|_| !queue.spec.strict && !pending.is_in_front(order.id))
    {
        let latest = now.as_second().saturating_sub_unsigned(timeout.as_secs());
        for (ahead, class) in
            pending.ahead_of(order).take(WATCHED_CLASSES).filter(|(ahead, _)| ahead.queued_at <= latest)
        {
            let flavors = class.requests.preferred_flavors(queue, quota).unwrap_or_default();
            guarded.extend(flavors.into_iter().map(|flavor| GuardedFlavor { flavor, held_for: ahead.id }));
        }
    }
    guarded
}
