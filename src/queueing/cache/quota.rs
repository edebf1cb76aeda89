//! The quota of one cohort tree: what each cohort and ClusterQueue has, keeps back and uses.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{FlavorResource, QuotaLimits, QuotaView, ResourceGroupInfo};
use crate::model::{Amount, Name};

/// A Cohort or a ClusterQueue in its tree. Parents have lower numbers than their children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HierarchyIndex(usize);

/// A flavor and a resource that occur in a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlavorResourceIndex(usize);

/// A [`ResourceNode`] in its tree. Parents have lower numbers than their children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuotaIndex(pub(super) usize);

impl QuotaIndex {
    pub fn position(self) -> usize {
        self.0
    }
}

/// Amounts of one ClusterQueue's quotas.
pub type QuotaUsage = SmallVec<[(QuotaIndex, Amount); 2]>;

pub const ROOT: HierarchyIndex = HierarchyIndex(0);
/// The largest quantity that can be read back, and so the most that one admission may hold: 1000000E.
pub const MAX_QUANTITY: Amount = Amount::from_millis(10_i128.pow(27));

#[derive(Clone, Debug, Default)]
pub struct QuotaTree {
    nodes: Vec<HierarchyNode>,
    quotas: Vec<ResourceNode>,
    flavor_resources: Vec<FlavorResourceInfo>,
    flavor_resource_indexes: BTreeMap<FlavorResource, FlavorResourceIndex>,
    resource_ids: BTreeMap<Name, usize>,
}

#[derive(Default)]
pub struct QuotaTreeBuilder(QuotaTree);

#[derive(Clone, Debug, Default)]
pub struct HierarchyNode {
    pub name: Name,
    pub parent: Option<HierarchyIndex>,
    pub children: Vec<HierarchyIndex>,
    pub weight: f64,
    pub height: u32,
    /// By `resource_id`: the most that the children can get through this node, over all flavors.
    pub lendable: Vec<Amount>,
    /// Only the flavors and resources that occur in this subtree, sorted.
    quotas: Vec<(FlavorResourceIndex, QuotaIndex)>,
}

#[derive(Clone, Debug)]
pub struct FlavorResourceInfo {
    pub flavor: Name,
    pub resource: Name,
    pub resource_id: usize,
}

/// The quota for one flavor and resource, at one cohort or ClusterQueue.
#[derive(Clone, Debug)]
pub struct ResourceNode {
    pub flavor_resource: FlavorResourceIndex,
    pub node: HierarchyIndex,
    pub parent: Option<QuotaIndex>,
    pub limits: QuotaLimits,
    /// Nominal quota, plus what the children lend.
    pub subtree_quota: Amount,
    /// The part of `subtree_quota` that is never lent.
    pub local_quota: Amount,
    /// The most that this node could use if nothing else ran.
    pub potential_available: Amount,
    /// Read through [`QuotaView::used`], so that no reader can bypass a snapshot.
    used: Amount,
}

pub fn add_to<K: PartialEq>(sums: &mut SmallVec<[(K, Amount); 2]>, key: K, amount: Amount) {
    match sums.iter_mut().find(|(known, _)| *known == key) {
        Some((_, sum)) => *sum += amount,
        None => sums.push((key, amount)),
    }
}

pub fn amount_in(usage: &QuotaUsage, index: QuotaIndex) -> Amount {
    usage.iter().find(|(known, _)| *known == index).map_or(Amount::ZERO, |(_, amount)| *amount)
}

impl ResourceNode {
    /// How much the parent's usage changes when this node's goes from `used` to `used + change`.
    pub fn change_for_parent(&self, used: Amount, change: Amount) -> Amount {
        (used + change).less(self.local_quota) - used.less(self.local_quota)
    }
}

impl QuotaTreeBuilder {
    pub fn add_node(
        &mut self,
        name: &Name,
        parent: Option<HierarchyIndex>,
        weight: f64,
        groups: &[ResourceGroupInfo],
    ) -> HierarchyIndex {
        let tree = &mut self.0;
        let node = HierarchyIndex(tree.nodes.len());
        tree.nodes.push(HierarchyNode { name: name.clone(), parent, weight, ..HierarchyNode::default() });
        if let Some(parent) = parent {
            tree.nodes[parent.0].children.push(node);
        }
        for (flavor, resource, limits) in groups.iter().flat_map(ResourceGroupInfo::entries) {
            let index = tree.ensure_quota(node, flavor, resource);
            tree.quotas[index.0].limits = *limits;
        }
        node
    }

    /// Works out everything that depends on quotas alone.
    pub fn build(self) -> QuotaTree {
        let mut tree = self.0;
        for node in (0..tree.nodes.len()).rev() {
            if let Some(HierarchyIndex(parent)) = tree.nodes[node].parent {
                tree.nodes[parent].height = tree.nodes[parent].height.max(tree.nodes[node].height + 1);
            }
        }
        for index in (0..tree.quotas.len()).rev() {
            let quota = &mut tree.quotas[index];
            quota.subtree_quota += quota.limits.nominal;
            quota.local_quota = quota.subtree_quota.less(quota.limits.lending.unwrap_or(Amount::MAX));
            let lent = quota.subtree_quota - quota.local_quota;
            if let Some(parent) = quota.parent {
                tree.quotas[parent.0].subtree_quota += lent;
            }
        }
        for index in 0..tree.quotas.len() {
            let quota = &tree.quotas[index];
            let potential = quota.parent.map_or(quota.subtree_quota, |parent| {
                (quota.local_quota + tree.quotas[parent.0].potential_available)
                    .min(quota.subtree_quota + quota.limits.borrowing.unwrap_or(Amount::MAX))
            });
            tree.quotas[index].potential_available = potential.min(MAX_QUANTITY);
        }
        for node in 0..tree.nodes.len() {
            if !tree.nodes[node].children.is_empty() {
                tree.nodes[node].lendable = tree.lendable(HierarchyIndex(node));
            }
        }
        tree
    }
}

