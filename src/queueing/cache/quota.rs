//! The arithmetic of one cohort tree: what each node has, keeps back, uses and can still get.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::spec::{QuotaLimits, ResourceGroupInfo};
use crate::model::{Amount, Name};

/// A ClusterQueue or a Cohort. Parents have lower numbers than their children.
pub type HierarchyIndex = usize;
/// A flavor and a resource.
pub type FlavorResourceIndex = usize;
/// One pair at one node. Parents have lower numbers than their children.
pub type QuotaIndex = usize;
/// Amounts in the cells of one queue.
pub type QuotaUsage = SmallVec<[(QuotaIndex, Amount); 2]>;

pub const ROOT: HierarchyIndex = 0;
/// The largest quantity that can be read back, and so the most that one admission may hold: 1000000E.
pub const LARGEST: Amount = Amount::from_millis(10_i128.pow(27));

#[derive(Clone, Debug, Default)]
pub struct QuotaTree {
    nodes: Vec<HierarchyNode>,
    quotas: Vec<ResourceNode>,
    flavor_resources: Vec<FlavorResourceInfo>,
    flavor_resource_indexes: BTreeMap<(Name, Name), FlavorResourceIndex>,
    resource_ids: BTreeMap<Name, usize>,
}

#[derive(Clone, Debug)]
pub struct HierarchyNode {
    pub name: Name,
    pub parent: Option<HierarchyIndex>,
    pub children: Vec<HierarchyIndex>,
    weight: f64,
    height: u32,
    /// Only the pairs that occur in this subtree, sorted.
    quotas: Vec<(FlavorResourceIndex, QuotaIndex)>,
    /// By resource: the most that the children can get through this node, over all flavors.
    lendable: Vec<Amount>,
}

#[derive(Clone, Debug)]
pub struct FlavorResourceInfo {
    pub flavor: Name,
    pub resource: Name,
    resource_id: usize,
}

#[derive(Clone, Debug)]
pub struct ResourceNode {
    pub flavor_resource: FlavorResourceIndex,
    node: HierarchyIndex,
    parent: Option<QuotaIndex>,
    pub limits: QuotaLimits,
    /// Nominal quota, plus what the children lend.
    pub subtree_quota: Amount,
    /// The part of `total` that is never lent.
    pub local_quota: Amount,
    /// The most that this node could use if nothing else ran.
    pub potential_available: Amount,
    /// At a cohort, only what the children use beyond what they keep.
    pub used: Amount,
}

/// How much a node borrows, for its weight. A node of weight 0 that borrows ranks above all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DominantResourceShare {
    weightless: bool,
    /// The bits of a float that is never negative, which order as the float does.
    bits: u64,
}

impl DominantResourceShare {
    /// As status and metrics give it.
    pub fn rounded(self) -> i64 {
        if self.weightless { i64::MAX } else { f64::from_bits(self.bits).ceil() as i64 }
    }
}

pub fn add_to(usage: &mut QuotaUsage, index: QuotaIndex, amount: Amount) {
    match usage.iter_mut().find(|(own, _)| *own == index) {
        Some((_, sum)) => *sum += amount,
        None => usage.push((index, amount)),
    }
}

pub fn amount_in(usage: &QuotaUsage, index: QuotaIndex) -> Amount {
    usage.iter().find(|(own, _)| *own == index).map_or(Amount::ZERO, |(_, amount)| *amount)
}

impl QuotaTree {
    /// Add parents before their children, then call [`Self::seal`].
    pub fn add_node(
        &mut self,
        name: Name,
        parent: Option<HierarchyIndex>,
        weight: f64,
        groups: &[ResourceGroupInfo],
    ) -> HierarchyIndex {
        let id = self.nodes.len();
        self.nodes.push(HierarchyNode {
            name,
            parent,
            children: vec![],
            weight,
            height: 0,
            quotas: vec![],
            lendable: vec![],
        });
        if let Some(parent) = parent {
            self.nodes[parent].children.push(id);
        }
        for (flavor, resource, limits) in groups.iter().flat_map(ResourceGroupInfo::entries) {
            let index = self.ensure_quota(id, flavor, resource);
            self.quotas[index].limits = *limits;
        }
        id
    }

