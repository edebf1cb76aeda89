//! The pending queues of one cohort tree, and what one scheduling cycle leaves for the next.

use std::collections::{BTreeMap, BTreeSet};

use super::{PendingQueue, QueueEntry};
use crate::queueing::WorkloadId;
use crate::queueing::cache::{CohortTree, QueueIndex};
use crate::queueing::scheduler::{LastAssignment, PreemptionLoopGuard};
use crate::queueing::timeline::Plan;

/// Invariants:
///
/// 1. Unless `requeue_due` is set, each queue that has a head is in `with_heads`. Queues without one may be too.
/// 2. `passed_precheck` and `idle_cycles` hold for the tree as it is: every change to its usage or its queues, other
///    than by a cycle, goes through [`super::QueueManager::change`], which resets them.
/// 3. An entry of `last_assignments` or `awaiting_min_run_time` applies only to the Workload that it names. It is
///    replaced whenever its queue's head is nominated.
#[derive(Clone, Debug, Default)]
pub struct CohortQueues {
    pub loop_guard: PreemptionLoopGuard,
    /// Empty unless a queue has backfill.
    pub plan: Plan,
    /// By [`QueueIndex`].
    pending: Vec<PendingQueue>,
    with_heads: BTreeSet<QueueIndex>,
    /// Inadmissible Workloads are requeued when the next cycle starts, so that many events cost one pass.
    requeue_due: bool,
    /// Whether the precheck has found that some Workload is worth trying.
    passed_precheck: bool,
    /// Cycles in a row that changed nothing.
    idle_cycles: usize,
    last_assignments: BTreeMap<QueueIndex, LastAssignment>,
    /// The heads that reserve capacity while their victims have their minimum run time.
    awaiting_min_run_time: BTreeMap<QueueIndex, WorkloadId>,
}

pub struct Head {
    pub queue: QueueIndex,
    pub entry: QueueEntry,
}

impl CohortQueues {
    pub fn new(pending: Vec<PendingQueue>) -> Self {
        Self { pending, requeue_due: true, ..Self::default() }
    }

    pub fn into_pending(self) -> Vec<PendingQueue> {
        self.pending
    }

    pub fn pending(&self, queue: QueueIndex) -> &PendingQueue {
        &self.pending[queue.0]
    }

    pub fn pending_mut(&mut self, queue: QueueIndex) -> &mut PendingQueue {
        self.with_heads.insert(queue);
        &mut self.pending[queue.0]
    }

    /// Every Workload in the tree is to be tried again.
    pub fn requeue_inadmissible(&mut self) {
        self.requeue_due = true;
        self.plan.mark_stale();
    }

    pub(super) fn reset_progress(&mut self) {
        self.passed_precheck = false;
        self.idle_cycles = 0;
    }

    /// The queues that may have a head.
    pub fn with_heads(&self) -> impl Iterator<Item = QueueIndex> {
        self.with_heads.iter().copied()
    }

    /// The head of each queue, for a new cycle. `None` if the precheck shows that no Workload can be admitted, which
    /// leaves the queues as trying each would.
    pub fn heads(&mut self, tree: &CohortTree, precheck: impl Fn(&Self) -> bool) -> Option<Vec<Head>> {
        if self.requeue_due {
            self.requeue_due = false;
            for (index, pending) in self.pending.iter_mut().enumerate().filter(|(_, pending)| !pending.is_empty()) {
                pending.requeue_inadmissible();
                self.with_heads.insert(QueueIndex(index));
            }
        }
        self.passed_precheck = self.passed_precheck || precheck(self);
        if !self.passed_precheck {
            self.mark_all_inadmissible(tree);
            return None;
        }
        let mut heads = Vec::with_capacity(self.with_heads.len());
        self.with_heads.retain(|&queue| {
            let Some(entry) = self.pending[queue.0].head() else { return false };
            heads.push(Head { queue, entry });
            true
        });
        Some(heads)
    }

    fn mark_all_inadmissible(&mut self, tree: &CohortTree) {
        self.awaiting_min_run_time.clear();
        self.last_assignments.clear();
        self.with_heads.retain(|&queue| {
            let strict = tree.queue(queue).spec.strict;
            self.pending[queue.0].clear_gated();
            if !strict {
                self.pending[queue.0].mark_all_inadmissible();
            }
            strict && !self.pending[queue.0].is_empty()
        });
    }

    /// The Workloads of the queue that are not inadmissible.
    pub fn untried(&self, queue: QueueIndex) -> Vec<WorkloadId> {
        self.pending(queue).untried(self.requeue_due)
    }

    pub fn mark_inadmissible(&mut self, queue: QueueIndex, head: &QueueEntry) {
        self.pending[queue.0].mark_inadmissible(head);
        self.pending[queue.0].line.mark_tried(head);
    }

    pub fn last_assignment(&self, queue: QueueIndex, head: WorkloadId) -> Option<&LastAssignment> {
        self.last_assignments.get(&queue).filter(|last| last.id == head)
    }

    pub fn set_last_assignment(&mut self, queue: QueueIndex, last: Option<LastAssignment>) {
        match last {
            Some(last) => self.last_assignments.insert(queue, last),
            None => self.last_assignments.remove(&queue),
        };
    }

    pub fn awaits_min_run_time(&self, queue: QueueIndex, head: WorkloadId) -> bool {
        self.awaiting_min_run_time.get(&queue) == Some(&head)
    }

    pub fn set_awaiting_min_run_time(&mut self, queue: QueueIndex, head: Option<WorkloadId>) {
        match head {
            Some(head) => self.awaiting_min_run_time.insert(queue, head),
            None => self.awaiting_min_run_time.remove(&queue),
        };
    }

    /// Returns whether another cycle could decide something. A head may need `flavors_left` idle cycles to get
    /// through its flavors.
    pub fn end_cycle(&mut self, made_progress: bool, flavors_left: usize) -> bool {
        self.idle_cycles = if made_progress { 0 } else { self.idle_cycles + 1 };
        let again = self.idle_cycles <= flavors_left;
        if !again {
            self.last_assignments.clear();
        }
        again
    }
}