impl QuotaTree {
    fn lendable(&self, node: HierarchyIndex) -> Vec<Amount> {
        let mut lendable = vec![Amount::ZERO; self.resource_ids.len()];
        for (position, info) in self.flavor_resources.iter().enumerate() {
            if let Some(index) = self.path(node).find_map(|node| self.find(node, FlavorResourceIndex(position))) {
                lendable[info.resource_id] += self.quotas[index.0].potential_available;
            }
        }
        lendable
    }

    /// A flavor or resource that the node does not list gets a quota of zero: running work can outlive its entry.
    pub fn ensure_quota(&mut self, node: HierarchyIndex, flavor: &Name, resource: &Name) -> QuotaIndex {
        let key = (flavor.clone(), resource.clone());
        let flavor_resource = *self.flavor_resource_indexes.entry(key).or_insert_with_key(|key| {
            let (flavor, resource) = key.clone();
            let next_id = self.resource_ids.len();
            let resource_id = *self.resource_ids.entry(resource.clone()).or_insert(next_id);
            self.flavor_resources.push(FlavorResourceInfo { flavor, resource, resource_id });
            FlavorResourceIndex(self.flavor_resources.len() - 1)
        });
        self.ensure_path_to_root(node, flavor_resource)
    }

    fn ensure_path_to_root(&mut self, node: HierarchyIndex, flavor_resource: FlavorResourceIndex) -> QuotaIndex {
        let position = match self.nodes[node.0].quotas.binary_search_by_key(&flavor_resource, |(key, _)| *key) {
            Ok(found) => return self.nodes[node.0].quotas[found].1,
            Err(position) => position,
        };
        let parent = self.nodes[node.0].parent.map(|parent| self.ensure_path_to_root(parent, flavor_resource));
        let index = QuotaIndex(self.quotas.len());
        self.quotas.push(ResourceNode {
            flavor_resource,
            node,
            parent,
            limits: QuotaLimits::default(),
            subtree_quota: Amount::ZERO,
            local_quota: Amount::ZERO,
            potential_available: Amount::ZERO,
            used: Amount::ZERO,
        });
        self.nodes[node.0].quotas.insert(position, (flavor_resource, index));
        index
    }

    pub fn find(&self, node: HierarchyIndex, flavor_resource: FlavorResourceIndex) -> Option<QuotaIndex> {
        let quotas = &self.nodes[node.0].quotas;
        quotas.binary_search_by_key(&flavor_resource, |(key, _)| *key).ok().map(|found| quotas[found].1)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (HierarchyIndex, &HierarchyNode)> {
        self.nodes.iter().enumerate().map(|(index, node)| (HierarchyIndex(index), node))
    }

    pub fn node(&self, node: HierarchyIndex) -> &HierarchyNode {
        &self.nodes[node.0]
    }

    pub fn resource_node(&self, index: QuotaIndex) -> &ResourceNode {
        &self.quotas[index.0]
    }

    /// By [`QuotaIndex::position`].
    pub fn all_used(&self) -> impl Iterator<Item = Amount> {
        self.quotas.iter().map(|quota| quota.used)
    }

    pub fn resource_node_count(&self) -> usize {
        self.quotas.len()
    }

    pub fn flavor_resource_of(&self, index: QuotaIndex) -> &FlavorResourceInfo {
        &self.flavor_resources[self.quotas[index.0].flavor_resource.0]
    }

    pub fn quotas_of(&self, node: HierarchyIndex) -> impl Iterator<Item = QuotaIndex> {
        self.nodes[node.0].quotas.iter().map(|(_, index)| *index)
    }

    /// From the node itself up to the root.
    pub fn path(&self, node: HierarchyIndex) -> impl Iterator<Item = HierarchyIndex> {
        std::iter::successors(Some(node), |node| self.nodes[node.0].parent)
    }

    pub fn add_usage(&mut self, usage: &[(QuotaIndex, Amount)]) {
        for (index, amount) in usage {
            self.change_usage(*index, *amount);
        }
    }

    pub fn remove_usage(&mut self, usage: &[(QuotaIndex, Amount)]) {
        for (index, amount) in usage {
            self.change_usage(*index, Amount::ZERO - *amount);
        }
    }

    fn change_usage(&mut self, index: QuotaIndex, change: Amount) {
        let quota = &mut self.quotas[index.0];
        let for_parent = quota.change_for_parent(quota.used, change);
        quota.used += change;
        if let Some(parent) = quota.parent.filter(|_| !for_parent.is_zero()) {
            self.change_usage(parent, for_parent);
        }
    }
}

impl QuotaView for QuotaTree {
    fn tree(&self) -> &QuotaTree {
        self
    }

    fn used(&self, index: QuotaIndex) -> Amount {
        self.quotas[index.0].used
    }
}
