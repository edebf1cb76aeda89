//! The tree of domains that a flavor's nodes form.

use std::collections::BTreeMap;
use std::ops::Range;

use super::cache::TasNodeIndex;
use super::gang::DomainPath;
use crate::api::kueue::HOSTNAME_LABEL;
use crate::model::Name;
use crate::model::node::NodeFacts;
use crate::model::selector::Labels;

/// 0 is the whole flavor, then come the Topology's levels, and last the nodes.
pub(super) type Level = usize;

/// A domain, by its level and its position there.
pub(super) type DomainId = (Level, usize);
pub(super) const EVERYWHERE: DomainId = (0, 0);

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

impl FlavorTopology {
    /// The levels that an assignment names: a host name says it all.
    pub fn assigned_levels(&self) -> &[Name] {
        let last = self.levels.len().saturating_sub(1);
        if self.levels.last().is_some_and(|level| level == HOSTNAME_LABEL) {
            &self.levels[last..]
        } else {
            &self.levels
        }
    }
}

impl DomainTree {
    pub fn new<'a>(topology: &FlavorTopology, nodes: impl Iterator<Item = (TasNodeIndex, &'a NodeFacts)>) -> Self {
        let (mut rows, mut unlabelled, mut flavor_nodes) = (Vec::new(), BTreeMap::new(), 0);
        for (lot, node) in nodes.filter(|(_, node)| topology.labels.first_missing_from(&node.labels).is_none()) {
            flavor_nodes += 1;
            let values = topology.levels.iter().map(|level| node.labels.get(level));
            match values.chain([Some(node.name.as_str())]).collect::<Option<Vec<_>>>() {
                Some(path) => rows.push((path, lot)),
                None => {
                    let missing = topology.levels.iter().filter(|level| node.labels.get(level).is_none());
                    missing.for_each(|level| *unlabelled.entry(level.clone()).or_default() += 1);
                }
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
        let lots: Vec<_> = rows.iter().map(|(_, lot)| *lot).collect();
        let positions = lots.iter().enumerate().map(|(position, lot)| (*lot, position)).collect();
        Self { levels, nodes: lots, positions, unlabelled, flavor_nodes }
    }

    pub fn node_level(&self) -> Level {
        self.levels.len() - 1
    }

    /// The Topology's last level.
    pub fn leaf_level(&self) -> Level {
        self.levels.len() - 2
    }

    pub fn position(&self, node: TasNodeIndex) -> Option<usize> {
        self.positions.get(&node).copied()
    }

    /// The domains of a level that lie in the scope, which is not below that level.
    pub fn within(&self, (from, index): DomainId, level: Level) -> Range<usize> {
        (from..level).fold(index..index + 1, |range, above| match &self.levels[above][range] {
            [] => 0..0,
            domains => domains[0].children.start..domains[domains.len() - 1].children.end,
        })
    }

    /// The domain of a level that the scope lies in.
    pub fn ancestor(&self, (from, index): DomainId, level: Level) -> usize {
        (level + 1..=from).rev().fold(index, |index, below| self.levels[below][index].parent)
    }

    /// The values of the domain's own level and of those above it.
    pub fn values(&self, scope: DomainId) -> impl Iterator<Item = &Name> {
        (1..=scope.0).map(move |level| &self.levels[level][self.ancestor(scope, level)].value)
    }

    /// As an assignment names this domain of the leaf level.
    pub fn path(&self, topology: &FlavorTopology, leaf: usize) -> DomainPath {
        let labels = topology.levels.iter().cloned().zip(self.values((self.leaf_level(), leaf)).cloned());
        DomainPath(labels.skip(topology.levels.len() - topology.assigned_levels().len()).collect())
    }
}
