//! The Workloads that wait in a queue, in the order in which they would be tried.

use std::cmp::Reverse;

use foldhash::HashMap;
use jiff::Timestamp;

use super::pending_queue::{QueueOrder, score_of};
use crate::model::{Name, NamespacedName, ObjectId};
use crate::queueing::QueueingCore;
use crate::queueing::cache::usage::WorkloadStage;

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

impl QueueingCore {
    /// `None` if there is no such queue. Workloads that something holds back are listed by their rank too.
    pub fn pending(&self, whose: &QueueRef) -> Option<Vec<PendingPosition<'_>>> {
        let queue = match whose {
            QueueRef::Cluster(name) => name,
            QueueRef::Local(key) => &self.objects.local_queues.get(key)?.queue,
        };
        let (tree, index) = self.hierarchy.queue(queue)?;
        let (member, pending) = (&tree.queues[index], &tree.pending[index]);
        let rank = |&id| {
            let workload = self.workloads.get(&id)?;
            workload
                .entry
                .as_ref()
                .filter(|entry| matches!(entry.stage, WorkloadStage::Inadmissible | WorkloadStage::BehindHead))?;
            let queued_at = workload.queued_at(self.config.wait_for_pods_ready.requeuing_strategy.timestamp);
            let sub_queue = member.spec.by_past_usage.then(|| workload.spec.local.clone());
            let rank = QueueOrder { priority: Reverse(workload.spec.priority), queued_at, id };
            Some(((!pending.is_in_front(id), score_of(&sub_queue, &member.scores), rank), &workload.spec))
        };
        let mut ranked: Vec<_> = self.usage.queue(queue).workloads.iter().filter_map(rank).collect();
        ranked.sort_unstable_by_key(|(order, _)| *order);

        let mut counts = HashMap::<&NamespacedName, usize>::default();
        let all = ranked.into_iter().enumerate().map(|(place, (_, facts))| PendingPosition {
            object: &facts.object,
            created: facts.created,
            priority: facts.priority,
            local: &facts.local,
            position_in_cluster_queue: place,
            position_in_local_queue: *counts.entry(&facts.local).and_modify(|count| *count += 1).or_default(),
        });
        Some(all.filter(|waiting| !matches!(whose, QueueRef::Local(key) if key != waiting.local)).collect())
    }
}
