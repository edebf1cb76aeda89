//! The pending queues of one cohort tree, and what one scheduling cycle leaves for the next.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::{Lookahead, PendingQueue, QueueEntry};
use crate::queueing::WorkloadId;
use crate::queueing::cache::{ClusterQueueState, CohortTree, QueueIndex};
use crate::queueing::scheduler::{LastAssignment, PreemptionLoopGuard};
use crate::queueing::timeline::Plan;

/// Invariants:
///
/// 1. Unless `requeue_due` is set, each queue that has a head is in `with_heads`. Queues without one may be too.
/// 2. `passed_precheck` and `idle_cycles` hold for the tree as it is: every change to its usage or its queues, other
///    than by a cycle, goes through [`super::QueueManager::change`], which resets them.
/// 3. An entry of `last_assignments` or `awaiting_min_run_time` applies only to the Workload that it names. It is
///    replaced whenever its queue's head is nominated.
/// 4. A queue that has a lookahead has not changed since that was made, and only the lookahead knows which of its
///    Workloads have been found inadmissible since.
#[derive(Clone, Debug, Default)]
pub struct CohortQueues {
    pub loop_guard: PreemptionLoopGuard,
    /// Empty unless a queue has backfill.
    pub plan: Plan,
    /// By [`QueueIndex`].
    pending: Vec<PendingQueue>,
    lookaheads: Vec<Option<Lookahead>>,
    with_heads: FixedBitSet,
    /// Whether the present cycle may pass over heads. Otherwise it nominates every head, and decides the same.
    takes_shortcuts: bool,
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
        let (lookaheads, with_heads) = (vec![None; pending.len()], FixedBitSet::with_capacity(pending.len()));
        Self { pending, lookaheads, with_heads, requeue_due: true, ..Self::default() }
    }

    pub fn into_pending(mut self) -> Vec<PendingQueue> {
        (0..self.pending.len()).for_each(|index| self.drop_lookahead(QueueIndex(index)));
        self.pending
    }

    /// For what is inadmissible, see [`Self::lookahead`] first.
    pub fn pending(&self, queue: QueueIndex) -> &PendingQueue {
        &self.pending[queue.0]
    }

    pub fn pending_mut(&mut self, queue: QueueIndex) -> &mut PendingQueue {
        self.drop_lookahead(queue);
        self.with_heads.insert(queue.0);
        &mut self.pending[queue.0]
    }

    pub fn lookahead(&self, queue: QueueIndex) -> Option<&Lookahead> {
        self.lookaheads[queue.0].as_ref()
    }

    fn drop_lookahead(&mut self, queue: QueueIndex) {
        if let Some(lookahead) = self.lookaheads[queue.0].take() {
            lookahead.apply_to(&mut self.pending[queue.0]);
        }
    }

    /// Lists the queue's next heads, unless some are listed or none is left.
    fn look_ahead(&mut self, queue: &ClusterQueueState, index: QueueIndex) {
        match &self.lookaheads[index.0] {
            Some(lookahead) if lookahead.head().is_some() => {}
            Some(lookahead) if lookahead.is_complete() => self.with_heads.remove(index.0),
            _ => {
                self.drop_lookahead(index);
                self.lookaheads[index.0] = Lookahead::of(&self.pending[index.0], queue);
            }
        }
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
        self.with_heads.ones().map(QueueIndex)
    }

    pub fn takes_shortcuts(&self) -> bool {
        self.takes_shortcuts
    }

    pub fn start_cycle(&mut self, tree: &CohortTree, takes_shortcuts: bool) {
        self.takes_shortcuts = takes_shortcuts;
        if std::mem::take(&mut self.requeue_due) {
            for (index, (pending, lookahead)) in self.pending.iter_mut().zip(&mut self.lookaheads).enumerate() {
                if !lookahead.as_mut().is_some_and(Lookahead::requeue_inadmissible) {
                    *lookahead = None;
                    if pending.is_empty() {
                        continue;
                    }
                    pending.requeue_inadmissible();
                }
                self.with_heads.insert(index);
            }
        }
        for index in self.with_heads.clone().ones().map(QueueIndex) {
            if takes_shortcuts { self.look_ahead(tree.queue(index), index) } else { self.drop_lookahead(index) }
        }
    }

    /// False if the precheck shows that no Workload can be admitted, which leaves the queues as trying each would.
    pub fn passes_precheck(&mut self, tree: &CohortTree, precheck: impl FnOnce(&Self) -> bool) -> bool {
        self.passed_precheck = self.passed_precheck || precheck(self);
        if !self.passed_precheck {
            self.mark_all_inadmissible(tree);
        }
        self.passed_precheck
    }

    pub fn head(&mut self, queue: QueueIndex) -> Option<Head> {
        let entry = self.lookahead(queue).map_or_else(|| self.pending(queue).head(), Lookahead::head_entry);
        self.with_heads.set(queue.0, entry.is_some());
        Some(Head { queue, entry: entry? })
    }

    fn mark_all_inadmissible(&mut self, tree: &CohortTree) {
        self.awaiting_min_run_time.clear();
        self.last_assignments.clear();
        for index in self.with_heads.clone().ones() {
            let pending = &mut self.pending[index];
            match &mut self.lookaheads[index] {
                Some(lookahead) if lookahead.rules.strict => continue,
                Some(lookahead) => lookahead.mark_all_inadmissible(),
                None => {
                    pending.clear_gated();
                    if !tree.queue(QueueIndex(index)).spec.strict {
                        pending.mark_all_inadmissible();
                    } else if !pending.is_empty() {
                        continue;
                    }
                }
            }
            self.with_heads.remove(index);
        }
    }

    /// The Workloads of the queue that are not inadmissible.
    pub fn untried(&self, queue: QueueIndex) -> Vec<WorkloadId> {
        match self.lookahead(queue).filter(|lookahead| !self.requeue_due && !lookahead.is_at_start()) {
            None => self.pending(queue).untried(self.requeue_due),
            Some(lookahead) if lookahead.head().is_none() && lookahead.is_complete() => Vec::new(),
            Some(lookahead) => {
                let mut pending = self.pending(queue).clone();
                lookahead.apply_to(&mut pending);
                pending.untried(false)
            }
        }
    }

    pub fn mark_inadmissible(&mut self, queue: &ClusterQueueState, head: &QueueEntry) {
        if let Some(lookahead) = &mut self.lookaheads[queue.index.0] {
            lookahead.mark_inadmissible();
        } else {
            self.pending[queue.index.0].mark_inadmissible(head);
            self.pending[queue.index.0].line.mark_tried(head);
        }
        if self.takes_shortcuts {
            self.look_ahead(queue, queue.index);
        }
    }

    /// For an inadmissible head in a lookahead. Returns whether it makes way, as it does but under StrictFIFO.
    pub fn pass_listed_head(&mut self, tree: &CohortTree, index: QueueIndex) -> bool {
        let Some(lookahead) = self.lookaheads[index.0].as_mut().filter(|it| !it.rules.strict) else { return false };
        lookahead.mark_inadmissible();
        if lookahead.head().is_none() {
            self.look_ahead(tree.queue(index), index);
        }
        true
    }

    /// Whether an earlier cycle has left something that the next nomination in this queue reads or replaces.
    pub fn remembers_head(&self, queue: QueueIndex) -> bool {
        (!self.last_assignments.is_empty() && self.last_assignments.contains_key(&queue))
            || (!self.awaiting_min_run_time.is_empty() && self.awaiting_min_run_time.contains_key(&queue))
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
