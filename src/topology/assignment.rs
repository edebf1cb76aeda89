//! A pod set that is to be placed, and where it goes.

use std::sync::Arc;

use super::domain_tree::DomainTree;
use super::node_store::TasNodeIndex;
use super::{DomainPath, FlavorTopology, PodRequirements, TopologyConstraints};
use crate::model::{Name, NamespacedName};

#[derive(Clone, Debug)]
pub struct TasRequest {
    pub name: Name,
    pub namespace: Name,
    pub count: u32,
    pub requirements: Arc<PodRequirements>,
    pub constraints: Arc<TopologyConstraints>,
    pub topology: Arc<FlavorTopology>,
}

#[derive(Clone, Debug, Default)]
pub struct TasAssignment {
    pub(super) sets: Vec<PodSetPlacement>,
}

#[derive(Clone, Debug)]
pub(super) struct PodSetPlacement {
    pub name: Name,
    pub requirements: Arc<PodRequirements>,
    pub nodes: Vec<(TasNodeIndex, u32)>,
    pub domains: Vec<(DomainPath, u32)>,
    pub spread_group: Option<NamespacedName>,
}

impl TasRequest {
    pub(super) fn spread_group(&self) -> Option<NamespacedName> {
        Some(NamespacedName { namespace: self.namespace.clone(), name: self.constraints.spread_group.clone()? })
    }
}

impl TasAssignment {
    /// Empty for a pod set that it does not have.
    pub fn domains(&self, set: &str) -> &[(DomainPath, u32)] {
        self.sets.iter().find(|placement| placement.name == set).map_or(&[], |placement| &placement.domains)
    }
}

impl PodSetPlacement {
    /// `shares` has pods by node, in the tree's order.
    pub fn new(request: &TasRequest, tree: &DomainTree, shares: &[(usize, u64)]) -> Self {
        let leaf_of = |node: usize| tree.levels[tree.node_level()][node].parent;
        let domains = shares.chunk_by(|one, next| leaf_of(one.0) == leaf_of(next.0)).map(|nodes| {
            (tree.path(&request.topology, leaf_of(nodes[0].0)), nodes.iter().map(|(_, pods)| *pods as u32).sum())
        });
        Self {
            name: request.name.clone(),
            requirements: request.requirements.clone(),
            nodes: shares.iter().map(|(node, pods)| (tree.nodes[*node], *pods as u32)).collect(),
            domains: domains.collect(),
            spread_group: request.spread_group(),
        }
    }
}