    /// Works out everything that depends on quotas alone.
    pub fn seal(&mut self) {
        for id in (0..self.nodes.len()).rev() {
            if let Some(parent) = self.nodes[id].parent {
                self.nodes[parent].height = self.nodes[parent].height.max(self.nodes[id].height + 1);
            }
        }
        for id in (0..self.quotas.len()).rev() {
            let index = &mut self.quotas[id];
            index.subtree_quota += index.limits.nominal;
            index.local_quota = index.subtree_quota.less(index.limits.lending.unwrap_or(Amount::MAX));
            if let (Some(parent), lent) = (index.parent, index.subtree_quota - index.local_quota) {
                self.quotas[parent].subtree_quota += lent;
            }
        }
        for id in 0..self.quotas.len() {
            let index = &self.quotas[id];
            let ceiling = index.parent.map_or(index.subtree_quota, |parent| {
                (index.local_quota + self.quotas[parent].potential_available)
                    .min(index.subtree_quota + index.limits.borrowing.unwrap_or(Amount::MAX))
            });
            self.quotas[id].potential_available = ceiling.min(LARGEST);
        }
        for id in 0..self.nodes.len() {
            if !self.nodes[id].children.is_empty() {
                self.nodes[id].lendable = self.lendable(id);
            }
        }
    }

    fn lendable(&self, node: HierarchyIndex) -> Vec<Amount> {
        let mut lendable = vec![Amount::ZERO; self.resource_ids.len()];
        for (id, pair) in self.flavor_resources.iter().enumerate() {
            if let Some(index) = self.path(node).find_map(|node| self.find(node, id)) {
                lendable[pair.resource_id] += index.potential_available;
            }
        }
        lendable
    }

    /// A pair that the node does not list gets a cell with no quota: running work can outlive its flavor's entry.
    pub fn ensure_quota(&mut self, node: HierarchyIndex, flavor: &Name, resource: &Name) -> QuotaIndex {
        let pair = *self.flavor_resource_indexes.entry((flavor.clone(), resource.clone())).or_insert_with(|| {
            let next = self.resource_ids.len();
            let resource_id = *self.resource_ids.entry(resource.clone()).or_insert(next);
            self.flavor_resources.push(FlavorResourceInfo {
                flavor: flavor.clone(),
                resource: resource.clone(),
                resource_id,
            });
            self.flavor_resources.len() - 1
        });
        self.cell_of_pair(node, pair)
    }

    fn cell_of_pair(&mut self, node: HierarchyIndex, pair: FlavorResourceIndex) -> QuotaIndex {
        let position = match self.nodes[node].quotas.binary_search_by_key(&pair, |(pair, _)| *pair) {
            Ok(found) => return self.nodes[node].quotas[found].1,
            Err(position) => position,
        };
        let parent = self.nodes[node].parent.map(|parent| self.cell_of_pair(parent, pair));
        let [total, kept, ceiling, used] = [Amount::ZERO; 4];
        self.quotas.push(ResourceNode {
            flavor_resource: pair,
            node,
            parent,
            limits: QuotaLimits::default(),
            subtree_quota: total,
            local_quota: kept,
            potential_available: ceiling,
            used,
        });
        self.nodes[node].quotas.insert(position, (pair, self.quotas.len() - 1));
        self.quotas.len() - 1
    }

    fn find(&self, node: HierarchyIndex, pair: FlavorResourceIndex) -> Option<&ResourceNode> {
        let cells = &self.nodes[node].quotas;
        cells.binary_search_by_key(&pair, |(pair, _)| *pair).ok().map(|found| &self.quotas[cells[found].1])
    }

    pub fn nodes(&self) -> &[HierarchyNode] {
        &self.nodes
    }

    pub fn node(&self, node: HierarchyIndex) -> &HierarchyNode {
        &self.nodes[node]
    }

    pub fn resource_node(&self, index: QuotaIndex) -> &ResourceNode {
        &self.quotas[index]
    }

    pub fn flavor_resource_of(&self, index: &ResourceNode) -> &FlavorResourceInfo {
        &self.flavor_resources[index.flavor_resource]
    }

    pub fn quotas_of(&self, node: HierarchyIndex) -> impl Iterator<Item = &ResourceNode> {
        self.nodes[node].quotas.iter().map(|(_, index)| &self.quotas[*index])
    }

    /// From the node itself up to the root.
    pub fn path(&self, node: HierarchyIndex) -> impl Iterator<Item = HierarchyIndex> {
        std::iter::successors(Some(node), |node| self.nodes[*node].parent)
    }

    pub fn add_usage(&mut self, usage: &[(QuotaIndex, Amount)]) {
        usage.iter().for_each(|(index, amount)| self.shift(*index, *amount));
    }

    pub fn remove_usage(&mut self, usage: &[(QuotaIndex, Amount)]) {
        usage.iter().for_each(|(index, amount)| self.shift(*index, Amount::ZERO - *amount));
    }

    fn shift(&mut self, index: QuotaIndex, mut by: Amount) {
        let mut next = Some(index);
        while let Some(index) = next.filter(|_| !by.is_zero()).map(|index| &mut self.quotas[index]) {
            let before = index.used.less(index.local_quota);
            index.used += by;
            by = index.used.less(index.local_quota) - before;
            next = index.parent;
        }
    }

