//! All cohort trees. A change to a Cohort or ClusterQueue rebuilds only the trees that it touches.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::{ClusterQueueState, CohortTree, HierarchyIndex, HierarchyKey, QueueIndex, QueueObjects, TreeId};
use crate::model::Name;

#[derive(Clone, Debug, Default)]
pub struct CohortHierarchy {
    trees: BTreeMap<TreeId, CohortTree>,
    queues: HashMap<Name, (TreeId, QueueIndex)>,
    cohorts: HashMap<Name, (TreeId, HierarchyIndex)>,
    last_tree_id: TreeId,
    last_reservation: u64,
}

pub struct RebuiltTrees {
    /// The cohorts and ClusterQueues that changed, and all others in the old trees.
    pub members: BTreeSet<HierarchyKey>,
    pub old: Vec<CohortTree>,
    pub new: Vec<TreeId>,
}

impl CohortHierarchy {
    pub fn tree(&self, id: TreeId) -> Option<&CohortTree> {
        self.trees.get(&id)
    }

    pub fn trees(&self) -> impl Iterator<Item = &CohortTree> {
        self.trees.values()
    }

    pub fn queue(&self, name: &str) -> Option<(&CohortTree, &ClusterQueueState)> {
        let (id, index) = *self.queues.get(name)?;
        self.tree(id).map(|tree| (tree, tree.queue(index)))
    }

    pub fn queue_mut(&mut self, name: &str) -> Option<(&mut CohortTree, QueueIndex)> {
        let (id, index) = *self.queues.get(name)?;
        Some((self.trees.get_mut(&id)?, index))
    }

    pub fn cohort(&self, name: &str) -> Option<(&CohortTree, HierarchyIndex)> {
        let (id, node) = *self.cohorts.get(name)?;
        Some((self.tree(id)?, node))
    }

    /// Numbers quota reservations in the order in which they are seen.
    pub fn next_reservation(&mut self) -> u64 {
        self.last_reservation += 1;
        self.last_reservation
    }

    /// Rebuilds the trees that the changed cohorts and ClusterQueues were or are in.
    /// A changed ClusterQueue must have no Workloads; the others keep theirs.
    pub fn rebuild(&mut self, changed: BTreeSet<HierarchyKey>, objects: &QueueObjects) -> RebuiltTrees {
        let roots: Vec<_> = changed.iter().filter_map(|key| objects.root_of(key)).collect();
        let stale = changed.iter().chain(&roots).filter_map(|key| match key {
            HierarchyKey::Cohort(name) => Some(self.cohorts.get(name)?.0),
            HierarchyKey::Queue(name) => Some(self.queues.get(name)?.0),
        });
        let old: Vec<_> = stale.filter_map(|id| self.trees.remove(&id)).collect();

        let mut members = changed;
        let mut old_queues = BTreeMap::new();
        for tree in &old {
            for (_, name) in tree.cohorts() {
                self.cohorts.remove(name);
                members.insert(HierarchyKey::Cohort(name.clone()));
            }
            for queue in tree.queues() {
                self.queues.remove(&queue.name);
                members.insert(HierarchyKey::Queue(queue.name.clone()));
                old_queues.insert(&queue.name, (queue, tree.quota()));
            }
        }

        let mut new = Vec::new();
        for root in members.iter().filter_map(|key| objects.root_of(key)).collect::<BTreeSet<_>>() {
            self.last_tree_id.0 += 1;
            let id = self.last_tree_id;
            let mut tree = CohortTree::build(id, &root, objects);
            self.cohorts.extend(tree.cohorts().map(|(node, name)| (name.clone(), (id, node))));
            for index in (0..tree.queues().len()).map(QueueIndex) {
                self.queues.insert(tree.queue(index).name.clone(), (id, index));
                if let Some((old_queue, old_quota)) = old_queues.remove(&tree.queue(index).name) {
                    tree.inherit_workloads(index, old_queue, old_quota);
                }
            }
            self.trees.insert(id, tree);
            new.push(id);
        }
        RebuiltTrees { members, old, new }
    }
}
