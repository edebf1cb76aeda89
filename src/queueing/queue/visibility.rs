//! The pending Workloads of a queue, in the order in which they would be tried.

use foldhash::HashMap;
use jiff::Timestamp;

use super::{QueueManager, QueueRank};
use crate::model::{Name, NamespacedName, ObjectId};
use crate::queueing::cache::{Cache, WorkloadStage};
use crate::queueing::policy::ProjectedScores;
use crate::queueing::workload::WorkloadStore;

pub enum QueueRef {
    Cluster(Name),
    Local(NamespacedName),
}

pub struct PendingPosition<'a> {
    pub object: &'a ObjectId,
    pub created: Timestamp,
    pub priority: i32,
    pub local: &'a NamespacedName,
    /// Both count from 0.
    pub position_in_cluster_queue: usize,
    pub position_in_local_queue: usize,
}

pub fn pending_workloads<'a>(
    queue_ref: &QueueRef,
    cache: &Cache,
    queues: &QueueManager,
    workloads: &'a WorkloadStore,
) -> Option<Vec<PendingPosition<'a>>> {
    let (_, queue) = cache.hierarchy.queue(match queue_ref {
        QueueRef::Cluster(name) => name,
        QueueRef::Local(key) => &cache.objects.local_queues().get(key)?.queue,
    })?;
    let pending = queues.pending(queue);
    let mut ranked = Vec::new();
    for workload in cache.usage.queue(&queue.name).workloads().filter_map(|id| workloads.get(id)) {
        if matches!(workload.stage(), Some(WorkloadStage::Inadmissible | WorkloadStage::BehindHead)) {
            let order = workload.queue_order(cache.objects.config());
            let local_score = pending.score(&workload.sub_queue(&queue.spec));
            let unqueued = QueueRank { local_score, priority: order.priority, user_score: 0, order };
            let rank = workload.queue_entry().map_or(unqueued, |entry| pending.rank(&entry.class, order));
            let has_claim = queues.tree(queue.tree).plan.jobs_of(queue.index).any(|job| job.order.id == order.id);
            ranked.push(((!has_claim && !pending.is_in_front(order.id), rank), workload));
        }
    }
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    if queue.spec.policy.as_ref().is_some_and(|policy| policy.per_user.fair_share) {
        let mut scores = ProjectedScores::new(&cache.hierarchy, &queue.name);
        for ((_, rank), workload) in &mut ranked {
            // One that is kept out of the queue has no turn.
            rank.user_score =
                workload.queue_entry().map_or(u64::MAX, |entry| scores.next(&entry.class, rank.user_score));
        }
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
    }

    let mut counts = HashMap::<&NamespacedName, usize>::default();
    let all =
        ranked.into_iter().map(|(_, workload)| &workload.spec).enumerate().map(|(position, spec)| PendingPosition {
            object: &spec.object,
            created: spec.created,
            priority: spec.priority,
            local: &spec.local,
            position_in_cluster_queue: position,
            position_in_local_queue: *counts.entry(&spec.local).and_modify(|count| *count += 1).or_default(),
        });
    Some(all.filter(|position| !matches!(queue_ref, QueueRef::Local(key) if key != position.local)).collect())
}
