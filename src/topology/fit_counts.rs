//! How many pods of a shape each node holds. Counts are kept, and redone only for the nodes that change.

use std::sync::Arc;

use foldhash::HashMap;

use super::cache::{NodeEntry, TasNodeIndex};
use super::domain_tree::DomainTree;
use super::node::CountsByKubelet;
use super::{FlavorTopology, FreeCapacity, NodeSnapshot, PodRequirements, TasCache};
use crate::model::reason::Exclusion;

/// Beyond these, all counts are dropped and redone as they are asked for.
const MAX_SHAPES: usize = 128;
const MAX_JOURNAL: usize = 16_384;
const MAX_MEMO: usize = 16_384;

/// Which state of the nodes to count in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Occupancy {
    Current,
    /// With no pod anywhere, and every node back that is away for a while.
    Empty,
}

#[derive(Clone, Default)]
pub(super) struct FitCountCache {
    trees: HashMap<Arc<FlavorTopology>, Arc<DomainTree>>,
    counts: HashMap<(Arc<FlavorTopology>, Arc<PodRequirements>, Occupancy), FitCounts>,
    /// The nodes that have changed, in order.
    changed_nodes: Vec<TasNodeIndex>,
}

#[derive(Clone, Default)]
struct FitCounts {
    /// In the layout's order.
    per_node: Vec<Result<u32, Exclusion>>,
    changes_read: usize,
    by_kubelet: CountsByKubelet,
}

impl FitCountCache {
    pub fn clear_trees(&mut self) {
        self.trees.clear();
        self.counts.values_mut().for_each(|counts| counts.per_node.clear());
    }

    pub fn note_changes(&mut self, nodes: impl Iterator<Item = TasNodeIndex>) {
        if self.changed_nodes.len() > MAX_JOURNAL {
            self.changed_nodes.clear();
            self.counts.values_mut().for_each(|counts| counts.per_node.clear());
        }
        self.changed_nodes.extend(nodes);
    }
}

fn count(
    snapshot: &NodeSnapshot,
    capacity: &FreeCapacity,
    requirements: &PodRequirements,
    state: Occupancy,
    memo: &mut CountsByKubelet,
) -> Result<u32, Exclusion> {
    snapshot
        .excludes(requirements, state == Occupancy::Empty)
        .map_or_else(|| capacity.fit_count(&snapshot.facts, requirements, memo), Err)
}

impl TasCache {
    pub(super) fn domain_tree(&self, topology: &Arc<FlavorTopology>) -> Arc<DomainTree> {
        let nodes = || self.node_snapshots().map(|(node, snapshot)| (node, &snapshot.facts));
        let mut census = self.fit_counts.borrow_mut();
        census.trees.entry(topology.clone()).or_insert_with(|| Arc::new(DomainTree::new(topology, nodes()))).clone()
    }

    /// What `read` makes of each node's count, in the layout's order. `changed` rooms stand in for the nodes' own.
    pub(super) fn count<'r, T>(
        &self,
        (topology, requirements, state): (&Arc<FlavorTopology>, &Arc<PodRequirements>, Occupancy),
        changed: impl Iterator<Item = (&'r TasNodeIndex, &'r FreeCapacity)>,
        read: impl Fn(&Result<u32, Exclusion>) -> T,
    ) -> Vec<T> {
        let tree = self.domain_tree(topology);
        let FitCountCache { counts, changed_nodes, .. } = &mut *self.fit_counts.borrow_mut();
        if counts.len() > MAX_SHAPES {
            counts.clear();
        }
        let FitCounts { per_node, changes_read, by_kubelet } =
            counts.entry((topology.clone(), requirements.clone(), state)).or_default();
        if by_kubelet.len() > MAX_MEMO {
            by_kubelet.clear();
        }
        let mut recount = |node: TasNodeIndex, instead: Option<&FreeCapacity>| {
            let NodeEntry { snapshot, capacity, .. } = self.node(node).ok_or(Exclusion::NotReady)?;
            let own = if state == Occupancy::Empty { snapshot.empty_capacity() } else { capacity };
            count(snapshot, instead.unwrap_or(own), requirements, state, by_kubelet)
        };
        if per_node.is_empty() {
            per_node.extend(tree.nodes.iter().map(|node| recount(*node, None)));
        } else {
            let stale = changed_nodes[*changes_read..].iter().filter_map(|node| Some((*node, tree.position(*node)?)));
            stale.for_each(|(node, position)| per_node[position] = recount(node, None));
        }
        *changes_read = changed_nodes.len();

        let mut result: Vec<_> = per_node.iter().map(&read).collect();
        for (node, position, capacity) in
            changed.filter_map(|(node, capacity)| Some((*node, tree.position(*node)?, capacity)))
        {
            result[position] = read(&recount(node, Some(capacity)));
        }
        result
    }
}
