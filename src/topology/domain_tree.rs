//! The tree of domains that a flavor's nodes form.

use std::collections::BTreeMap;
use std::ops::Range;

use super::node_store::{NodeStore, TasNodeIndex};
use super::{DomainPath, NodeSnapshot};
use crate::api::kueue::HOSTNAME_LABEL;
use crate::model::Name;
use crate::model::selector::Labels;

/// A depth in the tree: 0 is the whole flavor, then come the Topology's levels, and last the nodes.
pub(super) type Level = usize;

/// A domain, by its level and its position there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DomainId {
    pub level: Level,
    pub index: usize,
}

impl DomainId {
    /// The whole flavor.
    pub const ROOT: Self = Self { level: 0, index: 0 };
}

/// A flavor's nodes, and the levels of its Topology.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FlavorTopology {
    pub flavor: Name,
    pub topology: Name,
    pub labels: Labels,
    /// Widest first; never empty.
    pub levels: Vec<Name>,
}

#[derive(Debug)]
pub(super) struct Domain {
    pub value: Name,
    pub parent: usize,
    pub children: Range<usize>,
}

/// Each level is in order of the label path, so the domains below any one are a range.
#[derive(Debug)]
pub(super) struct DomainTree {
    pub levels: Vec<Vec<Domain>>,
    /// For each domain of the last level.
    pub nodes: Vec<TasNodeIndex>,
    positions: BTreeMap<TasNodeIndex, usize>,
    /// By level label: how many of the flavor's nodes lack it, and so are in no domain.
    pub unlabelled: BTreeMap<Name, u32>,
    pub flavor_nodes: u32,
}

impl DomainTree {
    pub fn new(topology: &FlavorTopology, nodes: &NodeStore) -> Self {
        let mut rows = Vec::new();
        let mut unlabelled = BTreeMap::new();
        let mut flavor_nodes = 0;
        for (index, NodeSnapshot { facts: node, .. }) in nodes.snapshots() {
            if topology.labels.first_missing_from(&node.labels).is_some() {
                continue;
            }
            flavor_nodes += 1;
            let values = topology.levels.iter().map(|level| node.labels.get(level));
            if let Some(path) = values.chain([Some(node.name.as_str())]).collect::<Option<Vec<_>>>() {
                rows.push((path, index));
                continue;
            }
            for level in topology.levels.iter().filter(|level| node.labels.get(level).is_none()) {
                *unlabelled.entry(level.clone()).or_default() += 1;
            }
        }
        rows.sort_unstable();

        let mut levels: Vec<Vec<Domain>> = (0..topology.levels.len() + 2).map(|_| Vec::new()).collect();
        levels[0].push(Domain { value: Name::default(), parent: 0, children: 0..0 });
        let mut previous: &[&str] = &[];
        for (path, _) in &rows {
            let shared = path.iter().zip(previous).take_while(|(own, other)| own == other).count();
            for (above, value) in path.iter().enumerate().skip(shared) {
                let (parent, below) = (levels[above].len() - 1, levels.get(above + 2).map_or(0, Vec::len));
                levels[above][parent].children.end += 1;
                levels[above + 1].push(Domain { value: Name::new(value), parent, children: below..below });
            }
            previous = path;
        }
        let nodes: Vec<_> = rows.iter().map(|(_, node)| *node).collect();
        let positions = nodes.iter().enumerate().map(|(position, node)| (*node, position)).collect();
        Self { levels, nodes, positions, unlabelled, flavor_nodes }
    }

    pub fn node_level(&self) -> Level {
        self.levels.len() - 1
    }

    /// The Topology's last level.
    pub fn leaf_level(&self) -> Level {
        self.levels.len() - 2
    }

    /// The node as a domain of the last level.
    pub fn domain_of(&self, node: TasNodeIndex) -> Option<DomainId> {
        Some(DomainId { level: self.node_level(), index: *self.positions.get(&node)? })
    }

    /// The domains of a level that lie in the scope, which is not below that level.
    pub fn within(&self, scope: DomainId, level: Level) -> Range<usize> {
        (scope.level..level).fold(scope.index..scope.index + 1, |range, above| match &self.levels[above][range] {
            [] => 0..0,
            domains => domains[0].children.start..domains[domains.len() - 1].children.end,
        })
    }

    /// The domain of a level that the scope lies in.
    pub fn ancestor(&self, scope: DomainId, level: Level) -> DomainId {
        let index = (level + 1..=scope.level).rev().fold(scope.index, |index, below| self.levels[below][index].parent);
        DomainId { level, index }
    }

    /// The values of the domain's own level and of those above it.
    pub fn values(&self, scope: DomainId) -> impl Iterator<Item = &Name> {
        (1..=scope.level).map(move |level| &self.levels[level][self.ancestor(scope, level).index].value)
    }

    /// As an assignment names this domain of the leaf level: by its host name alone, if that is the last level.
    pub fn path(&self, topology: &FlavorTopology, leaf: usize) -> DomainPath {
        let values = self.values(DomainId { level: self.leaf_level(), index: leaf });
        let ends_in_host = topology.levels.last().is_some_and(|level| level == HOSTNAME_LABEL);
        let labels = topology.levels.iter().cloned().zip(values.cloned());
        DomainPath(labels.skip(if ends_in_host { topology.levels.len() - 1 } else { 0 }).collect())
    }
}
