//! How many pods of a shape each node holds. Counts are kept, and redone only for the nodes that change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::domain_tree::DomainTree;
use super::node::FitCountMemo;
use super::node_store::{NodeEntry, NodeStore, TasNodeIndex};
use super::{FlavorTopology, FreeCapacity, PodRequirements, TasRequest};
use crate::model::memo::Memo;
use crate::model::reason::Exclusion;

/// Beyond these, all counts are dropped and redone as they are asked for.
const MAX_SHAPES: usize = 128;
const MAX_CHANGED_NODES: usize = 16_384;

/// Which state of the nodes to count in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Occupancy {
    Current,
    /// With no pod anywhere, and every node back that is away for a while.
    Empty,
}

#[derive(Clone, Default)]
pub(super) struct FitCountCache {
    trees: Memo<HashMap<Arc<FlavorTopology>, Arc<DomainTree>>>,
    counts: Memo<HashMap<FitCountKey, FitCounts>>,
    /// In order of change.
    changed_nodes: Vec<TasNodeIndex>,
}

type FitCountKey = (Arc<FlavorTopology>, Arc<PodRequirements>, Occupancy);

#[derive(Clone)]
struct FitCounts {
    /// In the order of [`DomainTree::nodes`]; empty until counted.
    per_node: Vec<Result<u32, Exclusion>>,
    changes_read: usize,
    memo: FitCountMemo,
}

impl FitCountCache {
    pub fn invalidate(&mut self, nodes: &BTreeSet<TasNodeIndex>, labels_changed: bool) {
        if labels_changed {
            self.trees.get_mut().clear();
        }
        if labels_changed || self.changed_nodes.len() > MAX_CHANGED_NODES {
            self.changed_nodes.clear();
            for counts in self.counts.get_mut().values_mut() {
                counts.per_node.clear();
            }
        }
        self.changed_nodes.extend(nodes);
    }

    pub fn domain_tree(&self, nodes: &NodeStore, topology: &Arc<FlavorTopology>) -> Arc<DomainTree> {
        let mut trees = self.trees.lock();
        trees.entry(topology.clone()).or_insert_with(|| Arc::new(DomainTree::new(topology, nodes))).clone()
    }

    /// What `read` makes of each node's count, in the tree's order. `overrides` stand in for the nodes' own capacity.
    pub fn count<T>(
        &self,
        nodes: &NodeStore,
        TasRequest { topology, requirements, .. }: &TasRequest,
        occupancy: Occupancy,
        overrides: &BTreeMap<TasNodeIndex, FreeCapacity>,
        read: impl Fn(&Result<u32, Exclusion>) -> T,
    ) -> Vec<T> {
        let tree = self.domain_tree(nodes, topology);
        // Rules are applied afterwards, so pod sets that differ only in those share their counts.
        let without_rules = || Arc::new(PodRequirements { rules: None, ..PodRequirements::clone(requirements) });
        let requirements = &requirements.rules.as_ref().map_or_else(|| requirements.clone(), |_| without_rules());
        let mut counts = self.counts.lock();
        if counts.len() > MAX_SHAPES {
            counts.clear();
        }
        let uncounted = || FitCounts { per_node: Vec::new(), changes_read: 0, memo: FitCountMemo::new(requirements) };
        let FitCounts { per_node, changes_read, memo } =
            counts.entry((topology.clone(), requirements.clone(), occupancy)).or_insert_with(uncounted);
        memo.trim();
        let mut recount = |node: TasNodeIndex, instead: Option<&FreeCapacity>| {
            let NodeEntry { snapshot, capacity, .. } = nodes.get(node).ok_or(Exclusion::NotReady)?;
            let own = if occupancy == Occupancy::Empty { snapshot.empty_capacity() } else { capacity };
            match snapshot.excludes(requirements, occupancy == Occupancy::Empty) {
                Some(exclusion) => Err(exclusion),
                None => instead.unwrap_or(own).fit_count(&snapshot.facts, memo),
            }
        };
        if per_node.is_empty() {
            per_node.extend(tree.nodes.iter().map(|node| recount(*node, None)));
        } else {
            for &node in &self.changed_nodes[*changes_read..] {
                let Some(domain) = tree.domain_of(node) else { continue };
                per_node[domain.index] = recount(node, None);
            }
        }
        *changes_read = self.changed_nodes.len();

        let mut result: Vec<_> = per_node.iter().map(&read).collect();
        for (&node, capacity) in overrides {
            let Some(domain) = tree.domain_of(node) else { continue };
            result[domain.index] = read(&recount(node, Some(capacity)));
        }
        result
    }
}
