//! The starvation guard: a Workload that has waited long enough is no longer overtaken on the flavor that it needs.

use super::pending_queue::{PendingQueue, QueueOrder};
use crate::queueing::WorkloadId;
use crate::queueing::cache::cohort_tree::ClusterQueueState;
use crate::queueing::cache::quota::QuotaTree;

/// How many classes at the front of a line the guard and the note on overtaking look at.
pub const WATCHED_CLASSES: usize = 64;

/// A flavor, by its resource group and its position there.
pub type GuardedFlavor = (usize, usize);

/// The flavors that a Workload of this rank must leave alone, and for whom.
pub fn guarded_flavors(
    pending: &PendingQueue,
    order: QueueOrder,
    queue: &ClusterQueueState,
    quota: &QuotaTree,
    now: i64,
) -> Vec<(WorkloadId, GuardedFlavor)> {
    let Some(timeout) = queue.spec.starvation_guard.filter(|_| !pending.is_in_front(order.id)) else {
        return Vec::new();
    };
    let latest = now.saturating_sub_unsigned(timeout.as_secs());
    let starving = pending.ahead_of(order).take(WATCHED_CLASSES).filter(|(ahead, _)| ahead.queued_at <= latest);
    let held = starving.flat_map(|(ahead, class)| {
        class.requests.preferred_flavors(queue, quota).unwrap_or_default().into_iter().map(|flavor| (ahead.id, flavor))
    });
    held.collect()
}
