//! Whether a gang would fit once some others have gone, for a search that asks this many times.
//!
//! Finding an assignment looks at every node. So the trial keeps each domain's count of pods, redoes only the nodes
//! that a removal touches, and looks for an assignment only when the counts suffice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smallvec::SmallVec;

use super::constraints::{LevelConstraint, placement_order};
use super::domain_tree::{DomainId, DomainTree, Level};
use super::node::FitCountMemo;
use super::node_store::TasNodeIndex;
use super::{TasAssignment, TasRequest, TasSnapshot, TopologyConstraints};
use crate::model::NamespacedName;

/// What it costs to count one node anew, in steps. A step is about as much work as a look-up in a map.
const STEPS_PER_RECOUNT: usize = 16;
/// Finding an assignment passes over so many nodes in one step.
const NODES_PER_STEP: usize = 8;

/// Positions in the trial's list of gangs, in ascending order.
type GangList = SmallVec<[usize; 8]>;

pub struct RemovalTrial<'a> {
    snapshot: TasSnapshot<'a>,
    requests: &'a [TasRequest],
    /// `None` stands for a Workload that has no topology assignment.
    gangs: Vec<Option<&'a NamespacedName>>,
    nodes_of: Vec<BTreeSet<TasNodeIndex>>,
    removed: BTreeSet<usize>,
    removed_by_node: BTreeMap<TasNodeIndex, GangList>,
    /// The nodes whose counts may be out of date.
    stale: BTreeSet<TasNodeIndex>,
    /// One for each pod set, the largest first.
    counts: Vec<DomainCounts>,
    /// What a node holds of each pod set, without these gangs.
    known: BTreeMap<(TasNodeIndex, GangList), SmallVec<[u32; 2]>>,
    steps: usize,
}

/// How many pods of one pod set each domain holds, leaving the other pod sets aside.
struct DomainCounts {
    request: TasRequest,
    tree: Arc<DomainTree>,
    memo: FitCountMemo,
    /// The narrowest level of which one domain must hold the whole pod set.
    level: Level,
    slice_level: Level,
    slice_size: u64,
    by_node: Vec<u32>,
    by_slice_domain: Vec<u64>,
    /// For the domains of `level`, in whole slices.
    by_domain: Vec<u64>,
    large_enough: usize,
}

impl<'a> RemovalTrial<'a> {
    /// Starts with all of the gangs in place. The other methods name them by their position.
    pub fn new(snapshot: TasSnapshot<'a>, requests: &'a [TasRequest], gangs: Vec<Option<&'a NamespacedName>>) -> Self {
        let mut counts = Vec::new();
        for (leader, workers) in placement_order(requests.iter().map(|it| (it.constraints.group.as_ref(), it.count))) {
            let workers = &requests[workers];
            counts.push(DomainCounts::new(&snapshot, workers.clone()));
            if let Some(leader) = leader {
                let (topology, grows) = (workers.topology.clone(), workers.constraints.grows.clone());
                let constraints = Arc::new(TopologyConstraints { grows, ..Default::default() });
                counts.push(DomainCounts::new(
                    &snapshot,
                    TasRequest { topology, constraints, ..requests[leader].clone() },
                ));
            }
        }
        counts.retain(|counts| counts.request.count > 0);
        counts.sort_by_key(|counts| std::cmp::Reverse(counts.request.count));
        Self {
            nodes_of: gangs.iter().map(|gang| gang.map(|gang| snapshot.nodes_of(gang)).unwrap_or_default()).collect(),
            snapshot,
            requests,
            gangs,
            removed: BTreeSet::new(),
            removed_by_node: BTreeMap::new(),
            stale: BTreeSet::new(),
            counts,
            known: BTreeMap::new(),
            steps: 0,
        }
    }

    /// The work so far.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// The gang's nodes, numbered so that those of one domain are next to each other.
    pub fn nodes(&self, gang: usize) -> impl Iterator<Item = usize> {
        self.nodes_of[gang].iter().filter_map(|node| Some(self.counts.first()?.tree.domain_of(*node)?.index))
    }

    /// Numbers the narrowest domains that must hold the largest pod set whole, and gives those that the gang is in.
    /// They are the nodes for a single pod, else the domains of the required level, else the whole flavor.
    pub fn domains(&self, gang: usize) -> impl Iterator<Item = usize> {
        self.nodes(gang).filter_map(|node| self.counts.first().map(|counts| counts.ancestor(node, counts.level)))
    }

