//! The pending Workloads of each ClusterQueue, in order. Follows Kueue's `pkg/cache/queue`.

mod admission_fair_sharing;
mod class_members;
mod cohort_queues;
mod lookahead;
mod parking;
mod pending_queue;
pub mod starvation_guard;
pub mod visibility;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use jiff::Timestamp;

pub use self::admission_fair_sharing::UsageHistory;
pub use self::cohort_queues::{CohortQueues, Head};
pub use self::lookahead::{ListedHead, Lookahead, Need, QueueRules};
pub use self::pending_queue::*;
use super::cache::{ClusterQueueState, CohortHierarchy, RebuiltTrees, TreeChange, TreeId};
use super::workload::QueueRequests;
use crate::model::interner::Interner;

/// The pending queues of all cohort trees, and which trees need a cycle.
#[derive(Clone, Debug, Default)]
pub struct QueueManager {
    /// One entry for each tree of the [`CohortHierarchy`], since the two are only ever rebuilt together.
    trees: HashMap<TreeId, CohortQueues>,
    /// The trees that need a cycle. They take turns, so that none keeps the others waiting.
    busy: VecDeque<TreeId>,
    is_busy: BTreeSet<TreeId>,
    /// The trees whose cycle waits for the rest of a preemptor's victims, and until when.
    paused: BTreeSet<(Timestamp, TreeId)>,
    requests: Interner<QueueRequests>,
}

impl QueueManager {
    pub fn tree(&self, id: TreeId) -> &CohortQueues {
        &self.trees[&id]
    }

    /// For the scheduler and the loop guard. For a change that calls for a cycle, see [`Self::change`].
    pub fn tree_mut(&mut self, id: TreeId) -> &mut CohortQueues {
        self.trees.entry(id).or_default()
    }

    pub fn pending(&self, queue: &ClusterQueueState) -> &PendingQueue {
        self.tree(queue.tree).pending(queue.index)
    }

    /// The tree gets a cycle, which assumes nothing from earlier ones.
    pub fn change(&mut self, id: TreeId) -> &mut CohortQueues {
        self.request_cycle(id);
        let queues = self.tree_mut(id);
        queues.reset_progress();
        queues
    }

    /// Classes that differ in their queue or priority often have the same requests. Those of a gang seldom are.
    pub fn share_requests(&mut self, mut class: EquivalenceClass) -> EquivalenceClass {
        if class.requests.tas.is_none() {
            self.requests.intern(&mut class.requests);
        }
        class
    }

    pub fn tree_changed(&mut self, id: TreeId, change: TreeChange) {
        if change == TreeChange::Loosened {
            self.change(id).requeue_inadmissible();
        } else if change == TreeChange::Tightened {
            self.change(id);
        }
    }

    /// Moves each pending queue to its ClusterQueue's new tree.
    pub fn rebuild(&mut self, rebuilt: &RebuiltTrees, hierarchy: &CohortHierarchy) {
        let mut moving = BTreeMap::new();
        for tree in &rebuilt.old {
            self.is_busy.remove(&tree.id());
            let pending = self.trees.remove(&tree.id()).unwrap_or_default().into_pending();
            moving.extend(tree.queues().iter().map(|queue| &queue.name).zip(pending));
        }
        self.busy.retain(|id| self.is_busy.contains(id));
        for tree in rebuilt.new.iter().filter_map(|id| hierarchy.tree(*id)) {
            let pending = tree.queues().iter().map(|queue| moving.remove(&queue.name).unwrap_or_default());
            self.trees.insert(tree.id(), CohortQueues::new(pending.collect()));
            self.request_cycle(tree.id());
        }
    }

    pub fn request_cycle(&mut self, id: TreeId) {
        if self.is_busy.insert(id) {
            self.busy.push_back(id);
        }
    }

    pub fn has_cycle_due(&self) -> bool {
        !self.busy.is_empty()
    }

    /// The next tree to run a cycle for.
    pub fn next_tree_to_schedule(&mut self, now: Timestamp) -> Option<TreeId> {
        while let Some(&(until, id)) = self.paused.first().filter(|(until, _)| *until <= now) {
            self.paused.remove(&(until, id));
            self.request_cycle(id);
        }
        loop {
            let id = self.busy.pop_front()?;
            self.is_busy.remove(&id);
            // A tree may have been rebuilt during its pause.
            let Some(queues) = self.trees.get_mut(&id) else { continue };
            let Some(until) = queues.loop_guard.pause(now) else { return Some(id) };
            self.paused.insert((until, id));
        }
    }

    /// When a tree needs its next cycle. It may be in the past.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        if self.has_cycle_due() { Some(Timestamp::MIN) } else { self.paused.first().map(|(until, _)| *until) }
    }
}
