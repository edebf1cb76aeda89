//! All trees, and which of them have something to decide. A change to the set-up rebuilds only the trees it touches.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use jiff::Timestamp;

use super::cohort_tree::{ClusterQueueState, CohortTree, QueueIndex};
use super::objects::{HierarchyKey, QueueObjects};
use super::quota::{HierarchyIndex, QuotaTree};
use crate::model::Name;
use crate::queueing::queue::pending_queue::PendingQueue;

pub type TreeId = u64;

#[derive(Clone, Debug, Default)]
pub struct CohortHierarchy {
    trees: BTreeMap<TreeId, CohortTree>,
    last_tree_id: TreeId,
    /// The tree, with the member of a queue or the node of a cohort.
    locations: HashMap<HierarchyKey, (TreeId, usize)>,
    /// In turn, so that no tree keeps the others waiting.
    busy: VecDeque<TreeId>,
    is_busy: BTreeSet<TreeId>,
    paused: BTreeSet<(Timestamp, TreeId)>,
}

impl CohortHierarchy {
    fn home(&self, node: &HierarchyKey) -> Option<(&CohortTree, usize)> {
        let (tree, index) = self.locations.get(node)?;
        Some((self.trees.get(tree)?, *index))
    }

    pub fn queue(&self, name: &Name) -> Option<(&CohortTree, QueueIndex)> {
        self.home(&HierarchyKey::Queue(name.clone()))
    }

    pub fn cohort(&self, name: &Name) -> Option<(&CohortTree, HierarchyIndex)> {
        self.home(&HierarchyKey::Cohort(name.clone()))
    }

    pub fn trees(&self) -> impl Iterator<Item = &CohortTree> {
        self.trees.values()
    }

    /// The tree gets a cycle if the caller leaves it with something to decide.
    pub fn change<T>(&mut self, queue: &Name, change: impl FnOnce(&mut CohortTree, QueueIndex) -> T) -> Option<T> {
        let (id, member) = *self.locations.get(&HierarchyKey::Queue(queue.clone()))?;
        let tree = self.trees.get_mut(&id)?;
        let result = change(tree, member);
        if tree.has_changed() {
            self.mark_busy(id);
        }
        Some(result)
    }

    /// Gives another try to all who wait for room on the nodes, and returns their queues.
    pub fn requeue_tas_workloads(&mut self) -> Vec<Name> {
        let members = self.trees.values().flat_map(|tree| tree.queues.iter().zip(&tree.pending));
        let sited = members.filter(|(member, pending)| !member.tas_flavors.0.is_empty() && !pending.is_empty());
        let queues: Vec<_> = sited.map(|(member, _)| member.name.clone()).collect();
        queues.iter().for_each(|queue| _ = self.change(queue, |tree, _| tree.requeue_inadmissible()));
        queues
    }

    pub fn mark_busy(&mut self, id: TreeId) {
        if self.is_busy.insert(id) {
            self.busy.push_back(id);
        }
    }

    pub fn has_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    pub fn next_busy(&mut self, now: Timestamp) -> Option<(TreeId, &mut CohortTree)> {
        while let Some(&(until, id)) = self.paused.first().filter(|(until, _)| *until <= now) {
            self.paused.remove(&(until, id));
            self.mark_busy(id);
        }
        loop {
            let id = self.busy.pop_front()?;
            self.is_busy.remove(&id);
            match self.trees.get_mut(&id).map(|tree| tree.loop_guard.pause(now)) {
                Some(None) => return self.trees.get_mut(&id).map(|tree| (id, tree)),
                pause => self.paused.extend(pause.flatten().map(|until| (until, id))),
            }
        }
    }

    pub fn end_of_pause(&self) -> Option<Timestamp> {
        self.paused.first().map(|(until, _)| *until)
    }

    /// Rebuilds the trees that the changed nodes were or are in, and returns all their nodes.
    /// The changed queues must be empty; the others keep their lines and holders.
    pub fn rebuild(&mut self, changed: &BTreeSet<HierarchyKey>, objects: &QueueObjects) -> BTreeSet<HierarchyKey> {
        let roots: Vec<_> = changed.iter().filter_map(|node| objects.root_of(node)).collect();
        let felled: BTreeSet<_> =
            changed.iter().chain(&roots).filter_map(|node| Some(self.locations.get(node)?.0)).collect();
        let (mut nodes, mut old_quotas, mut moving) = (changed.clone(), Vec::new(), BTreeMap::new());
        for tree in felled.iter().filter_map(|id| self.trees.remove(id)) {
            nodes.extend(tree.cohorts().map(|(_, name)| HierarchyKey::Cohort(name.clone())));
            let CohortTree { quota, queues, pending, .. } = tree;
            for (queue, line) in queues.into_iter().zip(pending) {
                nodes.insert(HierarchyKey::Queue(queue.name.clone()));
                moving.insert(queue.name.clone(), (queue, line, old_quotas.len()));
            }
            old_quotas.push(quota);
        }
        self.busy.retain(|id| !felled.contains(id));
        self.is_busy.retain(|id| !felled.contains(id));
        nodes.iter().for_each(|node| _ = self.locations.remove(node));

        for root in nodes.iter().filter_map(|node| objects.root_of(node)).collect::<BTreeSet<_>>() {
            let mut tree = objects.build_tree(&root);
            for index in 0..tree.queues.len() {
                if let Some((queue, line, quota)) = moving.remove(&tree.queues[index].name) {
                    move_in(&mut tree, index, queue, line, &old_quotas[quota]);
                }
            }
            self.add(tree);
        }
        nodes
    }

    fn add(&mut self, mut tree: CohortTree) {
        self.last_tree_id += 1;
        let queues =
            tree.queues.iter().enumerate().map(|(index, queue)| (HierarchyKey::Queue(queue.name.clone()), index));
        for (node, index) in queues.chain(tree.cohorts().map(|(id, name)| (HierarchyKey::Cohort(name.clone()), id))) {
            self.locations.insert(node, (self.last_tree_id, index));
        }
        tree.requeue_inadmissible();
        self.trees.insert(self.last_tree_id, tree);
        self.mark_busy(self.last_tree_id);
    }
}

fn move_in(
    tree: &mut CohortTree,
    index: QueueIndex,
    old: ClusterQueueState,
    pending: PendingQueue,
    old_quota: &QuotaTree,
) {
    tree.pending[index] = pending;
    tree.queues[index].scores = old.scores;
    for mut admitted in old.admitted.into_values() {
        admitted.node = tree.queues[index].node;
        for (cell, _) in &mut admitted.usage {
            let pair = old_quota.flavor_resource_of(old_quota.resource_node(*cell));
            *cell = tree.quota.ensure_quota(admitted.node, &pair.flavor, &pair.resource);
        }
        tree.add_workload(index, None, admitted);
    }
}