    pub fn set_removed(&mut self, gang: usize, is_removed: bool) {
        let changed = if is_removed { self.removed.insert(gang) } else { self.removed.remove(&gang) };
        for node in self.nodes_of[gang].iter().filter(|_| changed) {
            let removed = self.removed_by_node.entry(*node).or_default();
            match removed.binary_search(&gang) {
                Ok(position) => _ = removed.remove(position),
                Err(position) => removed.insert(position, gang),
            }
            self.stale.insert(*node);
            self.steps += 1;
        }
    }

    /// How many pods of the largest pod set one of [`Self::nodes`] holds.
    pub fn pods_on(&mut self, node: usize) -> u32 {
        self.recount();
        self.counts.first().map_or(0, |counts| counts.by_node[node])
    }

    /// Whether each pod set, if it were alone, would find a domain with enough capacity. Never false if they fit.
    pub fn may_fit(&mut self) -> bool {
        self.recount();
        self.counts.iter().all(|counts| counts.large_enough > 0)
    }

    pub fn fits(&mut self) -> bool {
        self.assignment().is_some()
    }

    pub fn assignment(&mut self) -> Option<TasAssignment> {
        if !self.may_fit() {
            return None;
        }
        let nodes: usize = self.counts.iter().map(|counts| counts.by_node.len()).sum();
        self.steps += STEPS_PER_RECOUNT + nodes / NODES_PER_STEP + self.removed.len();
        self.snapshot.set_removed_gangs(self.removed.iter().filter_map(|gang| self.gangs[*gang].cloned()).collect());
        self.snapshot.find_assignment(self.requests)
    }

    fn recount(&mut self) {
        while let Some(node) = self.stale.pop_first() {
            let removed = self.removed_by_node.get(&node).cloned().unwrap_or_default();
            let pods = self.known.entry((node, removed)).or_insert_with_key(|(_, removed)| {
                self.steps += STEPS_PER_RECOUNT;
                let gangs = removed.iter().filter_map(|gang| self.gangs[*gang].cloned()).collect();
                let found = self.snapshot.capacity_without(node, &gangs);
                let of_each = self.counts.iter_mut().map(|counts| {
                    let (node, capacity) =
                        found.as_ref().filter(|(node, _)| node.accepts(&counts.request.requirements))?;
                    capacity.fit_count(&node.facts, &mut counts.memo).ok()
                });
                of_each.map(Option::unwrap_or_default).collect()
            });
            for (counts, pods) in self.counts.iter_mut().zip(pods) {
                if let Some(domain) = counts.tree.domain_of(node) {
                    counts.set(domain.index, *pods);
                }
            }
        }
    }
}

impl DomainCounts {
    fn new(snapshot: &TasSnapshot, mut request: TasRequest) -> Self {
        let tree = snapshot.domain_tree(&request);
        let mut constraints = request.constraints.resolve(&request.topology).unwrap_or_default();
        // A pod set that grows needs room only for its new pods, which may fill up a slice.
        if let kept @ 1.. = snapshot.kept_places(&request).pods() {
            request.count -= kept;
            constraints.slices.clear();
        }
        let level = match constraints.level {
            _ if request.count == 1 && constraints.slices.is_empty() => tree.node_level(),
            LevelConstraint::Required(level) if constraints.spread.is_none_or(|spread| level < spread) => level,
            _ => 0,
        };
        let (slice_level, slice_size) = constraints.slices.first().copied().unwrap_or((tree.node_level(), 1));
        let now = snapshot.explained_fit_counts(&request);
        let mut counts = Self {
            memo: FitCountMemo::new(&request.requirements),
            level,
            slice_level,
            slice_size: slice_size.into(),
            by_node: vec![0; tree.nodes.len()],
            by_slice_domain: vec![0; tree.levels[slice_level].len()],
            by_domain: vec![0; tree.levels[level].len()],
            large_enough: 0,
            request,
            tree,
        };
        for (node, pods) in now.into_iter().enumerate() {
            counts.set(node, pods.unwrap_or(0));
        }
        counts
    }

    fn ancestor(&self, node: usize, level: Level) -> usize {
        self.tree.ancestor(DomainId { level: self.tree.node_level(), index: node }, level).index
    }

    fn set(&mut self, node: usize, pods: u32) {
        let (slice_domain, domain) = (self.ancestor(node, self.slice_level), self.ancestor(node, self.level));
        let before = self.by_slice_domain[slice_domain];
        let after = before + u64::from(pods) - u64::from(std::mem::replace(&mut self.by_node[node], pods));
        self.by_slice_domain[slice_domain] = after;

        let (needed, total) = (u64::from(self.request.count.max(1)), &mut self.by_domain[domain]);
        self.large_enough -= usize::from(*total >= needed);
        *total = *total + (after - after % self.slice_size) - (before - before % self.slice_size);
        self.large_enough += usize::from(*total >= needed);
    }
}
