//! Admission outside a cycle, for a Workload that waits in no ClusterQueue's line.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::AdmissionDecision;
use super::flavor_assigner::{AssignmentMode, FlavorAssigner};
use super::preemption::PreemptionContext;
use crate::model::Name;
use crate::queueing::cache::{QuotaSnapshot, UsageOverlay};
use crate::queueing::queue::{QueueEntry, QueueOrder};
use crate::queueing::reconciler::Reconciler;

/// Its flavors and its place, if it fits without preempting.
pub(in crate::queueing) fn assign_alone(
    parts: &Reconciler,
    queue: &Name,
    entry: &QueueEntry,
    now: Timestamp,
) -> Option<AdmissionDecision> {
    let (tree, queue) = parts.cache.hierarchy.queue(queue)?;
    let mut overlay = UsageOverlay::default();
    let mut quota = QuotaSnapshot::new(tree.quota(), &mut overlay);
    parts.cache.bookings.set_aside(tree, queue, &mut quota, entry.class.ends_if_started(now));
    let preemption = PreemptionContext {
        tree,
        queue,
        queues: parts.queues.tree(tree.id()),
        // So that no flavor is chosen for the victims that it has.
        order: QueueOrder { priority: Reverse(i32::MIN), ..entry.order },
        replaces: entry.class.requests.replaces,
        strategies: &[],
        ignore_min_run_time: false,
    };
    let (topology, requests) = (parts.tas.cache(), &entry.class.requests);
    let assignment = FlavorAssigner {
        quota,
        topology,
        preemption,
        requests,
        claimed_nodes: &[],
        start_from: &[],
        guarded: Vec::new(),
    }
    .assign();
    // It overtakes no one.
    let order = QueueOrder { priority: Reverse(i32::MAX), queued_at: i64::MIN, ..entry.order };
    (assignment.mode == AssignmentMode::Fit).then(|| AdmissionDecision {
        queue: queue.name.clone(),
        entry: QueueEntry { order, class: entry.class.clone() },
        counts: assignment.counts,
        flavors: assignment.flavors,
        topology: assignment.topology.map(|(_, found)| found),
    })
}