    /// What a queue can take now, borrowing included.
    pub fn available(&self, index: QuotaIndex) -> Amount {
        self.headroom(index).max(Amount::ZERO)
    }

    /// Negative where quotas were lowered below what runs.
    fn headroom(&self, index: QuotaIndex) -> Amount {
        let index = &self.quotas[index];
        let Some(parent) = index.parent else { return index.subtree_quota - index.used };
        let mut shared = self.headroom(parent);
        if let Some(limit) = index.limits.borrowing {
            shared = shared.min(index.subtree_quota + limit - index.used.max(index.local_quota));
        }
        index.local_quota.less(index.used) + shared
    }

    pub fn fits(&self, usage: &[(QuotaIndex, Amount)]) -> bool {
        usage.iter().all(|(index, amount)| *amount <= self.available(*index))
    }

    /// The lowest node, from the cell's queue upwards, whose own total has room for this much more.
    fn covered_at(&self, index: QuotaIndex, mut amount: Amount) -> Option<HierarchyIndex> {
        let mut index = &self.quotas[index];
        while index.used + amount > index.subtree_quota {
            amount = amount.less(index.local_quota.less(index.used));
            index = &self.quotas[index.parent?];
        }
        Some(index.node)
    }

    /// Whether the amount is free, or of a kind that the queue may preempt for.
    pub fn may_fit_with_preemption(&self, index: QuotaIndex, amount: Amount, evicts_to_borrow: bool) -> bool {
        amount <= self.quotas[index].potential_available
            && (evicts_to_borrow
                || amount <= self.quotas[index].subtree_quota
                || amount <= self.available(index)
                || self.is_covered_below_root(index, amount))
    }

    pub fn is_covered_below_root(&self, index: QuotaIndex, amount: Amount) -> bool {
        self.covered_at(index, amount).is_some_and(|node| node != ROOT)
    }

    /// How far up the tree the amount would be borrowed from; 0 within nominal quota.
    pub fn borrow_height(&self, index: QuotaIndex, amount: Amount) -> u32 {
        self.nodes[self.covered_at(index, amount).unwrap_or(ROOT)].height
    }

    /// The lowest node above or at the queue whose total has room for all of the usage at once.
    pub fn all_covered_at(&self, queue: HierarchyIndex, usage: &[(QuotaIndex, Amount)]) -> Option<HierarchyIndex> {
        let mut rest: QuotaUsage = usage.into();
        self.path(queue).find(|_| {
            let mut covered = true;
            for (id, amount) in &mut rest {
                let index = &self.quotas[*id];
                covered &= index.used + *amount <= index.subtree_quota;
                (*id, *amount) = (index.parent.unwrap_or(*id), amount.less(index.local_quota.less(index.used)));
            }
            covered
        })
    }

    /// What is left below the queue's nominal quota, or below its borrowing limit.
    pub fn unused(&self, index: QuotaIndex, borrowing: bool) -> Amount {
        let index = &self.quotas[index];
        let extra = if borrowing { index.limits.borrowing.unwrap_or(Amount::MAX) } else { Amount::ZERO };
        (index.subtree_quota + extra).less(index.used)
    }

    pub fn borrows_in(&self, node: HierarchyIndex, pairs: &[FlavorResourceIndex]) -> bool {
        pairs.iter().any(|pair| self.find(node, *pair).is_some_and(|index| index.used > index.subtree_quota))
    }

    pub fn borrows(&self, node: HierarchyIndex) -> bool {
        self.quotas_of(node).any(|index| index.used > index.subtree_quota)
    }

    /// The largest part, in thousandths, that the node borrows of any resource, divided by its weight.
    pub fn dominant_resource_share(&self, node: HierarchyIndex) -> DominantResourceShare {
        let Some(parent) = self.nodes[node].parent else { return DominantResourceShare::default() };
        let mut borrowed = QuotaUsage::new();
        for index in self.quotas_of(node).filter(|index| index.used > index.subtree_quota) {
            add_to(
                &mut borrowed,
                self.flavor_resources[index.flavor_resource].resource_id,
                index.used - index.subtree_quota,
            );
        }
        let ratios = borrowed.iter().filter_map(|(resource, amount)| {
            let lendable = self.nodes[parent].lendable.get(*resource).filter(|lendable| !lendable.is_zero())?;
            Some(amount.millis() as f64 * 1000.0 / lendable.millis() as f64)
        });
        let (ratio, weight) = (ratios.fold(0.0, f64::max), self.nodes[node].weight);
        if weight > 0.0 {
            DominantResourceShare { weightless: false, bits: (ratio / weight).to_bits() }
        } else {
            DominantResourceShare { weightless: ratio > 0.0, bits: ratio.to_bits() }
        }
    }
}
